use fermata_proto::StopReason;

use super::*;

pub fn completed(output: &[Value]) -> Value {
    let usage = json!({
        "input_tokens": 50, "input_tokens_details": { "cached_tokens": 32, "cache_write_tokens": 4 },
        "output_tokens": 12, "output_tokens_details": { "reasoning_tokens": 8 },
    });
    let response =
        json!({ "status": "completed", "error": null, "output": output, "usage": usage });
    json!({ "type": "response.completed", "response": response })
}

pub fn item(stage: &str, index: Option<u64>, item: &Value) -> Value {
    json!({ "type": format!("response.output_item.{stage}"), "output_index": index, "item": item })
}

pub fn delta(kind: &str, index: Option<u64>, id: &str, text: &str) -> Value {
    let kind = format!("response.{kind}.delta");
    json!({ "type": kind, "output_index": index, "item_id": id, "delta": text })
}

pub fn function_call(id: &str, arguments: &str) -> Value {
    json!({ "type": "function_call", "call_id": id, "name": "f", "arguments": arguments })
}

fn reasoning(encrypted: Option<&str>) -> Value {
    let summary = ["One", "Twö"].map(|text| json!({ "type": "summary_text", "text": text }));
    json!({ "type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": encrypted })
}

fn output() -> [Value; 3] {
    let content = json!([{ "type": "output_text", "text": "Looking" }]);
    let message =
        json!({ "type": "message", "id": "msg_1", "phase": "commentary", "content": content });
    [reasoning(Some("sealed")), message, function_call("a", "{\"n\":1}")]
}

pub fn rich_stream() -> String {
    let [thought, message, call] = &output();
    let mut second = delta("reasoning_summary_text", Some(0), "rs_1", "Twö");
    second["summary_index"] = json!(1);
    sse(&[
        json!({ "type": "response.created", "response": { "status": "in_progress" } }),
        item("added", Some(0), &reasoning(Some("sea"))),
        delta("reasoning_summary_text", Some(0), "rs_1", "One"),
        second,
        item("done", Some(0), thought),
        item("added", Some(1), &json!({ "type": "message", "id": "msg_1", "content": [] })),
        delta("output_text", Some(1), "another id", "Look"),
        item("done", Some(1), message),
        item("added", Some(2), &function_call("a", "")),
        delta("function_call_arguments", Some(2), "a", "{\"n\":1}"),
        item("done", Some(2), call),
        item("done", Some(2), call),
        completed(&output()),
    ])
}

#[tokio::test]
async fn a_turn_is_the_same_from_deltas_from_items_and_from_a_plain_answer() {
    let turn = decode(Api::Responses, &rich_stream()).await.unwrap();
    assert_eq!(lines(&turn), ["reasoning One\n\nTwö", "text Looking", "a:f {\"n\":1}"]);
    assert_eq!(figures(&turn), [50, 32, 4, 12, 8]);
    let items = sse(&output().map(|done| item("done", None, &done))) + &sse(&[completed(&[])]);
    let last = completed(&output());
    for body in [items, last["response"].to_string(), sse(&[last])] {
        assert_eq!(decode(Api::Responses, &body).await.unwrap(), turn);
    }
}

#[tokio::test]
async fn encrypted_reasoning_and_the_phase_go_back_unchanged() {
    let turn = decode(Api::Responses, &rich_stream()).await.unwrap();
    let sent = encode(Api::Responses, &[user("Go"), answered(OWN, turn.parts, "ok")]);
    let expected = json!([
        { "type": "message", "role": "user", "content": "Go" },
        reasoning(Some("sealed")),
        { "type": "message", "role": "assistant", "content": "Looking", "phase": "commentary" },
        function_call("a", "{\"n\":1}"),
        { "type": "function_call_output", "call_id": "a", "output": "ok" },
    ]);
    assert_eq!(sent["input"], expected);
}

#[tokio::test]
async fn reasoning_without_its_content_is_not_sent_back() {
    let body = sse(&[completed(&[reasoning(None), function_call("a", "{}")])]);
    let turn = decode(Api::Responses, &body).await.unwrap();
    let sent = encode(Api::Responses, &[user("Go"), answered(OWN, turn.parts, "ok")]);
    assert_eq!(sent["input"][1]["type"], "function_call");
}

#[tokio::test]
async fn without_an_index_deltas_find_their_calls_by_id() {
    let body = sse(&[
        item("added", None, &function_call("a", "")),
        item("added", None, &function_call("b", "")),
        delta("function_call_arguments", None, "a", "[1]"),
        delta("function_call_arguments", None, "b", "[garbled"),
        item("done", None, &function_call("b", "[2]")),
        completed(&[]),
    ]);
    assert_eq!(lines(&decode(Api::Responses, &body).await.unwrap()), ["a:f [1]", "b:f [2]"]);
}

#[tokio::test]
async fn an_incomplete_answer_says_why() {
    let incomplete = |reason| {
        let response = json!({ "incomplete_details": { "reason": reason } });
        json!({ "type": "response.incomplete", "response": response })
    };
    let mut cut = function_call("a", "{");
    cut["status"] = json!("incomplete");
    let refusal = json!({ "type": "message", "content": [{ "type": "refusal", "refusal": "No" }] });
    for (event, reason) in [
        (incomplete("max_output_tokens"), StopReason::OutputLimit),
        (completed(&[cut]), StopReason::OutputLimit),
        (incomplete("content_filter"), StopReason::Refusal),
        (completed(&[refusal]), StopReason::Refusal),
    ] {
        assert_eq!(decode(Api::Responses, &sse(&[event])).await.unwrap().stop_reason, reason);
    }
}

#[test]
fn a_tools_images_go_in_its_output() {
    let sent = encode(Api::Responses, &[user("Go"), turn_with_image()]);
    assert_eq!(sent["input"][3]["output"][1]["image_url"], "data:image/png;base64,AQID");
}
