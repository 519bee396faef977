//! One seed's history: a cluster, its clients and a few seconds of bad weather, and then calm.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::{
    checker::{self, Losses},
    faults::{Blow, Faults, LEASE, Outage},
    network::LATEST,
    sim::{Findings, Promise, Sim, simulate},
    workers,
    world::{Layout, Squeeze::*, World},
};

const BAD_WEATHER: Duration = Duration::from_millis(2500);
const LEASE_MILLIS: u64 = LEASE.as_millis() as u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Weather {
    /// Processes only stop gracefully. No outcome may be lost.
    RollingRestart,
    /// Only stores and the database fail, for less than the lease. No outcome or lease may be lost.
    StoreTrouble,
    Storm,
}

pub fn play(seed: u64, verbose: bool) -> Findings {
    let story = async |sim: std::sync::Arc<Sim>| {
        use Weather::*;
        let weather = sim.pick(&[RollingRestart, StoreTrouble, Storm, Storm, Storm, Storm]);
        let layout = Layout {
            stores: sim.pick(&[1, 1, 2]),
            runners: sim.pick(&[1, 2, 2, 2, 3]),
            max_runs: sim.pick(&[1, 2, 2, 8]),
            squeeze: sim.pick(&[Nothing, Nothing, Nothing, Descriptors, Memory, Tenant(1)]),
            skew_millis: sim.pick(&[0, 0, 700]),
        };
        let mut faults = weather.faults(&sim);
        faults.ticks = !faults.older_store && sim.chance(0.2);
        sim.say(format_args!("{weather:?}, {layout:?}, {faults:?}"));
        *sim.faults.lock() = faults.clone();
        let world = World::start(&sim, layout);
        // An older store keeps no agents.
        let has_workers = !faults.older_store && sim.chance(0.4);
        world.clients.spawn(begin(world.clone(), has_workers));
        if sim.chance(0.5) {
            tokio::spawn(world.clone().watch_approvals());
        }
        _ = timeout(BAD_WEATHER, weather.rage(&world)).await;

        sim.say("the faults end");
        let outage = sim.faults().outage;
        *sim.faults.lock() =
            Faults { outage, lossy_apply: faults.lossy_apply, ..Faults::default() };
        world.views.lock().hold_on = true;
        if faults.ticks {
            world.runners.live().into_iter().for_each(|node| world.reload_runner(node));
        }
        if faults.mishap > 0.0 {
            sleep(LATEST).await;
        }
        world.finish().await;
        checker::check(&sim, if weather == Storm { Losses::Excused } else { Losses::None });
        let kept_leases = weather != StoreTrouble || sim.count("takeovers") == 0;
        sim.require(kept_leases, Promise::NoNeedlessUnknown, "a live runner lost a lease");
    };
    simulate(seed, verbose, story).1
}

async fn begin(world: World, has_workers: bool) {
    let sim = &world.sim;
    let mut agents: &[_] = &["native", "wordy", "reissue"];
    if !sim.faults().older_store && sim.chance(0.5) {
        agents = &["lead", "lead", "diarist"];
    }
    if has_workers {
        let version = world.deploy("first").await;
        (0..sim.within(1..=2))
            .for_each(|slot| drop(tokio::spawn(world.clone().keep_worker(slot, version.clone()))));
        agents = &[workers::AGENT, workers::AGENT, "native"];
    }
    for number in 0..sim.within(1..=3) {
        world.clients.spawn(world.clone().converse(format!("s{number}"), agents));
    }
    for _ in 0..if sim.faults().older_store { 0 } else { sim.pick(&[0, 1, 3]) } {
        let gateway = if has_workers { "hired" } else { "desk" };
        world.clients.spawn(world.clone().call_from_outside(gateway));
    }
    if has_workers && sim.chance(0.3) {
        sim.pause(0..=1500).await;
        world.deploy("second").await;
    }
}

impl Weather {
    /// Each seed leaves some kinds of fault out, so that the common ones do not drown the rest.
    fn faults(self, sim: &Sim) -> Faults {
        let rate = |usual: f64| sim.pick(&[0.0, usual, 3.0 * usual]);
        let mild = Faults {
            slowness: rate(0.05),
            model_failure: rate(0.05),
            older_store: sim.chance(0.15),
            appetite: 0.7,
            ..Faults::default()
        };
        match self {
            Self::RollingRestart => mild,
            Self::StoreTrouble => Faults {
                blow: rate(0.04),
                blows: &[Blow::WriteFails, Blow::StoreDies],
                hint_gap: rate(0.1),
                ..mild
            },
            Self::Storm => Faults {
                blow: rate(0.04),
                blows: Blow::ALL,
                mishap: rate(0.03),
                hint_gap: rate(0.1),
                hint_loss: sim.pick(&[0.0, 0.0, 0.0, 0.5]),
                tool_timeout: rate(0.1),
                lossy_apply: if mild.older_store { 0.0 } else { 0.3 },
                ..mild
            },
        }
    }

    async fn rage(self, world: &World) {
        let sim = &world.sim;
        loop {
            sim.pause(50..=1200).await;
            if sim.chance(0.2) {
                world.runners.any(sim).into_iter().for_each(|node| world.reload_runner(node));
            }
            match self {
                Self::RollingRestart | Self::Storm
                    if let Some(worker) = world.any_worker()
                        && sim.chance(0.4) =>
                {
                    match if self == Self::Storm { sim.within(0..=3) } else { 0 } {
                        0 => worker.drain(),
                        1 => worker.process.freeze(
                            "worker freezes",
                            sim.millis(sim.pick(&[500..=3000, 9000..=13_000])),
                        ),
                        _ => worker.process.kill("worker crashes"),
                    }
                }
                Self::RollingRestart if sim.chance(0.7) => {
                    world.runners.any(sim).into_iter().for_each(|node| world.stop_runner(node));
                }
                Self::RollingRestart => {
                    world.stores.any(sim).into_iter().for_each(|node| world.stop_store(node));
                }
                Self::StoreTrouble => {
                    trouble_store(world, sim.millis(100..=LEASE_MILLIS * 2 / 3));
                    // A second fault would add to the first.
                    sleep(LEASE).await;
                }
                Self::Storm if sim.chance(0.3) => trouble_store(world, any_length(sim)),
                Self::Storm => trouble_runner(world, any_length(sim)),
            }
        }
    }
}

fn any_length(sim: &Sim) -> Duration {
    sim.millis(sim.pick(&[50..=1000, LEASE_MILLIS - 800..=LEASE_MILLIS + 800]))
}

fn trouble_store(world: &World, time: Duration) {
    let sim = &world.sim;
    let Some(node) = world.stores.any(sim) else { return };
    match sim.within(0..=3) {
        0 => node.process.kill("store crashes at other times"),
        1 => node.process.freeze("store freezes", time),
        2 => world.stop_store(node),
        _ => {
            let outage = sim.pick(Outage::ALL);
            sim.note("database outages", format_args!("{outage:?} for {time:?}"));
            sim.faults.lock().outage = Some((outage, Instant::now() + time));
        }
    }
}

fn trouble_runner(world: &World, time: Duration) {
    let Some(node) = world.runners.any(&world.sim) else { return };
    match world.sim.within(0..=5) {
        0 => node.process.kill("runner crashes at other times"),
        1 => node.process.freeze("runner freezes at other times", time),
        2 => world.stop_runner(node),
        3 => node.service.network.partition(time),
        4 => node.service.network.silence(time),
        _ => node.service.network.reset(),
    }
}
