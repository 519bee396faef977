//! `sleep`, `not_before` and schedules.

use std::time::Duration;

use fermata_common::{Host, SystemHost, Time};
use pb::{IfBusy, RunStatus, SessionState};
use tonic::Code;

use super::{BUILTINS, reason};
use crate::{back_office::*, support::*};

on_both_engines!(a_tick_fires_once_with_several_runners_and_an_overlap_is_skipped_on_the_record);

/// Sleeps for as many seconds as the first message says.
fn sleeper() -> Setup {
    let turn = |request: &Request| match request.turns() {
        0 => calls("sleep", format!(r#"{{"seconds":{}}}"#, request.user_texts()[0])),
        _ => says("Awake."),
    };
    World::with(script(turn)).agent(BUILTINS)
}

fn in_seconds(seconds: u64) -> Option<pb::Timestamp> {
    Some((SystemHost.now() + Duration::from_secs(seconds)).into())
}

#[tokio::test]
async fn a_sleep_holds_no_lease_and_ends_once_after_downtime() {
    let world = sleeper().start().await;
    let run = world.send("1").await;
    let wakes_at = run.started("sleep").await.wakes_at.map(Time::from);
    world.kill_runner().await;
    let session = stored_session(&world, &run.session_id).await.unwrap();
    assert_eq!((session.state(), &*session.lease_holder), (SessionState::Running, ""));
    world.restart_store().await;
    eventually("the time", async || (Some(SystemHost.now()) > wakes_at).then_some(())).await;
    tokio::join!(world.start_runner(), world.start_runner());
    assert_eq!(run.wait().await.finished.unwrap().text, "Awake.");
    assert_eq!(run.result("sleep").await.outcome(), pb::Outcome::Ok);
    assert_eq!(world.provider.requests().len(), 2);
    world.check_history().await;
}

#[tokio::test]
async fn a_long_wait_can_be_steered_cancelled_and_restored() {
    let (world, target) = tokio::join!(sleeper().start(), sleeper().start());
    let (steered, cancelled) = (world.send("86400").await, world.send("86400").await);
    let later = world
        .start_run(pb::StartRunRequest { not_before: in_seconds(86400), ..message("0") })
        .await;
    tokio::join!(steered.started("sleep"), cancelled.started("sleep"));
    let counts = restore(&target, &back_up(&world).await.unwrap()).await.unwrap();
    assert_eq!(counts.interrupted_runs, 0);
    assert_eq!(target.stored_logs().await, world.stored_logs().await);

    for world in [&world, &target] {
        let [steered, cancelled, later] =
            [&steered, &cancelled, &later].map(|it| world.run(&it.session_id, &it.id));
        assert_eq!(steered.send("Wake up", IfBusy::Steer).await.answer().await, "Awake.");
        assert_contains(&steered.result("sleep").await.text, "ended early");
        assert!(later.session().await.next_retry_at.is_some());
        for run in [cancelled, later] {
            run.cancel().await;
            assert_eq!(reason(&run).await.0, RunStatus::Cancelled);
        }
        world.check_history().await;
    }
    assert_eq!((world.provider.requests().len(), target.provider.requests().len()), (3, 1));
}

#[tokio::test]
async fn a_run_does_not_begin_before_its_time_and_absurd_times_are_refused() {
    let world = sleeper().start().await;
    let not_before = in_seconds(2);
    let run = world.start_run(pb::StartRunRequest { not_before, ..message("1e30") }).await;
    assert_eq!(run.session().await.lease_holder, "");
    world.restart_both().await;
    assert_eq!(run.answer().await, "Awake.");
    assert!(run.events().await[1].time.map(Time::from) >= not_before.map(Time::from));
    assert_contains(&run.result("sleep").await.text, "maximum");
    let never = pb::StartRunRequest { not_before: in_seconds(1 << 40), ..message("0") };
    refused(world.client().start_run(never).await, Code::InvalidArgument, "INVALID_REQUEST");
    world.check_history().await;
}

const EACH_SECOND: &str =
    "[schedules.beat]\ncron = '* * * * * *'\nagent = 'ops'\ntext = 'Check'\ncontext = { site = 7 }";

async fn record(world: &World) -> pb::ScheduleRecord {
    let listed = persist("schedules", async || {
        world.client().list_schedules(pb::ListSchedulesRequest {}).await
    });
    listed.await.into_inner().schedules.remove(0).record.unwrap()
}

async fn a_tick_fires_once_with_several_runners_and_an_overlap_is_skipped_on_the_record(
    engine: Engine,
) {
    let setup = World::with([calls("refund", "{}"), says("Done.")]).config(EACH_SECOND);
    let fleet = Fleet::start(setup, engine, 2).await;
    let runners = tokio::join!(fleet.runner_on(0), fleet.runner_on(1));
    let busy = eventually("skipped ticks", async || {
        Some(record(&fleet).await).filter(|it| it.skipped >= 2)
    })
    .await;
    assert_eq!((busy.fired, busy.skipped_at.len() as u64), (1, busy.skipped));
    let first = latest_run(&fleet, &busy.last_session_id).await;
    assert_eq!(first.session().await.labels["schedule"], "beat");
    assert_eq!(of_kind!(first.events().await, RunStarted)[0].context_json, r#"{"site":7}"#);
    first.next_approval().await.approve().await;
    let second =
        eventually("the next", async || Some(record(&fleet).await).filter(|it| it.fired == 2))
            .await;

    let waiting = latest_run(&fleet, &second.last_session_id).await;
    waiting.paused().await;
    tokio::join!(runners.0.kill(), runners.1.kill());
    assert_eq!((fleet.stored_logs().await.len(), fleet.times_called("refund")), (2, 1));
    fleet.check_history().await;
}

#[tokio::test]
async fn after_downtime_only_the_latest_tick_fires_and_a_new_schedule_makes_up_for_none() {
    let world = World::with([says("Done.")])
        .config(&EACH_SECOND.replace("* * * * * *", "@yearly"))
        .start()
        .await;
    let new = eventually("its record", async || {
        Some(record(&world).await).filter(|it| it.done_until.is_some())
    })
    .await;
    assert_eq!(new.fired, 0);

    world.reload(EACH_SECOND).await;
    eventually("a tick", async || (record(&world).await.fired > 0).then_some(())).await;
    world.kill_runner().await;
    let (before, down_at) = (world.stored_logs().await.len(), SystemHost.now());
    let back_at = down_at + Duration::from_secs(4);
    eventually("the downtime", async || (SystemHost.now() > back_at).then_some(())).await;
    world.start_runner().await;
    eventually("another", async || (world.stored_logs().await.len() > before).then_some(())).await;
    world.reload("schedules = false").await;
    let missed = [1, 2]
        .map(|second| (down_at + Duration::from_secs(second)).rfc3339().replace(['-', ':'], ""));
    for log in world.stored_logs().await {
        assert!(!missed.iter().any(|time| log[0].session_id.ends_with(time)), "{:?}", log[0]);
    }
    assert!(
        world
            .client()
            .list_schedules(pb::ListSchedulesRequest {})
            .await
            .unwrap()
            .into_inner()
            .schedules
            .is_empty()
    );
    world.check_history().await;
}
