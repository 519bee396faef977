//! A run completes only if the model answered, and it ends within its budget.

use pb::{IfBusy, Outcome, RunStatus, StopReason};

use crate::support::*;

const CALL_AS_TEXT: &str =
    r#"<tool_call>{"name": "refund", "arguments": {"order": 7}}</tool_call>"#;

/// A Chat Completions answer with no usage.
fn chat(delta: serde_json::Value, finish_reason: &str) -> Turn {
    let chunk = json!({ "choices": [{ "delta": delta, "finish_reason": finish_reason }] });
    raw(200, &format!("data: {chunk}\n\ndata: [DONE]\n\n"))
}

fn broken_calls() -> [Turn; 4] {
    let groq = json!({ "error": {
        "code": "tool_use_failed", "message": "Failed to call a function.", "failed_generation": "<f",
    }});
    [
        says(CALL_AS_TEXT),
        chat(json!({}), "tool_calls"),
        chat(json!({}), "function_call_filter: MALFORMED_FUNCTION_CALL"),
        raw(400, &groq.to_string()),
    ]
}

#[tokio::test]
async fn a_turn_that_is_no_answer_is_asked_again_and_told_why() {
    let empty = [says(""), says(" \n"), thinks("Hm.")].map(|turn| (turn, "neither an answer"));
    let broken = broken_calls().map(|turn| (turn, "could not be read"));
    for mode in ["native", "text"] {
        let setup = World::with(script(|_| says("Found.")));
        let world = setup.agent(&format!("history = '{mode}'")).start().await;
        for (slip, why) in empty.iter().chain(&broken) {
            world.provider.interject([calls("lookup", "{}"), slip.clone()]);
            let finished = world.send("Look it up").await.finished().await;
            assert_eq!(
                (finished.status(), finished.text.as_str()),
                (RunStatus::Completed, "Found.")
            );
            assert_eq!((finished.steps, finished.stop_reason()), (3, StopReason::End));
            assert_contains(&world.provider.last_request().text(), why);
        }
        assert_eq!(world.times_called("refund"), 0);
        world.check_history().await;
    }
}

#[tokio::test]
async fn a_model_with_nothing_to_add_completes_after_it_was_asked_again() {
    for api in Api::ALL {
        let world = World::with(script(|_| says(""))).api(api).start().await;
        let asked = Gate::default();
        world.provider.interject([calls("lookup", "{}"), says(""), waits(&asked)]);
        let run = world.send("Look it up").await;
        asked.reached(1).await;
        world.restart_runner().await;

        let finished = run.finished().await;
        assert_eq!((finished.status(), finished.steps), (RunStatus::Completed, 4));
        world.check_history().await;
    }
}

#[tokio::test]
async fn a_call_that_stays_broken_fails_the_run_which_can_be_retried() {
    let world = World::start(script(|_| says("Fine."))).await;
    let mut streaks = broken_calls().map(|turn| vec![turn; 3]).to_vec();
    streaks.push(vec![says(CALL_AS_TEXT), says(""), says("")]);
    for streak in streaks {
        world.provider.interject(streak);
        let run = world.send("Refund order 7").await;
        let finished = run.finished().await;
        assert_eq!((finished.steps, finished.stop_reason()), (3, StopReason::MalformedCall));
        assert_eq!(finished.error.unwrap().reason, "NO_ANSWER");
        assert_eq!(run.retry().await.answer().await, "Fine.");
    }
    world.check_history().await;
}

#[tokio::test]
async fn a_cut_or_refused_answer_says_so_and_fails_if_it_has_no_text() {
    use {RunStatus::*, StopReason::*};
    let world = World::start(script(|_| says("unused"))).await;
    for (turn, status, stop_reason) in [
        (says("Once upon a").at_output_limit(), Completed, OutputLimit),
        (thinks("Let me").at_output_limit(), Failed, OutputLimit),
        (chat(json!({ "content": "I will" }), "content_filter"), Completed, Refusal),
        (chat(json!({}), "content_filter"), Failed, Refusal),
    ] {
        world.provider.interject([turn]);
        let finished = world.send("A story").await.finished().await;
        assert_eq!((finished.status(), finished.stop_reason()), (status, stop_reason));
        let reason = finished.error.map(|error| error.reason);
        assert_eq!(reason.as_deref(), (status == Failed).then_some("NO_ANSWER"));
    }
    world.check_history().await;
}

#[tokio::test]
async fn no_call_of_a_refused_turn_runs_or_is_asked_about() {
    let end = json!({ "type": "message_delta", "delta": { "stop_reason": "refusal" } });
    let end = format!("data: {end}\n\ndata: {{\"type\":\"message_stop\"}}\n\n");
    let refused = calls("lookup", r#"{"page":1}"#).calls("refund", r#"{"order":1}"#);
    let refused = refused.sends(&end).cut_off();
    let world = World::with(script(move |_| refused.clone())).api(Api::Anthropic).start().await;
    let run = world.send("Go").await;

    let finished = run.wait().await.finished.expect("it paused");
    assert_eq!((finished.steps, finished.stop_reason()), (3, StopReason::Refusal));
    assert_eq!(finished.error.unwrap().reason, "NO_ANSWER");
    assert_eq!(world.tools.ledger(), []);
    world.check_history().await;
}

#[tokio::test]
async fn with_no_usage_a_token_budget_goes_by_an_estimate_and_says_so() {
    let call = json!({ "index": 0, "function": { "name": "lookup", "arguments": "{}" } });
    let model = script(move |_| chat(json!({ "tool_calls": [call] }), "tool_calls"));
    let world = World::with(model).agent("max_total_tokens = 3000").start().await;
    world.tools.reply("lookup", 200, &"word ".repeat(800));

    let finished = world.send("Read on").await.finished().await;
    let (usage, error) = (finished.usage.unwrap(), finished.error.unwrap());
    assert_eq!((error.reason.as_str(), finished.steps), ("MAX_TOTAL_TOKENS", 3));
    assert_contains(&error.message, "estimate");
    assert_eq!(usage.input_tokens + usage.output_tokens, 0);
    assert!((3000..4000).contains(&usage.estimated_tokens), "{usage:?}");
    world.check_history().await;
}

#[tokio::test]
async fn steering_gets_one_read_past_the_budget_and_then_starts_a_new_run() {
    let world = World::with(script(|_| says("Fine."))).agent("max_steps = 1").start().await;
    let gates = [Gate::default(), Gate::default()];
    world.provider.interject(gates.iter().map(|gate| waits(gate).says("Noted.")));
    let run = world.send("Go").await;
    let mut readers = Vec::new();
    for (gate, text) in gates.iter().zip(["First", "Second"]) {
        gate.reached(1).await;
        readers.push(run.send(text, IfBusy::Steer).await);
        gate.open();
    }

    assert_eq!((readers[0].id == run.id, readers[1].id == run.id), (true, false));
    assert_eq!(run.finished().await.steps, 2);
    assert_eq!(readers[1].answer().await, "Fine.");
    assert_eq!(world.provider.last_request().user_texts(), ["Go", "First", "Second"]);
    world.check_history().await;
}

#[tokio::test]
async fn after_three_denials_of_one_call_nobody_is_asked_until_the_user_speaks() {
    let model = script(|request| match request.turns() % 2 {
        0 => calls("deploy", r#"{"env":"prod","force":true}"#),
        _ => calls("deploy", r#"{ "force": true, "env": "prod" }"#),
    });
    let world = World::with(model).agent("max_steps = 12").start().await;
    let run = world.send("Deploy").await;
    for _ in 0..3 {
        run.next_approval().await.deny("not today").await;
        world.restart_runner().await;
    }

    assert_eq!(run.wait().await.finished.expect("it asked again").steps, 12);
    let ends = of_kind!(run.events().await, ToolCallFinished);
    assert!(ends.iter().all(|end| end.outcome() == Outcome::Denied));
    assert_contains(&ends[0].text, "Do not repeat");
    assert_contains(&ends[3].text, "denied it 3 times");
    run.follow_up("Now you may").await.next_approval().await;
    assert_eq!(world.tools.ledger(), []);
    world.check_history().await;
}

#[tokio::test]
async fn calls_that_stay_unreadable_fail_the_run() {
    let world = World::start(script(|_| calls("lookup", r#"{"text": nope nope"#))).await;
    let finished = world.send("Read").await.finished().await;
    assert_eq!((finished.error.unwrap().reason.as_str(), finished.steps), ("NO_ANSWER", 5));
    world.check_history().await;
}

#[tokio::test]
async fn a_context_that_fills_before_any_answer_is_an_overflow() {
    let model = script(|request| match request.turns() {
        0 => calls("lookup", "{}"),
        _ if request.raw.len() > 20_000 => chat(json!({}), "model_context_window_exceeded"),
        _ => says("Done."),
    });
    let world = World::start(model).await;
    world.tools.reply("lookup", 200, &"word ".repeat(8000));
    assert_eq!(world.send("Read").await.answer().await, "Done.");
    world.check_history().await;
}
