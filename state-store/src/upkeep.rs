//! Background work that any store on the same data may do at the same time: finishing interrupted
//! deletions and restores, and retention.

use std::time::Duration;

use fermata_common::{Result, Time};
use fermata_proto as pb;
use futures::{TryStreamExt, future};

use crate::{
    Store,
    head::Head,
    keys,
    records::{Stamped, open},
};

const TICK: Duration = Duration::from_secs(1);
/// Recorded as who deleted a session that was idle for too long.
const RETENTION: &str = "retention";
const PARALLEL_DELETIONS: usize = 16;

impl Store {
    /// From now on, deletes each session that has been idle for `period`.
    pub fn retain_idle(&self, period: Duration) {
        let store = self.clone();
        let pause = (period / 10).clamp(TICK, Duration::from_secs(3600));
        self.in_background(async move {
            loop {
                if let Err(error) = store.delete_idle(period).await {
                    tracing::warn!(%error, "could not delete idle sessions");
                }
                tokio::time::sleep(pause).await;
            }
        });
    }

    async fn delete_idle(&self, period: Duration) -> Result<()> {
        let now = self.host.now();
        let expired = self.records.walk(&keys::heads()).try_filter_map(|(key, record)| {
            // A damaged session is left for an operator to look at.
            let head =
                open::<Head>(&key, &record).ok().filter(|head| has_expired(head, period, now));
            future::ok(head.map(|value| Stamped { value, stamp: record.stamp }))
        });
        expired
            .try_for_each_concurrent(PARALLEL_DELETIONS, |head| async move {
                self.remove(self.removal_of(head)?, RETENTION).await.map(drop)
            })
            .await
    }

    pub(crate) async fn tidy_up(self) {
        let mut watch = None;
        loop {
            tokio::time::sleep(TICK).await;
            let restore = self.tend_restore(&mut watch, TICK).await;
            if let Err(error) = restore.and(self.collect_garbage().await) {
                // An outage is reported where it is first seen.
                if !error.is_transient() {
                    tracing::error!(%error, "could not tidy up");
                }
            }
        }
    }
}

fn has_expired(head: &Head, period: Duration, now: Time) -> bool {
    head.state() == pb::SessionState::Idle && Time::from_millis(head.updated_millis) + period <= now
}
