//! Kills and freezes, one or two at a time, each while runs are in flight.

use std::{collections::BTreeMap, sync::atomic::Ordering, time::Duration};

use futures::future::join_all;
use tokio::time::sleep;

use super::{Chaos, RUNNERS, WORKERS};
use crate::support::*;

/// Above this, new sessions and faults wait, so that a slow machine makes the run longer and no heavier.
const MOST_RUNS_IN_FLIGHT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    KillRunner,
    FreezeRunner,
    KillStore,
    FreezeStore,
    CrashDatabase,
    KillWorker,
    FreezeWorker,
}

struct Fault {
    kind: Kind,
    place: usize,
    /// The pause before it strikes, so that faults meet different moments of a step.
    after: Duration,
    lasts: Duration,
}

impl Fault {
    fn target(&self) -> (&'static str, usize) {
        match self.kind {
            Kind::KillRunner | Kind::FreezeRunner => ("runner", self.place),
            Kind::KillStore | Kind::FreezeStore => ("store", self.place),
            Kind::CrashDatabase => ("database", 0),
            Kind::KillWorker | Kind::FreezeWorker => ("worker", self.place),
        }
    }
}

/// The faults in rounds. Those of one round overlap, and have different targets.
fn schedule(chaos: &Chaos, engine: Engine) -> Vec<Vec<Fault>> {
    use Kind::*;
    let mut dice = chaos.plan.dice("faults");
    let mut deck = vec![KillRunner, KillRunner, FreezeRunner, FreezeRunner, KillStore, FreezeStore];
    deck.extend([KillRunner, if engine == Engine::Postgres { CrashDatabase } else { KillStore }]);
    deck.extend([KillWorker, FreezeWorker]);
    let mut rounds: Vec<Vec<Fault>> = Vec::new();
    for index in 0..chaos.plan.faults {
        if index % deck.len() == 0 {
            dice.shuffle(&mut deck);
        }
        let kind = deck[index % deck.len()];
        let places = match kind {
            KillRunner | FreezeRunner => RUNNERS,
            KillWorker | FreezeWorker => WORKERS,
            KillStore | FreezeStore | CrashDatabase => chaos.fleet.store_count(),
        };
        // About half of the freezes outlast a lease.
        let longest =
            if matches!(kind, FreezeRunner | FreezeStore | FreezeWorker) { 2200 } else { 600 };
        let fault = Fault {
            kind,
            place: dice.usize(..places),
            after: Duration::from_millis(dice.u64(..300)),
            lasts: Duration::from_millis(dice.u64(..longest)),
        };
        let overlaps = dice.bool();
        match rounds.last_mut() {
            Some(round) if overlaps && round.len() == 1 && round[0].target() != fault.target() => {
                round.push(fault)
            }
            _ => rounds.push(vec![fault]),
        }
    }
    rounds
}

pub async fn deal(chaos: &Chaos, engine: Engine) {
    let (mut kinds, mut met) = (BTreeMap::<Kind, usize>::new(), Vec::new());
    for round in schedule(chaos, engine) {
        let (tools, calls_before) = (&chaos.fleet.tools, chaos.fleet.tools.http_calls());
        eventually("a tool call", async || (tools.http_calls() > calls_before).then_some(())).await;
        met.extend(join_all(round.iter().map(|fault| strike(chaos, fault))).await);
        round.iter().for_each(|fault| *kinds.entry(fault.kind).or_default() += 1);
        let caught_up = async || {
            let has_room = chaos.runs_in_flight.load(Ordering::Relaxed) <= MOST_RUNS_IN_FLIGHT;
            (has_room && chaos.stalled_runs.load(Ordering::Relaxed) == 0).then_some(())
        };
        eventually("the fleet to catch up", caught_up).await;
        chaos.dealt.send_replace(met.len());
    }
    met.sort();
    println!("faults: {}, {kinds:?}", met.len());
    println!("runs in flight at a fault: least {}, median {}", met[0], met[met.len() / 2]);
}

/// Gives the number of runs that the fault met, once it is over.
async fn strike(chaos: &Chaos, fault: &Fault) -> usize {
    let (fleet, place) = (&chaos.fleet, fault.place);
    sleep(fault.after).await;
    let in_flight = eventually("a run in flight", async || {
        Some(chaos.runs_in_flight.load(Ordering::Relaxed)).filter(|runs| *runs > 0)
    })
    .await;
    let freeze = async |server: Server| {
        server.freeze();
        sleep(fault.lasts).await;
        server.thaw();
    };
    let kill = async |server: Server| {
        assert!(server.is_serving(), "a server ended by itself");
        server.kill().await;
        sleep(fault.lasts).await;
    };
    match fault.kind {
        Kind::FreezeRunner => freeze(chaos.runner_at(place)).await,
        Kind::FreezeStore => freeze(fleet.store_at(place)).await,
        Kind::KillRunner => {
            kill(chaos.runner_at(place)).await;
            let successor = chaos.launch_runner(place).await;
            chaos.runners.lock()[place] = successor;
        }
        Kind::KillStore => {
            kill(fleet.store_at(place)).await;
            fleet.replace_store(place).await;
        }
        Kind::KillWorker => {
            chaos.workers.lock()[place] = None;
            sleep(fault.lasts).await;
            let successor = chaos.launch_worker(place).await;
            chaos.workers.lock()[place] = Some(successor);
        }
        Kind::FreezeWorker => {
            let set_frozen =
                |frozen| chaos.workers.lock()[place].as_ref().unwrap().set_frozen(frozen);
            set_frozen(true);
            sleep(fault.lasts).await;
            set_frozen(false);
        }
        Kind::CrashDatabase => {
            fleet.crash_database().await;
            sleep(fault.lasts).await;
            fleet.resume_database().await;
        }
    }
    in_flight
}
