use fermata_proto::StopReason;

use super::*;

/// A block's start, and its deltas.
pub type Block = (Value, Vec<Value>);

pub fn stream(blocks: &[Block], reason: &str) -> String {
    let usage = json!({
        "input_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20,
        "output_tokens": 1,
    });
    let start = json!({ "type": "message_start", "message": { "content": [], "usage": usage } });
    let mut events = vec![start, json!({ "type": "ping" })];
    for (index, (block, deltas)) in blocks.iter().enumerate() {
        events
            .push(json!({ "type": "content_block_start", "index": index, "content_block": block }));
        for delta in deltas {
            events.push(json!({ "type": "content_block_delta", "index": index, "delta": delta }));
        }
        events.push(json!({ "type": "content_block_stop", "index": index }));
    }
    let usage = json!({ "output_tokens": 40, "output_tokens_details": { "thinking_tokens": 7 } });
    events.push(
        json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": usage }),
    );
    events.push(json!({ "type": "message_stop" }));
    sse(&events)
}

pub fn text(text: &str) -> Block {
    (json!({ "type": "text", "text": "" }), vec![json!({ "type": "text_delta", "text": text })])
}

pub fn thinking(text: &str, signature: &str) -> Block {
    let deltas = vec![
        json!({ "type": "thinking_delta", "thinking": text }),
        json!({ "type": "signature_delta", "signature": signature }),
    ];
    (json!({ "type": "thinking", "thinking": "", "signature": "" }), deltas)
}

pub fn tool_use(id: &str, pieces: &[&str]) -> Block {
    let deltas =
        pieces.iter().map(|json| json!({ "type": "input_json_delta", "partial_json": json }));
    (json!({ "type": "tool_use", "id": id, "name": "f", "input": {} }), deltas.collect())
}

pub fn rich_stream() -> String {
    let redacted = (json!({ "type": "redacted_thinking", "data": "c2VjcmV0" }), vec![]);
    let unknown = (json!({ "type": "from_the_future" }), vec![json!({ "type": "future_delta" })]);
    let first = tool_use("a", &["{\"n\"", ":1}"]);
    let blocks = [
        thinking("Hm, é\n", "s1"),
        first,
        redacted,
        unknown,
        thinking("", "s2"),
        tool_use("b", &[""]),
    ];
    stream(&blocks, "tool_use")
}

#[tokio::test]
async fn thinking_and_calls_go_back_in_order_and_unchanged() {
    let turn = decode(Api::Anthropic, &rich_stream()).await.unwrap();
    assert_eq!(figures(&turn), [125, 100, 20, 40, 7]);
    let sent = encode(Api::Anthropic, &[user("Go"), answered(OWN, turn.parts, "ok")]);
    let expected = json!([
        { "type": "thinking", "thinking": "Hm, é\n", "signature": "s1" },
        { "type": "tool_use", "id": "a", "name": "f", "input": { "n": 1 } },
        { "type": "redacted_thinking", "data": "c2VjcmV0" },
        { "type": "thinking", "thinking": "", "signature": "s2" },
        { "type": "tool_use", "id": "b", "name": "f", "input": {} },
    ]);
    assert_eq!(sent["messages"][1]["content"], expected);
}

#[tokio::test]
async fn thinking_that_is_unsigned_or_leads_to_nothing_is_left_out() {
    let blocks = [thinking("Unsigned", ""), text("So"), thinking("Last", "s")];
    let turn = decode(Api::Anthropic, &stream(&blocks, "max_tokens")).await.unwrap();
    let sent = encode(Api::Anthropic, &[user("Go"), answered(OWN, turn.parts, "")]);
    assert_eq!(sent["messages"][1]["content"], json!([{ "type": "text", "text": "So" }]));
    assert_eq!(sent["messages"][2]["role"], "user");
}

#[tokio::test]
async fn stop_reasons_are_mapped() {
    for (label, reason) in [
        ("tool_use", Some(StopReason::End)),
        ("max_tokens", Some(StopReason::OutputLimit)),
        ("model_context_window_exceeded", Some(StopReason::OutputLimit)),
        ("refusal", Some(StopReason::Refusal)),
        ("schema_enforcement_failed", None),
    ] {
        let outcome = decode(Api::Anthropic, &stream(&[tool_use("a", &["{"])], label)).await;
        assert_eq!(outcome.ok().map(|turn| turn.stop_reason), reason, "{label}");
    }
}

#[tokio::test]
async fn a_plain_answer_works_and_keeps_the_digits() {
    let body = format!(
        r#"{{"type":"message","content":[{{"type":"tool_use","id":"a","name":"f","input":{EXACT}}}],"stop_reason":"tool_use"}}"#
    );
    assert_eq!(lines(&decode(Api::Anthropic, &body).await.unwrap()), [format!("a:f {EXACT}")]);
}

#[test]
fn results_with_their_images_come_first_in_the_next_user_message() {
    let sent = encode(Api::Anthropic, &[user("Go"), turn_with_image(), user("And?")]);
    let source = json!({ "type": "base64", "media_type": "image/png", "data": "AQID" });
    let first = json!([{ "type": "text", "text": "seen" }, { "type": "image", "source": source }]);
    let expected = json!([
        { "type": "tool_result", "tool_use_id": "a", "is_error": true, "content": first },
        { "type": "tool_result", "tool_use_id": "b", "content": "seen" },
        { "type": "text", "text": "And?" },
    ]);
    assert_eq!(sent["messages"][2]["content"], expected);
}

#[test]
fn the_system_prompt_and_the_ends_of_this_request_and_the_last_are_marked_for_caching() {
    let history = [user("Go"), turn_with_image(), turn_with_image()];
    let prompt = Prompt { system: "Be brief.".into(), ..prompt(&history) };
    let settings = Settings { prompt_caching: true, ..settings() };
    let text =
        String::from_utf8(crate::agent::model::anthropic::request(&settings, &prompt)).unwrap();
    assert_eq!(text.matches("cache_control").count(), 3);
    let sent: Value = serde_json::from_str(&text).unwrap();
    for block in ["/system/0", "/messages/2/content/1", "/messages/4/content/1"] {
        assert_eq!(sent.pointer(block).unwrap()["cache_control"]["type"], "ephemeral");
    }
}

#[tokio::test]
async fn a_gateways_terminator_is_accepted_after_the_reason() {
    let body = greeting(Api::Anthropic).replace(r#"{"type":"message_stop"}"#, "[DONE]");
    assert_eq!(lines(&decode(Api::Anthropic, &body).await.unwrap()), ["text Hi"]);
}
