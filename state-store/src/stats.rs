//! Counts of what the store holds, over all tenants.

use fermata_common::{Principal, Result, Role, Time, checkpoint};
use fermata_proto::{self as pb, ApprovalState, SessionState};
use futures::{TryStreamExt, future};

use crate::{
    Store,
    engine::Scan,
    head::Head,
    keys::{self, Path},
    records::{open, skip_damaged},
};

/// What waits for people and for runners. Taking it reads indexes, and no session.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Census {
    pub pending_approvals: u64,
    pub oldest_pending: Option<Time>,
    pub runnable_sessions: u64,
    pub runners: u64,
}

impl Store {
    pub async fn get_stats(&self, principal: &Principal) -> Result<pb::GetStatsResponse> {
        principal.require(&[Role::Admin])?;
        let census = self.census().await?;
        let mut stats = pb::GetStatsResponse {
            engine: self.records.engine.name().to_owned(),
            stored_bytes: self.records.engine.stored_bytes().await?,
            pending_approvals: census.pending_approvals,
            oldest_pending_at: census.oldest_pending.map(Into::into),
            runners: census.runners,
            usage: Some(pb::Usage::default()),
            ..Default::default()
        };
        let mut heads = self.records.walk(&keys::heads());
        while let Some((key, record)) = heads.try_next().await? {
            let Ok(head) = open::<Head>(&key, &record) else {
                stats.damaged_sessions += 1;
                continue;
            };
            match head.state() {
                SessionState::Running => stats.running_sessions += 1,
                SessionState::Waiting => stats.waiting_sessions += 1,
                SessionState::Idle | SessionState::Unspecified => stats.idle_sessions += 1,
            }
            stats.events = stats.events.saturating_add(head.checkpoint.seq);
            checkpoint::add_usage(&mut stats.usage, &head.checkpoint.usage.unwrap_or_default());
        }
        Ok(stats)
    }

    pub(crate) async fn census(&self) -> Result<Census> {
        let mut census = Census {
            runners: self.count(keys::runners().scan(None, 0)).await?,
            runnable_sessions: self.count_runnable().await?,
            ..Census::default()
        };
        // Ids sort by the time of their minting, so each tenant's first approval is its oldest.
        let pending = keys::approvals_in_state(ApprovalState::Pending);
        let (mut entries, mut dated_tenant) = (self.records.walk(&pending), String::new());
        while let Some((key, _)) = entries.try_next().await? {
            census.pending_approvals += 1;
            let mut fields = pending.rest(&key);
            if let (Some(tenant), Some(id)) = (fields.text(), fields.text())
                && tenant != dated_tenant
                && let Some(approval) =
                    skip_damaged(self.records.approval(tenant, id).await)?.flatten()
            {
                let requested = approval.requested_at.map(Time::from);
                census.oldest_pending = census.oldest_pending.into_iter().chain(requested).min();
                tenant.clone_into(&mut dated_tenant);
            }
        }
        Ok(census)
    }

    /// Steps from one agent's queue to the next, past the sessions that are not due yet.
    async fn count_runnable(&self) -> Result<u64> {
        let (queues, now) = (keys::run_queues(), self.host.now());
        let (mut from, mut total) = (queues.0.clone(), 0);
        loop {
            let first = self.records.engine.scan(Scan { from, ..queues.scan(None, 1) }).await?;
            let Some(agent) = first.first().and_then(|(key, _)| queues.rest(key).text()) else {
                return Ok(total);
            };
            let queue: Path = keys::runnable(agent);
            let until = queue.clone().number(now.millis()).end();
            total += self.count(Scan { until, ..queue.scan(None, 0) }).await?;
            from = queue.end();
        }
    }

    pub(crate) async fn count(&self, range: Scan) -> Result<u64> {
        let records = self.records.walk_between(range.from, range.until);
        records.try_fold(0, |count, _| future::ok(count + 1)).await
    }
}
