//! The chaos run: clients work through sessions while real processes are killed and frozen.
//!
//! `FERMATA_CHAOS_SESSIONS` and `FERMATA_CHAOS_FAULTS` set its size. `FERMATA_CHAOS_SEED` picks the
//! model's turns, the verdicts and the faults; their timing is the machine's.

mod audit;
mod client;
mod faults;
mod workload;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::atomic::AtomicUsize,
    time::Instant,
};

use fastrand::Rng;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::support::*;

on_both_engines!(the_promises_hold_under_kills_and_freezes);

const RUNNERS: usize = 3;
const STORES: usize = 2;
const WORKERS: usize = 2;

#[derive(Clone, Copy, Debug)]
struct Plan {
    seed: u64,
    sessions: usize,
    faults: usize,
}

impl Plan {
    fn from_environment() -> Self {
        let number = |name: &str, default: u64| match std::env::var(name) {
            Ok(text) => text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")),
            Err(_) => default,
        };
        Self {
            seed: number("FERMATA_CHAOS_SEED", 1),
            sessions: number("FERMATA_CHAOS_SESSIONS", 20).max(1) as usize,
            faults: number("FERMATA_CHAOS_FAULTS", 10).max(1) as usize,
        }
    }

    /// Dice for one decision, which fall the same way whenever it comes to be made.
    fn dice(&self, about: impl Hash) -> Rng {
        let mut hasher = DefaultHasher::new();
        (self.seed, about).hash(&mut hasher);
        Rng::with_seed(hasher.finish())
    }
}

struct Chaos {
    plan: Plan,
    fleet: Fleet,
    /// Runners come back at their addresses, as they do under a supervisor.
    runner_ports: Vec<Port>,
    runners: Mutex<Vec<Server>>,
    /// They serve every other session's tools. One that is killed leaves its place empty for a while.
    workers: Mutex<Vec<Option<Worker>>>,
    /// How many faults have been dealt. Sessions pace themselves by it, so that each fault meets work.
    dealt: watch::Sender<usize>,
    /// Runs that were acknowledged, and whose end their client has not seen.
    runs_in_flight: AtomicUsize,
    /// Those that have had no event for long. Faults wait for them.
    stalled_runs: AtomicUsize,
}

impl Chaos {
    async fn start(plan: Plan, engine: Engine) -> Self {
        let setup = workload::setup(plan).runner_flags(["--lease-ttl", "1s"]);
        let mut chaos = Self {
            plan,
            fleet: Fleet::start(setup, engine, STORES).await,
            runner_ports: (0..RUNNERS).map(|_| Port::reserve()).collect(),
            runners: Mutex::default(),
            workers: Mutex::default(),
            dealt: watch::Sender::new(0),
            runs_in_flight: AtomicUsize::new(0),
            stalled_runs: AtomicUsize::new(0),
        };
        chaos.fleet.tools.slow_down(workload::TOOL_LATENCY);
        chaos.runners = join_all((0..RUNNERS).map(|place| chaos.launch_runner(place))).await.into();
        chaos.fleet.put_agent(&workload::remote_agent()).await;
        for place in 0..WORKERS {
            let worker = chaos.launch_worker(place).await;
            chaos.workers.lock().push(Some(worker));
        }
        chaos
    }

    async fn launch_worker(&self, place: usize) -> Worker {
        let mut hire = self.fleet.hire(&workload::remote_agent());
        hire.runners =
            self.runner_ports.iter().cycle().skip(place).take(RUNNERS).map(Port::url).collect();
        hire.max_calls = 4;
        hire.start().await
    }

    async fn launch_runner(&self, place: usize) -> Server {
        let address = self.runner_ports[place].address.to_string();
        let command = self.fleet.runner_command_at(&address, &self.fleet.store_urls(place));
        self.fleet.launch("runner", command).await
    }

    fn runner_at(&self, place: usize) -> Server {
        self.runners.lock()[place].clone()
    }
}

async fn the_promises_hold_under_kills_and_freezes(engine: Engine) {
    let (plan, began) = (Plan::from_environment(), Instant::now());
    println!("chaos on {engine:?}: {plan:?}");
    let chaos = Chaos::start(plan, engine).await;
    let clients = join_all((0..plan.sessions).map(|number| client::converse(&chaos, number)));
    let (diaries, ()) = tokio::join!(clients, faults::deal(&chaos, engine));
    audit::check(&chaos.fleet, &diaries).await;
    println!("every promise held; the run took {:.0?}", began.elapsed());
}
