//! Hands runnable sessions to runners that have room.

use fermata_common::{Result, limits};
use fermata_proto as pb;
use fermata_session::{Level, SessionKey};
use futures::future::join_all;

use crate::{
    engine::{Scan, Stamp},
    records::{
        Head, Stamped, index_entry,
        keys::{self, Path},
        skip_damaged,
    },
    sessions::{Committer, rules::lease},
};

const MOST_PER_CLAIM: usize = 64;

/// An entry of the run queue.
struct Runnable {
    due_millis: u64,
    session: SessionKey,
    path: Path,
    stamp: Stamp,
}

pub async fn claim(
    committer: &Committer,
    request: pb::ClaimSessionsRequest,
) -> Result<pb::ClaimSessionsResponse> {
    limits::check_id("runner_id", &request.runner_id)?;
    let limit = MOST_PER_CLAIM.min(request.limit as usize);
    let (mut queue, level) = (Vec::new(), Level(request.level).min(Level::CURRENT));
    for agent in request.agents.iter().map(String::as_str).chain([""]) {
        limits::check_optional_id("an agent's name", agent)?;
        for level in (0..=level.0).map(Level) {
            queue.extend(due_sessions(committer, keys::runnable(agent, level), limit + 1).await?);
        }
    }
    queue.sort_by_key(|runnable| runnable.due_millis);
    let found = queue.len();
    queue.truncate(limit);

    let heads = join_all(queue.iter().map(|runnable| queued_head(committer, runnable))).await;
    let mut heads: Vec<_> =
        heads.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
    if let Some(suspect) = heads.iter().position(|head| head.value.is_suspect()) {
        heads.truncate(suspect.max(1));
    }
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
    Ok(pb::ClaimSessionsResponse { more: found > grants.len(), grants })
}

async fn due_sessions(committer: &Committer, queue: Path, limit: usize) -> Result<Vec<Runnable>> {
    let scan = Scan {
        until: queue.clone().number(committer.writer.now().millis()).end(),
        ..queue.scan(None, limit)
    };
    let entries =
        committer.records.engine.scan(scan).await?.into_iter().filter_map(|(key, record)| {
            let mut fields = queue.rest(&key);
            Some(Runnable {
                due_millis: fields.number()?,
                session: fields.session()?,
                path: Path(key),
                stamp: record.stamp,
            })
        });
    Ok(entries.collect())
}

/// The entry's head, unless another runner got there first. An entry whose head is damaged or gone
/// is removed, or it would block the queue for good.
async fn queued_head(committer: &Committer, runnable: &Runnable) -> Result<Option<Stamped<Head>>> {
    match skip_damaged(committer.records.head(&runnable.session).await)?.flatten() {
        Some(head) => Ok(index_entry(&head.value)
            .is_some_and(|(path, _)| path == runnable.path)
            .then_some(head)),
        None => committer.writer.delete(runnable.path.clone(), runnable.stamp).await.map(|_| None),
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
