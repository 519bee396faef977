//! Counts of what the store holds, over all tenants.

use fermata_common::{Principal, Result, Role, Time};
use fermata_proto::{self as pb, ApprovalState, SessionState};
use futures::TryStreamExt;

use crate::{
    engine::Scan,
    records::{Head, Records, keys, open, skip_damaged},
};

/// What waits for people and for runners. Taking it reads indexes, and no session.
#[derive(Clone, Copy, Debug, Default)]
pub struct Census {
    pub pending_approvals: u64,
    pub oldest_pending: Option<Time>,
    pub runnable_sessions: u64,
    pub runners: u64,
}

pub async fn get_stats(
    records: &Records,
    now: Time,
    principal: &Principal,
) -> Result<pb::GetStatsResponse> {
    principal.require(&[Role::Admin])?;
    let census = census(records, now).await?;
    let mut stats = pb::GetStatsResponse {
        engine: records.engine.name().to_owned(),
        stored_bytes: records.engine.stored_bytes().await?,
        pending_approvals: census.pending_approvals,
        oldest_pending_at: census.oldest_pending.map(Into::into),
        runners: census.runners,
        usage: Some(pb::Usage::default()),
        ..Default::default()
    };
    let mut heads = records.walk(&keys::heads());
    while let Some((key, record)) = heads.try_next().await? {
        let Ok(head) = open::<Head>(&key, &record) else {
            stats.damaged_sessions += 1;
            continue;
        };
        match head.state.summary() {
            SessionState::Running => stats.running_sessions += 1,
            SessionState::Waiting => stats.waiting_sessions += 1,
            SessionState::Idle | SessionState::Unspecified => stats.idle_sessions += 1,
        }
        stats.events = stats.events.saturating_add(head.state.seq.0);
        // A sub-agent's usage ends up in its parent's.
        if head.state.parent.is_none() || head.state.run.is_some() {
            fermata_session::add_usage(&mut stats.usage, &head.state.usage.unwrap_or_default());
        }
    }
    Ok(stats)
}

pub async fn census(records: &Records, now: Time) -> Result<Census> {
    let mut census = Census {
        runners: records.count(keys::runners().scan(None, 0)).await?,
        runnable_sessions: count_runnable(records, now).await?,
        ..Census::default()
    };
    // Ids sort by the time of their minting, so each tenant's first approval is its oldest.
    let pending = keys::approvals_in_state(ApprovalState::Pending);
    let (mut entries, mut dated_tenant) = (records.walk(&pending), String::new());
    while let Some((key, _)) = entries.try_next().await? {
        census.pending_approvals += 1;
        let mut fields = pending.rest(&key);
        if let (Some(tenant), Some(id)) = (fields.text(), fields.text())
            && tenant != dated_tenant
            && let Some(approval) = skip_damaged(records.approval(tenant, id).await)?.flatten()
        {
            let requested = approval.requested_at.map(Time::from);
            census.oldest_pending = census.oldest_pending.into_iter().chain(requested).min();
            tenant.clone_into(&mut dated_tenant);
        }
    }
    Ok(census)
}

/// Steps from one agent's queue to the next, past the sessions that are not due yet.
async fn count_runnable(records: &Records, now: Time) -> Result<u64> {
    let queues = keys::run_queues();
    let (mut from, mut total) = (queues.0.clone(), 0);
    loop {
        let first = records.engine.scan(Scan { from, ..queues.scan(None, 1) }).await?;
        let Some(name) = first.first().and_then(|(key, _)| queues.rest(key).text()) else {
            return Ok(total);
        };
        let queue = queues.clone().text(name);
        let until = queue.clone().number(now.millis()).end();
        total += records.count(Scan { until, ..queue.scan(None, 0) }).await?;
        from = queue.end();
    }
}
