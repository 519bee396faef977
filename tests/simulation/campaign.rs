//! Plays many seeds, on all cores, and sums up what they exercised and broke.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hasher,
    io::Write,
    num::NonZero,
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
};

use parking_lot::Mutex;

use crate::{
    seeded::play,
    sim::{Findings, Promise},
};

const SEEDS: u64 = 1000;
/// For each promise, so that a common failure does not hide a rare one.
const FAILURES_SHOWN: usize = 5;

/// A thousand seeds that never meet one of these prove too little.
const MUST_OCCUR: &str = "approvals by a quorum, approvals denied, approvals edited, \
    approvals expired, approvals given, approvals responded to, approvals withdrawn, calls reissued, \
    client calls, commits overtaken by an input, commits refused as stale, database outages, \
    failovers, graceful stops of runners, graceful stops of stores, hints lost between stores, \
    hints lost unnoticed, links that break, links that go silent, messages queued, \
    messages that interrupt, messages that steer, model failures, partitions, replies lost, \
    requests cut short, requests delivered late, requests duplicated, requests lost, \
    requests refused, requests repeated, runner crashes after a write, \
    runner crashes before a write, runner freezes at a write, runs at their limit, runs cancelled, \
    runs completed, runs failed, runs retried, store crashes after a write, \
    store crashes before a write, store freezes, takeovers, tool executions, tool timeouts, \
    unknown outcomes asked about, unknown outcomes reported, unknown outcomes sent again, \
    cures remembered, tools out of reach, turns asked again, agents put, configs reloaded, \
    calls run by workers, calls stopped on workers, claims that came too late, worker crashes, \
    worker freezes, graceful stops of workers, workers given up, \
    sub-agents, approvals of sub-agents, questions answered, sleeps, runs put off, ticks, summaries, \
    calls through a gateway, stored results given to repeats, \
    previews that held, previews that changed, calls approved with no preview, lost results found, \
    lost calls found not done, lost calls not found out, \
    results read back, sessions with a bookmark, watchers that connect, write conflicts, writes that fail, writes that land and fail";

#[derive(Default)]
struct Tally {
    counts: BTreeMap<&'static str, u64>,
    /// By seed, the first thing that went wrong.
    failures: BTreeMap<u64, (Promise, String)>,
    seeds_by_promise: BTreeMap<Promise, u64>,
}

impl Tally {
    fn of(seeds: Range<u64>) -> Self {
        let (next, tally) = (AtomicU64::new(seeds.start), Mutex::new(Self::default()));
        let verbose = seeds.end - seeds.start == 1;
        let work = || {
            let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            for seed in taken.take_while(|seed| seeds.contains(seed)) {
                let findings =
                    std::panic::catch_unwind(|| play(seed, verbose)).unwrap_or_else(|_| {
                        let broken = vec![(Promise::NoStrangeError, "a panic".to_owned())];
                        Findings { broken, ..Findings::default() }
                    });
                tally.lock().add(seed, findings);
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..std::thread::available_parallelism().map_or(1, NonZero::get) {
                scope.spawn(work);
            }
        });
        tally.into_inner()
    }

    fn add(&mut self, seed: u64, findings: Findings) {
        for (what, count) in findings.counts {
            *self.counts.entry(what).or_default() += count;
        }
        if let Some(first) = findings.broken.first() {
            self.failures.insert(seed, first.clone());
        }
        let promises: BTreeSet<_> = findings.broken.iter().map(|(promise, _)| *promise).collect();
        for promise in promises {
            *self.seeds_by_promise.entry(promise).or_default() += 1;
        }
    }

    /// `scripts/mutants` reads the lines that begin with `result:`.
    fn report(&self, seeds: u64) -> String {
        let mut lines = vec![String::new()];
        lines.extend(self.counts.iter().map(|(what, count)| format!("{count:>10}  {what}")));
        for promise in self.seeds_by_promise.keys() {
            let failures = self.failures.iter().filter(|(_, (first, _))| first == promise);
            for (seed, (_, how)) in failures.take(FAILURES_SHOWN) {
                lines.push(format!("FERMATA_SIM_SEED={seed}: {promise:?} {how}"));
            }
        }
        lines.push(format!("result: {} of {seeds} seeds fail", self.failures.len()));
        let broken = self.seeds_by_promise.iter();
        lines.extend(broken.map(|(promise, seeds)| format!("result: {seeds} break {promise:?}")));
        lines.join("\n")
    }
}

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

#[test]
fn every_seed_keeps_the_promises() {
    let seeds = match setting("FERMATA_SIM_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..setting("FERMATA_SIM_SEEDS").unwrap_or(SEEDS),
    };
    let count = seeds.end - seeds.start;
    let tally = Tally::of(seeds);
    // Not `eprintln!`, which the test harness hides when the test passes.
    writeln!(std::io::stderr(), "{}", tally.report(count)).unwrap();
    if let Some(seed) = tally.failures.keys().next() {
        panic!("for a trace: FERMATA_SIM_SEED={seed} cargo test --test simulation every_seed");
    }
    let missed: Vec<_> =
        MUST_OCCUR.split(", ").filter(|what| !tally.counts.contains_key(what)).collect();
    assert!(count < SEEDS || missed.is_empty(), "never exercised: {missed:?}");
}

#[test]
fn a_seed_repeats_exactly() {
    let traces = || (0..20).map(|seed| play(seed, false).trace.finish()).collect::<Vec<_>>();
    // Another thread has other hash keys and other thread-local randomness.
    let (first, second) = (traces(), std::thread::spawn(traces).join().unwrap());
    assert_eq!(first, second);
    assert_eq!(BTreeSet::from_iter(&first).len(), first.len(), "two seeds have one trace");
}
