//! Outages delay runs, and cost them nothing.

use std::time::Duration;

use fermata_common::{Reason, StoreApi};
use fermata_proto::{self as pb, IfBusy, Outcome, RunStatus};
use tokio::time::{Instant, sleep};

use super::{SECOND, layout, tell};
use crate::{
    checker::Losses,
    clients::{Request, message, principal},
    faults::{LEASE, Outage},
    world::World,
};

const MINUTE: Duration = Duration::from_secs(60);

/// A tool finishes during the trouble, which lasts for `time`.
fn costs_nothing(seed: u64, time: Duration, trouble: impl Fn(&World)) {
    tell(seed, layout(1 + seed as usize % 2, 2), Losses::None, async |world| {
        world.begin_slow_call("s", SECOND).await;
        trouble(world);
        sleep(time).await;
        world.finish().await;
        assert_eq!(world.sim.count("takeovers"), 0, "seed {seed}, after {time:?}");
        assert_eq!((world.outcomes("s"), world.executions()), (vec![Outcome::Ok], 1));
        assert_eq!(world.end("s").status(), RunStatus::Completed);
    });
}

/// On either side of one lease and of two, where an end is most awkward, and far beyond.
fn awkward_times() -> impl Iterator<Item = (u64, Duration)> {
    let around = |time| (0..20).map(move |step| time - SECOND * 3 / 4 + SECOND * step / 20);
    (0..).zip(around(LEASE).chain(around(2 * LEASE)).chain([MINUTE, MINUTE]))
}

#[test]
fn a_store_restart_costs_no_lease_and_no_result() {
    for (seed, time) in awkward_times().step_by(3) {
        costs_nothing(seed, time, |world| {
            let millis = time.as_millis() as u64;
            world.sim.faults.lock().restart_millis = millis..=millis;
            world.stores.live().iter().for_each(|store| store.process.kill("kills"));
        });
    }
}

#[test]
fn a_frozen_store_costs_no_lease_and_no_result() {
    for (seed, time) in awkward_times() {
        costs_nothing(seed, time, |world| {
            world.stores.live().iter().for_each(|store| store.process.freeze("freezes", time));
        });
    }
}

#[test]
fn a_long_database_outage_costs_no_lease_and_no_result() {
    for outage in Outage::ALL {
        for (seed, time) in awkward_times() {
            costs_nothing(seed, time, |world| {
                world.sim.faults.lock().outage = Some((*outage, Instant::now() + time));
            });
        }
    }
}

/// The new link is stored only after the outage, while the old store sees the closed one.
#[test]
fn a_runner_that_changes_stores_while_the_database_only_reads_keeps_its_leases() {
    for (seed, millis) in (0..).zip((300..560).step_by(10)) {
        for leaves_at_once in [false, true] {
            tell(seed, layout(2, 1), Losses::None, async |world| {
                let read_only_for = |time| {
                    world.sim.faults.lock().outage =
                        Some((Outage::ReadOnly, Instant::now() + time));
                };
                world.begin_slow_call("s", SECOND).await;
                read_only_for(MINUTE);
                if leaves_at_once {
                    world.runners.get(0).unwrap().service.network.fail_over();
                }
                world.until("it fails over", || world.sim.count("failovers") > 0).await;
                read_only_for(Duration::from_millis(millis));
                sleep(LEASE).await;
                assert_eq!(world.sim.count("takeovers"), 0, "seed {seed}, {leaves_at_once}");
            });
        }
    }
}

#[test]
fn a_runner_that_leaves_a_failing_store_for_a_frozen_one_keeps_its_leases() {
    for seed in 0..8 {
        tell(seed, layout(2, 1), Losses::None, async |world| {
            world.begin_slow_call("s", SECOND).await;
            world.sim.faults.lock().outage = Some((Outage::ReadOnly, Instant::now() + MINUTE));
            world.until("it fails over", || world.sim.count("failovers") > 0).await;
            world.sim.faults.lock().outage = None;
            world.stores.get(1).unwrap().process.freeze("freezes", SECOND);
            sleep(LEASE).await;
            assert_eq!(world.sim.count("takeovers"), 0, "seed {seed}");
        });
    }
}

#[test]
fn a_runner_stays_with_a_slow_store_that_answers_and_with_its_only_store() {
    for (seed, stores) in (0..8).zip([1, 2].into_iter().cycle()) {
        tell(seed, layout(stores, 1), Losses::None, async |world| {
            world.begin_slow_call("s", SECOND).await;
            let network = world.runners.get(0).unwrap().service.network;
            let until = Instant::now() + 3 * LEASE;
            world.sim.faults.lock().writes_stall_until = Some(until);
            while stores > 1 && Instant::now() < until {
                let session = Some(pb::SessionKey { tenant: "t".into(), session_id: "x".into() });
                _ = network
                    .find_session(pb::FindSessionRequest { session, run_id: String::new() })
                    .await;
                sleep(SECOND / 4).await;
            }
            world.finish().await;
            assert_eq!((world.sim.count("failovers"), world.sim.count("takeovers")), (0, 0));
        });
    }
}

#[test]
fn a_runner_leaves_a_store_that_answers_but_cannot_write() {
    tell(0, layout(2, 1), Losses::None, async |world| {
        world.sim.faults.lock().outage = Some((Outage::ReadOnly, Instant::now() + LEASE));
        let time = world.until("it fails over", || world.sim.count("failovers") > 0).await;
        assert!(time < LEASE * 2 / 3, "{time:?}");
        sleep(LEASE).await;
    });
}

#[test]
fn a_watcher_of_approvals_catches_up_although_every_hint_is_lost() {
    let time_to_learn = |seed| {
        tell(seed, layout(1, 2), Losses::None, async |world| {
            world.sim.faults.lock().hint_loss = 1.0;
            world.views.lock().hold_on = true;
            tokio::spawn(world.clone().watch_approvals());
            world.say("s", "do pay").await;
            assert!(world.come_to_rest().await);
            world.sim.elapsed()
        })
    };
    let longest = (0..6).map(time_to_learn).max().unwrap();
    assert!((5 * SECOND..35 * SECOND).contains(&longest), "{longest:?}");
}

/// The pauses between the model calls of a run that meets an outage of five minutes.
fn pauses_in_model_outage(retry_after: Option<Duration>) -> Vec<Duration> {
    tell(0, layout(1, 1), Losses::None, async |world| {
        world.sim.faults.lock().model_outage = Some((Instant::now() + 5 * MINUTE, retry_after));
        world.say("s", "do lookup").await;
        sleep(2 * MINUTE + 10 * SECOND).await;
        let attempts = world.stored("s").run().unwrap().attempts.clone().unwrap();
        assert_eq!(attempts.last_error.unwrap().reason, "MODEL_UNAVAILABLE");
        assert!(world.holder("s").is_none(), "the wait holds a lease");
        // The wait outlives the runner that began it.
        world.runners.get(0).unwrap().process.kill("kills");
        sleep(3 * MINUTE).await;
        world.finish().await;
        assert_eq!(world.end("s").status(), RunStatus::Completed);
        let calls = world.sim.witness.lock().model_calls.clone();
        // The last call is the second step's.
        calls[..calls.len() - 1].windows(2).map(|pair| pair[1] - pair[0]).collect()
    })
}

#[test]
fn a_model_outage_of_minutes_delays_a_run_and_does_not_fail_it() {
    let pauses = pauses_in_model_outage(None);
    assert!((12..=22).contains(&pauses.len()), "{pauses:?}");
    assert!(pauses[0] < SECOND && pauses.iter().all(|pause| *pause <= 31 * SECOND), "{pauses:?}");
}

#[test]
fn retry_after_is_honoured() {
    let pauses = pauses_in_model_outage(Some(MINUTE));
    assert_eq!(pauses.len(), 5);
    assert!(pauses.iter().all(|pause| (MINUTE..MINUTE + SECOND).contains(pause)), "{pauses:?}");
}

#[test]
fn a_receipt_lasts_a_day() {
    tell(0, layout(1, 1), Losses::None, async |world| {
        let request = Request::Start(message("s", "native", "do lookup", IfBusy::Reject));
        let letter = world.letter("s", request);
        let first = world.deliver(&letter).await.unwrap();
        world.finish().await;
        let events = world.stored("s").log.len();
        // Frozen processes skip the heartbeats of a day. The store's sweep is overdue when it wakes.
        world.stores.get(0).unwrap().process.freeze("freezes", 24 * 60 * MINUTE);
        world.runners.get(0).unwrap().process.freeze("freezes", 24 * 60 * MINUTE);
        sleep(24 * 60 * MINUTE + SECOND).await;
        assert_eq!(world.deliver(&letter).await.unwrap(), first);
        assert_eq!(world.stored("s").log.len(), events);
    });
}

#[test]
fn an_expired_receipt_goes_soon_after_a_restart() {
    tell(0, layout(1, 1), Losses::None, async |world| {
        world.say("s", "do lookup").await;
        world.finish().await;
        let cancel = async |digest: u8| {
            let origin = pb::Origin {
                tenant: principal("ann").tenant,
                actor: "ann".to_owned(),
                request_id: "once".to_owned(),
                request_digest: vec![digest],
                ..Default::default()
            };
            let input = pb::submit_input_request::Input::Cancel(pb::CancelInput::default());
            let request = pb::SubmitInputRequest {
                origin: Some(origin),
                session_id: "s".to_owned(),
                input: Some(input),
            };
            world.stores.get(0).unwrap().service.submit_input(request).await
        };
        cancel(1).await.unwrap();
        let store = world.stores.get(0).unwrap().process;
        store.freeze("freezes", 27 * 60 * MINUTE);
        world.runners.get(0).unwrap().process.freeze("freezes", 26 * 60 * MINUTE);
        sleep(26 * 60 * MINUTE).await;
        assert_eq!(cancel(2).await.unwrap_err().reason, Reason::RequestIdReused);
        store.kill("crashes of stores");
        sleep(2 * MINUTE).await;
        cancel(2).await.unwrap();
    });
}
