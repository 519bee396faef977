//! Servers that bend their API's format, from the socket to the tool and back.

use serde_json::Value;

use crate::support::*;

fn chunks(choices: &[Value]) -> Turn {
    let chunk = |choice| format!("data: {}\n\n", json!({ "choices": [choice] }));
    raw(200, &(choices.iter().map(chunk).collect::<String>() + "data: [DONE]\n\n"))
}

#[tokio::test]
async fn padded_and_repeated_arguments_run_once() {
    let arguments = r#"{"text":"hi"}"#;
    for api in Api::ALL {
        let padded = calls("lookup", format!("{{}}{arguments}{arguments}{{}}"));
        let world = World::with([padded, says("Done.")]).api(api).start().await;

        assert_eq!(world.send("Read").await.answer().await, "Done.");
        assert_eq!(world.tools.arguments("lookup"), [arguments]);
        world.check_history().await;
    }
}

#[tokio::test]
async fn two_different_objects_in_one_call_do_not_run() {
    for api in Api::ALL {
        let both = calls("lookup", r#"{"page":1}{"page":2}"#);
        let world = World::with([both, says("Sorry.")]).api(api).start().await;
        let run = world.send("Read").await;

        assert_eq!(run.result("lookup").await.outcome(), pb::Outcome::Error);
        assert_eq!(run.answer().await, "Sorry.");
        assert_eq!(world.tools.ledger(), []);
        world.check_history().await;
    }
}

#[tokio::test]
async fn tagged_reasoning_is_kept_out_of_the_answer_and_usage_in_the_choice_counts() {
    let usage = json!({ "prompt_tokens": 70, "completion_tokens": 7 });
    let world = World::start([chunks(&[
        json!({ "delta": { "content": "<thi" } }),
        json!({ "delta": { "content": "nk>Hm</th" } }),
        json!({ "delta": { "content": "ink>\n\nYes." }, "finish_reason": "stop", "usage": usage }),
    ])])
    .await;
    let run = world.send("Well?").await;

    assert_eq!(run.answer().await, "Yes.");
    let turn = of_kind!(run.events().await, ModelResponded).remove(0);
    assert_eq!(turn.parts[0].kind, Some(pb::part::Kind::Reasoning("Hm".into())));
    assert_eq!(turn.usage.map(|it| (it.input_tokens, it.output_tokens)), Some((70, 7)));
    world.check_history().await;
}

#[tokio::test]
async fn a_model_with_a_low_output_cap_refuses_only_one_request() {
    let capped = script(|request| match request.body["max_tokens"].as_u64() {
        Some(asked @ 8193..) => fails(400, &format!("max_tokens: {asked} > 8192")),
        _ => says("Fine."),
    });
    let world = World::with(capped).api(Api::Anthropic).start().await;
    for _ in 0..2 {
        assert_eq!(world.send("Hello").await.answer().await, "Fine.");
    }

    let asked = world.provider.requests().into_iter().map(|it| it.body["max_tokens"].clone());
    assert_eq!(asked.collect::<Vec<_>>(), [32_000, 8192, 8192]);
    world.check_history().await;
}
