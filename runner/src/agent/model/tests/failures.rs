use std::time::SystemTime;

use ::http::{HeaderMap, StatusCode};
use fermata_common::limits;

use super::*;
use crate::agent::model::{
    Culprit::{self, *},
    Failure::{self, BadRequest, ContextOverflow, MalformedCall, Permanent, Unauthorized},
    failure::from_response,
    stream::EVENT_BYTES,
};

const TRANSIENT: Failure = Failure::Transient { retry_after: None };

const fn refused(culprit: Culprit, may_pass: bool) -> Failure {
    Failure::Refused { culprit, may_pass }
}

fn refusal(status: u16, headers: &[(&'static str, &str)], body: &str) -> Failure {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        map.insert(*name, value.parse().unwrap());
    }
    let status = StatusCode::from_u16(status).unwrap();
    from_response("provider", status, &map, body, SystemTime::UNIX_EPOCH).kind
}

#[test]
fn statuses_and_words_are_classified() {
    for (status, code, message, kind) in [
        (400, "context_length_exceeded", "", ContextOverflow),
        (400, "", "prompt is too long: 210000 tokens > 200000 maximum", ContextOverflow),
        (400, "", "This model's maximum context length is 4096 tokens", ContextOverflow),
        (400, "", "The input token count exceeds the maximum number of tokens", ContextOverflow),
        (500, "exceed_context_size_error", "", ContextOverflow),
        (413, "", "", ContextOverflow),
        (429, "rate_limit_exceeded", "Request too large for m on tokens per min", ContextOverflow),
        (429, "RESOURCE_EXHAUSTED", "You exceeded your current quota", TRANSIENT),
        (429, "insufficient_quota", "You exceeded your current quota", Permanent),
        (400, "invalid_request_error", "Your credit balance is too low", Permanent),
        (400, "INVALID_ARGUMENT", "API key not valid.", Unauthorized),
        (403, "", "", Unauthorized),
        (403, "", "Signature expired", Unauthorized),
        (502, "", "Provider returned error", refused(Unknown, true)),
        (502, "", "Provider returned error: overloaded", TRANSIENT),
        (400, "invalid_request_error", "messages.1: unexpected role", BadRequest),
        (422, "", "", BadRequest),
        (402, "", "", Permanent),
        (404, "model_not_found", "The model `m` does not exist", Permanent),
        (404, "", "No endpoints found that support tool use", Permanent),
        (404, "", "", refused(Unknown, false)),
        (500, "", "", refused(Unknown, true)),
        (500, "", "kimi-k2-thinking is overloaded", TRANSIENT),
        (503, "", "llama3.2-vision is loading", TRANSIENT),
        (429, "project_spend_limit_exceeded", "", Permanent),
        (500, "", "no user query found in messages", ContextOverflow),
        (400, "tool_use_failed", "tried to call read_context_window", MalformedCall),
        (500, "", "error parsing tool call: raw='{ image input'", MalformedCall),
        (404, "", "No endpoints found that support image input", refused(AnyImage, false)),
        (500, "", "image input is not supported", refused(AnyImage, true)),
        (400, "", "messages[2].content must be a string", refused(AnyImage, false)),
        (400, "", "At most 0 image(s) may be provided", refused(AnyImage, false)),
        (400, "", "At most 2 image(s) may be provided", refused(ImageCount, false)),
        (413, "", "image exceeds 5 MB maximum", refused(OneImage, false)),
        (400, "", "The block is bound to a different conversation", refused(Reasoning, false)),
        (404, "", "Item with id 'rs_1' not found", refused(Reasoning, false)),
        (400, "", "Invalid schema for function 'invalid_image'", refused(Schema, false)),
        (400, "", "Invalid 'tools': array too long.", refused(ToolCount, false)),
        (500, "", "Conversation roles must alternate", refused(Structure, true)),
        (403, "", "Your input was flagged", refused(Content, false)),
        (408, "", "", TRANSIENT),
        (529, "overloaded_error", "", TRANSIENT),
    ] {
        let body = json!({ "error": { "code": code, "message": message } });
        assert_eq!(refusal(status, &[], &body.to_string()), kind, "{status} {body}");
        assert_eq!(refusal(status, &[], &format!("[{body}]")), kind, "{status} [{body}]");
    }
    assert_eq!(refusal(502, &[], "<html>Bad Gateway</html>"), TRANSIENT);
    assert_eq!(refusal(503, &[("x-should-retry", "false")], ""), Permanent);
    assert_eq!(refusal(500, &[("x-should-retry", "false")], ""), refused(Unknown, false));
}

#[test]
fn retry_after_is_read_in_each_form() {
    for (headers, millis) in [
        (&[("retry-after", "7")][..], Some(7000)),
        (&[("retry-after", "7"), ("retry-after-ms", "250")], Some(250)),
        (&[("retry-after", "Thu, 01 Jan 1970 00:01:00 GMT")], Some(60_000)),
        (&[("retry-after", "1e300")], Some(86_400_000)),
        (&[("retry-after", "-1")], None),
        (&[("retry-after", "NaN")], None),
    ] {
        let retry_after = millis.map(Duration::from_millis);
        assert_eq!(refusal(429, headers, ""), Failure::Transient { retry_after }, "{headers:?}");
    }
    let gemini = json!({ "error": { "details": [
        { "violations": [{ "quotaId": "GenerateRequestsPerMinutePerProjectPerModel" }] },
        { "retryDelay": "14s" },
    ]}});
    let retry_after = Some(Duration::from_secs(14));
    assert_eq!(refusal(429, &[], &gemini.to_string()), Failure::Transient { retry_after });
}

#[tokio::test]
async fn an_error_after_status_200_is_classified_and_keeps_its_words() {
    for api in APIS {
        for (error, kind) in [
            (json!({ "type": "overloaded_error", "message": "Words" }), TRANSIENT),
            (json!({ "code": 502, "message": "Words" }), TRANSIENT),
            (json!("Words"), TRANSIENT),
            (json!({ "code": "context_length_exceeded", "message": "Words" }), ContextOverflow),
            (json!({ "type": "invalid_request_error", "message": "Words" }), BadRequest),
            (json!({ "code": "insufficient_quota", "message": "Words" }), Permanent),
            (json!({ "code": "invalid_prompt", "message": "Words" }), refused(Content, false)),
            (json!({ "code": "something_else", "message": "Words" }), Permanent),
        ] {
            let event = json!({ "error": error });
            let mut bodies = vec![
                format!("data: {event}\n\n"),
                format!("event: error\ndata: {event}\n\n"),
                event.to_string(),
            ];
            if api == Api::Responses {
                bodies.push(sse(&[json!({ "type": "response.failed", "response": event })]));
            }
            for body in bodies {
                let error = decode(api, &body).await.unwrap_err();
                assert_eq!(error.kind, kind, "{body}");
                assert!(error.message.ends_with(": Words"), "{error}");
            }
        }
    }
}

#[tokio::test]
async fn a_stream_cut_anywhere_before_its_reason_is_transient() {
    for (api, reason) in APIS.into_iter().zip(["\"stop\"", "end_turn", "response.completed"]) {
        let body = greeting(api);
        for end in 0..body.find(reason).unwrap() {
            assert_eq!(decode(api, &body[..end]).await.unwrap_err().kind, TRANSIENT, "{end}");
        }
    }
}

#[tokio::test]
async fn an_answer_in_another_format_points_at_the_config() {
    for (api, other) in
        [(Api::Chat, Api::Anthropic), (Api::Anthropic, Api::Chat), (Api::Responses, Api::Chat)]
    {
        for body in ["<!doctype html>", r#"{"hello":"world"}"#, &greeting(other)] {
            let error = decode(api, body).await.unwrap_err();
            assert_eq!(error.kind, Permanent, "{error}");
            assert!(error.message.contains("check api and base_url"), "{error}");
        }
    }
}

#[tokio::test]
async fn a_turn_or_an_event_over_its_limit_is_permanent() {
    let text = json!({ "content": "x".repeat(limits::TURN_BYTES / 2) });
    let calls = (0..=limits::CALLS_PER_TURN as u64).map(|n| chat::fragment(Some(n), "", "f", "{}"));
    let calls: Vec<_> = calls.collect();
    assert!(decode(Api::Chat, &chat::stream(&calls[1..], "stop")).await.is_ok());
    let megabyte = Bytes::from(vec![b'x'; 1 << 20]);
    let mut endless = vec![Bytes::from("data: ")];
    endless.resize(2 + (EVENT_BYTES >> 20), megabyte);
    for (chunks, words) in [
        (vec![chat::stream(&[text.clone(), text], "stop").into()], "turn is over the limit"),
        (vec![chat::stream(&calls, "stop").into()], "more than 128 tool calls"),
        (endless, "in one piece"),
    ] {
        let error = decode_chunks(Api::Chat, chunks).await.0.unwrap_err();
        assert_eq!(error.kind, Permanent);
        assert!(error.message.contains(words), "{error}");
    }
}
