//! The AI SDK's UI message stream, in the chunks that both version 6 and version 7 know.

use axum::{
    Json,
    body::Body,
    extract::Path,
    response::{IntoResponse, Response},
};
use fermata_common::{
    Error, Result,
    serving::json::{Refusal, read_body},
};
use fermata_proto::{Outcome, RunStatus, StopReason};
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    changes::{Change, Shown},
    feed::{Feed, Protocol, Visitor, failure, particulars},
    input::{Answer, UserMessage, attachment, parse, text_of, url_of},
    transcript::{Call, CallState, Chat, Exchange, approval_id},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    id: String,
    #[serde(borrow)]
    messages: Vec<Message<'a>>,
    trigger: Option<String>,
    message_id: Option<String>,
}

#[derive(Deserialize)]
struct Message<'a> {
    id: String,
    role: String,
    /// Only one message's are read.
    #[serde(borrow)]
    parts: &'a RawValue,
}

/// Of any type.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Part {
    r#type: String,
    text: String,
    url: String,
    media_type: String,
    filename: Option<String>,
    tool_call_id: String,
    state: String,
    provider_executed: Option<bool>,
    provider_metadata: Value,
    approval: Value,
    output: Option<Box<RawValue>>,
    error_text: Option<String>,
}

pub async fn send(visitor: Visitor, body: Body) -> Result<Response, Refusal> {
    let body = read_body(body).await?;
    let Request { id, messages, trigger, message_id } = parse("the request", &body)?;
    let named = messages.iter().find(|it| Some(&it.id) == message_id.as_ref());
    let message = named.filter(|it| it.role == "assistant").or(messages.last());
    let message = message.ok_or_else(|| Error::invalid("messages is empty"))?;
    let parts: Vec<Part> = parse("the message's parts", message.parts.get().as_bytes())?;
    let may_approve = visitor.may_approve();
    let (feed, target, shown) = match message.role.as_str() {
        "user" => {
            // After a reload, the messages that we have bear our own ids.
            let seq = message.id.strip_suffix(".user").and_then(Exchange::seq_in);
            let mut feed = visitor.open(&id, seq.unwrap_or(u64::MAX)).await?;
            let (before, message) = (feed.chat.seq, user_message(&message.id, &parts)?);
            let is_same = |it: &&Exchange| {
                it.message_id().as_ref() == Some(&message.id) && it.text == message.text
            };
            let mut started = match feed.chat.exchanges.iter().find(is_same) {
                Some(known) => (known.run_id.clone(), known.seq.saturating_sub(1)),
                None => feed.send(message, Vec::new()).await?,
            };
            // If the message is one that it had, then "regenerate" means to try again.
            if trigger.as_deref() == Some("regenerate-message") && started.1 < before {
                started = feed.retry_after(started.1).await?.unwrap_or(started);
            }
            let is_new = started.1 >= before;
            let target = if is_new { Target::Of(started) } else { Target::last_in(&feed.chat) };
            (feed, target, Shown::default())
        }
        "assistant" => {
            let seq = Exchange::seq_in(&message.id).unwrap_or(u64::MAX);
            let mut feed = visitor.open(&id, seq).await?;
            feed.require_session()?;
            feed.answer(&parts.iter().filter_map(answer_in).collect::<Vec<_>>()).await?;
            let own = feed.chat.exchanges.iter().find(|it| it.id == message.id);
            let shown = own.map(|own| held(own, &parts)).unwrap_or_default();
            let target = own.map_or(Target::last_in(&feed.chat), |own| Target::Id(own.id.clone()));
            (feed, target, shown)
        }
        _ => {
            return Err(
                Error::invalid("the last message must be a user's or an assistant's").into()
            );
        }
    };
    Ok(stream(feed, Reply { target, shown, may_approve, has_begun: false }))
}

/// Replays the last reply even if it is complete: it may have become so while the client was away.
pub async fn resume(
    visitor: Visitor,
    Path((_, id)): Path<(String, String)>,
) -> Result<Response, Refusal> {
    let may_approve = visitor.may_approve();
    let feed = visitor.open(&id, u64::MAX).await?;
    if feed.chat.exchanges.is_empty() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let target = Target::last_in(&feed.chat);
    Ok(stream(feed, Reply { target, shown: Shown::default(), may_approve, has_begun: false }))
}

/// The whole chat, for a page that has just loaded.
pub async fn messages(
    visitor: Visitor,
    Path((_, id)): Path<(String, String)>,
) -> Result<Json<Vec<Value>>, Refusal> {
    let may_approve = visitor.may_approve();
    let mut messages = Vec::new();
    for exchange in &visitor.open(&id, 0).await?.chat.exchanges {
        if let Some(id) = exchange.message_id() {
            let files = exchange
                .attachments
                .iter()
                .map(|it| json!({ "type": "file", "mediaType": it.media_type, "url": url_of(it) }));
            let text = json!({ "type": "text", "text": exchange.text });
            let parts: Vec<_> = files.chain([text]).collect();
            messages.push(json!({ "id": id, "role": "user", "parts": parts }));
        }
        let mut parts = Vec::new();
        for (index, step) in exchange.steps.iter().enumerate() {
            parts.push(json!({ "type": "step-start" }));
            parts.extend((!step.text.is_empty()).then(|| {
                let (text, metadata) = (&step.text, text_metadata(index, false));
                json!({ "type": "text", "text": text, "state": "done", "providerMetadata": metadata })
            }));
            parts.extend(step.calls.iter().map(|call| tool_part(call, may_approve)));
        }
        if !parts.is_empty() {
            messages.push(json!({ "id": exchange.id, "role": "assistant", "parts": parts }));
        }
    }
    Ok(Json(messages))
}

fn stream(feed: Feed, reply: Reply) -> Response {
    ([("x-vercel-ai-ui-message-stream", "v1")], feed.stream(reply)).into_response()
}

fn user_message(id: &str, parts: &[Part]) -> Result<UserMessage> {
    let of_type = |wanted| parts.iter().filter(move |part| part.r#type == wanted);
    let file =
        |it: &Part| attachment(&it.media_type, it.filename.as_deref().unwrap_or(""), &it.url);
    Ok(UserMessage {
        id: id.to_owned(),
        text: of_type("text").map(|part| part.text.as_str()).collect::<Vec<_>>().join("\n"),
        attachments: of_type("file").map(file).collect::<Result<_>>()?,
    })
}

fn answer_in(part: &Part) -> Option<Answer> {
    let output = |text, is_error| Answer::Output { to: part.tool_call_id.clone(), text, is_error };
    Some(match part.state.as_str() {
        "approval-responded" => Answer::Verdict {
            to: part.approval["id"].as_str()?.to_owned(),
            approved: part.approval["approved"].as_bool()?,
            reason: part.approval["reason"].as_str().unwrap_or_default().to_owned(),
            edited_json: String::new(),
        },
        "output-available" => {
            output(part.output.as_deref().map(text_of).unwrap_or_default(), false)
        }
        "output-error" => output(part.error_text.clone().unwrap_or_default(), true),
        _ => return None,
    })
}

/// How much of a reply the client has, by the parts that it sent back.
fn held(exchange: &Exchange, parts: &[Part]) -> Shown {
    let (mut steps, mut calls) = (0, std::collections::BTreeMap::new());
    for (index, step) in exchange.steps.iter().enumerate() {
        let (whole_text, tools) = (text_metadata(index, false), parts.iter().rev());
        if parts.iter().any(|part| part.provider_metadata == whole_text) {
            steps = index + 1;
        }
        for call in &step.calls {
            let Some(part) = tools.clone().find(|it| it.tool_call_id == call.id) else { continue };
            let is_current = match part.provider_executed {
                Some(true) => part.state.starts_with("output-") && call.has_ended(),
                // Sent again, it would be run again.
                _ => part.state == "input-available" && call.is_for_user(),
            };
            calls.insert(call.id.clone(), if is_current { call.seq } else { 0 });
            steps = index + 1;
        }
    }
    Shown::holding(steps, calls)
}

fn text_metadata(step: usize, is_void: bool) -> Value {
    json!({ "fermata": { "step": step, "void": is_void } })
}

/// What a call's part and its first chunk have in common. The client runs a tool unless told that the
/// provider does, so it learns of its own only once the rules have let them go.
fn tool_fields(kind: &str, call: &Call) -> Value {
    json!({
        "type": kind,
        "toolCallId": call.id,
        "toolName": call.tool,
        "input": serde_json::from_str::<Value>(&call.arguments_json).unwrap_or_default(),
        "providerExecuted": !call.is_for_user(),
    })
}

fn tool_part(call: &Call, may_approve: bool) -> Value {
    let mut part = tool_fields("dynamic-tool", call);
    let (state, key, value) = match &call.state {
        CallState::Waits(approval) if !call.is_for_user() => {
            let descriptor = particulars(approval, may_approve);
            let approval = json!({ "id": approval_id(approval), "descriptor": descriptor });
            ("approval-requested", "approval", approval)
        }
        CallState::Ended(Outcome::Ok, text) => ("output-available", "output", json!(text)),
        CallState::Ended(Outcome::Denied, _) => {
            ("output-denied", "approval", json!({ "id": call.id, "approved": false }))
        }
        CallState::Ended(_, text) => ("output-error", "errorText", json!(text)),
        _ => ("input-available", "toolName", json!(call.tool)),
    };
    (part["state"], part[key]) = (state.into(), value);
    part
}

/// The reply that a stream is of.
enum Target {
    Id(String),
    /// That of this run, to a message that came after this event. It may not have begun.
    Of((String, u64)),
}

impl Target {
    fn last_in(chat: &Chat) -> Self {
        Self::Id(chat.exchanges.back().map(|last| last.id.clone()).unwrap_or_default())
    }

    fn find<'a>(&self, chat: &'a Chat) -> Option<&'a Exchange> {
        chat.exchanges.iter().find(|exchange| match self {
            Self::Id(id) => exchange.id == *id,
            Self::Of((run_id, after)) => exchange.run_id == *run_id && exchange.seq > *after,
        })
    }
}

struct Reply {
    target: Target,
    shown: Shown,
    may_approve: bool,
    has_begun: bool,
}

impl Reply {
    fn write(&self, change: Change, out: &mut Vec<Value>) {
        match change {
            Change::StepBegan(step) => {
                out.extend((step > 0).then(|| json!({ "type": "finish-step" })));
                out.push(json!({ "type": "start-step" }));
            }
            Change::TextBegan(step) => {
                out.push(json!({ "type": "text-start", "id": step.to_string() }));
            }
            Change::Text(step, piece) => {
                out.push(json!({ "type": "text-delta", "id": step.to_string(), "delta": piece }));
            }
            Change::TextEnded { step, is_void } => {
                let (id, metadata) = (step.to_string(), text_metadata(step, is_void));
                out.push(json!({ "type": "text-end", "id": id, "providerMetadata": metadata }));
            }
            Change::Call { call, is_new, is_in_last_step, .. } => {
                // For a call of an earlier step, the client would add a second part.
                if is_new || is_in_last_step {
                    let mut input = tool_fields("tool-input-available", call);
                    input["dynamic"] = true.into();
                    out.push(input);
                }
                out.extend(self.state_chunk(call));
            }
        }
    }

    fn state_chunk(&self, call: &Call) -> Option<Value> {
        let mut chunk = match &call.state {
            CallState::Waits(approval) if !call.is_for_user() => json!({
                "type": "tool-approval-request",
                "approvalId": approval_id(approval),
                "approvalDescriptor": particulars(approval, self.may_approve),
            }),
            CallState::Ended(Outcome::Ok, text) => {
                json!({ "type": "tool-output-available", "output": text, "dynamic": true })
            }
            CallState::Ended(Outcome::Denied, _) => json!({ "type": "tool-output-denied" }),
            CallState::Ended(_, text) => {
                json!({ "type": "tool-output-error", "errorText": text, "dynamic": true })
            }
            _ => return None,
        };
        chunk["toolCallId"] = call.id.as_str().into();
        Some(chunk)
    }
}

impl Protocol for Reply {
    const TRAILER: &[u8] = b"data: [DONE]\n\n";

    fn update(&mut self, chat: &Chat, out: &mut Vec<Value>) -> bool {
        let Some(exchange) = self.target.find(chat) else { return !self.has_begun };
        if !std::mem::replace(&mut self.has_begun, true) {
            out.push(json!({ "type": "start", "messageId": exchange.id }));
        }
        self.shown.catch_up(exchange).into_iter().for_each(|change| self.write(change, out));
        let is_last = chat.exchanges.back().is_some_and(|last| last.id == exchange.id);
        exchange.end.is_none() && (is_last || !exchange.calls().all(Call::has_ended))
    }

    fn finish(&mut self, chat: &Chat, out: &mut Vec<Value>) {
        self.shown.end_text(true).into_iter().for_each(|change| self.write(change, out));
        let end = self.target.find(chat).and_then(|exchange| exchange.end.as_ref());
        if let Some((reason, message)) = end.and_then(failure) {
            return out.push(Self::error(reason, &message));
        }
        if let Some(output) = end.and_then(|it| serde_json::from_str::<Value>(&it.output_json).ok())
        {
            out.push(json!({ "type": "data-output", "id": "output", "data": output }));
        }
        let reason = match end.map(|end| (end.status(), end.stop_reason())) {
            None => "tool-calls",
            Some((RunStatus::Cancelled, _)) => "other",
            Some((_, StopReason::OutputLimit)) => "length",
            Some((_, StopReason::Refusal)) => "content-filter",
            Some(_) => "stop",
        };
        out.push(json!({ "type": "finish-step" }));
        out.push(json!({ "type": "finish", "finishReason": reason }));
    }

    fn error(_: &str, message: &str) -> Value {
        json!({ "type": "error", "errorText": message })
    }
}
