//! Kill anything at any moment: no progress is lost, and nothing runs twice.

use futures::future::join_all;
use pb::{ApprovalKind, Outcome, SessionState};

use crate::support::*;

/// Waits at the store, so that no client of a runner can be what moves the run.
async fn stored_end(world: &World, run: &Run<'_>) -> pb::RunFinished {
    eventually("the run's end", async || {
        of_kind!(world.stored_events(&run.session_id).await, RunFinished).pop()
    })
    .await
}

#[tokio::test]
async fn an_approval_outlives_the_runner_that_asked_for_it() {
    let world = World::start([calls("refund", json!({ "order": 7 })), says("Refunded.")]).await;
    let run = world.send("Please refund order 7").await;
    let approval = run.next_approval().await;
    assert_eq!(run.paused().await.lease_holder, "", "a paused run holds no lease");
    assert_eq!(world.times_called("refund"), 0);

    world.kill_runner().await;
    world.start_runner().await;
    approval.approve().await;

    assert_eq!(run.answer().await, "Refunded.");
    assert_eq!(world.tools.arguments("refund"), [r#"{"order":7}"#]);
    world.check_history().await;
}

#[tokio::test]
async fn a_run_goes_on_by_itself_when_its_runner_dies_right_after_an_answer() {
    let world = World::start([calls("refund", "{}"), says("Done.")]).await;
    let run = world.send("Refund").await;
    run.next_approval().await.approve().await;
    world.restart_runner().await;

    assert_eq!(stored_end(&world, &run).await.text, "Done.");
    let outcome = run.result("refund").await.outcome();
    assert!(matches!(
        (outcome, world.times_called("refund")),
        (Outcome::Ok, 1) | (Outcome::Unknown, 0 | 1)
    ));
    world.check_history().await;
}

#[tokio::test]
async fn a_kill_three_calls_after_an_approval_repeats_and_loses_nothing() {
    let last_turn = Gate::default();
    let lookup = |page| calls("lookup", json!({ "page": page }));
    let turns = [
        lookup(0),
        calls("refund", "{}"),
        lookup(1),
        lookup(2),
        lookup(3),
        waits(&last_turn).says("Done."),
    ];
    let world = World::start(turns).await;
    let run = world.send("Refund, then read three pages").await;
    run.next_approval().await.approve().await;
    last_turn.reached(1).await;
    world.restart_both().await;
    last_turn.open();

    let finished = stored_end(&world, &run).await;
    let usage = finished.usage.unwrap();
    assert_eq!((finished.text.as_str(), finished.steps), ("Done.", 6));
    assert_eq!((usage.input_tokens, usage.output_tokens), (6 * INPUT_TOKENS, 6 * OUTPUT_TOKENS));
    assert_eq!((world.times_called("refund"), world.times_called("lookup")), (1, 4));
    let requests = world.provider.requests();
    assert_eq!(
        requests.iter().map(|request| request.turns()).collect::<Vec<_>>(),
        [0, 1, 2, 3, 4, 5, 5]
    );
    assert_eq!(requests[5].raw, requests[6].raw, "the prompt is the same after a restart");
    assert!(requests.iter().all(|request| request.system_prompts() == [INSTRUCTIONS]));
    assert_eq!(of_kind!(run.events().await, ApprovalRequested).len(), 1);
    world.check_history().await;
}

#[tokio::test]
async fn a_finished_call_of_a_paused_batch_does_not_run_again() {
    let world = World::start([calls("script", "{}").calls("refund", "{}"), says("Done.")]).await;
    let run = world.send("Both").await;
    run.next_approval().await.approve().await;
    run.result("script").await;
    world.restart_both().await;
    run.next_approval().await.approve().await;

    run.answer().await;
    assert_eq!((world.times_called("script"), world.times_called("refund")), (1, 1));
    assert_eq!(world.provider.last_request().results(), ["script done", "refund done"]);
    world.check_history().await;
}

async fn refund_world(tool_keys: &str) -> World {
    World::with([calls("refund", "{}"), says("Done.")])
        .config(&format!("[tools.refund]\n{tool_keys}"))
        .start()
        .await
}

/// The runner dies after the refund's effect, and before its result.
async fn lose_a_result(world: &World) -> Run<'_> {
    let refund = world.tools.hold("refund");
    let run = world.send("Refund").await;
    run.next_approval().await.approve().await;
    refund.reached(1).await;
    world.kill_runner().await;
    refund.open();
    world.start_runner().await;
    run
}

async fn assert_reported_as_unknown(world: &World, run: &Run<'_>) {
    run.answer().await;
    assert_eq!(run.result("refund").await.outcome(), Outcome::Unknown);
    assert_contains(&world.provider.last_request().results()[0].to_lowercase(), "do not repeat");
    assert_eq!(world.times_called("refund"), 1);
    world.check_history().await;
}

#[tokio::test]
async fn a_call_that_times_out_is_unknown_and_not_repeated() {
    let world = refund_world("timeout = '2s'").await;
    world.tools.hold("refund");
    let run = world.send("Refund").await;
    run.next_approval().await.approve().await;
    assert_reported_as_unknown(&world, &run).await;
}

#[tokio::test]
async fn a_lost_result_is_unknown_and_not_repeated() {
    let world = refund_world("").await;
    assert_reported_as_unknown(&world, &lose_a_result(&world).await).await;
}

#[tokio::test]
async fn a_lost_result_of_a_safe_tool_is_fetched_again_with_the_same_key() {
    let world = refund_world("if_unknown = 'retry'").await;
    let run = lose_a_result(&world).await;

    assert_eq!(run.result("refund").await.outcome(), Outcome::Ok);
    let executions = world.tools.executions("refund");
    assert_eq!(executions, [executions[0].clone(), executions[0].clone()]);
    assert_eq!(of_kind!(run.events().await, ApprovalRequested).len(), 1);
    world.check_history().await;
}

#[tokio::test]
async fn a_lost_result_is_repeated_if_a_person_says_so() {
    let world = refund_world("if_unknown = 'ask'").await;
    let run = lose_a_result(&world).await;
    let question = run.next_approval().await;
    assert_eq!((question.kind(), question.may_have_run), (ApprovalKind::UnknownOutcome, true));
    assert_eq!(world.times_called("refund"), 1);
    question.approve().await;

    assert_eq!(run.result("refund").await.outcome(), Outcome::Ok);
    let executions = world.tools.executions("refund");
    assert_eq!(executions, [executions[0].clone(), executions[0].clone()]);
    world.check_history().await;
}

#[tokio::test]
async fn a_lost_result_stays_unknown_if_a_person_refuses_a_repeat() {
    let world = refund_world("if_unknown = 'ask'").await;
    let run = lose_a_result(&world).await;
    run.next_approval().await.deny("I will check by hand").await;
    assert_reported_as_unknown(&world, &run).await;
}

#[tokio::test]
async fn a_frozen_runner_that_wakes_after_a_takeover_starts_nothing() {
    let thinking = Gate::default();
    let world = World::with([calls("lookup", r#"{"by":"heir"}"#), says("Done.")])
        .runner_flags(["--lease-ttl", "3s"])
        .start()
        .await;
    world.provider.interject([waits(&thinking).calls("lookup", r#"{"by":"sleeper"}"#)]);
    let sleeper = world.runner();
    let run = world.send("Look it up").await;
    thinking.reached(1).await;
    sleeper.freeze();
    thinking.open();

    let lookup = world.tools.hold("lookup");
    world.start_runner().await;
    lookup.reached(1).await;
    wake_and_drain(&sleeper, &run).await;
    lookup.open();

    assert_eq!(run.answer().await, "Done.");
    assert_eq!(world.tools.arguments("lookup"), [r#"{"by":"heir"}"#]);
    world.check_history().await;
}

#[tokio::test]
async fn a_store_restart_does_not_cost_a_runner_its_call_in_flight() {
    let world = refund_world("").await;
    let refund = world.tools.hold("refund");
    let run = world.send("Refund").await;
    run.next_approval().await.approve().await;
    refund.reached(1).await;
    world.kill_store().await;
    refund.open();
    world.start_store().await;

    assert_eq!(run.answer().await, "Done.");
    assert_eq!(run.result("refund").await.outcome(), Outcome::Ok);
    world.check_history().await;
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_lands_once() {
    let thinking = Gate::default();
    let world =
        World::with([waits(&thinking).calls("lookup", "{}"), says("Done.")]).prepare().await;
    world.start_store().await;
    let proxy = Proxy::to(world.store_port().address).await;
    world.start_runner_via(&proxy.url).await;
    let run = world.send("Look it up").await;
    thinking.reached(1).await;

    proxy.hold_replies();
    thinking.open();
    eventually("the turn's commit", async || {
        of_kind!(world.stored_events(&run.session_id).await, ModelResponded).pop()
    })
    .await;
    assert_eq!(world.times_called("lookup"), 0, "nothing runs before its start is acknowledged");
    proxy.cut();
    proxy.heal();

    assert_eq!(run.finished().await.steps, 2);
    assert_eq!(of_kind!(run.events().await, ToolCallFinished).len(), 1);
    world.check_history().await;
}

#[tokio::test]
async fn a_surviving_runner_takes_over_every_session_without_waiting_out_the_lease() {
    let thinking = Gate::default();
    let turns = [calls("lookup", "{}"), waits(&thinking).says("Done.")];
    let world = World::with(turns).runner_flags(["--lease-ttl", "10m"]).start().await;
    let doomed = world.runner();
    let runs = join_all((0..30).map(|_| world.send("Look it up"))).await;
    thinking.reached(30).await;
    world.start_runner().await;
    doomed.kill().await;
    thinking.open();

    for run in &runs {
        assert_eq!(stored_end(&world, run).await.text, "Done.");
    }
    assert_eq!(world.times_called("lookup"), 30);
    world.check_history().await;
}

#[tokio::test]
async fn a_runner_takes_only_sessions_whose_agent_it_has() {
    let world = refund_world("").await;
    let run = world.send("Refund").await;
    let approval = run.next_approval().await;
    world.reconfigure("agents = { ops = false, sales = { model = 'main' } }");
    world.restart_runner().await;
    approval.approve().await;
    let session = run.session().await;
    assert_eq!((session.state(), session.lease_holder.as_str()), (SessionState::Running, ""));

    world.reconfigure("agents.ops.model = 'main'");
    world.start_runner().await;
    assert_eq!(stored_end(&world, &run).await.text, "Done.");
    assert_eq!(world.times_called("refund"), 1);
    world.check_history().await;
}

#[tokio::test]
async fn a_runner_that_hears_of_its_commit_only_after_a_takeover_does_not_send_the_call() {
    let thinking = Gate::default();
    let turns = [waits(&thinking).calls("lookup", "{}"), says("Done.")];
    let world = World::with(turns).runner_flags(["--lease-ttl", "3s"]).prepare().await;
    world.start_store().await;
    let proxy = Proxy::to(world.store_port().address).await;
    let sleeper = world.start_runner_via(&proxy.url).await;
    let run = world.send("Look it up").await;
    thinking.reached(1).await;

    proxy.hold_replies();
    thinking.open();
    eventually("the call's start", async || {
        of_kind!(world.stored_events(&run.session_id).await, ToolCallStarted).pop()
    })
    .await;
    sleeper.freeze();
    proxy.heal();
    world.start_runner().await;
    assert_eq!(run.result("lookup").await.outcome(), Outcome::Unknown);
    run.answer().await;

    wake_and_drain(&sleeper, &run).await;
    assert_eq!(world.tools.ledger(), []);
    world.check_history().await;
}

/// Once a runner has served a request and drained, it has done all that it ever will.
async fn wake_and_drain(sleeper: &Server, run: &Run<'_>) {
    sleeper.thaw();
    let request = pb::GetSessionRequest { session_id: run.session_id.clone() };
    persist("the sleeper", async || sleeper.client().get_session(request.clone()).await).await;
    assert!(sleeper.stop().await.success());
}

#[tokio::test]
async fn a_cancel_holds_although_the_runner_that_it_was_meant_for_dies() {
    let world = refund_world("if_unknown = 'retry'").await;
    let refund = world.tools.hold("refund");
    let run = world.send("Refund").await;
    run.next_approval().await.approve().await;
    refund.reached(1).await;
    let holder = world.runner();
    world.start_runner().await;
    holder.freeze();
    run.cancel().await;
    holder.kill().await;

    assert_eq!(run.finished().await.status(), pb::RunStatus::Cancelled);
    assert_eq!(run.result("refund").await.outcome(), Outcome::Unknown);
    assert_eq!(world.times_called("refund"), 1);
    world.check_history().await;
}

#[tokio::test]
async fn a_repeat_that_fails_leaves_the_outcome_unknown() {
    let world = refund_world("if_unknown = 'ask'").await;
    let run = lose_a_result(&world).await;
    world.tools.reply("refund", 409, "this key is in progress");
    run.next_approval().await.approve().await;

    let result = run.result("refund").await;
    assert_eq!(result.outcome(), Outcome::Unknown);
    assert_contains(&result.text, "this key is in progress");
    world.check_history().await;
}

#[tokio::test]
async fn a_call_is_not_sent_once_a_cancel_has_returned() {
    let thinking = Gate::default();
    let turns = [waits(&thinking).calls("lookup", "{}"), says("Done.")];
    let world = World::with(turns).runner_flags(["--lease-ttl", "60s"]).prepare().await;
    world.start_store().await;
    let proxy = Proxy::to(world.store_port().address).await;
    world.start_runner_via(&proxy.url).await;
    let run = world.send("Look it up").await;
    thinking.reached(1).await;
    let other = world.start_runner().await;

    proxy.hold_replies();
    thinking.open();
    eventually("the call's start", async || {
        of_kind!(world.stored_events(&run.session_id).await, ToolCallStarted).pop()
    })
    .await;
    persist("the cancel", async || other.client().cancel_run(run.cancellation()).await).await;
    proxy.heal();

    assert_eq!(run.finished().await.status(), pb::RunStatus::Cancelled);
    assert_contains(&run.result("lookup").await.text, "did not run");
    assert_eq!(world.tools.ledger(), []);
    world.check_history().await;
}
