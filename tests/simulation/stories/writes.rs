//! Each kind of blow, before and after each write in turn.

use fermata_proto::{ApprovalState, Outcome, RunStatus};
use tokio::time::sleep;

use super::{SECOND, layout, tell};
use crate::{
    checker::Losses,
    faults::{Blow, Moment, Trap},
};

/// Tries each write until `story` says that its trap was never reached. Gives the number of writes.
fn sweep(blow: Blow, sessions_only: bool, story: impl Fn(Trap) -> bool) -> u64 {
    let reached = |writes_to_pass: &u64| {
        let trap = |moment| Trap { writes_to_pass: *writes_to_pass, sessions_only, moment, blow };
        story(trap(Moment::Before)) | story(trap(Moment::After))
    };
    (0..).take_while(reached).count() as u64
}

#[test]
fn a_run_survives_every_blow_at_every_write() {
    for blow in Blow::ALL {
        let spares_runners = matches!(blow, Blow::WriteFails | Blow::StoreDies);
        let losses = if spares_runners { Losses::None } else { Losses::Excused };
        let writes = sweep(*blow, false, |trap| {
            tell(0, layout(1, 2), losses, async |world| {
                world.sim.say(format_args!("{trap:?}"));
                world.sim.faults.lock().trap = Some(trap);
                world.say("s", "do lookup,pay;sync,ship;confirm").await;
                world.finish().await;
                assert_eq!(world.end("s").status(), RunStatus::Completed, "{trap:?}");
                assert_eq!(world.outcomes("s").len(), 5, "{trap:?}");
                world.sim.faults.lock().trap.take().is_none()
            })
        });
        assert!(writes >= 15, "the story has only {writes} writes");
    }
}

#[test]
fn a_crash_in_delete_then_continue_leaves_the_old_pause_or_the_continuation() {
    let seen = std::cell::RefCell::new(Vec::new());
    for blow in [Blow::WriteFails, Blow::StoreDies, Blow::StoreAndRunnerDie] {
        sweep(blow, true, |trap| {
            tell(0, layout(1, 1), Losses::Excused, async |world| {
                world.say("s", "do pay").await;
                assert!(world.come_to_rest().await);
                let paused = world.stored("s");
                let approval = paused.pending().next().unwrap();
                let letter = world.letter("s", world.approve(approval, "ann"));
                world.sim.faults.lock().trap = Some(trap);
                let sender = world.clone();
                world.clients.spawn(async move { sender.deliver(&letter).await.unwrap() });
                let sprung = || world.sim.faults.lock().trap.is_none();
                let over = || sprung() || world.stored("s").run().is_none();
                world.until("the trap is sprung, or the run ends", over).await;
                let reached = world.sim.faults.lock().trap.take().is_none();

                let now = world.stored("s");
                let continued = now.approvals[&approval.id].state() == ApprovalState::Approved;
                if continued {
                    assert!(now.head.as_ref().unwrap().epoch > paused.head.as_ref().unwrap().epoch);
                    assert!(now.run().is_none_or(|run| !run.waiting), "{trap:?}");
                } else {
                    assert!(now.head == paused.head && now.log == paused.log, "{trap:?}");
                }
                seen.borrow_mut().push(continued);

                sleep(SECOND).await;
                world.finish().await;
                assert_eq!(world.stored("s").approvals.len(), 1, "{trap:?}");
                let ran = (world.outcomes("s"), world.executions());
                assert!(ran == (vec![Outcome::Ok], 1) || ran.0 == [Outcome::Unknown], "{trap:?}");
                reached
            })
        });
    }
    let seen = seen.into_inner();
    assert!(seen.contains(&true) && seen.contains(&false));
}
