//! Finds runners that are gone, and frees their sessions.
//!
//! No clocks are compared. Each store counts for itself how long it has watched a runner's record stay
//! the same, and counts only while it can use the database. So a restart, a freeze or an outage on the
//! store's side costs no runner its leases.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use fermata_common::{Result, duration_from_proto};
use fermata_proto as pb;
use futures::{StreamExt, TryStreamExt, stream};
use prometheus_client::metrics::counter::Counter;
use tokio::time::Instant;

use crate::{
    engine::{Scan, Stamp},
    hints::resync,
    records::{
        keys::{self, Path},
        open, skip_damaged,
    },
    sessions::{Committer, rules::lease},
};

const TICK: Duration = Duration::from_millis(100);
/// How long a runner whose link closed has to open another.
const GRACE: Duration = Duration::from_millis(400);
/// However long its lease, a runner leaves a store that cannot write after 12 s. The store learns of its
/// own trouble before that.
const LATEST_PROBE: Duration = Duration::from_secs(5);
/// Leases whose runner has no record at all are rare, so they are looked for less often.
const TICKS_PER_ORPHAN_SCAN: u64 = 20;
const PARALLEL_REVOCATIONS: usize = 128;

struct Watch {
    stamp: Stamp,
    heartbeat: pb::Heartbeat,
    silent_for: Duration,
    closed_for: Option<Duration>,
}

impl Watch {
    fn is_lost(&self) -> bool {
        self.closed_for >= Some(GRACE) || self.silent_for >= self.lease_ttl()
    }

    fn is_overdue(&self) -> bool {
        self.silent_for >= (self.lease_ttl() / 2).min(LATEST_PROBE)
    }

    fn lease_ttl(&self) -> Duration {
        duration_from_proto(self.heartbeat.lease_ttl.unwrap_or_default()).max(GRACE)
    }
}

#[derive(Clone)]
pub struct Liveness {
    committer: Committer,
    /// The latest look worked.
    readable: Arc<AtomicBool>,
    pub takeovers: Counter,
    /// Those of the takeovers that left a session suspect.
    pub suspects: Counter,
}

impl Liveness {
    pub fn new(committer: Committer) -> Self {
        let (takeovers, suspects) = Default::default();
        Self { committer, readable: Arc::new(true.into()), takeovers, suspects }
    }

    pub fn can_read(&self) -> bool {
        self.readable.load(Ordering::Relaxed)
    }

    pub async fn keep_watching(self) {
        let mut watches = BTreeMap::new();
        let (mut last_look, mut is_failing) = (Instant::now(), false);
        for tick in 0.. {
            tokio::time::sleep(TICK).await;
            let watched = last_look.elapsed().min(3 * TICK);
            last_look = Instant::now();
            let outcome = self.look(&mut watches, watched, tick % TICKS_PER_ORPHAN_SCAN == 0).await;
            self.readable.store(outcome.is_ok(), Ordering::Relaxed);
            match &outcome {
                Err(error) if !is_failing => {
                    is_failing = true;
                    tracing::error!(%error, "the storage is failing");
                }
                // A look may need no write, and so works on a full disk too.
                Ok(()) if is_failing && self.probe_writes().await.is_ok() => {
                    is_failing = false;
                    tracing::info!("the storage answers again");
                }
                _ => {}
            }
            if outcome.is_err() {
                watches.clear();
                self.committer.writer.hints.forget_closed(|_| false);
            }
        }
    }

    async fn look(
        &self,
        watches: &mut BTreeMap<String, Watch>,
        watched: Duration,
        mut scan_orphans: bool,
    ) -> Result<()> {
        let mut before = std::mem::take(watches);
        for (key, record) in self.committer.records.all(&keys::runners()).await? {
            let Some(runner_id) = keys::runners().rest(&key).text() else { continue };
            let watch = match before.remove(runner_id).filter(|watch| watch.stamp == record.stamp) {
                Some(watch) => Watch { silent_for: watch.silent_for + watched, ..watch },
                None => Watch {
                    stamp: record.stamp,
                    heartbeat: open(&key, &record).unwrap_or_default(),
                    silent_for: Duration::ZERO,
                    closed_for: None,
                },
            };
            watches.insert(runner_id.to_owned(), watch);
        }
        self.committer.writer.hints.forget_closed(|runner_id| watches.contains_key(runner_id));

        let linked = watches
            .iter()
            .filter(|(runner_id, _)| self.committer.writer.hints.is_linked(runner_id));
        let taken_seats: Vec<_> = linked
            .map(|(_, watch)| watch.heartbeat.seat.clone())
            .filter(|seat| !seat.is_empty())
            .collect();
        for (runner_id, watch) in watches.iter_mut() {
            // With other stores about, a runner that is not linked here may well be linked there.
            let replaced = !self.committer.records.engine.is_shared()
                && !self.committer.writer.hints.is_linked(runner_id)
                && taken_seats.contains(&watch.heartbeat.seat);
            let closed = replaced || self.committer.writer.hints.has_closed(&watch.heartbeat);
            // One tick for each look, however long it took: a slow database delays the new link too.
            watch.closed_for =
                closed.then(|| watch.closed_for.map_or(Duration::ZERO, |so_far| so_far + TICK));
        }
        if watches.values().any(|watch| watch.is_overdue() || watch.closed_for.is_some()) {
            self.probe_writes().await?;
        }

        let mut lost = Vec::new();
        for (runner_id, watch) in watches.iter() {
            if watch.is_lost()
                && self
                    .committer
                    .writer
                    .delete(keys::runners().text(runner_id), watch.stamp)
                    .await?
            {
                lost.push(runner_id.clone());
            }
        }
        for runner_id in lost {
            watches.remove(&runner_id);
            scan_orphans = true;
            // It may have died between a commit and the hint of it.
            self.committer.writer.hints.send(resync());
        }
        if scan_orphans { self.free_orphans().await } else { Ok(()) }
    }

    /// A database that only reads, as on a full disk, silences every runner and hides their new links.
    /// Writing a record as it is fails or stalls with their heartbeats, which stops the count.
    async fn probe_writes(&self) -> Result<()> {
        let path = keys::format();
        let Some(format) = self.committer.records.get::<u32>(&path).await? else { return Ok(()) };
        let mut batch = self.committer.writer.batch();
        batch.guard(&path, Some(format.stamp));
        batch.put(path, &format.value);
        self.committer.writer.write(batch).await.map(drop)
    }

    /// Frees the sessions of every holder that has no record.
    async fn free_orphans(&self) -> Result<()> {
        let mut from = keys::leases().0;
        loop {
            let first = self
                .committer
                .records
                .engine
                .scan(Scan { from, ..keys::leases().scan(None, 1) })
                .await?;
            let Some(holder) = first.first().and_then(|(key, _)| keys::leases().rest(key).text())
            else {
                return Ok(());
            };
            let held = keys::leases().text(holder);
            if self.committer.records.engine.get(&keys::runners().text(holder).0).await?.is_none() {
                let entries = self.committer.records.all(&held).await?;
                tracing::warn!(
                    runner = holder,
                    sessions = entries.len(),
                    "a runner is gone; its sessions move on"
                );
                let (held, suspects_before) = (entries.len() as u32, self.suspects.get());
                let revocations = stream::iter(entries)
                    .map(|(key, record)| self.revoke(holder, held, Path(key), record.stamp));
                revocations.buffer_unordered(PARALLEL_REVOCATIONS).try_collect::<()>().await?;
                if let suspects @ 1.. = self.suspects.get() - suspects_before {
                    tracing::warn!(
                        suspects,
                        "runner after runner was lost with these sessions; they are tried in ever smaller groups. See why the runners die"
                    );
                }
            }
            from = held.end();
        }
    }

    /// Does nothing once the holder has a record again: this store may have been slow, and the lease new.
    async fn revoke(&self, holder: &str, held: u32, entry: Path, stamp: Stamp) -> Result<()> {
        let Some(key) = keys::leases().text(holder).rest(&entry.0).session() else {
            return self.committer.writer.delete(entry, stamp).await.map(drop);
        };
        let runner = keys::runners().text(holder);
        let mut race = self.committer.race(&key);
        loop {
            let Some(old) = skip_damaged(self.committer.records.head(&key).await)?.flatten() else {
                return self.committer.writer.delete(entry, stamp).await.map(drop);
            };
            if old.value.holder.as_deref() != Some(holder) {
                return Ok(());
            }
            let pending = if old.value.is_suspect() {
                self.committer.records.pending_approvals(&old.value).await?
            } else {
                Vec::new()
            };
            let mut change =
                lease::revoke(&old.value, &pending, held, self.committer.writer.now())?;
            let mut batch = self.committer.writer.batch();
            batch.guard(&runner, None);
            if self.committer.commit(batch, Some(&old), &mut change, None).await? {
                self.takeovers.inc();
                self.suspects.inc_by(change.head.is_suspect().into());
                return Ok(());
            }
            if self.committer.records.engine.get(&runner.0).await?.is_some() {
                return Ok(());
            }
            race.lost().await?;
        }
    }
}

#[cfg(test)]
mod tests {
    use fermata_common::{SystemHost, duration_to_proto};

    use super::*;
    use crate::{
        engine::MemoryEngine,
        records::{Head, Writer},
    };

    /// A runner leaves a store that cannot write after a heartbeat's interval and its patience.
    #[test]
    fn writes_are_probed_before_a_runner_leaves_whatever_its_lease() {
        for (lease_ttl, leaves_after) in [(10, 6), (30, 12), (600, 12)] {
            let lease_ttl = Some(duration_to_proto(Duration::from_secs(lease_ttl)));
            let watch = Watch {
                stamp: Stamp::default(),
                heartbeat: pb::Heartbeat { lease_ttl, ..Default::default() },
                silent_for: Duration::from_secs(leaves_after) - GRACE,
                closed_for: None,
            };
            assert!(watch.is_overdue() && !watch.is_lost(), "{lease_ttl:?}");
        }
    }

    #[tokio::test]
    async fn a_late_revocation_spares_a_runner_that_has_come_back() {
        let writer = Writer::new(Arc::new(MemoryEngine::new()), Arc::new(SystemHost));
        let liveness = Liveness::new(Committer::new(writer.clone()));
        let key = fermata_session::SessionKey::new("t", "s").unwrap();
        let head =
            Head { holder: Some("r".into()), ..Head::new(key.clone(), "i".into(), writer.now()) };
        let mut batch = writer.batch();
        let stamp = batch.stamp;
        batch.put_head(None, &head);
        batch.put(keys::runners().text("r"), &pb::Heartbeat::default());
        writer.write(batch).await.unwrap();
        let holder_after_revocation = async || {
            liveness.revoke("r", 1, keys::leases().text("r").session(&key), stamp).await.unwrap();
            writer.records.head(&key).await.unwrap().unwrap().value.holder
        };

        assert_eq!(holder_after_revocation().await.as_deref(), Some("r"));
        assert!(writer.delete(keys::runners().text("r"), stamp).await.unwrap());
        assert_eq!(holder_after_revocation().await, None);
    }
}
