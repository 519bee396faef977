//! The store's Prometheus metrics.

use std::{sync::Arc, time::Duration};

use fermata_common::{Result, Tasks, Time, serving::monitoring};
use futures::FutureExt;
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use tokio::{sync::oneshot, time::Instant};

use super::stats;
use crate::{records::Records, sessions::Committer};

/// A census is reused for this long for each entry that it counted, which bounds its share of the
/// store's time: 100,000 pending approvals are counted once in 50 seconds.
const REST_PER_ENTRY: Duration = Duration::from_micros(500);
/// After this a scrape goes ahead with the figures of the census before.
const CENSUS_WAIT: Duration = Duration::from_millis(500);

/// What the data holds. Every store on one database reports the same.
#[derive(Default)]
struct Gauges {
    pending_approvals: Gauge,
    oldest_pending_seconds: Gauge,
    runnable_sessions: Gauge,
    runners: Gauge,
    stored_bytes: Gauge,
    oldest_pending: parking_lot::Mutex<Option<Time>>,
    /// Locked while a census is being taken.
    next_census: Arc<tokio::sync::Mutex<Option<Instant>>>,
}

/// Adds the store's metrics, and the step that refreshes them before a scrape.
pub fn register(
    committer: &Committer,
    takeovers: &Counter,
    suspects: &Counter,
    tasks: &Tasks,
    metrics: &mut monitoring::Metrics,
) {
    let registry = &mut metrics.registry;
    registry.register(
        "fermata_commit_duration_seconds",
        "Time to sync one change to a session",
        committer.seconds.clone(),
    );
    let gauges = Arc::<Gauges>::default();
    for (name, help, counter) in [
        (
            "fermata_store_write_failures",
            "Writes that the disk or database failed",
            &committer.writer.failures,
        ),
        ("fermata_takeovers", "Sessions taken from a runner that was gone", takeovers),
        ("fermata_suspect_takeovers", "Those of them that have lost 10 runners in a row", suspects),
    ] {
        registry.register(name, help, counter.clone());
    }
    for (name, help, gauge) in [
        (
            "fermata_pending_approvals",
            "Approvals that wait for a decision",
            &gauges.pending_approvals,
        ),
        (
            "fermata_oldest_pending_approval_age_seconds",
            "How long the oldest pending approval has waited",
            &gauges.oldest_pending_seconds,
        ),
        ("fermata_runnable_sessions", "Sessions that wait for a runner", &gauges.runnable_sessions),
        ("fermata_runners", "Runners that are alive", &gauges.runners),
        ("fermata_stored_bytes", "Space that the data takes", &gauges.stored_bytes),
    ] {
        registry.register(name, help, gauge.clone());
    }
    let (writer, tasks) = (committer.writer.clone(), tasks.clone());
    metrics.refresh = Some(Box::new(move || {
        refresh(writer.records.clone(), tasks.clone(), gauges.clone(), writer.now()).boxed()
    }));
}

async fn refresh(records: Records, tasks: Tasks, gauges: Arc<Gauges>, now: Time) {
    if let Ok(mut next_census) = gauges.next_census.clone().try_lock_owned()
        && next_census.is_none_or(|next| next <= Instant::now())
    {
        let (done, taken) = oneshot::channel();
        let gauges = gauges.clone();
        tasks.spawn(async move {
            match measure(&records, &gauges, now).await {
                Ok(rest) => *next_census = Some(Instant::now() + rest),
                Err(error) => tracing::warn!(%error, "the store's gauges are out of date"),
            }
            drop(next_census);
            _ = done.send(());
        });
        _ = tokio::time::timeout(CENSUS_WAIT, taken).await;
    }
    let oldest = *gauges.oldest_pending.lock();
    let age = oldest.map_or(0, |oldest| now.since(oldest).as_secs());
    set(&gauges.oldest_pending_seconds, age);
}

/// Gives the time for which the figures must do.
async fn measure(records: &Records, gauges: &Gauges, now: Time) -> Result<Duration> {
    let census = stats::census(records, now).await?;
    set(&gauges.pending_approvals, census.pending_approvals);
    set(&gauges.runnable_sessions, census.runnable_sessions);
    set(&gauges.runners, census.runners);
    *gauges.oldest_pending.lock() = census.oldest_pending;
    set(&gauges.stored_bytes, records.engine.stored_bytes().await?);
    let entries = census.pending_approvals + census.runnable_sessions;
    Ok(REST_PER_ENTRY.saturating_mul(entries.try_into().unwrap_or(u32::MAX)))
}

fn set(gauge: &Gauge, value: u64) {
    gauge.set(value.try_into().unwrap_or(i64::MAX));
}
