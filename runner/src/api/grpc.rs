//! `RunnerService` over a [`Runner`].

use std::sync::Arc;

use fermata_common::auth::Auth;
use fermata_common::serving::{self, Spans, caller};
use fermata_common::telemetry;
use fermata_proto as pb;
use fermata_proto::runner_service_server::{RunnerService, RunnerServiceServer};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use crate::api::Runner;

/// Well above a request's limit, so that one somewhat over it is refused without ending its stream.
const DECODED_BYTES: usize = 16 << 20;

/// The runner's service, with health and reflection.
pub fn routes(runner: Runner, auth: Auth) -> Routes {
    let service =
        RunnerServiceServer::new(Service(runner.clone())).max_decoding_message_size(DECODED_BYTES);
    serving::routes(service, auth, Spans::All, Arc::new(move || runner.is_ready()))
}

struct Service(Runner);

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// Of this request's span or, where none is exported, the caller's own.
fn traceparent<T>(request: &Request<T>) -> String {
    let sent = || Some(request.metadata().get(telemetry::TRACEPARENT)?.to_str().ok()?.to_owned());
    telemetry::current_traceparent().or_else(sent).unwrap_or_default()
}

#[async_trait::async_trait]
impl RunnerService for Service {
    type ConverseStream = Replies<pb::ConverseResponse>;

    async fn converse(
        &self,
        request: Request<Streaming<pb::ConverseRequest>>,
    ) -> Reply<Self::ConverseStream> {
        let traceparent = traceparent(&request);
        let (principal, requests) = caller(request)?;
        let (requests, failure) = serving::inbound(requests);
        let responses = self.0.converse(&principal, requests, &traceparent)?;
        Ok(Response::new(failure.ends(responses)))
    }

    async fn start_run(
        &self,
        request: Request<pb::StartRunRequest>,
    ) -> Reply<pb::StartRunResponse> {
        let traceparent = traceparent(&request);
        let (principal, request) = caller(request)?;
        Ok(Response::new(self.0.start_run(&principal, request, &traceparent).await?))
    }

    async fn wait_run(&self, request: Request<pb::WaitRunRequest>) -> Reply<pb::WaitRunResponse> {
        let (principal, request) = caller(request)?;
        Ok(Response::new(self.0.wait_run(&principal, request).await?))
    }

    type WatchSessionStream = Replies<pb::WatchSessionResponse>;

    async fn watch_session(
        &self,
        request: Request<pb::WatchSessionRequest>,
    ) -> Reply<Self::WatchSessionStream> {
        let (principal, request) = caller(request)?;
        Ok(Response::new(self.0.watch_session(&principal, request).await?.err_into().boxed()))
    }

    async fn decide(&self, request: Request<pb::DecideRequest>) -> Reply<pb::DecideResponse> {
        let (principal, request) = caller(request)?;
        Ok(Response::new(self.0.decide(&principal, request).await?))
    }

    async fn submit_tool_result(
        &self,
        request: Request<pb::SubmitToolResultRequest>,
    ) -> Reply<pb::SubmitToolResultResponse> {
        let (principal, request) = caller(request)?;
        Ok(Response::new(self.0.submit_tool_result(&principal, request).await?))
    }

    async fn cancel_run(
        &self,
        request: Request<pb::CancelRunRequest>,
    ) -> Reply<pb::CancelRunResponse> {
        let (principal, request) = caller(request)?;
        Ok(Response::new(self.0.cancel_run(&principal, request).await?))
    }

    async fn retry_run(
        &self,
        request: Request<pb::RetryRunRequest>,
    ) -> Reply<pb::RetryRunResponse> {
        let traceparent = traceparent(&request);
        let (principal, request) = caller(request)?;
        Ok(Response::new(self.0.retry_run(&principal, request, &traceparent).await?))
    }

    async fn get_session(
        &self,
        request: Request<pb::GetSessionRequest>,
    ) -> Reply<pb::GetSessionResponse> {
        let (principal, request) = caller(request)?;
        Ok(Response::new(self.0.get_session(&principal, request).await?))
    }

    async fn get_approval(
        &self,
        request: Request<pb::GetApprovalRequest>,
    ) -> Reply<pb::GetApprovalResponse> {
        let (principal, request) = caller(request)?;
        Ok(Response::new(self.0.get_approval(&principal, request).await?))
    }

    async fn list_approvals(
        &self,
        request: Request<pb::ListApprovalsRequest>,
    ) -> Reply<pb::ListApprovalsResponse> {
        let (principal, request) = caller(request)?;
        Ok(Response::new(self.0.list_approvals(&principal, request).await?))
    }

    type WatchApprovalsStream = Replies<pb::WatchApprovalsResponse>;

    async fn watch_approvals(
        &self,
        request: Request<pb::WatchApprovalsRequest>,
    ) -> Reply<Self::WatchApprovalsStream> {
        let (principal, request) = caller(request)?;
        Ok(Response::new(self.0.watch_approvals(&principal, request).await?.err_into().boxed()))
    }

    async fn list_agents(
        &self,
        request: Request<pb::ListAgentsRequest>,
    ) -> Reply<pb::ListAgentsResponse> {
        let (principal, request) = caller(request)?;
        Ok(Response::new(self.0.list_agents(&principal, request).await?))
    }
}
