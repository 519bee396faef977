//! The RPCs that the page needs, as POSTs of protobuf JSON. A stream is one JSON value a line.

use std::{convert::Infallible, pin::pin, time::Duration};

use axum::{
    Json, Router,
    body::Body,
    extract::{FromRequest, FromRequestParts, Request, State},
    response::{IntoResponse, Response},
    routing::post,
};
use fermata_common::{
    Error, Host, Reason, Result, SystemHost,
    auth::{Access, Auth},
    limits,
};
use fermata_proto as pb;
use futures::{StreamExt, stream::BoxStream};
use http::{HeaderValue, StatusCode, header, request::Parts};
use prost::Name;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tonic::Code;

use crate::{
    api::{Runner, requests::READERS},
    proto_json,
};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// An empty line this often keeps proxies from closing a stream, and shows the page that it lives.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

#[derive(Clone)]
struct Api {
    runner: Runner,
    auth: Auth,
}

pub(super) fn router(runner: Runner, auth: Auth) -> Router {
    Router::new()
        .route("/page/Identify", post(identify))
        .route("/page/GetApproval", post(get_approval))
        .route("/page/GetSession", post(get_session))
        .route("/page/Decide", post(decide))
        .route("/page/WatchApprovals", post(watch_approvals))
        .route("/page/WatchSession", post(watch_session))
        .with_state(Api { runner, auth })
}

type Reply = Result<Response, Refusal>;

async fn identify(State(api): State<Api>, Caller(access): Caller) -> Reply {
    let principal = access.principal;
    principal.require(READERS)?;
    let identity = json!({
        "name": principal.name,
        "tenant": principal.tenant,
        "roles": principal.roles.iter().map(|role| role.name()).collect::<Vec<_>>(),
        "open": api.auth.is_open(),
        "now": SystemHost.now().millis(),
    });
    Ok(Json(identity).into_response())
}

async fn get_approval(
    State(api): State<Api>,
    Caller(access): Caller,
    Proto(request): Proto<pb::GetApprovalRequest>,
) -> Reply {
    unary(&api.runner.get_approval(&access.principal, request).await?)
}

async fn get_session(
    State(api): State<Api>,
    Caller(access): Caller,
    Proto(request): Proto<pb::GetSessionRequest>,
) -> Reply {
    unary(&api.runner.get_session(&access.principal, request).await?)
}

async fn decide(
    State(api): State<Api>,
    Caller(access): Caller,
    Proto(request): Proto<pb::DecideRequest>,
) -> Reply {
    tokio::select! {
        // The token may have been revoked while the body was on its way.
        biased;
        error = access.revoked() => Err(error.into()),
        decided = api.runner.decide(&access.principal, request) => unary(&decided?),
    }
}

async fn watch_approvals(
    State(api): State<Api>,
    Caller(access): Caller,
    Proto(request): Proto<pb::WatchApprovalsRequest>,
) -> Reply {
    Ok(lines(&access, api.runner.watch_approvals(&access.principal, request).await?))
}

async fn watch_session(
    State(api): State<Api>,
    Caller(access): Caller,
    Proto(request): Proto<pb::WatchSessionRequest>,
) -> Reply {
    Ok(lines(&access, api.runner.watch_session(&access.principal, request).await?))
}

fn unary(message: &impl Name) -> Reply {
    Ok(Json(proto_json::to_value(message)?).into_response())
}

/// A failure is the last line, since the status has been sent by then.
fn lines<M: Name + 'static>(
    access: &Access,
    mut messages: BoxStream<'static, Result<M>>,
) -> Response {
    let revoked = access.revoked();
    let lines = async_stream::stream! {
        let mut revoked = pin!(revoked);
        loop {
            let next = tokio::select! {
                biased;
                error = &mut revoked => Err(error),
                message = messages.next() => match message {
                    Some(message) => message.and_then(|message| proto_json::to_value(&message)).map(Some),
                    None => break,
                },
                () = sleep(KEEP_ALIVE) => Ok(None),
            };
            match next {
                Ok(Some(message)) => yield format!("{message}\n"),
                Ok(None) => yield "\n".to_owned(),
                Err(error) => {
                    yield format!("{}\n", describe(&error));
                    break;
                }
            }
        }
    };
    // The second header keeps nginx from holding lines back.
    let headers = [("content-type", "application/x-ndjson"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(lines.map(Ok::<_, Infallible>))).into_response()
}

/// Taken before the body is read.
struct Caller(Access);

impl FromRequestParts<Api> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(head: &mut Parts, api: &Api) -> Result<Self, Refusal> {
        Ok(Self(api.auth.authenticate(&head.headers)?))
    }
}

struct Proto<M>(M);

impl<M: Name + Default> FromRequest<Api> for Proto<M> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &Api) -> Result<Self, Refusal> {
        let limit = limits::REQUEST_BYTES;
        let body = timeout(BODY_TIMEOUT, axum::body::to_bytes(request.into_body(), limit))
            .await
            .map_err(|_| Error::invalid("the request's body took too long to arrive"))?
            .map_err(|_| {
                Reason::OverLimit
                    .because(format!("the request was cut off, or is over {limit} bytes"))
            })?;
        Ok(Self(proto_json::from_slice(&body)?))
    }
}

struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (status(&self.0), Json(describe(&self.0))).into_response();
        if self.0.reason == Reason::Unauthenticated {
            let challenge = HeaderValue::from_static("Bearer");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

fn describe(error: &Error) -> Value {
    json!({ "error": {
        "status": status(error).as_u16(),
        "reason": error.reason.name(),
        "message": limits::clip(&error.message, limits::ERROR_MESSAGE_BYTES),
    } })
}

fn status(error: &Error) -> StatusCode {
    match error.reason.code() {
        _ if error.reason == Reason::OverLimit => StatusCode::PAYLOAD_TOO_LARGE,
        Code::InvalidArgument => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::FailedPrecondition | Code::Aborted => StatusCode::CONFLICT,
        Code::ResourceExhausted | Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
