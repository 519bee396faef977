use fermata_proto::StopReason;

use super::*;
use crate::agent::model::{Failure, quirks::Quirks};

fn chunk(delta: &Value) -> Value {
    json!({ "choices": [{ "index": 0, "delta": delta, "finish_reason": null }] })
}

pub fn stream(deltas: &[Value], reason: &str) -> String {
    let mut events: Vec<_> = deltas.iter().map(chunk).collect();
    events.push(json!({ "choices": [{ "delta": {}, "finish_reason": reason }] }));
    sse(&events) + "data: [DONE]\n\n"
}

pub fn fragment(index: Option<u64>, id: &str, name: &str, arguments: &str) -> Value {
    let function = json!({ "name": name, "arguments": arguments });
    json!({ "tool_calls": [{ "index": index, "id": id, "function": function }] })
}

async fn calls(fragments: &[(Option<u64>, &str, &str, &str)]) -> Vec<String> {
    let deltas: Vec<_> = fragments.iter().map(|f| fragment(f.0, f.1, f.2, f.3)).collect();
    lines(&decode(Api::Chat, &stream(&deltas, "tool_calls")).await.unwrap())
}

#[tokio::test]
async fn distinct_ids_are_separate_calls_whatever_their_index() {
    for i in [None, Some(0)] {
        let fragments =
            [(i, "a", "f", "{\"n\""), (i, "", "", ":1}"), (i, "b", "f", "{"), (i, "", "", "}")];
        assert_eq!(calls(&fragments).await, ["a:f {\"n\":1}", "b:f {}"]);
    }
}

#[tokio::test]
async fn interleaved_fragments_find_their_calls() {
    let (a, b) = (Some(0), Some(1));
    let by_index = [(a, "a", "f", "[1"), (b, "b", "g", "[2"), (a, "", "", "]"), (b, "", "", "]")];
    assert_eq!(calls(&by_index).await, ["a:f [1]", "b:g [2]"]);
    let by_id = [(a, "a", "f", "[1"), (a, "b", "g", "[2"), (a, "a", "", "]"), (a, "b", "", "]")];
    assert_eq!(calls(&by_id).await, ["a:f [1]", "b:g [2]"]);
}

#[tokio::test]
async fn calls_with_empty_or_repeated_ids_stay_apart() {
    for (i, id) in [(None, ""), (Some(0), ""), (Some(0), "same")] {
        let fragments =
            [(i, id, "f", "{}"), (i, id, "f", ""), (i, "", "", "{\"n\":2}"), (i, id, "g", "{}")];
        let expected = ["f {}", "f {\"n\":2}", "g {}"].map(|call| format!("{id}:{call}"));
        assert_eq!(calls(&fragments).await, expected);
    }
}

#[tokio::test]
async fn padding_or_a_repeat_with_no_id_makes_no_second_call() {
    for first in ["{}", "{\"n\":1}"] {
        let fragments = [(Some(0), "", "f", first), (Some(0), "", "f", "{\"n\":1}")];
        assert_eq!(calls(&fragments).await, [":f {\"n\":1}"], "{first}");
    }
}

#[tokio::test]
async fn a_repeated_or_split_name_makes_no_second_call() {
    let i = Some(0);
    let repeated =
        [(i, "a", "f", "{\"n\":"), (i, "a", "f", "{}"), (i, "a", "f", "}"), (i, "a", "f", "")];
    assert_eq!(calls(&repeated).await, ["a:f {\"n\":{}}"]);
    let split = [(i, "a", "get_", ""), (i, "", "time", ""), (i, "", "", "{}")];
    assert_eq!(calls(&split).await, ["a:get_time {}"]);
}

#[tokio::test]
async fn a_reason_or_the_terminator_completes_the_turn() {
    let call = sse(&[chunk(&fragment(Some(0), "a", "f", "{}"))]);
    let stop = sse(&[json!({ "choices": [{ "finish_reason": "stop" }] })]);
    for ending in [&format!("{stop}data: [DONE]\n\n"), &stop, "data: [DONE]\n\n", "data:[DONE]"] {
        let turn = decode(Api::Chat, &format!("{call}{ending}")).await.unwrap();
        assert_eq!((lines(&turn), turn.stop_reason), (vec!["a:f {}".into()], StopReason::End));
    }
    let cut = decode(Api::Chat, &call).await.unwrap_err();
    assert_eq!(cut.kind, Failure::Transient { retry_after: None });
}

#[tokio::test]
async fn cut_arguments_stay_as_they_came_and_a_later_label_does_not_hide_the_limit() {
    let body = sse(&[
        chunk(&fragment(Some(0), "a", "f", "{\"n\":1")),
        json!({ "choices": [{ "finish_reason": "length" }] }),
        json!({ "choices": [{ "finish_reason": "tool_calls" }] }),
    ]);
    let turn = decode(Api::Chat, &body).await.unwrap();
    assert_eq!(lines(&turn), ["a:f {\"n\":1"]);
    assert_eq!(turn.stop_reason, StopReason::OutputLimit);
}

#[tokio::test]
async fn a_refusal_or_a_filter_is_reported() {
    let refused = stream(&[json!({ "refusal": "No." })], "stop");
    for body in [refused, stream(&[json!({ "content": "No." })], "content_filter")] {
        let turn = decode(Api::Chat, &body).await.unwrap();
        assert_eq!(
            (lines(&turn), turn.stop_reason),
            (vec!["text No.".into()], StopReason::Refusal)
        );
    }
}

#[tokio::test]
async fn a_plain_answer_works_and_keeps_the_digits_of_arguments_in_place() {
    let call = format!(r#"{{"function":{{"name":"f","arguments":{EXACT}}}}}"#);
    let body = format!(
        r#" {{"choices":[{{"message":{{"content":[{{"type":"text","text":"So"}}],"tool_calls":[{call},{call}]}}}}]}}"#
    );
    let turn = decode(Api::Chat, &body).await.unwrap();
    assert_eq!(lines(&turn), ["text So".into(), format!(":f {EXACT}"), format!(":f {EXACT}")]);
}

#[tokio::test]
async fn comments_a_byte_order_mark_and_half_a_surrogate_pair_do_no_harm() {
    let body = "\u{feff}: wait\r\n\r\ndata: {\"choices\":[]}\r\n\r\n\
        data: {\"choices\":[{\"delta\":{\"content\":\"a\\ud83d\"}}]}\r\n\r\ndata: [DONE]\r\n\r\n";
    let turn = decode(Api::Chat, body).await.unwrap();
    assert!(lines(&turn)[0].starts_with("text a\u{fffd}"));
}

#[tokio::test]
async fn usage_is_normalised() {
    let openai = json!({
        "prompt_tokens": 100, "completion_tokens": 30, "total_tokens": 130,
        "prompt_tokens_details": { "cached_tokens": 64, "cache_write_tokens": 8 },
        "completion_tokens_details": { "reasoning_tokens": 20 },
    });
    let deepseek =
        json!({ "prompt_tokens": 9, "completion_tokens": 2, "prompt_cache_hit_tokens": 4 });
    let gemini = json!({ "prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 40 });
    for (usage, expected) in
        [(openai, [100, 64, 8, 30, 20]), (deepseek, [9, 4, 0, 2, 0]), (gemini, [10, 0, 0, 30, 25])]
    {
        let stop = json!({ "choices": [{ "finish_reason": "stop" }], "usage": null });
        let body = sse(&[stop, json!({ "choices": [], "usage": usage })]);
        assert_eq!(figures(&decode(Api::Chat, &body).await.unwrap()), expected);
    }
}

#[tokio::test]
async fn reasoning_goes_back_in_the_field_that_it_came_in_and_only_to_its_source() {
    for field in ["reasoning_content", "reasoning"] {
        let deltas =
            [json!({ field: "Let me " }), json!({ field: "see" }), fragment(None, "a", "f", "{}")];
        let turn = decode(Api::Chat, &stream(&deltas, "tool_calls")).await.unwrap();
        assert_eq!(lines(&turn), ["reasoning Let me see", "a:f {}"]);
        let sent =
            |source| encode(Api::Chat, &[user("Go"), answered(source, turn.parts.clone(), "ok")]);
        assert_eq!(sent(OWN)["messages"][1][field], "Let me see");
        assert!(!sent("other").to_string().contains("Let me"));
    }
}

#[tokio::test]
async fn reasoning_details_go_back_whole_and_in_order() {
    let text = |text, signature| json!({ "type": "reasoning.text", "index": 0, "text": text, "signature": signature });
    let sealed = json!({ "type": "reasoning.encrypted", "index": 0, "data": "xyz" });
    let pieces = [text("On", ""), text("e", ""), text("", "s1"), text("Two", "s2"), sealed.clone()];
    let mut deltas = pieces.map(|piece| json!({ "reasoning_details": [piece] })).to_vec();
    deltas.push(fragment(None, "a", "f", "{}"));
    let turn = decode(Api::Chat, &stream(&deltas, "tool_calls")).await.unwrap();
    let sent = encode(Api::Chat, &[user("Go"), answered(OWN, turn.parts, "ok")]);
    let expected = json!([text("One", "s1"), text("Two", "s2"), sealed]);
    assert_eq!(sent["messages"][1]["reasoning_details"], expected);
}

#[tokio::test]
async fn gemini_gets_its_signature_back_or_a_stand_in_for_a_foreign_call() {
    let mut delta = fragment(None, "a", "f", "{}");
    delta["tool_calls"][0]["extra_content"] = json!({ "google": { "thought_signature": "sig" } });
    let turn = decode(Api::Chat, &stream(&[delta], "stop")).await.unwrap();
    let gemini =
        Settings { quirks: Quirks::of("generativelanguage.googleapis.com", "m"), ..settings() };
    for (source, signature) in [(OWN, "sig"), ("other", "skip_thought_signature_validator")] {
        let history = [user("Go"), answered(source, turn.parts.clone(), "ok")];
        let sent: Value = serde_json::from_str(&encode_with(Api::Chat, &gemini, &history)).unwrap();
        let extra = &sent["messages"][1]["tool_calls"][0]["extra_content"];
        assert_eq!(extra["google"]["thought_signature"], signature);
    }
}

#[test]
fn deepseek_gets_empty_reasoning_with_a_foreign_turn() {
    let deepseek = Settings { quirks: Quirks::of("api.deepseek.com", "m"), ..settings() };
    let history = [user("Go"), answered("", vec![call("", "f", "{}")], "ok")];
    assert!(encode_with(Api::Chat, &deepseek, &history).contains(r#""reasoning_content":"""#));
}

#[test]
fn a_tools_images_follow_the_last_tool_message() {
    let sent = encode(Api::Chat, &[user("Go"), turn_with_image()]);
    let roles: Vec<_> = sent["messages"].as_array().unwrap().iter().map(|m| &m["role"]).collect();
    assert_eq!(roles, ["user", "assistant", "tool", "tool", "user"]);
    assert_eq!(sent["messages"][4]["content"][1]["image_url"]["url"], "data:image/png;base64,AQID");
}

#[test]
fn user_messages_around_an_empty_turn_become_one() {
    let sent = encode(Api::Chat, &[user("One"), answered(OWN, vec![], ""), user("Two")]);
    assert_eq!(sent["messages"], json!([{ "role": "user", "content": "One\n\nTwo" }]));
}

#[tokio::test]
async fn a_whole_message_beside_deltas_counts_once() {
    let call = fragment(Some(0), "a", "f", "{}");
    let last = json!({ "choices": [{ "delta": {}, "message": call, "finish_reason": "stop" }] });
    for body in [last.to_string(), sse(&[chunk(&call), last])] {
        assert_eq!(lines(&decode(Api::Chat, &body).await.unwrap()), ["a:f {}"]);
    }
}
