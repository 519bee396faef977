//! Tools that run in workers.

use futures::future::join_all;
use pb::{CallState, Outcome};

use crate::support::*;

on_both_engines!(a_call_finds_its_worker_and_its_result_finds_the_run_through_any_runner);

const ORDER: &str = r#"{"order":123456789012345678901234567890,"rate":0.10000000000000000001}"#;

/// The agent `remote` calls this tool once.
async fn calling(tool: &str) -> (World, pb::AgentDefinition) {
    let world = World::start([calls(tool, ORDER), says("Done.")]).await;
    let agent = remote(&["lookup", "refund"]);
    world.put_agent(&agent).await;
    (world, agent)
}

/// Waits until the run lies in the store, for want of a worker.
async fn parked(run: &Run<'_>) -> pb::Session {
    eventually("the run to wait for a worker", async || {
        let session = run.session().await;
        let waits = session.open_calls.iter().any(|call| call.state() == CallState::AwaitingWorker);
        (waits && session.lease_holder.is_empty()).then_some(session)
    })
    .await
}

#[tokio::test]
async fn an_approved_call_waits_for_free_until_a_worker_comes_and_runs_digit_for_digit() {
    let (world, agent) = calling("refund").await;
    let context_json = r#"{"customer":9007199254740993}"#.to_owned();
    let run = world
        .start_run(pb::StartRunRequest { context_json: context_json.clone(), ..to_remote("Go") })
        .await;
    run.next_approval().await.approve().await;
    let session = parked(&run).await;
    assert_eq!(
        (session.state(), &*session.last_error.unwrap().reason),
        (pb::SessionState::Running, "NO_WORKER")
    );

    world.restart_both().await;
    let worker = world.hire(&agent).start().await;
    let started = run.started("refund").await;
    assert_eq!(run.answer().await, "Done.");
    assert_eq!(
        (started.worker_id, world.tools.arguments("refund")),
        (worker.id.clone(), vec![ORDER.to_owned()])
    );
    let offer = worker.seen().offers.remove(0);
    assert_eq!((offer.context_json, offer.call.unwrap().call_id), (context_json, started.call_id));
    world.check_history().await;
}

#[tokio::test]
async fn a_call_whose_worker_is_killed_is_unknown_and_runs_on_no_other() {
    let (world, agent) = calling("lookup").await;
    let (gate, doomed) = (world.tools.hold("lookup"), world.hire(&agent).start().await);
    let run = world.start_run(to_remote("Go")).await;
    gate.reached(1).await;
    let spare = world.hire(&agent).start().await;
    drop(doomed);

    let result = run.result("lookup").await;
    assert_eq!(result.outcome(), Outcome::Unknown);
    assert_contains(&result.text, "its worker went away");
    assert_eq!((run.answer().await.as_str(), spare.seen().offers.len()), ("Done.", 0));
    world.check_history().await;
}

#[tokio::test]
async fn a_lost_call_of_a_safe_tool_goes_to_another_worker_with_the_same_key() {
    let (world, mut agent) = calling("lookup").await;
    agent.worker_tools[0].set_if_unknown(pb::IfUnknown::Retry);
    world.put_agent(&agent).await;
    let (gate, doomed) = (world.tools.hold("lookup"), world.hire(&agent).start().await);
    let run = world.start_run(to_remote("Go")).await;
    gate.reached(1).await;
    drop(doomed);
    parked(&run).await;

    gate.open();
    let spare = world.hire(&agent).start().await;
    assert_eq!(run.result("lookup").await.outcome(), Outcome::Ok);
    let ledger = world.tools.executions("lookup");
    assert_eq!(
        (ledger.len(), &ledger[0].key, spare.seen().offers[0].attempt),
        (2, &ledger[1].key, 2)
    );
    world.check_history().await;
}

#[tokio::test]
async fn an_offer_to_a_frozen_worker_goes_to_another_and_cannot_be_claimed_later() {
    let (world, agent) = calling("lookup").await;
    let frozen = world.hire(&agent).start().await;
    frozen.set_frozen(true);
    let run = world.start_run(to_remote("Go")).await;
    parked(&run).await;
    let other = world.hire(&agent).start().await;
    assert_eq!(run.started("lookup").await.worker_id, other.id);
    assert_eq!(run.result("lookup").await.outcome(), Outcome::Ok);

    frozen.set_frozen(false);
    frozen.until("its late claim", |seen| seen.refused == 1).await;
    assert_eq!(world.times_called("lookup"), 1);
    world.check_history().await;
}

#[tokio::test]
async fn a_worker_that_freezes_in_a_call_is_given_up_by_its_heartbeat() {
    let (world, agent) = calling("lookup").await;
    let (gate, worker) = (world.tools.hold("lookup"), world.hire(&agent).start().await);
    let run = world.start_run(to_remote("Go")).await;
    gate.reached(1).await;
    worker.set_frozen(true);
    assert_contains(&run.result("lookup").await.text, "its worker has been silent");

    gate.open();
    worker.set_frozen(false);
    worker.until("the end of its call", |seen| seen.refused + seen.stopped == 1).await;
    world.check_history().await;
}

#[tokio::test]
async fn a_call_that_takes_too_long_is_unknown_and_is_stopped() {
    let (world, mut agent) = calling("lookup").await;
    agent.worker_tools[0].timeout = Some(pb::Duration { seconds: 0, nanos: 300_000_000 });
    world.put_agent(&agent).await;
    let (_gate, worker) = (world.tools.hold("lookup"), world.hire(&agent).start().await);
    let run = world.start_run(to_remote("Go")).await;
    assert_contains(&run.result("lookup").await.text, "no result within 300ms");
    worker.until("the cancel", |seen| seen.stopped == 1).await;
    world.check_history().await;
}

#[tokio::test]
async fn a_cancel_reaches_the_worker() {
    let (world, agent) = calling("lookup").await;
    let (gate, worker) = (world.tools.hold("lookup"), world.hire(&agent).start().await);
    let run = world.start_run(to_remote("Go")).await;
    gate.reached(1).await;
    run.cancel().await;
    worker.until("the cancel", |seen| seen.stopped == 1).await;
    assert_eq!(run.result("lookup").await.outcome(), Outcome::Unknown);
    world.check_history().await;
}

#[tokio::test]
async fn a_result_outlives_restarts_of_the_runner_and_the_store() {
    let world = World::with([calls("lookup", "{}"), says("Done.")]).prepare().await;
    let (port, agent) = (Port::reserve(), remote(&["lookup"]));
    let start_runner = async || {
        world
            .launch(
                "runner",
                world.runner_command_at(&port.address.to_string(), &world.store_port().url()),
            )
            .await
    };
    world.start_store().await;
    start_runner().await;
    world.put_agent(&agent).await;
    let (gate, _worker) = (world.tools.hold("lookup"), world.hire(&agent).start().await);
    let run = world.start_run(to_remote("Go")).await;
    gate.reached(1).await;

    assert!(world.runner().stop().await.success());
    start_runner().await.logged("run resumed").await;
    world.kill_runner().await;
    world.kill_store().await;
    gate.open();
    start_runner().await;
    world.start_store().await;
    assert_eq!(run.result("lookup").await.text, "lookup done");
    assert_eq!((run.answer().await.as_str(), world.times_called("lookup")), ("Done.", 1));
    world.check_history().await;
}

async fn a_call_finds_its_worker_and_its_result_finds_the_run_through_any_runner(engine: Engine) {
    let turns = [calls("lookup", "{}"), calls("lookup", "{}"), says("Done.")];
    let (fleet, agent) = (Fleet::start(World::with(turns), engine, 2).await, remote(&["lookup"]));
    let (first, second) = (fleet.runner_on(0).await, fleet.runner_on(1).await);
    fleet.put_agent(&agent).await;
    // As behind a load balancer: its stream is at one runner, and its reports go to the other.
    let mut hire = fleet.hire(&agent);
    (hire.runners, hire.report_to) =
        (vec![second.url.clone(), first.url.clone()], vec![first.url.clone()]);
    let worker = hire.start().await;
    assert_eq!(fleet.start_on(&first, to_remote("Go")).await.answer().await, "Done.");

    // The run stays where it is, and the worker's stream moves.
    let gate = fleet.tools.hold("lookup");
    let run = fleet.start_on(&first, to_remote("Go")).await;
    gate.reached(1).await;
    let third = fleet.runner_on(0).await;
    second.kill().await;
    worker.until("a new stream", |seen| seen.streams == 2).await;
    eventually("a takeover", async || {
        (first.log() + &third.log()).contains("run resumed").then_some(())
    })
    .await;
    drop(worker);
    assert_contains(&run.result("lookup").await.text, "its worker went away");
    run.cancel().await;
    fleet.check_history().await;
}

#[tokio::test]
async fn replicas_share_the_calls_and_none_gets_more_than_its_limit() {
    let (world, agent) = calling("lookup").await;
    let (gate, mut hire) = (world.tools.hold("lookup"), world.hire(&agent));
    hire.max_calls = 2;
    let workers = [hire.clone().start().await, hire.start().await];
    let mut runs = Vec::new();
    for _ in 0..12 {
        runs.push(world.start_run(to_remote("Go")).await);
        gate.reached(runs.len().min(4)).await;
    }
    join_all(runs[4..].iter().map(parked)).await;
    assert_eq!(workers.each_ref().map(|worker| worker.seen().started), [2, 2]);

    gate.open();
    assert_eq!(join_all(runs.iter().map(Run::answer)).await, ["Done."; 12]);
    assert_eq!(world.times_called("lookup"), 12);
    world.check_history().await;
}

#[tokio::test]
async fn a_draining_worker_ends_its_call_and_gets_no_other() {
    let (world, agent) = calling("lookup").await;
    let (gate, worker) = (world.tools.hold("lookup"), world.hire(&agent).start().await);
    let first = world.start_run(to_remote("Go")).await;
    gate.reached(1).await;
    worker.drain().await;
    parked(&world.start_run(to_remote("Go")).await).await;
    gate.open();
    assert_eq!(first.result("lookup").await.outcome(), Outcome::Ok);
    assert_eq!(worker.seen().offers.len(), 1);
    world.check_history().await;
}

#[tokio::test]
async fn a_workers_token_serves_only_its_tenant() {
    let setup =
        World::with([calls("lookup", "{}"), says("Done.")]).token("theirs", "globex", &["worker"]);
    let (world, agent) = (setup.start().await, remote(&["lookup"]));
    world.put_agent(&agent).await;
    let mut hire = world.hire(&agent);
    hire.credentials = Credentials::of("theirs");
    let stranger = hire.start().await;
    let run = world.start_run(to_remote("Go")).await;
    parked(&run).await;

    let (gate, own) = (world.tools.hold("lookup"), world.hire(&agent).start().await);
    gate.reached(1).await;
    let call = own.seen().offers.remove(0).call;
    let report = pb::ReportWorkRequest {
        worker: Some(pb::Worker { id: own.id.clone(), ..Default::default() }),
        claims: call.clone().into_iter().collect(),
        results: vec![pb::WorkerResult { call, text: "forged".into(), ..Default::default() }],
        running: vec![],
    };
    let reply = world.runner().with(Credentials::of("theirs")).client().report_work(report).await;
    assert_eq!(reply.unwrap().into_inner().closed.len(), 2);
    gate.open();
    assert_eq!(
        (run.result("lookup").await.text.as_str(), stranger.seen().offers.len()),
        ("lookup done", 0)
    );
    world.check_history().await;
}

#[tokio::test]
async fn a_result_that_is_too_large_is_cut_and_not_lost() {
    let (world, agent) = calling("lookup").await;
    world.tools.reply("lookup", 200, &"é".repeat(2 << 20));
    let _worker = world.hire(&agent).start().await;
    let result = world.start_run(to_remote("Go")).await.result("lookup").await;
    assert_eq!(result.outcome(), Outcome::Ok);
    assert!(result.text.len() <= 1 << 20 && result.text.ends_with("was cut.]"));
    world.check_history().await;
}
