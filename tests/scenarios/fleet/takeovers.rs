//! Sessions move away from lost runners, unless they are what the runners die of.

use std::time::{Duration, Instant};

use futures::future::join_all;

use crate::support::*;

on_both_engines!(a_session_whose_tool_kills_its_runners_is_tried_alone_and_then_fails);

async fn a_session_whose_tool_kills_its_runners_is_tried_alone_and_then_fails(engine: Engine) {
    let answering = Gate::default();
    let bystanders_wait = answering.clone();
    // This model makes the call again, whatever it is told.
    let stubborn = script(move |request| match request.user_texts()[0] {
        "Poison" => calls("lookup", "{}"),
        _ => waits(&bystanders_wait).says("Done."),
    });
    let fleet = Fleet::start(World::with(stubborn), engine, 1).await;
    let poisoning = fleet.tools.hold("lookup");
    fleet.runner_on(0).await;
    let bystanders = join_all((0..3).map(|_| fleet.send("Work"))).await;
    let poison = fleet.send("Poison").await;

    for death in 1..=10 {
        poisoning.reached(death).await;
        fleet.kill_runner().await;
        if death == 10 {
            // They were lost as often, and must clear their names one by one.
            answering.open();
        }
        fleet.runner_on(0).await;
    }
    poisoning.reached(11).await;
    let newcomer = fleet.send("Work").await;
    assert_ne!(fleet.holder_of(&poison).await, "");
    for run in bystanders.iter().chain([&newcomer]) {
        assert_eq!(fleet.holder_of(run).await, "", "the suspect session is not alone");
    }
    fleet.kill_runner().await;
    fleet.runner_on(0).await;

    for run in bystanders.iter().chain([&newcomer]) {
        assert_eq!(run.answer().await, "Done.");
    }
    let failed = poison.finished().await;
    assert_eq!(failed.status(), pb::RunStatus::Failed);
    assert_eq!(failed.error.unwrap().reason, "TOO_MANY_TAKEOVERS");
    assert_eq!(fleet.times_called("lookup"), 11);
    fleet.check_history().await;
}

#[tokio::test]
#[ignore = "a long measurement"]
async fn long_time_to_move_on_sled() {
    measure_moves(Engine::Sled).await;
}

#[tokio::test]
#[ignore = "a long measurement, which needs PostgreSQL's initdb"]
async fn long_time_to_move_on_postgres() {
    measure_moves(Engine::Postgres).await;
}

/// Prints the time from a runner's loss until another has called the model for all its sessions.
async fn measure_moves(engine: Engine) {
    const SESSIONS: usize = 20;
    const ROUNDS: usize = 5;
    let answering = Gate::default();
    let setup = World::with([waits(&answering).says("Done.")]).runner_flags(["--lease-ttl", "3s"]);
    let fleet = Fleet::start(setup, engine, 2).await;
    for frozen in [false, true] {
        let mut holder = fleet.runner_on(0).await;
        let mut calls = fleet.provider.requests().len() + SESSIONS;
        let runs = join_all((0..SESSIONS).map(|_| fleet.start_on(&holder, message("Work")))).await;
        answering.reached(calls).await;
        let mut times: Vec<Duration> = Vec::new();
        for round in 1..=ROUNDS {
            let heir = fleet.runner_on(round).await;
            let lost = Instant::now();
            if frozen {
                holder.freeze()
            } else {
                holder.kill().await
            }
            calls += SESSIONS;
            answering.reached(calls).await;
            times.push(fleet.provider.last_request().received - lost);
            std::mem::replace(&mut holder, heir).kill().await;
        }
        let loss = if frozen { "a freeze, with a lease time of 3 s" } else { "a kill" };
        println!("{engine:?}: {SESSIONS} sessions moved after {loss}, in {times:.2?}");
        join_all(runs.iter().map(Run::cancel)).await;
        holder.stop().await;
    }
    fleet.check_history().await;
}
