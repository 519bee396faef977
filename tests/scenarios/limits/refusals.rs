//! At a limit a request is accepted. Just past it, the refusal names the cause and changes nothing.

use std::fmt::Debug;

use fermata_common::limits::*;
use pb::StartRunRequest as Start;
use tonic::{Code, Status};

use super::{CLIENT_TOOL, filler, largest_images, object_of, padded};
use crate::support::*;

/// Asserts a refusal that gives the limit, and gives its message.
#[track_caller]
fn over(result: Result<impl Debug, Status>, reason: &str, limit: usize) -> String {
    let why = refused(result, Code::InvalidArgument, reason);
    assert_contains(&why, &limit.to_string());
    why
}

fn nested(depth: usize) -> String {
    format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth))
}

fn labelled(labels: impl IntoIterator<Item = (String, String)>) -> Start {
    Start { labels: labels.into_iter().collect(), ..message("Hi") }
}

fn with_client_tools(count: usize) -> Start {
    let tool = |index| pb::ClientTool { name: format!("tool_{index}"), ..Default::default() };
    Start { client_tools: (0..count).map(tool).collect(), ..message("Hi") }
}

#[tokio::test]
async fn a_start_is_accepted_at_each_limit_and_refused_just_past_it() {
    type Build = fn(usize) -> Start;
    let cases: [(&str, usize, Build); 9] = [
        ("the request", REQUEST_BYTES, |n| padded(message(""), n)),
        ("session_id", ID_BYTES, |n| Start { session_id: filler(n), ..message("Hi") }),
        ("request_id", ID_BYTES, |n| Start { request_id: filler(n), ..message("Hi") }),
        ("context_json", CONTEXT_BYTES, |n| Start { context_json: object_of(n), ..message("Hi") }),
        ("levels deep", JSON_DEPTH, |n| Start { context_json: nested(n), ..message("Hi") }),
        ("labels", LABELS, |n| labelled((0..n).map(|index| (index.to_string(), filler(1))))),
        ("a label's name", ID_BYTES, |n| labelled([(filler(n), filler(1))])),
        ("the label", LABEL_VALUE_BYTES, |n| labelled([(filler(1), filler(n))])),
        ("client tools", CLIENT_TOOLS, with_client_tools),
    ];
    let world = World::start([calls("lookup", "{}"), says("Done.")]).await;
    for (what, limit, build) in cases {
        let reason = if what == "levels deep" { "INVALID_REQUEST" } else { "OVER_LIMIT" };
        let why = over(world.client().start_run(build(limit + 1)).await, reason, limit);
        assert_contains(&why, what);
    }
    assert_eq!(world.stored_logs().await.len(), 0);
    // With the agent's own tools, a full list of client tools is more than OpenAI takes.
    world.provider.expect_refusal("array too long");
    for (what, limit, build) in cases {
        assert_eq!(world.start_run(build(limit)).await.answer().await, "Done.", "{what}");
    }
    world.check_history().await;
}

#[tokio::test]
async fn labels_do_not_add_up_past_their_limit() {
    let world = World::start([says("One."), says("Two.")]).await;
    let run = world.start_run(labelled((0..LABELS).map(|n| (n.to_string(), filler(1))))).await;
    run.answer().await;
    let before = run.session().await;
    let next = |name: &str| Start {
        session_id: run.session_id.clone(),
        ..labelled([(name.to_owned(), filler(2))])
    };

    over(world.client().start_run(next("another")).await, "OVER_LIMIT", LABELS);
    assert_eq!(run.session().await, before);
    assert_eq!(world.start_run(next("0")).await.answer().await, "Two.");
}

#[tokio::test]
async fn an_answer_is_accepted_at_each_limit_and_refused_just_past_it() {
    type Build = fn(pb::DecideRequest, usize) -> pb::DecideRequest;
    use pb::{DecideRequest as Decide, Verdict::*};
    let cases: [(pb::Verdict, &str, usize, Build); 4] = [
        (Deny, "OVER_LIMIT", REASON_BYTES, |base, n| Decide { reason: filler(n), ..base }),
        (Respond, "OVER_LIMIT", RESULT_BYTES, |base, n| Decide { result: filler(n), ..base }),
        (Approve, "INVALID_EDIT", JSON_DEPTH, |base, n| Decide {
            arguments_json: nested(n),
            ..base
        }),
        (Approve, "INVALID_EDIT", ARGUMENTS_BYTES, |base, n| Decide {
            arguments_json: object_of(n),
            ..base
        }),
    ];
    let world = World::start([calls("refund", "{}"), says("Done.")]).await;
    for (verdict, reason, limit, build) in cases {
        let run = world.send("Refund").await;
        let (approval, before) = (run.next_approval().await, run.paused().await);
        over(approval.decide(build(approval.verdict(verdict), limit + 1)).await, reason, limit);
        assert_eq!(run.session().await, before);
        approval.decide(build(approval.verdict(verdict), limit)).await.unwrap();
        assert_eq!(run.answer().await, "Done.");
    }
    assert_eq!(world.tools.arguments("refund"), [nested(JSON_DEPTH), object_of(ARGUMENTS_BYTES)]);
    world.check_history().await;
}

#[tokio::test]
async fn a_clients_result_past_the_limit_is_refused_and_a_tools_is_cut() {
    let turns = [calls("pick", "{}"), calls("lookup", "{}"), says("Done.")];
    let world = World::with(turns).config(CLIENT_TOOL).start().await;
    world.tools.reply("lookup", 200, &filler(RESULT_BYTES + 1));
    let run = world.send("Pick").await;
    let (call, before) = (run.started("pick").await, run.paused().await);
    let result = |bytes| run.tool_result(&call.call_id, &filler(bytes));

    over(
        run.client().submit_tool_result(result(RESULT_BYTES + 1)).await,
        "OVER_LIMIT",
        RESULT_BYTES,
    );
    let pictured = pb::SubmitToolResultRequest { attachments: largest_images(1), ..result(1) };
    over(run.client().submit_tool_result(pictured).await, "OVER_LIMIT", RESULT_ATTACHMENT_BYTES);
    assert_eq!(run.session().await, before);
    run.client().submit_tool_result(result(RESULT_BYTES)).await.unwrap();

    assert_eq!(run.answer().await, "Done.");
    let cut = run.result("lookup").await.text;
    assert!(cut.len() <= RESULT_BYTES && cut.contains("[output cut here"));
    world.check_history().await;
}

#[tokio::test]
async fn a_turn_past_a_limit_fails_its_run_and_runs_nothing() {
    let world = World::start([says("Done.")]).await;
    let many =
        (0..=CALLS_PER_TURN).fold(says("All at once."), |turn, _| turn.calls("lookup", "{}"));
    let long = calls("lookup", "{}").says(&filler(TURN_BYTES));
    for (turn, limit) in [(many, CALLS_PER_TURN), (long, TURN_BYTES)] {
        world.provider.interject([turn]);
        let run = world.send("Go").await;
        let error = run.finished().await.error.unwrap();
        assert_eq!(error.reason, "MODEL_REFUSED");
        assert_contains(&error.message, &limit.to_string());
        assert_eq!(run.retry().await.answer().await, "Done.");
    }
    assert_eq!(world.times_called("lookup"), 0);
    world.check_history().await;
}

#[tokio::test]
async fn a_models_arguments_past_a_limit_are_its_error_to_correct() {
    let world = World::start([says("Unused."), says("Done.")]).await;
    for (build, limit) in [(nested as fn(_) -> _, JSON_DEPTH), (object_of, ARGUMENTS_BYTES)] {
        world.provider.interject([calls("lookup", build(limit + 1)).calls("lookup", build(limit))]);
        let run = world.send("Go").await;
        assert_eq!(run.answer().await, "Done.");
        let results = of_kind!(run.events().await, ToolCallFinished);
        assert_eq!(results[0].outcome(), pb::Outcome::Error);
        assert_contains(&results[0].text, &limit.to_string());
        assert_eq!(results[1].outcome(), pb::Outcome::Ok);
    }
    assert_eq!(world.tools.arguments("lookup"), [nested(JSON_DEPTH), object_of(ARGUMENTS_BYTES)]);
    world.check_history().await;
}

#[tokio::test]
async fn a_full_queue_refuses_the_next_message() {
    let world = World::start([calls("refund", "{}")]).await;
    let run = world.send("Refund").await;
    run.paused().await;
    for _ in 0..QUEUED_MESSAGES {
        run.send("Later", pb::IfBusy::Queue).await;
    }
    let before = run.session().await;

    for if_busy in [pb::IfBusy::Queue, pb::IfBusy::Interrupt] {
        let refusal = run.client().start_run(run.message("Too many", if_busy)).await;
        over(refusal, "OVER_LIMIT", QUEUED_MESSAGES);
    }
    assert_eq!(run.session().await, before);
    let clear = pb::CancelRunRequest { clear_queue: true, ..run.cancellation() };
    run.client().cancel_run(clear).await.unwrap();
    run.finished().await;
    assert_eq!(run.session().await.state(), pb::SessionState::Idle);
    world.check_history().await;
}

#[tokio::test]
async fn steering_is_refused_while_the_model_is_too_far_behind() {
    let (first, second) = (Gate::default(), Gate::default());
    let world = World::start(script(|_| says("Done."))).await;
    world.provider.interject([waits(&first).says("One."), waits(&second).says("Two.")]);
    let run = world.send("Go").await;
    first.reached(1).await;
    for _ in 0..STEERING_MESSAGES {
        run.send("Faster", pb::IfBusy::Steer).await;
    }
    let before = run.session().await;

    let refusal = run.client().start_run(run.message("Too many", pb::IfBusy::Steer)).await;
    over(refusal, "OVER_LIMIT", STEERING_MESSAGES);
    assert_eq!(run.session().await, before);
    first.open();
    second.reached(1).await;
    assert_eq!(world.provider.last_request().text().matches("Faster").count(), STEERING_MESSAGES);
    run.send("There is room again", pb::IfBusy::Steer).await;
    second.open();
    assert_eq!(run.answer().await, "Done.");
    world.check_history().await;
}

#[tokio::test]
async fn a_large_steering_message_counts_for_several() {
    let thinking = Gate::default();
    let world = World::start([waits(&thinking).says("Done.")]).await;
    let run = world.send("Go").await;
    thinking.reached(1).await;
    let large = run.message(&"x".repeat(1_000_000), pb::IfBusy::Steer);
    for _ in 0..32 {
        run.client().start_run(large.clone()).await.unwrap();
    }
    over(run.client().start_run(large).await, "OVER_LIMIT", STEERING_MESSAGES);
}
