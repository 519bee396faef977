//! Plain HTTP requests to a runner, over the connection that gRPC would use.

use axum::body::{Body, Bytes};
use axum::http::{Request, Response, StatusCode};
use fermata_common::client::root_cause;
use tonic::service::interceptor::InterceptedService;
use tower::ServiceExt;

use super::{Patience, Runner, fault::Fault};

impl Runner {
    /// Repeats the request until a runner begins to answer, so it must be safe to repeat.
    pub async fn http(&self, request: &Request<Bytes>) -> anyhow::Result<Response<Body>> {
        let (mut patience, mut was_sent) = (None, false);
        loop {
            let fault = match self.send(request.clone()).await {
                Ok(response) => return Ok(response),
                Err(fault) => fault,
            };
            self.channel.take();
            was_sent |= matches!(fault, Fault::Broken(_));
            let fault = self.diagnose(fault).await;
            let is_worth_waiting = self.has_answered.get() || matches!(fault, Fault::Broken(_));
            let patience = patience.get_or_insert_with(|| Patience::new(self.timeout));
            if !(is_worth_waiting && patience.wait().await) {
                return Err(match was_sent && !matches!(fault, Fault::Stranger(_)) {
                    true => self.failure(&fault).context(super::MAY_HAVE_LANDED),
                    false => self.failure(&fault),
                });
            }
        }
    }

    async fn send(&self, request: Request<Bytes>) -> Result<Response<Body>, Fault> {
        let service = InterceptedService::new(self.channel().await?, self.credentials.clone());
        let request = request.map(|body| tonic::body::Body::new(Body::from(body)));
        let response = service.oneshot(request).await;
        let response = response.map_err(|error| Fault::Broken(root_cause(&error)))?;
        let status = response.status();
        // What a proxy says while the runner behind it is down.
        if (StatusCode::BAD_GATEWAY..=StatusCode::GATEWAY_TIMEOUT).contains(&status) {
            return Err(Fault::Broken(format!("HTTP {status}")));
        }
        self.has_answered.set(true);
        Ok(response.map(Body::new))
    }
}
