//! The store: it starts the background work, and hands each request to the code that serves it.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use fermata_common::{Host, Principal, Result, StoreApi, Tasks, serving::monitoring};
use fermata_proto as pb;
use futures::stream::BoxStream;

use crate::{
    admin::{
        backup::{self, restore},
        deletion, erasure, indexing, metrics, stats, upkeep,
    },
    agents, audit,
    engine::Engine,
    fleet::{claims, link, liveness::Liveness},
    outbox,
    records::{Writer, format},
    schedules,
    sessions::{Committer, checkpoints, inputs, listing, queries, receipts},
    usage,
};

/// The state store's rules over one engine. Clones share it.
#[derive(Clone)]
pub struct Store {
    committer: Arc<Committer>,
    liveness: Arc<Liveness>,
    tasks: Tasks,
}

impl Store {
    /// Checks the stored format, and starts watching over runners.
    pub async fn start(engine: Arc<dyn Engine>, host: Arc<dyn Host>) -> Result<Self> {
        let (writer, tasks) = (Writer::new(engine.clone(), host.clone()), Tasks::new(host));
        format::check(&writer).await?;
        restore::recover(&writer).await?;
        indexing::check(&writer).await?;
        let committer = Committer::new(writer.clone());
        let liveness = Liveness::new(committer.clone());
        tasks.spawn(upkeep::keep_tidying(writer.clone()));
        tasks.spawn(usage::keep_adding_up_sampled(writer.clone()));
        tasks.spawn(indexing::keep_complete(writer.clone()));
        tasks.spawn(liveness.clone().keep_watching());
        tasks.spawn(receipts::keep_sweeping(writer.clone()));
        let heard = engine.listen();
        tasks.spawn(async move { writer.hints.relay(heard).await });
        Ok(Self { committer: committer.into(), liveness: liveness.into(), tasks })
    }

    /// Whether the disk or database answered when it was last needed.
    pub fn is_ready(&self) -> bool {
        self.committer.writer.is_writable()
            && self.liveness.can_read()
            && !self.tasks.stopped.is_cancelled()
    }

    /// Ends the runners' links and the background work. Leases stay as they are.
    pub fn stop(&self) {
        self.tasks.stopped.cancel();
    }

    /// The request is large, so it is checked and taken apart before any future holds it.
    pub(super) fn commit(
        &self,
        request: pb::SaveCheckpointRequest,
    ) -> impl Future<Output = Result<()>> + use<> {
        let (committer, commit) = (self.committer.clone(), request.try_into());
        async move { checkpoints::save(&committer, commit?).await }
    }

    /// From now on, deletes each session that has been idle for `period`.
    pub fn retain_idle(&self, period: Duration) {
        self.tasks.spawn(upkeep::keep_deleting_idle(Committer::clone(&self.committer), period));
    }

    /// Adds the store's metrics, and the step that refreshes them before a scrape.
    pub fn register_metrics(&self, metrics: &mut monitoring::Metrics) {
        let Liveness { takeovers, suspects, .. } = &*self.liveness;
        metrics::register(&self.committer, takeovers, suspects, &self.tasks, metrics);
    }

    pub async fn get_stats(&self, principal: &Principal) -> Result<pb::GetStatsResponse> {
        stats::get_stats(&self.committer.records, self.committer.writer.now(), principal).await
    }

    pub async fn delete_session(
        &self,
        principal: &Principal,
        request: pb::DeleteSessionRequest,
    ) -> Result<pb::DeleteSessionResponse> {
        deletion::delete_session(&self.committer, principal, request).await
    }

    pub async fn delete_sessions(
        &self,
        principal: &Principal,
        request: pb::DeleteSessionsRequest,
    ) -> Result<pb::DeleteSessionsResponse> {
        erasure::delete_sessions(&self.committer, principal, request).await
    }

    pub async fn backup(
        &self,
        principal: &Principal,
    ) -> Result<BoxStream<'static, Result<pb::BackupResponse>>> {
        backup::backup(&self.committer.records, self.committer.writer.now(), principal).await
    }

    pub async fn restore(
        &self,
        principal: &Principal,
        file: BoxStream<'static, pb::RestoreRequest>,
    ) -> Result<pb::RestoreResponse> {
        restore::restore(self.committer.writer.clone(), &self.tasks, principal, file).await
    }
}

/// Hands each read to the function of the same name.
macro_rules! reads {
    ($($module:ident::$name:ident($request:ident) -> $reply:ident;)*) => {
        impl Store {$(
            pub async fn $name(&self, principal: &Principal, request: pb::$request) -> Result<pb::$reply> {
                $module::$name(&self.committer.records, principal, request).await
            }
        )*}
    };
}

reads! {
    queries::get_session(GetSessionRequest) -> GetSessionResponse;
    listing::list_sessions(ListSessionsRequest) -> ListSessionsResponse;
    queries::list_events(ListEventsRequest) -> ListEventsResponse;
    queries::list_approvals(ListApprovalsRequest) -> ListApprovalsResponse;
    deletion::list_deletions(ListDeletionsRequest) -> ListDeletionsResponse;
}

#[async_trait]
impl StoreApi for Store {
    async fn save_checkpoint(&self, request: pb::SaveCheckpointRequest) -> Result<()> {
        self.commit(request).await
    }

    async fn load_checkpoint(
        &self,
        request: pb::LoadCheckpointRequest,
    ) -> Result<pb::LoadCheckpointResponse> {
        checkpoints::load(&self.committer.records, request).await
    }

    async fn delete_then_continue(
        &self,
        request: pb::DeleteThenContinueRequest,
    ) -> Result<pb::Accepted> {
        inputs::take_answer(&self.committer, request).await
    }

    async fn submit_input(&self, request: pb::SubmitInputRequest) -> Result<pb::Accepted> {
        inputs::take_input(&self.committer, request).await
    }

    async fn claim_sessions(
        &self,
        request: pb::ClaimSessionsRequest,
    ) -> Result<pb::ClaimSessionsResponse> {
        claims::claim(&self.committer, request).await
    }

    async fn abandon_run(&self, request: pb::AbandonRunRequest) -> Result<()> {
        checkpoints::abandon(&self.committer, request).await
    }

    async fn link(
        &self,
        requests: BoxStream<'static, pb::LinkRequest>,
    ) -> Result<BoxStream<'static, Result<pb::LinkResponse>>> {
        Ok(link::serve(self.committer.writer.clone(), self.tasks.stopped.clone(), requests))
    }

    async fn find_session(
        &self,
        request: pb::FindSessionRequest,
    ) -> Result<pb::FindSessionResponse> {
        queries::session_and_run(&self.committer.records, request).await
    }

    async fn find_approvals(
        &self,
        request: pb::FindApprovalsRequest,
    ) -> Result<pb::ListApprovalsResponse> {
        queries::approvals_by_query(&self.committer.records, request).await
    }

    async fn find_records(
        &self,
        request: pb::FindRecordsRequest,
    ) -> Result<pb::FindRecordsResponse> {
        audit::find(&self.committer.writer, request).await
    }

    async fn take_notices(
        &self,
        request: pb::TakeNoticesRequest,
    ) -> Result<pb::TakeNoticesResponse> {
        outbox::settle_and_take_notices(&self.committer.writer, request).await
    }

    async fn save_agent(&self, request: pb::SaveAgentRequest) -> Result<pb::SaveAgentResponse> {
        agents::save(&self.committer.writer, request).await
    }

    async fn find_agents(&self, request: pb::FindAgentsRequest) -> Result<pb::FindAgentsResponse> {
        agents::find(&self.committer.records, request).await
    }

    async fn find_usage(&self, request: pb::FindUsageRequest) -> Result<pb::FindUsageResponse> {
        usage::find(&self.committer.writer, request).await
    }

    async fn fire_schedule(
        &self,
        request: pb::FireScheduleRequest,
    ) -> Result<pb::FireScheduleResponse> {
        schedules::fire(&self.committer, request).await
    }
}
