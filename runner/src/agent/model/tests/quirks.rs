//! Requests for the providers and models that differ from the common form.

use super::{
    server::{Server, reply},
    *,
};
use crate::agent::model::quirks::{Quirks, anthropic_output_limits, refuses_output_limit};

fn messages(host: &str, model: &str, history: &[Message]) -> Vec<Value> {
    let settings = Settings { quirks: Quirks::of(host, model), ..settings() };
    let sent: Value = encode_with(Api::Chat, &settings, history).parse().unwrap();
    sent["messages"].as_array().unwrap().clone()
}

fn roles(messages: &[Value]) -> Vec<&str> {
    messages.iter().map(|message| message["role"].as_str().unwrap()).collect()
}

#[test]
fn mistrals_models_get_ids_of_nine_characters_on_any_host() {
    let own = answered(OWN, vec![call("Abc123xyz", "f", "{}"), call("call_1234", "f", "{}")], "ok");
    let history = [user("Go"), own, answered("other", vec![call("toolu_1", "f", "{}")], "ok")];
    for (host, model) in [("api.mistral.ai", "m"), ("localhost", "unsloth/Devstral-Small-2")] {
        let sent = messages(host, model, &history);
        let answered: Vec<_> = sent.iter().filter_map(|it| it.get("tool_call_id")).collect();
        assert_eq!(answered, ["Abc123xyz", "c00000001", "c00000002"]);
        let calls = sent.iter().filter_map(|it| it["tool_calls"].as_array()).flatten();
        assert_eq!(calls.map(|call| &call["id"]).collect::<Vec<_>>(), answered);
    }
}

#[test]
fn a_tools_images_share_the_next_user_message_which_mistral_gets_after_a_reply() {
    let history = [user("Go"), turn_with_image(), user("And?")];
    let common = messages("localhost", "qwen3", &history);
    assert_eq!(roles(&common), ["user", "assistant", "tool", "tool", "user"]);
    assert_eq!(common[4]["content"][2]["text"], "And?");
    let mistral = messages("localhost", "pixtral", &history);
    assert_eq!(roles(&mistral), ["user", "assistant", "tool", "tool", "assistant", "user"]);
}

#[test]
fn stand_ins_go_only_to_the_hosts_that_need_them() {
    let history = [user("Go"), answered("other", vec![call("a", "f", "{}")], "ok")];
    assert_eq!(messages("api.moonshot.ai", "kimi-k3", &history)[1]["reasoning_content"], " ");
    let vertex = messages("europe-west4-aiplatform.googleapis.com", "google/gemini-3", &history);
    assert!(vertex[1]["tool_calls"][0]["extra_content"]["google"]["thought_signature"].is_string());
    // Groq refuses any field that it does not know.
    let function = json!({ "name": "f", "arguments": "{}" });
    let call = json!({ "id": "ours_0", "type": "function", "function": function });
    assert_eq!(
        messages("api.groq.com", "moonshotai/kimi-k2", &history)[1],
        json!({ "role": "assistant", "content": null, "tool_calls": [call] })
    );
}

#[test]
fn the_fixed_fields_suit_the_host() {
    let config: ModelConfig = toml::from_str("model = 'm'\nmax_output_tokens = 9").unwrap();
    for (host, limit, asks_for_usage) in [
        ("api.openai.com", "max_completion_tokens", true),
        ("api.deepseek.com", "max_tokens", true),
        ("api.mistral.ai", "max_tokens", false),
    ] {
        let fields = config.body_fields(Quirks::of(host, "m")).unwrap();
        assert_eq!(fields[limit], 9);
        assert_eq!(fields.contains_key("stream_options"), asks_for_usage, "{host}");
    }
}

#[tokio::test]
async fn thinking_with_neither_text_nor_signature_is_left_out() {
    let blocks = [anthropic::thinking("", ""), anthropic::tool_use("a", &[])];
    let turn = decode(Api::Anthropic, &anthropic::stream(&blocks, "tool_use")).await.unwrap();
    let sent = encode(Api::Anthropic, &[user("Go"), answered(OWN, turn.parts, "ok")]);
    assert_eq!(sent["messages"][1]["content"][0]["type"], "tool_use");
}

#[tokio::test]
async fn anthropics_default_limit_leaves_room_for_thinking_and_a_chosen_one_stands() {
    let refusal =
        reply("400 Bad Request", "", r#"{"error":{"message":"max_tokens is too large"}}"#);
    for (more, limits) in [
        ("", vec![32_000, 8192]),
        ("extra_body = { thinking = { budget_tokens = 40000 } }", vec![48_192, 41_024]),
        ("max_output_tokens = 50000", vec![50_000]),
        ("extra_body = { max_tokens = 50000 }", vec![50_000]),
    ] {
        let server = Server::start(refusal.clone()).await;
        let model = model(Api::Anthropic, &server.url, more);
        model.respond(&prompt(&[user("Go")]), &|_, _| {}).await.unwrap_err();
        let sent = server.requests().into_iter().map(|request| request.body["max_tokens"].clone());
        assert_eq!(sent.collect::<Vec<_>>(), limits, "{more}");
    }
}

#[test]
fn only_a_refusal_that_names_the_limit_lowers_it() {
    let [limit, _] = anthropic_output_limits(0);
    let refuses = |words| refuses_output_limit(&ModelError::permanent(words), limit);
    assert!(refuses("you requested 32100 tokens (100 in the messages, 32000 in the completion)"));
    assert!(!refuses("prompt is too long: 232000 tokens > 200000 maximum"));
    assert!(!refuses_output_limit(&ModelError::transient("32000 tokens per minute"), limit));
}
