//! `StateStoreService` over a [`Store`].

use std::sync::Arc;

use super::Store;
use fermata_common::auth::Auth;
use fermata_common::serving::{
    self, Spans, caller,
    json::{self, Guard},
};
use fermata_common::{Result, Role, StoreApi, limits};
use fermata_proto as pb;
use fermata_proto::state_store_service_server::{
    SERVICE_NAME, StateStoreService, StateStoreServiceServer,
};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::{Request, Response, Status, Streaming};

/// Commits of one stream that are under way at once. The rest wait in the stream.
const CONCURRENT_COMMITS: usize = 1024;

/// The store's service, with health and reflection. After `stop`, commit streams finish what they
/// have begun and end.
pub fn routes(store: Store, auth: Auth, stop: CancellationToken) -> Routes {
    let service = StateStoreServiceServer::new(Service { store: store.clone(), stop })
        .max_decoding_message_size(limits::STORE_MESSAGE_BYTES);
    serving::routes(service, auth, Spans::Continued, Arc::new(move || store.is_ready()))
}

/// The ops RPCs of [`routes`] as JSON, with `/openapi.json`.
pub fn json_routes(grpc: Routes, guard: Guard) -> axum::Router {
    let for_runners = [
        "SaveCheckpoint",
        "LoadCheckpoint",
        "DeleteThenContinue",
        "SubmitInput",
        "ClaimSessions",
        "AbandonRun",
        "FindSession",
        "FindApprovals",
        "FindRecords",
        "TakeNotices",
        "SaveAgent",
        "FindAgents",
        "FindUsage",
        "FireSchedule",
    ];
    json::router(grpc, SERVICE_NAME, &for_runners, guard)
}

struct Service {
    store: Store,
    stop: CancellationToken,
}

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

fn from_runner<T>(request: Request<T>) -> Result<T> {
    let (principal, message) = caller(request)?;
    principal.require(&[Role::Runner])?;
    Ok(message)
}

fn commit_result(stored: Result<()>) -> pb::CommitResult {
    match stored {
        Ok(()) => pb::CommitResult { stored: true, ..Default::default() },
        Err(error) => pb::CommitResult {
            reason: error.reason.name().to_owned(),
            message: error.message,
            stored: false,
        },
    }
}

/// Hands each RPC to the store's method of the same name. A runner's RPC may wrap what that gives.
macro_rules! service {
    (
        runners { $($name:ident($request:ident) -> $reply:ident $(= $wrap:expr)?;)* }
        operators { $($op:ident($asked:ident) -> $answer:ident;)* }
        $($others:tt)*
    ) => {
        #[async_trait::async_trait]
        impl StateStoreService for Service {
            $(async fn $name(&self, request: Request<pb::$request>) -> Reply<pb::$reply> {
                Ok(Response::new(self.store.$name(from_runner(request)?).await$(.map($wrap))??))
            })*

            $(async fn $op(&self, request: Request<pb::$asked>) -> Reply<pb::$answer> {
                let (principal, request) = caller(request)?;
                Ok(Response::new(self.store.$op(&principal, request).await?))
            })*

            $($others)*
        }
    };
}

service! {
    runners {
        save_checkpoint(SaveCheckpointRequest) -> SaveCheckpointResponse = |()| Default::default();
        load_checkpoint(LoadCheckpointRequest) -> LoadCheckpointResponse;
        delete_then_continue(DeleteThenContinueRequest) -> DeleteThenContinueResponse
            = |it| pb::DeleteThenContinueResponse { accepted: Some(it) };
        submit_input(SubmitInputRequest) -> SubmitInputResponse
            = |it| pb::SubmitInputResponse { accepted: Some(it) };
        claim_sessions(ClaimSessionsRequest) -> ClaimSessionsResponse;
        abandon_run(AbandonRunRequest) -> AbandonRunResponse = |()| Default::default();
        find_session(FindSessionRequest) -> FindSessionResponse;
        find_approvals(FindApprovalsRequest) -> FindApprovalsResponse
            = |it| pb::FindApprovalsResponse { page: Some(it) };
        find_records(FindRecordsRequest) -> FindRecordsResponse;
        take_notices(TakeNoticesRequest) -> TakeNoticesResponse;
        save_agent(SaveAgentRequest) -> SaveAgentResponse;
        find_agents(FindAgentsRequest) -> FindAgentsResponse;
        find_usage(FindUsageRequest) -> FindUsageResponse;
        fire_schedule(FireScheduleRequest) -> FireScheduleResponse;
    }
    operators {
        list_sessions(ListSessionsRequest) -> ListSessionsResponse;
        get_session(GetSessionRequest) -> GetSessionResponse;
        list_events(ListEventsRequest) -> ListEventsResponse;
        list_approvals(ListApprovalsRequest) -> ListApprovalsResponse;
        delete_session(DeleteSessionRequest) -> DeleteSessionResponse;
        delete_sessions(DeleteSessionsRequest) -> DeleteSessionsResponse;
        list_deletions(ListDeletionsRequest) -> ListDeletionsResponse;
    }

    type SaveCheckpointsStream = Replies<pb::SaveCheckpointsResponse>;
    type LinkStream = Replies<pb::LinkResponse>;
    type BackupStream = Replies<pb::BackupResponse>;

    async fn save_checkpoints(
        &self,
        request: Request<Streaming<pb::SaveCheckpointsRequest>>,
    ) -> Reply<Self::SaveCheckpointsStream> {
        let (batches, failure) = serving::inbound(from_runner(request)?);
        let store = self.store.clone();
        let results = batches
            .take_until(self.stop.clone().cancelled_owned())
            .flat_map(|batch| stream::iter(batch.commits))
            .map(move |(tag, request)| store.commit(request).map(move |it| (tag, commit_result(it))))
            .buffer_unordered(CONCURRENT_COMMITS)
            .ready_chunks(CONCURRENT_COMMITS)
            .map(|ready| Ok(pb::SaveCheckpointsResponse { results: ready.into_iter().collect() }));
        Ok(Response::new(failure.ends(results)))
    }

    async fn link(&self, request: Request<Streaming<pb::LinkRequest>>) -> Reply<Self::LinkStream> {
        let (requests, failure) = serving::inbound(from_runner(request)?);
        match self.store.link(requests).await {
            Ok(responses) => Ok(Response::new(failure.ends(responses))),
            Err(error) => Err(failure.or(error)),
        }
    }

    async fn get_stats(
        &self,
        request: Request<pb::GetStatsRequest>,
    ) -> Reply<pb::GetStatsResponse> {
        Ok(Response::new(self.store.get_stats(&caller(request)?.0).await?))
    }

    async fn backup(&self, request: Request<pb::BackupRequest>) -> Reply<Self::BackupStream> {
        let pieces = self.store.backup(&caller(request)?.0).await?;
        Ok(Response::new(pieces.map(|piece| piece.map_err(Status::from)).boxed()))
    }

    async fn restore(
        &self,
        request: Request<Streaming<pb::RestoreRequest>>,
    ) -> Reply<pb::RestoreResponse> {
        let (principal, pieces) = caller(request)?;
        let (pieces, failure) = serving::inbound(pieces);
        self.store
            .restore(&principal, pieces)
            .await
            .map(Response::new)
            .map_err(|error| failure.or(error))
    }
}
