//! Messages and cancels for a session that is busy. They go through a runner that does not hold it.

use pb::{ApprovalState, IfBusy, Outcome, RunStatus, StopReason};
use tonic::Code;

use crate::support::*;

/// Answers with the newest message. Messages with no turn between them come as one.
fn echo() -> Script {
    script(|request| says(request.user_texts().last().unwrap()))
}

/// A run whose model has begun to answer, and goes on when the gate opens.
async fn running(world: &World) -> (Run<'_>, Gate) {
    let writing = Gate::default();
    world.provider.interject([says("So far").waits(&writing).says(", so good.")]);
    let run = world.send("First").await;
    let mut watcher = run.watch(0).await;
    while !matches!(
        next(&mut watcher).await.response,
        Some(pb::watch_session_response::Response::Delta(_))
    ) {}
    world.start_runner().await;
    (run, writing)
}

async fn paused(world: &World) -> (Run<'_>, Approval<'_>) {
    world.provider.interject([calls("refund", "{}")]);
    let run = world.send("First").await;
    let approval = run.next_approval().await;
    run.paused().await;
    world.start_runner().await;
    (run, approval)
}

async fn started_texts(run: &Run<'_>) -> Vec<String> {
    of_kind!(run.events().await, RunStarted).into_iter().map(|started| started.text).collect()
}

#[tokio::test]
async fn a_busy_session_rejects_a_message() {
    let world = World::start(echo()).await;
    for run in [running(&world).await.0, paused(&world).await.0] {
        let sent = world.client().start_run(run.message("Second", IfBusy::Reject)).await;
        refused(sent, Code::FailedPrecondition, "SESSION_BUSY");
        assert_eq!(of_kind!(run.events().await, MessageReceived), []);
    }
    world.check_history().await;
}

#[tokio::test]
async fn queued_messages_start_in_order_after_a_running_run() {
    let world = World::start(echo()).await;
    let (run, writing) = running(&world).await;
    let [second, third] =
        [run.send("Second", IfBusy::Queue).await, run.send("Third", IfBusy::Queue).await];
    assert_eq!(run.session().await.queue.len(), 2);
    writing.open();

    assert_eq!(third.answer().await, "Third");
    assert_eq!(
        (run.answer().await.as_str(), second.answer().await.as_str()),
        ("So far, so good.", "Second")
    );
    assert_eq!(started_texts(&run).await, ["First", "Second", "Third"]);
    world.check_history().await;
}

#[tokio::test]
async fn a_queued_message_waits_out_a_pause_a_restart_and_a_failure() {
    let world = World::start(echo()).await;
    let (run, approval) = paused(&world).await;
    let second = run.send("Second", IfBusy::Queue).await;
    world.restart_both().await;
    assert_eq!(run.paused().await.queue.len(), 1);
    world.provider.interject([fails(404, "no such model")]);
    approval.approve().await;

    assert_eq!(second.answer().await, "Second");
    assert_eq!(run.finished().await.status(), RunStatus::Failed);
    assert_eq!(world.times_called("refund"), 1);
    world.check_history().await;
}

#[tokio::test]
async fn steering_during_the_last_answer_gets_one_more_model_call() {
    let world = World::start(echo()).await;
    let (run, writing) = running(&world).await;
    for text in ["Left", "Right"] {
        assert_eq!(run.send(text, IfBusy::Steer).await.id, run.id);
    }
    writing.open();

    assert_eq!(run.answer().await, "Left\n\nRight");
    assert_eq!(world.provider.requests().len(), 2);
    world.check_history().await;
}

#[tokio::test]
async fn steering_a_paused_run_supersedes_its_approval() {
    let world = World::start(echo()).await;
    let (run, approval) = paused(&world).await;
    run.send("Never mind", IfBusy::Steer).await;
    let late = approval.decide(approval.verdict(pb::Verdict::Approve)).await;
    refused(late, Code::FailedPrecondition, "APPROVAL_SETTLED");

    assert_eq!(run.answer().await, "Never mind");
    assert_eq!(run.result("refund").await.outcome(), Outcome::Superseded);
    assert_eq!(world.tools.ledger(), []);
    world.check_history().await;
}

#[tokio::test]
async fn an_interruption_cancels_the_run_and_goes_ahead_of_the_queue() {
    let world = World::start(echo()).await;
    for run in [running(&world).await.0, paused(&world).await.0] {
        let queued = run.send("Later", IfBusy::Queue).await;
        assert_eq!(run.send("Now", IfBusy::Interrupt).await.answer().await, "Now");
        assert_eq!(queued.answer().await, "Later");
        assert_eq!(run.finished().await.status(), RunStatus::Cancelled);
        assert_eq!(started_texts(&run).await, ["First", "Now", "Later"]);
    }
    assert_eq!(world.tools.ledger(), []);
    world.check_history().await;
}

#[tokio::test]
async fn a_cancel_keeps_the_text_that_was_shown() {
    let world = World::start(echo()).await;
    let (run, _) = running(&world).await;
    run.cancel().await;

    let finished = run.finished().await;
    assert_eq!((finished.status(), finished.text.as_str()), (RunStatus::Cancelled, "So far"));
    assert_eq!(
        of_kind!(run.events().await, ModelResponded)[0].stop_reason(),
        StopReason::Cancelled
    );
    run.follow_up("Go on").await.answer().await;
    assert_contains(&world.provider.last_request().text(), "So far");
    world.check_history().await;
}

#[tokio::test]
async fn a_cancel_withdraws_approvals_and_clears_the_queue_only_if_asked() {
    let world = World::start(echo()).await;
    for (clear_queue, fate) in [(false, RunStatus::Completed), (true, RunStatus::Cancelled)] {
        let (run, approval) = paused(&world).await;
        let queued = run.send("Later", IfBusy::Queue).await;
        world
            .client()
            .cancel_run(pb::CancelRunRequest { clear_queue, ..run.cancellation() })
            .await
            .unwrap();
        assert_eq!(approval.current().await.state(), ApprovalState::Withdrawn);

        assert_eq!(run.result("refund").await.outcome(), Outcome::Cancelled);
        assert_eq!(run.finished().await.status(), RunStatus::Cancelled);
        assert_eq!(queued.finished().await.status(), fate);
    }
    world.check_history().await;
}

#[tokio::test]
async fn a_burst_of_messages_through_two_runners_is_all_read_in_the_order_stored() {
    let world = World::start(echo()).await;
    let runners = [world.runner(), world.start_runner().await];
    let session = world.run("shared", "");
    let sent = futures::future::join_all((0..20).map(async |index| {
        let request = session.message(&format!("Message {index}"), IfBusy::Queue);
        runners[index % 2].client().start_run(request).await.unwrap().into_inner().run_id
    }));
    for (index, run_id) in sent.await.iter().enumerate() {
        assert_eq!(world.run("shared", run_id).answer().await, format!("Message {index}"));
    }

    let queued: Vec<_> = of_kind!(session.events().await, MessageReceived)
        .into_iter()
        .map(|message| message.text)
        .collect();
    let mut started = started_texts(&session).await;
    started.retain(|text| queued.contains(text));
    assert_eq!(started, queued);
    world.check_history().await;
}

#[tokio::test]
async fn a_queued_run_keeps_its_own_agent_instructions_and_context() {
    let sales = "agents.sales = { model = 'main', instructions = 'You sell.', tools = ['lookup'], default_action = 'allow' }";
    let world = World::with(echo()).config(sales).start().await;
    let (run, _) = paused(&world).await;
    let request = pb::StartRunRequest {
        agent: "sales".into(),
        instructions: "Be brief.".into(),
        context_json: r#"{"lead":7}"#.into(),
        ..run.message("Second", IfBusy::Queue)
    };
    let queued = world.start_run(request).await;
    world.restart_both().await;
    world.provider.interject([calls("lookup", "{}")]);
    run.cancel().await;

    assert_eq!(queued.answer().await, "Second");
    assert_eq!(world.provider.last_request().system_prompts(), ["You sell.\n\nBe brief."]);
    assert_eq!(world.tools.headers("lookup")[0]["fermata-context"], r#"{"lead":7}"#);
    world.check_history().await;
}

#[tokio::test]
async fn a_cancel_does_not_wait_for_a_providers_retry_after() {
    let world = World::start(echo()).await;
    world.provider.interject([fails(429, "slow down").header("retry-after", "200")]);
    let run = world.send("First").await;
    eventually("the delay", async || run.session().await.next_retry_at).await;

    assert_eq!(run.send("Now", IfBusy::Interrupt).await.answer().await, "First\n\nNow");
    assert_eq!(run.finished().await.status(), RunStatus::Cancelled);
    world.check_history().await;
}

#[tokio::test]
async fn steering_is_read_even_in_the_last_step_of_the_budget() {
    let world = World::with(echo()).agent("max_steps = 1").start().await;
    let (run, writing) = running(&world).await;
    run.send("One thing more", IfBusy::Steer).await;
    writing.open();
    assert_eq!(run.answer().await, "One thing more");
    world.check_history().await;
}

#[tokio::test]
async fn a_message_with_another_context_cannot_steer_a_run() {
    let world = World::start([calls("refund", "{}"), says("Done.")]).await;
    let context = |customer: u32| format!(r#"{{"customer":{customer}}}"#);
    let run = world
        .start_run(pb::StartRunRequest { context_json: context(1), ..message("Refund") })
        .await;
    run.paused().await;
    let steer = |customer| pb::StartRunRequest {
        context_json: context(customer),
        ..run.message("Stop", pb::IfBusy::Steer)
    };

    refused(
        world.client().start_run(steer(2)).await,
        tonic::Code::FailedPrecondition,
        "SESSION_BUSY",
    );
    assert_eq!(world.start_run(steer(1)).await.id, run.id);
    assert_eq!(run.answer().await, "Done.");
    world.check_history().await;
}
