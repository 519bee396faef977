//! Tells operators when this runner has no room for more: in its log, and in its metrics.

use std::time::Duration;

use tokio::time::Instant;

use crate::drive::{Context, Limit};

const WARN_EVERY: Duration = Duration::from_secs(60);

/// Each limit's label, and what would lift it.
const LIMITS: [(Limit, &str, &str); 5] = [
    (Limit::MaxRuns, "max_runs", "add runners, or raise --max-runs"),
    (Limit::Memory, "memory", "add runners, or give this one more memory"),
    (Limit::Descriptors, "descriptors", "add runners, or raise the limit on open files"),
    (
        Limit::Commands,
        "commands",
        "add runners, or raise the limits on files, processes and memory",
    ),
    (Limit::Tenant, "tenant", "a tenant has its max_runs; the others go on"),
];

#[derive(Default)]
pub struct Overload {
    warned: [Option<Instant>; LIMITS.len()],
}

impl Overload {
    pub fn report(&mut self, drivers: &Context) {
        let (mut reached, session_bytes) = drivers.roster.pressure();
        let room = &drivers.call_room;
        reached.extend((room.connections.available_permits() == 0).then_some(Limit::Descriptors));
        reached.extend((room.commands.available_permits() == 0).then_some(Limit::Commands));
        drivers.metrics.session_bytes.set(session_bytes as i64);
        for ((kind, limit, advice), warned) in LIMITS.into_iter().zip(&mut self.warned) {
            let is_reached = reached.contains(&kind);
            drivers.metrics.at_limit.get_or_create(&[("limit", limit)]).set(is_reached.into());
            if is_reached && warned.is_none_or(|last| last.elapsed() >= WARN_EVERY) {
                let runs = drivers.metrics.active_runs.get();
                tracing::warn!(
                    limit,
                    runs,
                    "this runner is full, and further work waits: {advice}"
                );
                *warned = Some(Instant::now());
            }
        }
    }
}
