//! When sessions move, and when they must not.

use std::sync::Arc;

use fermata_proto::{Outcome, RunStatus};

use super::{SECOND, layout, tell};
use crate::{
    checker::Losses,
    faults::{Blow, LEASE, Moment, Trap},
    process::Process,
    world::{Layout, Squeeze, World},
};

/// How long a session with a call in flight takes to reach another runner.
fn time_to_move(seed: u64, stores: usize, harm: impl Fn(&Process)) -> std::time::Duration {
    tell(seed, layout(stores, 2), Losses::Excused, async |world: &World| {
        world.sim.faults.lock().restart_millis = 20_000..=20_000;
        world.begin_slow_call("s", 5 * SECOND).await;
        world.sim.pause(0..=700).await;
        let first = world.holder("s").unwrap();
        harm(&first);
        let moved = || world.holder("s").is_some_and(|holder| !Arc::ptr_eq(&holder, &first));
        let time = world.until("the session moves", moved).await;
        world.finish().await;
        assert_eq!((world.outcomes("s"), world.executions()), (vec![Outcome::Unknown], 1));
        assert_eq!(world.end("s").status(), RunStatus::Completed);
        time
    })
}

#[test]
fn a_killed_runners_sessions_move_within_a_second() {
    for seed in 0..12 {
        let time = time_to_move(seed, 1 + seed as usize % 2, |runner| runner.kill("kills"));
        assert!(time <= SECOND, "seed {seed}: {time:?}");
    }
}

#[test]
fn a_frozen_runners_sessions_move_within_the_lease_and_a_second() {
    for seed in 0..12 {
        let freeze = |runner: &Process| runner.freeze("freezes", 2 * LEASE);
        let time = time_to_move(seed, 1 + seed as usize % 2, freeze);
        assert!((LEASE * 3 / 4..=LEASE + SECOND).contains(&time), "seed {seed}: {time:?}");
    }
}

#[test]
fn a_runner_that_sleeps_through_its_lease_does_not_send_the_call_that_it_had_committed() {
    for seed in 0..8 {
        tell(seed, layout(1, 2), Losses::Excused, async |world| {
            // The first write is the message, and the second the turn with the call's start.
            let (moment, blow) = (Moment::After, Blow::RunnerFreezes);
            world.sim.faults.lock().trap =
                Some(Trap { writes_to_pass: 1, sessions_only: true, moment, blow });
            world.say("s", "do lookup").await;
            world.finish().await;
            assert_eq!((world.outcomes("s"), world.executions()), (vec![Outcome::Unknown], 0));
        });
    }
}

#[test]
fn a_session_that_kills_ten_runners_is_tried_alone_and_fails_while_its_neighbours_complete() {
    for seed in 0..8 {
        tell(seed, layout(1, 1 + seed as usize % 2), Losses::Excused, async |world| {
            for id in ["a", "z"] {
                world.say(id, "do lookup;lookup").await;
            }
            world.say("m", "poison").await;
            world.until("ten runners are dead", || world.sim.count("runners poisoned") == 10).await;
            world.until("an eleventh is", || world.sim.count("runners poisoned") == 11).await;
            let holder = |id| world.stored(id).holder().to_owned();
            assert!(holder("m") != holder("a") && holder("m") != holder("z"), "it was not alone");

            world.finish().await;
            assert_eq!(world.end("m").error.unwrap().reason, "TOO_MANY_TAKEOVERS");
            assert_eq!(world.sim.count("runners poisoned"), 11);
            for id in ["a", "z"] {
                assert_eq!(world.end(id).status(), RunStatus::Completed, "seed {seed}");
            }
        });
    }
}

#[test]
fn many_suspects_clear_together_and_the_one_that_kills_is_found() {
    const INNOCENT: usize = 100;
    const CALL: u64 = 5000;
    for (seed, has_poison) in [(0, false), (1, true)] {
        tell(seed, Layout { max_runs: 200, ..layout(1, 1) }, Losses::Excused, async |world| {
            world.sim.faults.lock().tool_millis = CALL..=CALL;
            let mut ids: Vec<_> = (0..INNOCENT).map(|number| format!("s{number}")).collect();
            let says = ids.iter().map(|id| world.say(id, "do sync;sync;sync"));
            futures::future::join_all(says).await;
            for _ in 0..if has_poison { 0 } else { 10 } {
                let is_held = |id: &String| world.holder(id).is_some();
                world.until("all are held", || ids.iter().all(is_held)).await;
                world.holder("s0").unwrap().kill("kills");
            }
            if has_poison {
                world.say("m", "poison").await;
                world
                    .until("ten runners are dead", || world.sim.count("runners poisoned") == 10)
                    .await;
                ids.push("m".into());
            }

            // One at a time, they would take a hundred calls' time.
            let has_ended = |id: &String| world.stored(id).run().is_none();
            let began = tokio::time::Instant::now();
            for id in &ids {
                while !has_ended(id) {
                    assert!(began.elapsed().as_millis() < u128::from(40 * CALL), "{id} still runs");
                    tokio::time::sleep(SECOND).await;
                }
            }
            let failed = ids.iter().filter(|id| world.end(id).status() != RunStatus::Completed);
            assert!(failed.eq(has_poison.then_some("m").iter()));
            assert!(world.sim.count("runners poisoned") <= 14);
        });
    }
}

#[test]
fn a_suspect_session_is_tried_alone_once_whatever_befalls_its_grant() {
    for (seed, blow) in (0..8).zip([Blow::RunnerDies, Blow::WriteFails].into_iter().cycle()) {
        tell(seed, layout(1, 1), Losses::Excused, async |world| {
            world.say("m", "poison").await;
            world.until("ten runners are dead", || world.sim.count("runners poisoned") == 10).await;
            // The first write frees the session, and the second grants it.
            world.sim.faults.lock().trap =
                Some(Trap { writes_to_pass: 1, sessions_only: true, moment: Moment::After, blow });
            world.finish().await;
            assert_eq!(world.end("m").error.unwrap().reason, "TOO_MANY_TAKEOVERS");
            assert_eq!(world.sim.count("runners poisoned"), 11, "seed {seed}, {blow:?}");
        });
    }
}

#[test]
fn a_lease_whose_grant_was_lost_is_handed_back_if_its_room_is_taken() {
    for seed in 0..8 {
        tell(seed, Layout { max_runs: 1, ..layout(1, 1) }, Losses::None, async |world| {
            let (moment, blow) = (Moment::After, Blow::WriteFails);
            world.sim.faults.lock().trap =
                Some(Trap { writes_to_pass: 0, sessions_only: true, moment, blow });
            world.sim.faults.lock().tool_millis = 5000..=5000;
            world.say("lost", "do lookup").await;
            world.say("next", "do lookup").await;
            tokio::time::sleep(3 * SECOND).await;
            assert_eq!(world.executions(), 1, "seed {seed}");
            world.finish().await;
            assert_eq!(world.executions(), 2);
        });
    }
}

#[test]
fn a_runner_that_loses_a_race_for_one_session_soon_claims_the_next() {
    const IDS: [&str; 4] = ["a", "b", "c", "d"];
    for seed in 0..8 {
        tell(seed, Layout { max_runs: 1, ..layout(1, 8) }, Losses::Excused, async |world| {
            world.sim.faults.lock().restart_millis = 20_000..=20_000;
            for id in IDS {
                world.begin_slow_call(id, 10 * SECOND).await;
            }
            IDS.iter().for_each(|id| world.holder(id).unwrap().kill("kills"));
            // One may have ended before the last is claimed.
            let has_moved = |id| world.holder(id).is_some() || world.stored(id).run().is_none();
            let moved = || IDS.into_iter().filter(|id| has_moved(id)).count();
            world.until("one session moves", || moved() > 0).await;
            let time = world.until("all have", || moved() == IDS.len()).await;
            assert!(time < SECOND / 4, "seed {seed}: {time:?}");
        });
    }
}

#[test]
fn a_capped_tenant_fills_its_places_as_fast_as_a_capped_runner() {
    let time_within = |max_runs, squeeze| {
        tell(0, Layout { max_runs, squeeze, ..layout(1, 1) }, Losses::Excused, async |world| {
            world.sim.faults.lock().tool_millis = 1..=1;
            let ids: Vec<_> = (0..200).map(|number| format!("s{number}")).collect();
            futures::future::join_all(ids.iter().map(|id| world.say(id, "do lookup"))).await;
            let has_ended = |id: &String| world.stored(id).run().is_none();
            world.until("all have ended", || ids.iter().all(has_ended)).await
        })
    };
    let (by_tenant, by_runner) =
        (time_within(100, Squeeze::Tenant(4)), time_within(4, Squeeze::Nothing));
    assert!(by_tenant < by_runner * 6 / 5, "{by_tenant:?} against {by_runner:?}");
}
