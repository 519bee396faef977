//! What a runner asks of a store. `store.proto` documents each call.

use std::time::Duration;

use async_trait::async_trait;
use fermata_proto as pb;
use futures::stream::BoxStream;

use crate::Result;

/// The store implements this, and so does the runner's gRPC client. Each call is one attempt:
/// after a transient error the caller decides whether to repeat it.
#[async_trait]
pub trait StoreApi: Send + Sync + 'static {
    async fn save_checkpoint(&self, request: pb::SaveCheckpointRequest) -> Result<()>;

    async fn load_checkpoint(
        &self,
        request: pb::LoadCheckpointRequest,
    ) -> Result<pb::LoadCheckpointResponse>;

    async fn delete_then_continue(
        &self,
        request: pb::DeleteThenContinueRequest,
    ) -> Result<pb::Accepted>;

    async fn submit_input(&self, request: pb::SubmitInputRequest) -> Result<pb::Accepted>;

    async fn claim_sessions(
        &self,
        request: pb::ClaimSessionsRequest,
    ) -> Result<pb::ClaimSessionsResponse>;

    async fn abandon_run(&self, request: pb::AbandonRunRequest) -> Result<()>;

    /// The link ends when either stream does.
    async fn link(
        &self,
        requests: BoxStream<'static, pb::LinkRequest>,
    ) -> Result<BoxStream<'static, Result<pb::LinkResponse>>>;

    async fn find_session(
        &self,
        request: pb::FindSessionRequest,
    ) -> Result<pb::FindSessionResponse>;

    async fn find_approvals(
        &self,
        request: pb::FindApprovalsRequest,
    ) -> Result<pb::ListApprovalsResponse>;

    async fn take_notices(
        &self,
        request: pb::TakeNoticesRequest,
    ) -> Result<pb::TakeNoticesResponse>;

    /// By default, as a store of level 0.
    async fn save_agent(&self, _: pb::SaveAgentRequest) -> Result<pb::SaveAgentResponse> {
        Err(crate::Error::store_too_old())
    }

    async fn find_agents(&self, _: pb::FindAgentsRequest) -> Result<pb::FindAgentsResponse> {
        Ok(pb::FindAgentsResponse::default())
    }

    async fn find_records(&self, _: pb::FindRecordsRequest) -> Result<pb::FindRecordsResponse> {
        Err(crate::Error::store_too_old())
    }

    async fn find_usage(&self, _: pb::FindUsageRequest) -> Result<pb::FindUsageResponse> {
        Err(crate::Error::store_too_old())
    }

    async fn fire_schedule(&self, _: pb::FireScheduleRequest) -> Result<pb::FireScheduleResponse> {
        Err(crate::Error::store_too_old())
    }

    /// The link fell silent or keeps failing. A client with several stores moves to the next.
    fn fail_over(&self) {}

    /// Whether `fail_over` leads to a different store.
    fn has_other_stores(&self) -> bool {
        false
    }

    /// Whether the store has answered anything at all in the last `time`.
    fn answered_within(&self, _time: Duration) -> bool {
        false
    }
}
