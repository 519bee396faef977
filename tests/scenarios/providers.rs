//! What providers really send, from the socket to the tool and back.

use std::time::Duration;

use pb::{Outcome, RunStatus, StopReason};
use serde_json::Value;

use crate::support::*;

/// A Chat Completions stream of these tool deltas, and then `ending`.
fn tool_deltas(deltas: &[Value], ending: &str) -> Turn {
    let chunk = |delta| {
        format!("data: {}\n\n", json!({ "choices": [{ "delta": { "tool_calls": [delta] } }] }))
    };
    raw(200, &(deltas.iter().map(chunk).collect::<String>() + ending))
}

const DONE: &str = "data: [DONE]\n\n";
const STOP: &str =
    "data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n";

#[tokio::test]
async fn calls_are_told_apart_by_id_however_the_stream_is_indexed_or_ended() {
    let world = World::start([says("unused"), says("Done.")]).await;
    for (index, ending) in [(None, DONE), (Some(0), STOP)] {
        let mut deltas = [
            json!({ "id": "a", "function": { "name": "lookup", "arguments": "{\"page\":1}" } }),
            json!({ "id": "b", "function": { "name": "lookup", "arguments": "{\"page\"" } }),
            json!({ "function": { "arguments": ":2}" } }),
        ];
        if let Some(index) = index {
            deltas.iter_mut().for_each(|delta| delta["index"] = index.into());
        }
        world.provider.interject([tool_deltas(&deltas, ending)]);
        assert_eq!(world.send("Read").await.answer().await, "Done.");
        assert_eq!(world.provider.last_request().arguments(), [r#"{"page":1}"#, r#"{"page":2}"#]);
    }
    assert_eq!(world.times_called("lookup"), 4);
    world.check_history().await;
}

#[tokio::test]
async fn empty_missing_and_repeated_call_ids_are_replaced_for_good() {
    let function = json!({ "name": "lookup", "arguments": "{}" });
    let repeated = json!({ "index": 2, "id": "call_0", "function": function });
    let first = [
        json!({ "index": 0, "id": "", "function": function }),
        json!({ "index": 1, "function": function }),
        repeated.clone(),
    ];
    let world = World::start([
        tool_deltas(&first, STOP),
        tool_deltas(&[repeated], STOP),
        says("Done."),
        says("Again."),
    ])
    .await;
    let run = world.send("Read").await;
    run.answer().await;
    let before = world.provider.last_request();
    world.restart_runner().await;
    run.follow_up("More").await.answer().await;

    assert_eq!(before.results().len(), 4);
    assert!(world.provider.last_request().items.starts_with(&before.items));
    world.check_history().await;
}

#[tokio::test]
async fn a_stream_that_just_closes_is_tried_again_and_nothing_of_it_runs() {
    for api in Api::ALL {
        let world = World::with([says("Whole.")]).api(api).start().await;
        world.provider.interject([says("Half").calls("lookup", "{}").cut_off()]);
        let finished = world.send("Read").await.finished().await;

        assert_eq!((finished.text.as_str(), finished.steps), ("Whole.", 1));
        assert_eq!(world.tools.ledger(), []);
        world.check_history().await;
    }
}

#[tokio::test]
async fn arguments_cut_by_the_token_limit_never_run_however_the_finish_is_labelled() {
    for api in Api::ALL {
        let world =
            World::with([says("unused"), says("I will be shorter.")]).api(api).start().await;
        let cut = || calls("refund", r#"{"order":12"#);
        for turn in [cut().at_output_limit(), cut(), calls("refund", "").at_output_limit()] {
            world.provider.interject([turn]);
            let run = world.send("Refund order 1234").await;
            assert_eq!(run.wait().await.finished.expect("it paused").text, "I will be shorter.");
            assert_eq!(run.result("refund").await.outcome(), Outcome::Error);
            assert_eq!(world.provider.last_request().arguments(), ["{}"]);
        }
        assert_eq!(world.tools.ledger(), []);
        world.check_history().await;
    }
}

#[tokio::test]
async fn an_error_after_status_200_is_retried_if_it_can_pass() {
    let error = |kind: &str, message: &str| {
        let error = json!({ "type": "error", "code": kind, "message": message, "error": { "type": kind, "message": message } });
        says("Well").sends(&format!("event: error\ndata: {error}\n\n")).cut_off()
    };
    for api in Api::ALL {
        let world = World::with([says("Hello.")]).api(api).start().await;
        world.provider.interject([error("overloaded_error", "Overloaded")]);
        assert_eq!(world.send("Hi").await.answer().await, "Hello.");

        world.provider.interject([error("insufficient_quota", "Top up your account")]);
        assert_contains(
            &world.send("Hi").await.finished().await.error.unwrap().message,
            "Top up your account",
        );
        world.check_history().await;
    }
}

#[tokio::test]
async fn retry_after_is_waited_out_even_across_a_restart() {
    let world = World::start([says("Hello.")]).await;
    world.provider.interject([fails(429, "slow down").header("retry-after", "3")]);
    let run = world.send("Hi").await;
    let delayed = eventually("the delay", async || {
        Some(run.session().await).filter(|session| session.next_retry_at.is_some())
    })
    .await;
    assert_contains(&delayed.last_error.unwrap().message, "slow down");
    world.restart_runner().await;

    assert_eq!(run.answer().await, "Hello.");
    let requests = world.provider.requests();
    // Stored times are cut to whole milliseconds.
    assert!(requests[1].received - requests[0].received >= Duration::from_millis(2_998));
    world.check_history().await;
}

#[tokio::test]
async fn a_stalled_stream_meets_a_deadline_and_is_tried_again() {
    let world =
        World::with([says("Hello.")]).config("models.main.idle_timeout = '1s'").start().await;
    world.provider.interject([says("Hel").waits(&Gate::default())]);
    assert_eq!(world.send("Hi").await.answer().await, "Hello.");
    world.check_history().await;
}

#[tokio::test]
async fn an_outage_delays_a_run_and_fails_it_only_when_patience_ends() {
    let world = World::start([says("Hello.")]).await;
    world.provider.interject([fails(503, "down"), raw(502, "<html>Bad Gateway</html>")]);
    assert_eq!(world.send("Hi").await.answer().await, "Hello.");

    world.reconfigure("models.main.retry_for = '1s'");
    world.restart_runner().await;
    world.provider.rescript(script(|_| fails(503, "still down")));
    let run = world.send("Hi").await;
    assert_contains(&run.finished().await.error.unwrap().message, "still down");
    world.provider.rescript([says("Back.")]);
    assert_eq!(run.retry().await.answer().await, "Back.");
    world.check_history().await;
}

#[tokio::test]
async fn a_refused_key_fails_at_once_and_keys_reach_no_log_event_or_file() {
    const KEY: &str = "sk-model-0f9e8d7c6b5a";
    const TOOL_KEY: &str = "tool-key-1a2b3c4d5e6f";
    let config = "models.main.api_key_env = 'MODEL_KEY'\ntools.lookup.headers_env.x-key = 'TOOL_KEY'\nagents.ops.default_action = 'allow'";
    let turns =
        [calls("lookup", "{}").calls("script", "{}"), fails(401, &format!("Incorrect key: {KEY}"))];
    let setup =
        World::with(turns).config(config).variable("MODEL_KEY", KEY).variable("TOOL_KEY", TOOL_KEY);
    let world = setup.variable("RUST_LOG", "debug,h2=info").start().await;
    world.tools.reply("lookup", 403, &format!("{TOOL_KEY} has expired"));
    let run = world.send("Go").await;

    let finished = run.finished().await;
    assert_eq!((finished.status(), world.provider.requests().len()), (RunStatus::Failed, 2));
    assert_contains(&finished.error.unwrap().message, "MODEL_KEY");
    assert_eq!(world.provider.last_request().headers["authorization"], format!("Bearer {KEY}"));
    assert_eq!(world.tools.headers("lookup")[0]["x-key"], TOOL_KEY);
    world.check_history().await;

    let events = format!("{:?}", run.events().await);
    world.runner().stop().await;
    world.store().stop().await;
    let stored = String::from_utf8_lossy(&world.stored_bytes()).into_owned();
    assert_contains(&stored, "has expired");
    let environment = world.tools.command_environment(world.tools.command_pids()[0]);
    for (place, text) in
        [("events", events), ("logs", world.log()), ("data", stored), ("a command", environment)]
    {
        assert!(!text.contains(KEY) && !text.contains(TOOL_KEY), "a key is in {place}");
    }
}

/// The model's side of a prompt, in short.
fn outline(request: &Request) -> Vec<String> {
    let items = request.items.iter().filter_map(|item| match item {
        Item::Thought { text: Some(text), .. } => Some(format!("thinks {text}")),
        Item::Thought { text: None, .. } => Some("redacted".to_owned()),
        Item::Call { tool, .. } => Some(format!("calls {tool}")),
        _ => None,
    });
    items.collect()
}

#[tokio::test]
async fn reasoning_goes_back_unchanged_and_in_order_after_a_pause_an_edit_and_a_restart() {
    let turn = thinks("First look.")
        .calls("lookup", "{}")
        .thinks_in_secret()
        .thinks("")
        .calls("refund", r#"{"order":1}"#);
    let signed = ["thinks First look.", "calls lookup", "redacted", "thinks ", "calls refund"];
    let plain = ["thinks First look.", "calls lookup", "calls refund"];
    for (api, expected) in
        [(Api::Chat, &plain[..]), (Api::Anthropic, &signed), (Api::Responses, &signed)]
    {
        let world = World::with([turn.clone(), says("Done.")]).api(api).start().await;
        let run = world.send("Refund").await;
        run.paused().await;
        world.restart_both().await;
        run.next_approval().await.edit(r#"{"order":2}"#).await.unwrap();

        assert_eq!(run.answer().await, "Done.");
        assert_eq!(outline(&world.provider.last_request()), expected);
        assert_eq!(run.session().await.usage.unwrap().output_tokens, 2 * OUTPUT_TOKENS);
        world.check_history().await;
    }
}

#[tokio::test]
async fn a_session_survives_each_change_of_provider() {
    let turn = || thinks("Hm.").says("Next.").calls("refund", "{}");
    let world =
        World::with([turn(), turn(), turn(), says("Done.")]).api(Api::Anthropic).start().await;
    let run = world.send("Refund thrice").await;
    for api in [Api::Responses, Api::Chat, Api::Anthropic] {
        let approval = run.next_approval().await;
        world.reconfigure(api.config());
        world.restart_runner().await;
        approval.approve().await;
    }

    assert_eq!(run.answer().await, "Done.");
    let apis: Vec<_> = world.provider.requests().iter().map(|request| request.api).collect();
    assert_eq!(apis, [Api::Anthropic, Api::Responses, Api::Chat, Api::Anthropic]);
    assert_eq!(world.provider.last_request().results(), ["refund done"; 3]);
    world.check_history().await;
}

#[tokio::test]
async fn a_call_that_cannot_run_lets_the_model_correct_itself_and_asks_nobody() {
    let wrong = calls("no such.tool", "{}")
        .calls("refund", r#"{"order":"seven"}"#)
        .calls("deploy", "env=prod");
    for api in Api::ALL {
        let world = World::with([wrong.clone(), says("Sorry.")]).api(api).start().await;
        let run = world.send("Go").await;
        assert_eq!(run.wait().await.finished.expect("it paused").text, "Sorry.");

        let outcomes: Vec<_> = of_kind!(run.events().await, ToolCallFinished)
            .iter()
            .map(|call| call.outcome())
            .collect();
        assert_eq!(outcomes, [Outcome::Error; 3]);
        let request = world.provider.last_request();
        assert_eq!(request.arguments(), ["{}", r#"{"order":"seven"}"#, "{}"]);
        assert_contains(request.results()[0], "no such.tool");
        assert_contains(request.results()[1], "integer");
        world.check_history().await;
    }
}

#[tokio::test]
async fn text_cut_by_the_output_limit_is_kept_and_marked() {
    let world = World::start([says("Once upon a").at_output_limit()]).await;
    let run = world.send("A story").await;
    assert_eq!(run.finished().await.text, "Once upon a");
    assert_eq!(
        of_kind!(run.events().await, ModelResponded)[0].stop_reason(),
        StopReason::OutputLimit
    );
    world.check_history().await;
}

#[tokio::test]
async fn an_image_reaches_each_api() {
    let image = pb::Attachment {
        media_type: "image/png".into(),
        source: Some(pb::attachment::Source::Data(b"pixels".to_vec())),
        ..Default::default()
    };
    for api in Api::ALL {
        let world = World::with([says("A cat.")]).api(api).start().await;
        world
            .start_run(pb::StartRunRequest {
                attachments: vec![image.clone()],
                ..message("What is this?")
            })
            .await
            .answer()
            .await;
        assert_contains(&world.provider.last_request().raw, "cGl4ZWxz");
        world.check_history().await;
    }
}

#[tokio::test]
async fn blank_turns_and_blank_results_do_not_spoil_the_session() {
    for api in Api::ALL {
        let world = World::with(script(|_| says("Fine."))).api(api).start().await;
        world.tools.reply("lookup", 200, "");
        world.provider.interject([says(" \n").calls("lookup", ""), says(""), thinks("Hm.")]);
        let run = world.send("Read").await;
        run.finished().await;
        run.follow_up("Well?").await.finished().await;

        assert_eq!(run.follow_up("Hello?").await.answer().await, "Fine.");
        assert_eq!(world.tools.arguments("lookup"), ["{}"]);
        world.check_history().await;
    }
}

#[tokio::test]
async fn a_call_that_a_content_filter_cut_off_does_not_run() {
    let world = World::start([says("unused"), says("Sorry.")]).await;
    let call = json!({ "index": 0, "id": "c", "function": { "name": "lookup", "arguments": "" } });
    let chunk = json!({ "choices": [{ "delta": { "tool_calls": [call] }, "finish_reason": "content_filter" }] });
    world
        .provider
        .interject([says("").sends(&format!("data: {chunk}\n\ndata: [DONE]\n\n")).cut_off()]);

    let run = world.send("Look it up").await;
    assert_eq!(run.result("lookup").await.outcome(), Outcome::Error);
    assert_eq!(run.answer().await, "Sorry.");
    assert_eq!(world.tools.ledger(), []);
    world.check_history().await;
}
