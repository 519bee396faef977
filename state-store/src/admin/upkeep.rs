//! Background work that any store on the same data may do at the same time: finishing interrupted
//! deletions and restores, adding up usage, and retention.

use std::time::Duration;

use fermata_common::{Reason, Result, Time};
use fermata_proto as pb;
use futures::{TryStreamExt, future};

use super::{backup::restore, deletion, garbage};
use crate::{
    records::{Head, Stamped, Writer, keys, open},
    sessions::Committer,
    usage,
};

const TICK: Duration = Duration::from_secs(1);
/// Recorded as who deleted a session that was idle for too long.
const RETENTION: &str = "retention";
const PARALLEL_DELETIONS: usize = 16;

/// Deletes each session that has been idle for `period`.
pub async fn keep_deleting_idle(committer: Committer, period: Duration) {
    let pause = (period / 10).clamp(TICK, Duration::from_secs(3600));
    loop {
        if let Err(error) = delete_idle(&committer, period).await {
            tracing::warn!(%error, "could not delete idle sessions");
        }
        tokio::time::sleep(pause).await;
    }
}

async fn delete_idle(committer: &Committer, period: Duration) -> Result<()> {
    let now = committer.writer.now();
    let expired = committer.records.walk(&keys::heads()).try_filter_map(|(key, record)| {
        // A damaged session is left for an operator to look at.
        let head = open::<Head>(&key, &record).ok().filter(|head| has_expired(head, period, now));
        future::ok(head.map(|value| Stamped { value, stamp: record.stamp }))
    });
    expired
        .try_for_each_concurrent(PARALLEL_DELETIONS, |head| async move {
            // A sub-agent's session goes with its root.
            if deletion::has_parent(&committer.records, &head.value).await? {
                return Ok(());
            }
            match deletion::remove_tree(
                committer,
                deletion::removal_of(committer, head)?,
                RETENTION,
            )
            .await
            {
                Err(error) if error.reason == Reason::SessionBusy => Ok(()),
                removed => removed.map(drop),
            }
        })
        .await
}

pub async fn keep_tidying(writer: Writer) {
    let mut watch = None;
    loop {
        tokio::time::sleep(TICK).await;
        let restore = restore::tend(&writer, &mut watch, TICK).await;
        let garbage = garbage::collect_all(&writer).await;
        if let Err(error) = restore.and(garbage).and(usage::add_up_all(&writer).await) {
            // An outage is reported where it is first seen.
            if !error.is_transient() {
                tracing::error!(%error, "could not tidy up");
            }
        }
    }
}

fn has_expired(head: &Head, period: Duration, now: Time) -> bool {
    head.state.summary() == pb::SessionState::Idle && head.updated + period <= now
}
