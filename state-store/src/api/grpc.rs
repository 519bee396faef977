//! `StateStoreService` over a [`Store`].

use std::sync::Arc;

use super::Store;
use fermata_common::auth::Auth;
use fermata_common::serving::{self, Spans, caller};
use fermata_common::{Result, Role, StoreApi, limits};
use fermata_proto as pb;
use fermata_proto::state_store_service_server::{StateStoreService, StateStoreServiceServer};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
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

async fn commit(
    store: Store,
    tag: u64,
    commit: pb::SaveCheckpointRequest,
) -> (u64, pb::CommitResult) {
    let result = match store.save_checkpoint(commit).await {
        Ok(()) => pb::CommitResult { stored: true, ..Default::default() },
        Err(error) => pb::CommitResult {
            reason: error.reason.name().to_owned(),
            message: error.message,
            stored: false,
        },
    };
    (tag, result)
}

#[async_trait::async_trait]
impl StateStoreService for Service {
    async fn save_checkpoint(
        &self,
        request: Request<pb::SaveCheckpointRequest>,
    ) -> Reply<pb::SaveCheckpointResponse> {
        self.store.save_checkpoint(from_runner(request)?).await?;
        Ok(Response::new(pb::SaveCheckpointResponse {}))
    }

    type SaveCheckpointsStream = Replies<pb::SaveCheckpointsResponse>;

    async fn save_checkpoints(
        &self,
        request: Request<Streaming<pb::SaveCheckpointsRequest>>,
    ) -> Reply<Self::SaveCheckpointsStream> {
        let (batches, failure) = serving::inbound(from_runner(request)?);
        let store = self.store.clone();
        let results = batches
            .take_until(self.stop.clone().cancelled_owned())
            .flat_map(|batch| stream::iter(batch.commits))
            .map(move |(tag, request)| commit(store.clone(), tag, request))
            .buffer_unordered(CONCURRENT_COMMITS)
            .ready_chunks(CONCURRENT_COMMITS)
            .map(|ready| Ok(pb::SaveCheckpointsResponse { results: ready.into_iter().collect() }));
        Ok(Response::new(failure.ends(results)))
    }

    async fn load_checkpoint(
        &self,
        request: Request<pb::LoadCheckpointRequest>,
    ) -> Reply<pb::LoadCheckpointResponse> {
        Ok(Response::new(self.store.load_checkpoint(from_runner(request)?).await?))
    }

    async fn delete_then_continue(
        &self,
        request: Request<pb::DeleteThenContinueRequest>,
    ) -> Reply<pb::DeleteThenContinueResponse> {
        let accepted = self.store.delete_then_continue(from_runner(request)?).await?;
        Ok(Response::new(pb::DeleteThenContinueResponse { accepted: Some(accepted) }))
    }

    async fn submit_input(
        &self,
        request: Request<pb::SubmitInputRequest>,
    ) -> Reply<pb::SubmitInputResponse> {
        let accepted = self.store.submit_input(from_runner(request)?).await?;
        Ok(Response::new(pb::SubmitInputResponse { accepted: Some(accepted) }))
    }

    async fn claim_sessions(
        &self,
        request: Request<pb::ClaimSessionsRequest>,
    ) -> Reply<pb::ClaimSessionsResponse> {
        Ok(Response::new(self.store.claim_sessions(from_runner(request)?).await?))
    }

    async fn abandon_run(
        &self,
        request: Request<pb::AbandonRunRequest>,
    ) -> Reply<pb::AbandonRunResponse> {
        self.store.abandon_run(from_runner(request)?).await?;
        Ok(Response::new(pb::AbandonRunResponse {}))
    }

    type LinkStream = Replies<pb::LinkResponse>;

    async fn link(&self, request: Request<Streaming<pb::LinkRequest>>) -> Reply<Self::LinkStream> {
        let (requests, failure) = serving::inbound(from_runner(request)?);
        match self.store.link(requests).await {
            Ok(responses) => Ok(Response::new(failure.ends(responses))),
            Err(error) => Err(failure.or(error)),
        }
    }

    async fn find_session(
        &self,
        request: Request<pb::FindSessionRequest>,
    ) -> Reply<pb::FindSessionResponse> {
        Ok(Response::new(self.store.find_session(from_runner(request)?).await?))
    }

    async fn find_approvals(
        &self,
        request: Request<pb::FindApprovalsRequest>,
    ) -> Reply<pb::FindApprovalsResponse> {
        let page = self.store.find_approvals(from_runner(request)?).await?;
        Ok(Response::new(pb::FindApprovalsResponse { page: Some(page) }))
    }

    async fn take_notices(
        &self,
        request: Request<pb::TakeNoticesRequest>,
    ) -> Reply<pb::TakeNoticesResponse> {
        Ok(Response::new(self.store.take_notices(from_runner(request)?).await?))
    }

    async fn list_sessions(
        &self,
        request: Request<pb::ListSessionsRequest>,
    ) -> Reply<pb::ListSessionsResponse> {
        let (principal, request) = caller(request)?;
        Ok(Response::new(self.store.list_sessions(&principal, request).await?))
    }

    async fn get_session(
        &self,
        request: Request<pb::GetSessionRequest>,
    ) -> Reply<pb::GetSessionResponse> {
        let (principal, request) = caller(request)?;
        Ok(Response::new(self.store.get_session(&principal, request).await?))
    }

    async fn list_events(
        &self,
        request: Request<pb::ListEventsRequest>,
    ) -> Reply<pb::ListEventsResponse> {
        let (principal, request) = caller(request)?;
        Ok(Response::new(self.store.list_events(&principal, request).await?))
    }

    async fn list_approvals(
        &self,
        request: Request<pb::ListApprovalsRequest>,
    ) -> Reply<pb::ListApprovalsResponse> {
        let (principal, request) = caller(request)?;
        Ok(Response::new(self.store.list_approvals(&principal, request).await?))
    }

    async fn delete_session(
        &self,
        request: Request<pb::DeleteSessionRequest>,
    ) -> Reply<pb::DeleteSessionResponse> {
        let (principal, request) = caller(request)?;
        Ok(Response::new(self.store.delete_session(&principal, request).await?))
    }

    async fn list_deletions(
        &self,
        request: Request<pb::ListDeletionsRequest>,
    ) -> Reply<pb::ListDeletionsResponse> {
        let (principal, request) = caller(request)?;
        Ok(Response::new(self.store.list_deletions(&principal, request).await?))
    }

    async fn get_stats(
        &self,
        request: Request<pb::GetStatsRequest>,
    ) -> Reply<pb::GetStatsResponse> {
        Ok(Response::new(self.store.get_stats(&caller(request)?.0).await?))
    }

    type BackupStream = Replies<pb::BackupResponse>;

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
