//! The clients' tests, and what they share.

mod anthropic;
mod chat;
mod config;
mod deltas;
mod endings;
mod failures;
mod histories;
mod http;
mod properties;
mod quirks;
mod real_model;
mod responses;
mod server;
mod think;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use fermata_proto::{self as pb, attachment::Source, part::Kind};
use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json, value::RawValue};

use super::{
    Channel, Model, ModelConfig, ModelError, Turn, api::Api, client::read_answer,
    request::Settings, stream::Body,
};
use crate::agent::prompt::{CallResult, Message, Prompt, ToolSpec};

const APIS: [Api; 3] = [Api::Chat, Api::Anthropic, Api::Responses];
const KEY: &str = "sk-test/0123456789";
/// The source of the model that `encode` writes for.
const OWN: &str = "own";
/// Too long for a float, and written in a way that a JSON library would tidy.
const EXACT: &str = r#"{"z":123456789012345678901234567890,"a":1.10}"#;

fn build(table: &str) -> Result<Arc<dyn Model>, (&'static str, String)> {
    let config: ModelConfig = toml::from_str(table).unwrap();
    config.build(".".as_ref(), &|variable| match variable {
        "KEY" => Some(format!("{KEY}\n")),
        "GATEWAY" => Some("Bearer gateway-secret".into()),
        "BLANK" => Some(" ".into()),
        "TWO_LINES" => Some("one\ntwo".into()),
        _ => None,
    })
}

fn model(api: Api, base_url: &str, more: &str) -> Arc<dyn Model> {
    let api = api.name();
    build(&format!("api = '{api}'\nmodel = 'm'\nbase_url = '{base_url}'\n{more}")).unwrap()
}

fn sse(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

/// A whole stream that says "Hi".
fn greeting(api: Api) -> String {
    match api {
        Api::Chat => chat::stream(&[json!({ "content": "Hi" })], "stop"),
        Api::Anthropic => anthropic::stream(&[anthropic::text("Hi")], "end_turn"),
        Api::Responses => sse(&[
            json!({ "type": "response.output_text.delta", "delta": "Hi" }),
            responses::completed(&[]),
        ]),
    }
}

/// The outcome, and the deltas on the way to it.
async fn decode_chunks(
    api: Api,
    chunks: Vec<Bytes>,
) -> (Result<Turn, ModelError>, Vec<(Channel, String)>) {
    let deltas = Mutex::new(Vec::new());
    let body = Body {
        chunks: futures::stream::iter(chunks).map(Ok).boxed(),
        idle: Duration::from_secs(60),
    };
    let outcome =
        read_answer(api, body, &|channel, text| deltas.lock().push((channel, text.into()))).await;
    (outcome, deltas.into_inner())
}

async fn decode(api: Api, body: &str) -> Result<Turn, ModelError> {
    decode_chunks(api, vec![Bytes::copy_from_slice(body.as_bytes())]).await.0
}

/// A turn's parts, one line each.
fn lines(turn: &Turn) -> Vec<String> {
    let line = |part: &pb::Part| match part.kind.as_ref().unwrap() {
        Kind::Text(text) => format!("text {text}"),
        Kind::Reasoning(text) => format!("reasoning {text}"),
        Kind::ToolCall(c) => format!("{}:{} {}", c.provider_call_id, c.tool, c.raw_arguments),
    };
    turn.parts.iter().map(line).collect()
}

fn figures(turn: &Turn) -> [u64; 5] {
    let u = &turn.usage;
    [
        u.input_tokens,
        u.cached_input_tokens,
        u.cache_write_tokens,
        u.output_tokens,
        u.reasoning_tokens,
    ]
}

fn settings() -> Settings {
    let fields = json!({ "model": "m" }).as_object().cloned().unwrap();
    let plain = Settings::with_fields(fields);
    Settings { source: OWN.into(), send_reasoning: true, ..plain }
}

fn encode_with(api: Api, settings: &Settings, messages: &[Message]) -> String {
    String::from_utf8(super::client::write_request(api, settings, &prompt(messages))).unwrap()
}

fn encode(api: Api, messages: &[Message]) -> Value {
    serde_json::from_str(&encode_with(api, &settings(), messages)).unwrap()
}

fn prompt(messages: &[Message]) -> Prompt {
    Prompt { messages: messages.iter().cloned().map(Arc::new).collect(), ..Prompt::default() }
}

fn weather_tool() -> Arc<ToolSpec> {
    let schema = r#"{"type":"object","properties":{"city":{"type":"string"}},"required":["city"]}"#;
    Arc::new(ToolSpec {
        alias: "get_weather".into(),
        description: "Get the current weather in a city".into(),
        parameters: RawValue::from_string(schema.into()).unwrap(),
    })
}

fn user(text: &str) -> Message {
    Message::User { text: text.into(), attachments: Vec::new() }
}

fn png() -> pb::Attachment {
    pb::Attachment {
        media_type: "image/png".into(),
        source: Some(Source::Data(vec![1, 2, 3])),
        ..Default::default()
    }
}

fn part(kind: Kind) -> pb::Part {
    pb::Part { kind: Some(kind), provider_data_json: String::new() }
}

fn call(provider_call_id: &str, tool: &str, arguments: &str) -> pb::Part {
    part(Kind::ToolCall(pb::ToolCall {
        provider_call_id: provider_call_id.into(),
        tool: tool.into(),
        raw_arguments: arguments.into(),
        ..Default::default()
    }))
}

/// What the runner makes of a turn: it mints the ids, stores the parts, and adds the results.
fn answered(source: &str, mut parts: Vec<pb::Part>, result: &str) -> Message {
    let mut results = Vec::new();
    for part in &mut parts {
        if let Some(Kind::ToolCall(call)) = &mut part.kind {
            call.call_id = format!("ours_{}", results.len());
            call.arguments_json = std::mem::take(&mut call.raw_arguments);
            results.push(CallResult { text: result.into(), attachments: vec![], is_error: false });
        }
        *part = prost::Message::decode(&*prost::Message::encode_to_vec(part)).unwrap();
    }
    Message::Turn { source: source.into(), parts, results }
}

/// Two calls, of which the first failed and returned an image.
fn turn_with_image() -> Message {
    let mut turn = answered(OWN, vec![call("a", "look", "{}"), call("b", "look", "{}")], "seen");
    if let Message::Turn { results, .. } = &mut turn {
        results[0].attachments.push(png());
        results[0].is_error = true;
    }
    turn
}
