//! `RunnerService` over a [`Runner`], as gRPC and as JSON.

use std::sync::Arc;

use axum::{Router, middleware::map_response};
use fermata_common::auth::Auth;
use fermata_common::serving::{
    self, Spans, caller,
    json::{self, Guard},
};
use fermata_common::{Person, telemetry};
use fermata_proto as pb;
use fermata_proto::runner_service_server::{RunnerService, RunnerServiceServer, SERVICE_NAME};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

use super::{Runner, chat, mcp, paced::pace};

/// Well above a request's limit, so that one somewhat over it is refused without ending its stream.
const DECODED_BYTES: usize = 16 << 20;

/// The runner's service, with health and reflection.
pub fn routes(runner: Runner, auth: Auth) -> Routes {
    Routes::from(paced(&runner, unpaced(runner.clone(), auth).into_axum_router())).prepare()
}

/// The same RPCs as JSON, with `/openapi.json`, the gateways and the chat protocols.
pub fn json_routes(runner: Runner, guard: Guard) -> Router {
    let auth = guard.auth.clone();
    let protocols = mcp::routes(runner.clone(), auth.clone());
    let protocols = protocols.merge(chat::routes(runner.clone(), auth.clone()));
    let rpcs = json::router(unpaced(runner.clone(), auth), SERVICE_NAME, &[], guard.clone());
    paced(&runner, rpcs.merge(guard.protect(protocols)))
}

fn unpaced(runner: Runner, auth: Auth) -> Routes {
    let service =
        RunnerServiceServer::new(Service(runner.clone())).max_decoding_message_size(DECODED_BYTES);
    serving::routes(service, auth, Spans::All, Arc::new(move || runner.is_ready()))
}

fn paced(runner: &Runner, routes: Router) -> Router {
    let backlog = runner.backlog();
    routes.layer(map_response(move |response| std::future::ready(pace(backlog.clone(), response))))
}

struct Service(Runner);

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

/// Of this request's span or, where none is exported, the caller's own.
fn traceparent<T>(request: &Request<T>) -> String {
    let sent = || Some(request.metadata().get(telemetry::TRACEPARENT)?.to_str().ok()?.to_owned());
    telemetry::current_traceparent().or_else(sent).unwrap_or_default()
}

fn person<T>(request: &Request<T>) -> Person {
    request.extensions().get().cloned().unwrap_or_default()
}

/// Hands each RPC to the runner's method of the same name.
macro_rules! service {
    (
        unary { $($name:ident($request:ident $(, $trace:ident)?) -> $reply:ident;)* }
        streams { $($stream:ident($asked:ident) -> $alias:ident<$item:ident>;)* }
    ) => {
        #[async_trait::async_trait]
        impl RunnerService for Service {
            type ConverseStream = Replies<pb::ConverseResponse>;

            async fn converse(&self, request: Request<Streaming<pb::ConverseRequest>>) -> Reply<Self::ConverseStream> {
                let (traceparent, person) = (traceparent(&request), person(&request));
                let (principal, requests) = caller(request)?;
                let (requests, failure) = serving::inbound(requests);
                Ok(Response::new(failure.ends(self.0.converse_as(&principal, person, requests, &traceparent)?)))
            }

            async fn decide(&self, request: Request<pb::DecideRequest>) -> Reply<pb::DecideResponse> {
                let person = person(&request);
                let (principal, request) = caller(request)?;
                Ok(Response::new(self.0.answers.decide(&principal, &person, request).await?))
            }

            $(async fn $name(&self, request: Request<pb::$request>) -> Reply<pb::$reply> {
                $(let $trace = traceparent(&request);)?
                let (principal, request) = caller(request)?;
                Ok(Response::new(self.0.$name(&principal, request $(, &$trace)?).await?))
            })*

            $(type $alias = Replies<pb::$item>;

            async fn $stream(&self, request: Request<pb::$asked>) -> Reply<Self::$alias> {
                let (principal, request) = caller(request)?;
                Ok(Response::new(self.0.$stream(&principal, request).await?.err_into().boxed()))
            })*
        }
    };
}

service! {
    unary {
        start_run(StartRunRequest, trace) -> StartRunResponse;
        retry_run(RetryRunRequest, trace) -> RetryRunResponse;
        fork_session(ForkSessionRequest, trace) -> ForkSessionResponse;
        call_tool(CallToolRequest, trace) -> CallToolResponse;
        get_usage(GetUsageRequest) -> GetUsageResponse;
        list_schedules(ListSchedulesRequest) -> ListSchedulesResponse;
        cancel_run(CancelRunRequest) -> CancelRunResponse;
        list_sessions(ListSessionsRequest) -> ListSessionsResponse;
        list_runs(ListRunsRequest) -> ListRunsResponse;
        list_decisions(ListDecisionsRequest) -> ListDecisionsResponse;
        get_agent(GetAgentRequest) -> GetAgentResponse;
        list_workers(ListWorkersRequest) -> ListWorkersResponse;
        submit_tool_result(SubmitToolResultRequest) -> SubmitToolResultResponse;
        get_session(GetSessionRequest) -> GetSessionResponse;
        get_approval(GetApprovalRequest) -> GetApprovalResponse;
        list_approvals(ListApprovalsRequest) -> ListApprovalsResponse;
        list_agents(ListAgentsRequest) -> ListAgentsResponse;
        wait_run(WaitRunRequest) -> WaitRunResponse;
        put_agent(PutAgentRequest) -> PutAgentResponse;
        delete_agent(DeleteAgentRequest) -> DeleteAgentResponse;
        report_work(ReportWorkRequest) -> ReportWorkResponse;
    }
    streams {
        watch_session(WatchSessionRequest) -> WatchSessionStream<WatchSessionResponse>;
        watch_approvals(WatchApprovalsRequest) -> WatchApprovalsStream<WatchApprovalsResponse>;
        work(WorkRequest) -> WorkStream<WorkResponse>;
    }
}
