//! Why a turn ended, and what it used.

use fermata_proto::StopReason::{self, End, MalformedCall, OutputLimit, Refusal};

use super::*;

async fn reason(api: Api, body: &str) -> StopReason {
    decode(api, body).await.unwrap().stop_reason
}

#[tokio::test]
async fn a_label_means_the_same_on_any_api() {
    for (label, expected) in [
        ("tool_calls", MalformedCall),
        ("tool_use", MalformedCall),
        ("MALFORMED_FUNCTION_CALL", MalformedCall),
        ("function_call_filter: MALFORMED_FUNCTION_CALL", MalformedCall),
        ("UNEXPECTED_TOOL_CALL", MalformedCall),
        ("content_filter: RECITATION", Refusal),
        ("PROHIBITED_CONTENT", Refusal),
        ("guardrail_intervened", Refusal),
        ("sensitive", Refusal),
        ("MAX_TOKENS", OutputLimit),
        ("model_context_window_exceeded", OutputLimit),
        ("eos", End),
    ] {
        let chat = chat::stream(&[json!({ "content": "So" })], label);
        assert_eq!(reason(Api::Chat, &chat).await, expected, "{label}");
        let anthropic = anthropic::stream(&[anthropic::text("So")], label);
        assert_eq!(reason(Api::Anthropic, &anthropic).await, expected, "{label}");
    }
    for (label, expected) in [
        ("malformed_function_call", MalformedCall),
        ("safety", Refusal),
        ("reasoning_deadline_exceeded", OutputLimit),
    ] {
        let response = json!({ "incomplete_details": { "reason": label } });
        let body = sse(&[json!({ "type": "response.incomplete", "response": response })]);
        assert_eq!(reason(Api::Responses, &body).await, expected, "{label}");
    }
}

#[tokio::test]
async fn the_gravest_label_holds_and_a_call_may_follow_its_label() {
    let label = |label| json!({ "choices": [{ "finish_reason": label }] });
    let call = json!({ "choices": [{ "delta": chat::fragment(None, "a", "f", "{}") }] });
    let native =
        json!({ "finish_reason": "error", "native_finish_reason": "MALFORMED_FUNCTION_CALL" });
    let full = json!({
        "delta": { "content": "So" }, "finish_reason": "stop", "native_finish_reason": "model_length",
    });
    let refusal = json!({ "delta": { "content": [{ "type": "refusal", "refusal": "No" }] } });
    for (events, expected) in [
        (vec![label("content_filter"), label("length")], Refusal),
        (vec![label("length"), label("content_filter")], Refusal),
        (vec![label("length"), label("tool_calls")], OutputLimit),
        (vec![label("tool_calls"), call], End),
        (vec![json!({ "choices": [native] })], MalformedCall),
        (vec![json!({ "choices": [full] })], OutputLimit),
        (vec![json!({ "choices": [refusal] }), label("stop")], Refusal),
    ] {
        assert_eq!(reason(Api::Chat, &sse(&events)).await, expected, "{events:?}");
    }
}

#[tokio::test]
async fn an_end_that_voids_the_answer_is_an_error_in_the_providers_words() {
    let groq = sse(&[json!({ "x_groq": { "error": "over capacity" } })]) + &greeting(Api::Chat);
    let gemini = chat::stream(&[], "MISSING_THOUGHT_SIGNATURE");
    for (body, words) in [(groq, "over capacity"), (gemini, "MISSING_THOUGHT_SIGNATURE")] {
        assert!(decode(Api::Chat, &body).await.unwrap_err().message.contains(words));
    }
}

#[tokio::test]
async fn usage_is_counted_once_wherever_it_is_put_and_no_later_blank_erases_it() {
    let usage = json!({ "prompt_tokens": 9, "completion_tokens": 2, "cached_tokens": 4 });
    let renamed = json!({ "input_tokens": 9, "output_tokens": 2, "input_tokens_details": { "cached_tokens": 4 } });
    let blanks = [json!({}), json!({ "prompt_tokens": 0, "completion_tokens": 0 }), json!("none")];
    let blanks = sse(&blanks.map(|usage| json!({ "usage": usage })));
    for event in [
        json!({ "choices": [{ "usage": usage }] }),
        json!({ "x_groq": { "usage": usage } }),
        json!({ "usage": usage, "choices": [{ "usage": usage }], "x_groq": { "usage": usage } }),
        json!({ "usage": renamed }),
        json!({ "timings": { "prompt_n": 5, "cache_n": 4, "predicted_n": 2, "prompt_ms": 1.5 } }),
    ] {
        let body = format!("data: {event}\n\n{blanks}{}", greeting(Api::Chat));
        assert_eq!(figures(&decode(Api::Chat, &body).await.unwrap()), [9, 4, 0, 2, 0], "{event}");
    }
    let body = sse(&[
        json!({ "type": "message_start", "message": { "usage": { "input_tokens": 9 } } }),
        json!({ "type": "message_stop", "usage": { "input_tokens": 0, "output_tokens": 2 } }),
    ]);
    assert_eq!(figures(&decode(Api::Anthropic, &body).await.unwrap()), [9, 0, 0, 2, 0]);
}
