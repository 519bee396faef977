//! Hands runnable sessions to runners that have room.

use fermata_common::{Result, limits};
use fermata_proto as pb;
use fermata_session::Level;
use futures::future::join_all;

use super::{
    turns::{Runnable, Turns},
    worker_queues::waiting_heads,
};
use crate::{
    records::{Head, Records, Stamped, index_entry, keys, open, skip_damaged},
    sessions::{Committer, rules::lease},
};

const MOST_PER_CLAIM: usize = 64;

pub async fn claim(
    committer: &Committer,
    request: pb::ClaimSessionsRequest,
) -> Result<pb::ClaimSessionsResponse> {
    limits::check_id("runner_id", &request.runner_id)?;
    limits::check_optional_id("after_tenant", &request.after_tenant)?;
    request
        .agents
        .iter()
        .try_for_each(|name| limits::check_optional_id("an agent's name", name))?;
    let limit = MOST_PER_CLAIM.min(request.limit as usize);
    let level = Level(request.level).min(Level::CURRENT);
    let queues_of = |agent| (0..=level.0).map(move |level| keys::queue_name(agent, Level(level)));
    let turns = Turns {
        request: &request,
        queues: request.agents.iter().map(String::as_str).chain([""]).flat_map(queues_of).collect(),
        cancels: queues_of("").collect(),
        limit,
        now: committer.writer.now(),
    };
    let (mut queue, stopped_at) = turns.next(&committer.records).await?;
    let mut heads = waiting_heads(&committer.writer, &request.worker_queues, limit).await?;
    let found = heads.len() + queue.len();
    queue.truncate(limit - heads.len());

    for head in join_all(queue.iter().map(|runnable| queued_head(committer, runnable))).await {
        heads.extend(head?);
    }
    if let Some(suspect) = heads.iter().position(|head| head.value.must_run_alone()) {
        heads.truncate(suspect.max(1));
    }
    let is_trial_full = limit_trial(&committer.records, &request.runner_id, &mut heads).await?;
    let mut grants = Vec::new();
    for taken in
        join_all(heads.iter().map(|old| take(committer, old, (&request.runner_id, level)))).await
    {
        match taken {
            Ok(grant) => grants.extend(grant),
            Err(error) if grants.is_empty() => return Err(error),
            // The others are leased, and their runner should hear of it.
            Err(_) => {}
        }
    }
    Ok(pb::ClaimSessionsResponse {
        more: found > grants.len() && !(is_trial_full && grants.is_empty()),
        after_tenant: stopped_at.filter(|_| grants.is_empty()).unwrap_or_default(),
        grants,
    })
}

/// Leaves out the suspects that would make their group on this runner too large. Gives whether
/// there were any.
async fn limit_trial(
    records: &Records,
    runner_id: &str,
    heads: &mut Vec<Stamped<Head>>,
) -> Result<bool> {
    let joins_group = |head: &Head| head.is_suspect() && !head.must_run_alone();
    if !heads.iter().any(|head| joins_group(&head.value)) {
        return Ok(false);
    }
    let held = records.all(&keys::leases().text(runner_id)).await?;
    let leases = held.iter().filter_map(|(key, record)| open::<pb::HeldLease>(key, record).ok());
    let (mut on_trial, before) = (leases.filter(|lease| lease.on_trial).count(), heads.len());
    heads.retain(|Stamped { value: head, .. }| {
        let fits = !joins_group(head) || on_trial < head.trial_size();
        on_trial += usize::from(fits && joins_group(head));
        fits
    });
    Ok(heads.len() < before)
}

/// The entry's head, unless another runner got there first. An entry that its head does not bear
/// out is removed, or it would block the queue for good.
async fn queued_head(committer: &Committer, runnable: &Runnable) -> Result<Option<Stamped<Head>>> {
    let Runnable { queue, due_millis, session, entry, stamp } = runnable;
    let place = keys::run_queues().text(queue).number(*due_millis).session(session);
    match skip_damaged(committer.records.head(session).await)?.flatten() {
        Some(head) if index_entry(&head.value).is_some_and(|(path, _)| path == place) => {
            Ok(Some(head))
        }
        // The write that moved the head has removed this one. Only a tenant's entry can be left over.
        Some(_) if *entry == place => Ok(None),
        _ => committer.writer.delete(entry.clone(), *stamp).await.map(|_| None),
    }
}

async fn take(
    committer: &Committer,
    old: &Stamped<Head>,
    runner: (&str, Level),
) -> Result<Option<pb::Grant>> {
    let mut change = lease::grant(&old.value, runner, committer.writer.now());
    let taken =
        committer.commit(committer.writer.batch(), Some(old), &mut change, Some(runner.0)).await?;
    Ok(taken.then(|| change.head.grant(committer.writer.now())))
}
