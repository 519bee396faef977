//! The store's Prometheus metrics.

use std::{sync::Arc, time::Duration};

use fermata_common::{Time, serving::monitoring};
use futures::FutureExt;
use prometheus_client::metrics::{
    counter::Counter,
    gauge::Gauge,
    histogram::{Histogram, exponential_buckets},
};
use tokio::{sync::oneshot, time::Instant};

use crate::Store;

/// A census is reused for this long for each entry that it counted, which bounds its share of the
/// store's time: 100,000 pending approvals are counted once in 50 seconds.
const REST_PER_ENTRY: Duration = Duration::from_micros(500);
/// After this a scrape goes ahead with the figures of the census before.
const CENSUS_WAIT: Duration = Duration::from_millis(500);

/// What this store has done since it started.
pub(crate) struct Counters {
    pub commit_seconds: Histogram,
    pub write_failures: Counter,
    pub takeovers: Counter,
}

impl Default for Counters {
    fn default() -> Self {
        Self {
            commit_seconds: Histogram::new(exponential_buckets(0.000_25, 2.0, 16)),
            write_failures: Counter::default(),
            takeovers: Counter::default(),
        }
    }
}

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

impl Store {
    /// Adds the store's metrics, and the step that refreshes them before a scrape.
    pub fn register_metrics(&self, metrics: &mut monitoring::Metrics) {
        let (registry, counters) = (&mut metrics.registry, &self.counters);
        registry.register(
            "fermata_commit_duration_seconds",
            "Time to sync one change to a session",
            counters.commit_seconds.clone(),
        );
        let gauges = Arc::<Gauges>::default();
        for (name, help, counter) in [
            (
                "fermata_store_write_failures",
                "Writes that the disk or database failed",
                &counters.write_failures,
            ),
            (
                "fermata_takeovers",
                "Sessions taken from a runner that was gone",
                &counters.takeovers,
            ),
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
            (
                "fermata_runnable_sessions",
                "Sessions that wait for a runner",
                &gauges.runnable_sessions,
            ),
            ("fermata_runners", "Runners that are alive", &gauges.runners),
            ("fermata_stored_bytes", "Space that the data takes", &gauges.stored_bytes),
        ] {
            registry.register(name, help, gauge.clone());
        }
        let store = self.clone();
        metrics.refresh = Some(Box::new(move || store.clone().refresh(gauges.clone()).boxed()));
    }

    async fn refresh(self, gauges: Arc<Gauges>) {
        if let Ok(mut next_census) = gauges.next_census.clone().try_lock_owned()
            && next_census.is_none_or(|next| next <= Instant::now())
        {
            let (done, taken) = oneshot::channel();
            let (store, gauges) = (self.clone(), gauges.clone());
            self.in_background(async move {
                match store.measure(&gauges).await {
                    Ok(rest) => *next_census = Some(Instant::now() + rest),
                    Err(error) => tracing::warn!(%error, "the store's gauges are out of date"),
                }
                drop(next_census);
                _ = done.send(());
            });
            _ = tokio::time::timeout(CENSUS_WAIT, taken).await;
        }
        let oldest = *gauges.oldest_pending.lock();
        let age = oldest.map_or(0, |oldest| self.host.now().since(oldest).as_secs());
        set(&gauges.oldest_pending_seconds, age);
    }

    /// Gives the time for which the figures must do.
    async fn measure(&self, gauges: &Gauges) -> fermata_common::Result<Duration> {
        let census = self.census().await?;
        set(&gauges.pending_approvals, census.pending_approvals);
        set(&gauges.runnable_sessions, census.runnable_sessions);
        set(&gauges.runners, census.runners);
        *gauges.oldest_pending.lock() = census.oldest_pending;
        set(&gauges.stored_bytes, self.records.engine.stored_bytes().await?);
        let entries = census.pending_approvals + census.runnable_sessions;
        Ok(REST_PER_ENTRY.saturating_mul(entries.try_into().unwrap_or(u32::MAX)))
    }
}

fn set(gauge: &Gauge, value: u64) {
    gauge.set(value.try_into().unwrap_or(i64::MAX));
}
