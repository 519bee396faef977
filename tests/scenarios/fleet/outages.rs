//! Losing a store or the database, or restarting everything in turn, delays runs and costs them nothing.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;

use crate::support::*;

on_both_engines!(
    a_restart_of_every_store_costs_neither_a_result_nor_a_lease,
    a_rolling_restart_leaves_no_outcome_unknown,
);

const LEASE_TTL: &str = "4s";
const LONGER_THAN_A_LEASE: Duration = Duration::from_secs(5);

/// Runs `outage` while a tool call is in flight. Opening the gate lets the tool answer.
async fn survive(engine: Engine, outage: impl AsyncFnOnce(&Fleet, &Gate)) {
    let answering = Gate::default();
    let turns = [calls("refund", json!({ "order": 7 })), waits(&answering).says("Refunded.")];
    let setup = World::with(turns).runner_flags(["--lease-ttl", LEASE_TTL]);
    let fleet = Fleet::start(setup, engine, 2).await;
    let refunding = fleet.tools.hold("refund");
    // This one would take the session if its lease were lost.
    fleet.runner_on(1).await;
    fleet.runner_on(0).await;
    let run = fleet.send("Refund order 7").await;
    run.next_approval().await.approve().await;
    refunding.reached(1).await;
    let holder = fleet.holder_of(&run).await;

    outage(&fleet, &refunding).await;

    answering.reached(1).await;
    assert_eq!(fleet.holder_of(&run).await, holder);
    answering.open();
    assert_eq!(run.answer().await, "Refunded.");
    let result = run.result("refund").await;
    assert_eq!((result.outcome(), result.text.as_str()), (pb::Outcome::Ok, "refund done"));
    assert_eq!((fleet.times_called("refund"), fleet.takeovers()), (1, 0));
    fleet.check_history().await;
}

async fn a_restart_of_every_store_costs_neither_a_result_nor_a_lease(engine: Engine) {
    survive(engine, async |fleet, tool| {
        let places = 0..fleet.store_count();
        join_all(places.clone().map(async |place| fleet.store_at(place).kill().await)).await;
        tool.open();
        tokio::time::sleep(LONGER_THAN_A_LEASE).await;
        join_all(places.map(|place| fleet.replace_store(place))).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL's initdb"]
async fn a_runner_fails_over_from_a_killed_postgres_store() {
    survive(Engine::Postgres, async |fleet, tool| {
        fleet.store_at(0).kill().await;
        tool.open();
        tokio::time::sleep(LONGER_THAN_A_LEASE).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL's initdb"]
async fn a_runner_fails_over_from_a_frozen_postgres_store() {
    survive(Engine::Postgres, async |fleet, tool| {
        fleet.store_at(0).freeze();
        tool.open();
        eventually("the next step", async || (fleet.provider.requests().len() == 2).then_some(()))
            .await;
        // It wakes to a closed link and an old commit, and must act on neither.
        fleet.store_at(0).thaw();
        tokio::time::sleep(Duration::from_secs(1)).await;
    })
    .await;
}

#[tokio::test]
async fn a_broken_connection_costs_no_lease_although_the_next_store_is_frozen() {
    let turns = [calls("lookup", "{}"), says("Done.")];
    let setup = World::with(turns).runner_flags(["--lease-ttl", "1m"]);
    let fleet = Fleet::start(setup, Engine::Sled, 1).await;
    let address = fleet.store_at(0).url.trim_start_matches("http://").parse().unwrap();
    let (first, frozen) = (Proxy::to(address).await, Proxy::to(address).await);
    frozen.hold();
    let looking = fleet.tools.hold("lookup");
    fleet.start_runner_via(&format!("{},{}", first.url, frozen.url)).await;
    let run = fleet.send("Look it up").await;
    looking.reached(1).await;

    first.cut();
    first.heal();
    // Far longer than a store waits for a runner whose link has closed.
    tokio::time::sleep(Duration::from_secs(2)).await;
    looking.open();

    assert_eq!(run.answer().await, "Done.");
    assert_eq!(run.result("lookup").await.outcome(), pb::Outcome::Ok);
    assert_eq!(fleet.takeovers(), 0);
    fleet.check_history().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL's initdb"]
async fn a_restart_of_postgres_costs_neither_a_result_nor_a_lease() {
    survive(Engine::Postgres, async |fleet, tool| {
        fleet.stop_database().await;
        tool.open();
        tokio::time::sleep(LONGER_THAN_A_LEASE).await;
        fleet.resume_database().await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL's initdb"]
async fn a_crash_of_postgres_costs_neither_a_result_nor_a_lease() {
    survive(Engine::Postgres, async |fleet, tool| {
        fleet.crash_database().await;
        tool.open();
        let refusal = fleet.client().start_run(message("Anyone there?")).await;
        refused(refusal, tonic::Code::Unavailable, "STORE_UNAVAILABLE");
        tokio::time::sleep(LONGER_THAN_A_LEASE).await;
        fleet.resume_database().await;
    })
    .await;
}

async fn a_rolling_restart_leaves_no_outcome_unknown(engine: Engine) {
    const SESSIONS: usize = 8;
    let restarted = Arc::new(AtomicBool::new(false));
    let over = restarted.clone();
    let working = script(move |_| match over.load(Ordering::Relaxed) {
        true => says("Done."),
        false => calls("lookup", "{}"),
    });
    let fleet = Fleet::start(World::with(working).agent("max_steps = 10000"), engine, 2).await;
    fleet.tools.slow_down(Duration::from_millis(300));
    let runners = join_all([0, 1].map(|place| fleet.runner_on(place))).await;
    let starts = (0..SESSIONS).map(|index| fleet.start_on(&runners[index % 2], message("Work")));
    let runs = join_all(starts).await;
    let under_load =
        async || fleet.tools.called("lookup", fleet.tools.http_calls() + SESSIONS).await;

    for (place, runner) in runners.iter().enumerate() {
        under_load().await;
        assert!(fleet.store_at(place).stop().await.success());
        fleet.replace_store(place).await;
        under_load().await;
        assert!(runner.stop().await.success());
        fleet.runner_on(place).await;
    }
    under_load().await;
    restarted.store(true, Ordering::Relaxed);

    join_all(runs.iter().map(Run::answer)).await;
    let results = of_kind!(fleet.stored_logs().await.concat(), ToolCallFinished);
    assert_eq!(results.iter().find(|result| result.outcome() != pb::Outcome::Ok), None);
    assert_eq!(results.len(), fleet.times_called("lookup"));
    fleet.check_history().await;
}
