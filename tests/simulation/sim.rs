//! What all parts of one simulation share: its randomness, its clock and its findings.

use std::{
    collections::BTreeMap,
    fmt::Display,
    hash::{DefaultHasher, Hash, Hasher},
    io::Write,
    ops::RangeInclusive,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{faults::Faults, process::Process, witness::Witness};

/// What a history can break.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Promise {
    AcknowledgedIsDurable,
    ApprovedIsWhatRuns,
    AtMostOnce,
    DurableAcrossPauses,
    OneWriter,
    NoRunStranded,
    NoSessionBricked,
    WaitingIsFree,
    LinearCost,
    OneEffectPerRequest,
    MessagesAreRead,
    CallsInOrder,
    NoOrphan,
    TimersFireOnce,
    UsageAddsUp,
    WatchersKeepUp,
    NoNeedlessUnknown,
    NoStrangeError,
}

#[derive(Debug, Default)]
pub struct Findings {
    /// Covers every write and every note, with its time.
    pub trace: DefaultHasher,
    pub counts: BTreeMap<&'static str, u64>,
    pub broken: Vec<(Promise, String)>,
}

pub struct Sim {
    pub faults: Mutex<Faults>,
    pub witness: Mutex<Witness>,
    pub processes: Mutex<Vec<Weak<Process>>>,
    findings: Mutex<Findings>,
    rng: Mutex<fastrand::Rng>,
    began: Instant,
    verbose: bool,
}

/// Plays `story` on a runtime of its own, whose clock moves only when every task waits.
pub fn simulate<T>(
    seed: u64,
    verbose: bool,
    story: impl AsyncFnOnce(Arc<Sim>) -> T,
) -> (T, Findings) {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_time().start_paused(true).build().unwrap();
    let (outcome, mut findings, sim) = runtime.block_on(async {
        let sim = Arc::new(Sim {
            faults: Mutex::default(),
            witness: Mutex::default(),
            processes: Mutex::default(),
            findings: Mutex::default(),
            rng: Mutex::new(fastrand::Rng::with_seed(seed)),
            began: Instant::now(),
            verbose,
        });
        let outcome = story(sim.clone()).await;
        let findings = std::mem::take(&mut *sim.findings.lock());
        (outcome, findings, sim)
    });
    // With its tasks gone, only a cycle of references keeps a process, and many seeds would fill the memory.
    drop(runtime);
    for process in sim.processes.lock().iter().filter_map(Weak::upgrade) {
        findings.broken.push((Promise::NoStrangeError, format!("{} is never freed", process.name)));
    }
    (outcome, findings)
}

impl Sim {
    pub fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn within(&self, range: RangeInclusive<u64>) -> u64 {
        self.rng.lock().u64(range)
    }

    pub fn chance(&self, probability: f64) -> bool {
        probability > 0.0 && self.rng.lock().f64() < probability
    }

    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.rng.lock().usize(..choices.len())].clone()
    }

    pub fn millis(&self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.within(range))
    }

    pub async fn pause(&self, millis: RangeInclusive<u64>) {
        let delay = self.millis(millis);
        if !delay.is_zero() {
            sleep(delay).await;
        }
    }

    pub fn faults(&self) -> Faults {
        self.faults.lock().clone()
    }

    /// Counts something that the simulation is meant to exercise.
    pub fn note(&self, what: &'static str, detail: impl Display) {
        *self.findings.lock().counts.entry(what).or_default() += 1;
        self.fold(what);
        self.say(format_args!("[{what}] {detail}"));
    }

    pub fn count(&self, what: &str) -> u64 {
        self.findings.lock().counts.get(what).copied().unwrap_or_default()
    }

    pub fn fold(&self, value: impl Hash) {
        let trace = &mut self.findings.lock().trace;
        trace.write_u128(self.elapsed().as_nanos());
        value.hash(trace);
    }

    pub fn say(&self, line: impl Display) {
        if self.verbose {
            // Not `eprintln!`, which the test harness hides when the test passes.
            _ = writeln!(std::io::stderr().lock(), "{:9.3} {line}", self.elapsed().as_secs_f64());
        }
    }

    pub fn require(&self, holds: bool, promise: Promise, otherwise: impl Display) {
        if !holds {
            self.broke(promise, otherwise);
        }
    }

    pub fn broke(&self, promise: Promise, how: impl Display) {
        self.say(format_args!("BROKEN {promise:?}: {how}"));
        let how = format!("at {:?}: {how}", self.elapsed());
        self.findings.lock().broken.push((promise, how));
    }
}
