//! A real model, at the OpenAI-compatible URL in `FERMATA_TEST_MODEL_URL` (ending in `/v1`).
//! `FERMATA_TEST_MODEL` names the model, and `FERMATA_TEST_MODEL_KEY` holds a key if one is needed.

use std::env;

use pb::{event::Kind, part};

use crate::support::*;

/// A small local server answers one request at a time.
static ONE_AT_A_TIME: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

async fn weather_world(api: &str) -> World {
    let url = env::var("FERMATA_TEST_MODEL_URL").expect("FERMATA_TEST_MODEL_URL is not set");
    let url =
        if api == "anthropic" { url.trim_end_matches('/').trim_end_matches("/v1") } else { &url };
    let model = env::var("FERMATA_TEST_MODEL").unwrap_or_else(|_| "local".to_owned());
    let mut setup = World::with([]).config(&format!(
        r#"
        models.main = {{ api = {api:?}, base_url = {url:?}, model = {model:?}, max_output_tokens = 1024 }}
        agents.ops = {{ instructions = "", tools = ["get_weather"], max_steps = 4 }}

        [tools.get_weather]
        description = "Get the current weather in a city"
        parameters = '{{"type":"object","properties":{{"city":{{"type":"string"}}}},"required":["city"]}}'
        url = "$TOOLS/get_weather"
        "#
    ));
    if let Ok(key) = env::var("FERMATA_TEST_MODEL_KEY") {
        setup = setup.config("models.main.api_key_env = 'MODEL_KEY'").variable("MODEL_KEY", &key);
    }
    let world = setup.start().await;
    world.tools.reply("get_weather", 200, "18 degrees and sunny");
    world
}

async fn answers_from_an_approved_call_after_both_services_are_killed(api: &str) {
    let _turn = ONE_AT_A_TIME.lock().await;
    let world = weather_world(api).await;
    let run = world.send("What is the weather in Paris?").await;
    let approval = run.next_approval().await;
    assert_contains(&approval.arguments_json, "Paris");
    let pause = run.paused().await.last_seq;
    world.restart_both().await;
    assert_eq!(world.times_called("get_weather"), 0);
    approval.approve().await;
    let finished = run.wait().await.finished;

    println!("API {api}");
    for event in run.events().await {
        println!("{:>2} {}", event.seq, describe(event.kind.unwrap()));
        if event.seq == pause {
            println!("   (the runner and the store are killed with SIGKILL, and started again)");
        }
    }
    assert_contains(&finished.expect("the model asked for another call").text, "18");
    assert_eq!(world.tools.arguments("get_weather"), [approval.arguments_json.as_str()]);
    world.check_history().await;
}

fn describe(kind: Kind) -> String {
    match kind {
        Kind::RunStarted(run) => format!("run_started: {:?}", run.text),
        Kind::ModelResponded(turn) => {
            let parts = turn.parts.into_iter().filter_map(|part| match part.kind? {
                part::Kind::Text(text) => Some(format!("{text:?}")),
                part::Kind::ToolCall(call) => {
                    Some(format!("{} {}", call.tool, call.arguments_json))
                }
                part::Kind::Reasoning(_) => None,
            });
            format!("model_responded: {}", parts.collect::<Vec<_>>().join(", "))
        }
        Kind::ApprovalRequested(pb::ApprovalRequested { approval: Some(asked), .. }) => {
            format!("approval_requested: {} {}", asked.tool, asked.arguments_json)
        }
        Kind::ApprovalDecided(pb::ApprovalDecided { approval: Some(decided), .. }) => {
            format!("approval_decided: {:?}", decided.state())
        }
        Kind::ToolCallStarted(call) => {
            format!("tool_call_started: {} {}", call.tool, call.arguments_json)
        }
        Kind::ToolCallFinished(call) => {
            format!("tool_call_finished: {:?} {:?}", call.outcome(), call.text)
        }
        Kind::RunFinished(run) => {
            let usage = run.usage.unwrap_or_default();
            format!(
                "run_finished: {:?} in {} steps, {} tokens in, {} out",
                run.status(),
                run.steps,
                usage.input_tokens,
                usage.output_tokens
            )
        }
        other => format!("{other:?}"),
    }
}

#[tokio::test]
#[ignore = "needs a model at FERMATA_TEST_MODEL_URL"]
async fn a_real_model_survives_a_kill_over_chat_completions() {
    answers_from_an_approved_call_after_both_services_are_killed("openai").await;
}

#[tokio::test]
#[ignore = "needs a model at FERMATA_TEST_MODEL_URL"]
async fn a_real_model_survives_a_kill_over_anthropic_messages() {
    answers_from_an_approved_call_after_both_services_are_killed("anthropic").await;
}

#[tokio::test]
#[ignore = "needs a model at FERMATA_TEST_MODEL_URL"]
async fn a_real_model_survives_a_kill_over_responses() {
    answers_from_an_approved_call_after_both_services_are_killed("openai-responses").await;
}

#[tokio::test]
#[ignore = "needs a model at FERMATA_TEST_MODEL_URL"]
async fn a_real_model_gives_typed_output_over_each_api() {
    let _turn = ONE_AT_A_TIME.lock().await;
    let schema = r#"{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}"#;
    for api in ["openai", "anthropic", "openai-responses"] {
        let world = weather_world(api).await;
        // A very small model manages this only if it has no other tool.
        world.reload("agents.ops.tools = []").await;
        let request = pb::StartRunRequest {
            output_schema_json: schema.into(),
            ..message("Which city is the Eiffel Tower in?")
        };
        let run = world.start_run(request).await;
        let finished = run.finished().await;
        println!("API {api}");
        run.events()
            .await
            .into_iter()
            .for_each(|event| println!("{:>2} {}", event.seq, describe(event.kind.unwrap())));
        let output: serde_json::Value = serde_json::from_str(&finished.output_json).unwrap();
        assert!(output["city"].is_string(), "{output}");
        world.check_history().await;
    }
}
