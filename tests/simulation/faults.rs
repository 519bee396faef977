//! What can go wrong, and how often. By default nothing does.

use std::{ops::RangeInclusive, time::Duration};

use tokio::time::Instant;

pub const LEASE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct Faults {
    /// The chance that a write to a session draws one of `blows`.
    pub blow: f64,
    pub blows: &'static [Blow],
    pub trap: Option<Trap>,
    pub outage: Option<(Outage, Instant)>,
    /// The chance that a read, a write or a request is slow enough to be overtaken.
    pub slowness: f64,
    /// Until when writes hang, while reads go on.
    pub writes_stall_until: Option<Instant>,
    /// The chance that a request to a store is lost, repeated, late or cut short.
    pub mishap: f64,
    /// The chance that a store misses another's hint, and knows it.
    pub hint_gap: f64,
    /// The chance that a runner misses a hint, and nobody knows.
    pub hint_loss: f64,
    /// A store of a lower feature level is on the database.
    pub older_store: bool,
    /// Runners have the schedule.
    pub ticks: bool,
    pub model_failure: f64,
    /// Until when, and the `Retry-After` meanwhile.
    pub model_outage: Option<(Instant, Option<Duration>)>,
    pub tool_timeout: f64,
    /// The chance that a call of `apply` is lost, and again that its reply is. Most such calls are
    /// approved only after the other faults have ended, so this one lasts.
    pub lossy_apply: f64,
    /// The chance that an unscripted turn calls tools.
    pub appetite: f64,
    pub tool_millis: RangeInclusive<u64>,
    pub restart_millis: RangeInclusive<u64>,
}

impl Default for Faults {
    fn default() -> Self {
        Self {
            blow: 0.0,
            blows: &[],
            trap: None,
            outage: None,
            slowness: 0.0,
            writes_stall_until: None,
            mishap: 0.0,
            hint_gap: 0.0,
            hint_loss: 0.0,
            older_store: false,
            ticks: false,
            model_failure: 0.0,
            model_outage: None,
            tool_timeout: 0.0,
            lossy_apply: 0.0,
            appetite: 0.2,
            tool_millis: 1..=300,
            restart_millis: 20..=400,
        }
    }
}

/// What strikes at a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blow {
    WriteFails,
    StoreDies,
    /// The session's holder or, if it has none, every runner.
    RunnerDies,
    /// For longer than the lease.
    RunnerFreezes,
    StoreAndRunnerDie,
}

impl Blow {
    pub const ALL: &[Self] = &[
        Self::WriteFails,
        Self::StoreDies,
        Self::RunnerDies,
        Self::RunnerFreezes,
        Self::StoreAndRunnerDie,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Before,
    After,
}

impl Moment {
    pub const BOTH: &[Self] = &[Self::Before, Self::After];
}

/// A blow that waits for one certain write.
#[derive(Clone, Copy, Debug)]
pub struct Trap {
    pub writes_to_pass: u64,
    /// Heartbeats and the like do not count.
    pub sessions_only: bool,
    pub moment: Moment,
    pub blow: Blow,
}

/// Of the database, for every store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    Refuses,
    Hangs,
    /// As with a full disk.
    ReadOnly,
}

impl Outage {
    pub const ALL: &[Self] = &[Self::Refuses, Self::Hangs, Self::ReadOnly];
}
