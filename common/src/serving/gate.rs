//! What every RPC passes through. Working below the handlers, it authenticates before a body is
//! read, and no RPC can be left out of revocation.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use http_body::Frame;
use tonic::body::Body;
use tonic::codegen::Bytes;
use tonic::server::NamedService;
use tonic::{Code, Status};
use tower::{Service, ServiceExt};
use tracing::{Instrument, Span, field};

use crate::auth::{Access, Auth};
use crate::telemetry::{self, TRACE_TARGET, TRACEPARENT};
use crate::{Error, Principal, Reason, Result, limits};

/// Which RPCs get a server span.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spans {
    All,
    /// Only those that carry a `traceparent`. A store's own chatter would drown the rest.
    Continued,
}

/// Who sent the request, and its message.
pub fn caller<T>(request: tonic::Request<T>) -> Result<(Principal, T)> {
    let (_, mut extensions, message) = request.into_parts();
    let principal = extensions
        .remove()
        .ok_or_else(|| Reason::Unauthenticated.because("the request was not authenticated"))?;
    Ok((principal, message))
}

#[derive(Clone)]
pub(super) struct Gate<S> {
    pub service: S,
    pub auth: Auth,
    pub spans: Spans,
}

impl<S: NamedService> NamedService for Gate<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<http::Request<Body>> for Gate<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible>,
    S: Clone + Send + 'static,
    S::Future: Send,
{
    type Response = http::Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let Self { service, auth, spans } = self.clone();
        Box::pin(async move {
            let access = match auth.admit(request.headers()).await {
                Ok(access) => access,
                Err(error) => return Ok(Status::from(error).into_http()),
            };
            let span = server_span(&request, spans);
            let can_be_revoked = !auth.is_open();
            request.extensions_mut().insert(access.principal.clone());
            if !access.person.subject.is_empty() {
                request.extensions_mut().insert(access.person.clone());
            }
            if can_be_revoked {
                request =
                    request.map(|body| Watched::body(body, Side::Request, &access, Span::none()));
            }
            let handled = service.oneshot(request).instrument(span.clone());
            let response = tokio::select! {
                biased;
                error = access.revoked() => Status::from(error).into_http(),
                Ok(response) = handled => response,
            };
            if let Some(status) = Status::from_header_map(response.headers()) {
                let status = blame_request(status);
                record_failure(&span, status.code());
                return Ok(status.into_http());
            }
            if !can_be_revoked && span.is_disabled() {
                return Ok(response);
            }
            Ok(response.map(|body| Watched::body(body, Side::Response, &access, span)))
        })
    }
}

/// tonic reports a request that it cannot decode as OUT_OF_RANGE or INTERNAL, codes that Fermata
/// itself never uses.
pub(super) fn blame_request(status: Status) -> Status {
    let (reason, fault) = match status.code() {
        Code::OutOfRange => (Reason::OverLimit, "is too large"),
        Code::Internal => (Reason::InvalidRequest, "cannot be decoded"),
        _ => return status,
    };
    reason.because(format!("the request {fault}: {}", status.message())).into()
}

fn server_span(request: &http::Request<Body>, spans: Spans) -> Span {
    let traceparent = request.headers().get(TRACEPARENT).and_then(|value| value.to_str().ok());
    if traceparent.is_none() && spans == Spans::Continued {
        return Span::none();
    }
    let method = limits::clip(request.uri().path().trim_start_matches('/'), limits::ID_BYTES);
    let span = tracing::info_span!(
        target: TRACE_TARGET,
        parent: None,
        "rpc",
        otel.name = method,
        otel.kind = "server",
        otel.status_code = field::Empty,
        rpc.system.name = "grpc",
        rpc.method = method,
        rpc.grpc.status_code = field::Empty,
    );
    telemetry::continue_trace(&span, traceparent.unwrap_or_default());
    span
}

fn record_failure(span: &Span, code: Code) {
    span.record("rpc.grpc.status_code", i32::from(code));
    // A refusal is the caller's error, not the server's.
    if matches!(code, Code::Unavailable | Code::DataLoss | Code::Unimplemented) {
        span.record("otel.status_code", "error");
    }
}

enum Side {
    Request,
    Response,
}

/// A body that ends when its token is revoked, and keeps the RPC's span open until then.
struct Watched {
    /// `None` once it has been cut off.
    body: Option<Body>,
    side: Side,
    revoked: BoxFuture<'static, Error>,
    span: Span,
}

impl Watched {
    fn body(body: Body, side: Side, access: &Access, span: Span) -> Body {
        Body::new(Self { body: Some(body), side, revoked: access.revoked().boxed(), span })
    }
}

impl http_body::Body for Watched {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let this = self.get_mut();
        let Some(body) = &mut this.body else { return Poll::Ready(None) };
        let Poll::Ready(error) = this.revoked.poll_unpin(context) else {
            return Pin::new(body).poll_frame(context);
        };
        this.body = None;
        let status = Status::from(error);
        record_failure(&this.span, status.code());
        Poll::Ready(Some(match this.side {
            Side::Request => Err(status),
            // tonic's frames hold whole messages, so trailers may follow any of them.
            Side::Response => {
                let mut trailers = http::HeaderMap::new();
                status.add_header(&mut trailers).map(|()| Frame::trailers(trailers))
            }
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }
}
