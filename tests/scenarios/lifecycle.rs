//! Starting and stopping the services, apart and in one process.

use pb::Outcome;
use rustix::process::Signal;
use tonic::Code;

use crate::support::*;

#[tokio::test]
async fn a_runner_started_before_its_store_waits_for_it() {
    let world = World::with([says("Hello.")]).prepare().await;
    let runner = world.start_runner().await;
    refused(runner.client().start_run(message("Hi")).await, Code::Unavailable, "STORE_UNAVAILABLE");

    world.start_store().await;
    let started = persist("the store", async || runner.client().start_run(message("Hi")).await)
        .await
        .into_inner();
    assert_eq!(world.run(&started.session_id, &started.run_id).answer().await, "Hello.");
    world.check_history().await;
}

#[tokio::test]
async fn a_stopping_runner_finishes_its_call_in_flight_and_hands_the_run_on() {
    let turns = [calls("refund", "{}"), calls("lookup", "{}"), says("Done.")];
    let world = World::with(turns).runner_flags(["--lease-ttl", "10m"]).start().await;
    let refund = world.tools.hold("refund");
    let run = world.send("Refund, then check").await;
    run.next_approval().await.approve().await;
    refund.reached(1).await;

    let runner = world.runner();
    let health = tonic_health::pb::health_client::HealthClient::new(runner.channel());
    runner.signal(Signal::TERM);
    eventually("the runner to turn work away", async || {
        let checked = health.clone().check(tonic_health::pb::HealthCheckRequest::default()).await;
        let serving = tonic_health::pb::health_check_response::ServingStatus::Serving;
        (!checked.is_ok_and(|reply| reply.get_ref().status() == serving)).then_some(())
    })
    .await;
    refund.open();
    assert!(runner.exited().await.success());

    let stored = of_kind!(world.stored_events(&run.session_id).await, ToolCallFinished);
    assert_eq!(stored[0].outcome(), Outcome::Ok);
    let request = pb::GetSessionRequest { session_id: run.session_id.clone() };
    let session = world.store_client().get_session(request).await.unwrap().into_inner().session;
    assert_eq!(session.unwrap().lease_holder, "");

    world.start_runner().await;
    assert_eq!(run.answer().await, "Done.");
    assert_eq!(world.provider.last_request().results(), ["refund done", "lookup done"]);
    world.check_history().await;
}

#[tokio::test]
async fn open_streams_do_not_keep_either_service_from_stopping() {
    let world = World::start([calls("refund", "{}"), says("Done.")]).await;
    let run = world.send("Refund").await;
    let approval = run.next_approval().await;
    let _watchers = (
        run.watch(0).await,
        world.client().watch_approvals(pb::WatchApprovalsRequest::default()).await.unwrap(),
    );

    assert!(world.store().stop().await.success());
    assert!(world.runner().stop().await.success());

    world.start_store().await;
    world.start_runner().await;
    approval.approve().await;
    assert_eq!(run.answer().await, "Done.");
    world.check_history().await;
}

async fn start_dev(world: &World, storage: &[&str]) {
    let mut command = world.dev_command();
    command.args(storage);
    let process = world.spawn("dev", command);
    world.adopt(process.clone(), "store").await;
    world.adopt(process, "runner").await;
}

#[tokio::test]
async fn dev_keeps_a_pause_across_a_kill() {
    let world = World::with([calls("refund", "{}"), says("Done.")]).prepare().await;
    start_dev(&world, &["--data", "data"]).await;
    let run = world.send("Refund").await;
    let approval = run.next_approval().await;
    world.kill_runner().await;

    start_dev(&world, &["--data", "data"]).await;
    approval.approve().await;
    assert_eq!(run.answer().await, "Done.");
    world.check_history().await;
}

#[tokio::test]
async fn ephemeral_dev_keeps_nothing() {
    let world = World::with([calls("refund", "{}"), says("Done.")]).prepare().await;
    let files = || std::fs::read_dir(world.path("")).unwrap().count();
    let files_before = files();
    start_dev(&world, &["--ephemeral"]).await;
    let run = world.send("Refund").await;
    run.next_approval().await.approve().await;
    assert_eq!(run.answer().await, "Done.");
    world.check_history().await;
    assert!(world.runner().stop().await.success());

    start_dev(&world, &["--ephemeral"]).await;
    assert!(world.stored_logs().await.is_empty());
    assert_eq!(files(), files_before);
}

#[tokio::test]
async fn work_that_outlasts_the_drain_timeout_is_handed_on_as_it_stands() {
    let flags = ["--lease-ttl", "10m", "--drain-timeout", "100ms"];
    let world =
        World::with([calls("lookup", "{}"), says("Done.")]).runner_flags(flags).start().await;
    let (lookup, thinking) = (world.tools.hold("lookup"), Gate::default());
    let calling = world.send("Look it up").await;
    lookup.reached(1).await;
    world.provider.interject([says("Let me").waits(&thinking)]);
    let asking = world.send("Look it up").await;
    thinking.reached(1).await;

    assert!(world.runner().stop().await.success());
    lookup.open();
    world.start_runner().await;

    for (run, outcome) in [(calling, Outcome::Unknown), (asking, Outcome::Ok)] {
        assert_eq!(run.answer().await, "Done.");
        assert_eq!(run.result("lookup").await.outcome(), outcome);
    }
    assert_eq!(world.times_called("lookup"), 2);
    world.check_history().await;
}

#[tokio::test]
async fn runs_beyond_a_runners_room_wait_their_turn_and_paused_ones_take_none() {
    let world = World::with([calls("refund", "{}"), says("Done.")])
        .runner_flags(["--max-runs", "1"])
        .start()
        .await;
    let runs = futures::future::join_all((0..10).map(|_| world.send("Refund"))).await;
    for run in &runs {
        run.paused().await;
    }
    futures::future::join_all(
        runs.iter().map(async |run| run.next_approval().await.approve().await),
    )
    .await;
    for run in &runs {
        assert_eq!(run.answer().await, "Done.");
    }
    assert_eq!(world.times_called("refund"), 10);
    world.check_history().await;
}

#[tokio::test]
async fn no_server_dies_of_sighup_and_each_reloads_what_it_has() {
    let script = || World::with([says("Hello.")]);
    for (setup, logged) in [
        (script(), "SIGHUP"),
        (script().token("ann", "default", &["caller"]), "reloaded the auth file"),
    ] {
        let world = setup.start().await;
        let mut dev = world.dev_command();
        dev.arg("--ephemeral");
        let dev = world.spawn("dev", dev);
        dev.address("runner").await;
        let (store, runner) = (world.store(), world.runner());
        for server in [&*dev, &store, &runner] {
            server.signal(Signal::HUP);
            server.logged(logged).await;
        }
        assert_eq!(world.send("Hi").await.answer().await, "Hello.");
        assert!(dev.stop().await.success());
        world.check_history().await;
    }
}
