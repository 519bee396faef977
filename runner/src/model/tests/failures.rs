use std::time::SystemTime;

use ::http::{HeaderMap, StatusCode};
use fermata_common::limits;

use super::*;
use crate::model::{
    Failure::{self, BadRequest, ContextOverflow, Permanent, Unauthorized},
    failure::from_response,
    stream::EVENT_BYTES,
};

const TRANSIENT: Failure = Failure::Transient { retry_after: None };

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
        (400, "invalid_request_error", "messages.1: unexpected role", BadRequest),
        (422, "", "", BadRequest),
        (402, "", "", Permanent),
        (404, "", "", Permanent),
        (408, "", "", TRANSIENT),
        (529, "overloaded_error", "", TRANSIENT),
    ] {
        let body = json!({ "error": { "code": code, "message": message } });
        assert_eq!(refusal(status, &[], &body.to_string()), kind, "{status} {body}");
        assert_eq!(refusal(status, &[], &format!("[{body}]")), kind, "{status} [{body}]");
    }
    assert_eq!(refusal(502, &[], "<html>Bad Gateway</html>"), TRANSIENT);
    assert_eq!(refusal(500, &[("x-should-retry", "false")], ""), Permanent);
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
            (json!({ "code": "invalid_prompt", "message": "Words" }), Permanent),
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
