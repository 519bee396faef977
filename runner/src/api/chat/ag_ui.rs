//! AG-UI. A pause ends one of its runs, so one of ours may span several. It has no way to resume, so
//! each of its runs begins with a snapshot.

use axum::{body::Body, response::Response};
use fermata_common::{
    Result,
    serving::json::{Refusal, read_body},
};
use fermata_proto::{self as pb, Outcome, RunStatus};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::{
    changes::{Change, Shown},
    feed::{Protocol, Visitor, failure, particulars},
    input::{Answer, UserMessage, attachment, parse, text_of, url_of},
    transcript::{Call, CallState, Chat, Exchange, approval_id},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    thread_id: String,
    run_id: String,
    #[serde(borrow, default)]
    messages: Vec<Message<'a>>,
    tools: Option<Vec<Tool>>,
    resume: Option<Vec<Resume>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Message<'a> {
    id: String,
    role: String,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    tool_call_id: Option<String>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Tool {
    name: String,
    description: Option<String>,
    parameters: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resume {
    interrupt_id: String,
    status: String,
    payload: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Verdict {
    approved: bool,
    reason: Option<String>,
    edited_args: Option<Box<RawValue>>,
}

pub async fn run(visitor: Visitor, body: Body) -> Result<Response, Refusal> {
    let body = read_body(body).await?;
    let Request { thread_id, run_id, messages, tools, resume } = parse("the request", &body)?;
    let may_approve = visitor.may_approve();
    let mut feed = visitor.open(&thread_id, 0).await?;

    let mut answers: Vec<_> = messages.iter().filter_map(tool_result).collect();
    for entry in resume.unwrap_or_default() {
        answers.extend(answers_in(entry, may_approve, &feed.chat));
    }
    feed.answer(&answers).await?;
    // A snapshot has put our own ids on the messages that we have.
    let is_known = |id| feed.chat.exchanges.iter().any(|it| it.message_id().as_ref() == Some(id));
    match messages.last().filter(|last| last.role == "user" && !is_known(&last.id)) {
        Some(message) => {
            let tools = tools.into_iter().flatten().map(client_tool).collect();
            feed.send(user_message(message)?, tools).await?;
        }
        None => feed.require_session()?,
    }
    Ok(feed.stream(Run { thread_id, run_id, may_approve, shown: Shown::default(), rewrites: None }))
}

fn tool_result(message: &Message) -> Option<Answer> {
    let to = message.tool_call_id.clone().filter(|_| message.role == "tool")?;
    let text = message.error.clone().or(message.content.map(text_of)).unwrap_or_default();
    Some(Answer::Output { to, text, is_error: message.error.is_some() })
}

/// An entry with no payload answers nothing, which is how a client looks again.
fn answers_in(entry: Resume, may_approve: bool, chat: &Chat) -> Vec<Answer> {
    let to = || entry.interrupt_id.clone();
    let verdict = |Verdict { approved, reason, edited_args }| {
        let edited_json = edited_args.map(|it| it.get().to_owned()).unwrap_or_default();
        Answer::Verdict { to: to(), approved, reason: reason.unwrap_or_default(), edited_json }
    };
    if entry.status == "cancelled" {
        // Who may not deny a call can still leave it behind.
        let is_question = |it: &pb::Approval| it.question.is_some() && approval_id(it) == to();
        let may_decline = may_approve || waiting(chat).any(|(_, it)| is_question(it));
        let denial = Verdict { approved: false, reason: None, edited_args: None };
        return may_decline.then(|| verdict(denial)).into_iter().collect();
    }
    let Some(payload) = &entry.payload else { return Vec::new() };
    let answer = Answer::Output { to: to(), text: text_of(payload), is_error: false };
    [answer].into_iter().chain(serde_json::from_str(payload.get()).map(verdict)).collect()
}

fn client_tool(Tool { name, description, parameters }: Tool) -> pb::ClientTool {
    let parameters_json = parameters.map(|it| it.get().to_owned()).unwrap_or_default();
    pb::ClientTool { name, description: description.unwrap_or_default(), parameters_json }
}

fn user_message(message: &Message) -> Result<UserMessage> {
    let content = parse("the message", message.content.map_or("null", RawValue::get).as_bytes())?;
    let parts = match content {
        Value::Array(parts) => parts,
        text => vec![json!({ "text": text })],
    };
    let file = |source: &Value| {
        let field = |name: &str| source[name].as_str().unwrap_or_default();
        let scheme = if field("type") == "data" { "data:;base64," } else { "" };
        attachment(field("mimeType"), "", &format!("{scheme}{}", field("value")))
    };
    let texts: Vec<_> = parts.iter().filter_map(|part| part["text"].as_str()).collect();
    let files = parts.iter().filter_map(|part| part.get("source"));
    let attachments = files.map(file).collect::<Result<_>>()?;
    Ok(UserMessage { id: message.id.clone(), text: texts.join("\n"), attachments })
}

fn waiting(chat: &Chat) -> impl Iterator<Item = (&Call, &pb::Approval)> {
    chat.open_calls().filter_map(|call| match &call.state {
        CallState::Waits(approval) => Some((call, &**approval)),
        _ => None,
    })
}

fn step_id(exchange_id: &str, step: usize) -> String {
    format!("{exchange_id}.step{step}")
}

fn result_id(call: &Call) -> String {
    format!("{}.result", call.id)
}

/// Without a turn that is still arriving.
fn snapshot(chat: &Chat) -> Value {
    let mut messages = Vec::new();
    for exchange in &chat.exchanges {
        if let Some(id) = exchange.message_id() {
            messages.push(json!({ "id": id, "role": "user", "content": user_content(exchange) }));
        }
        let whole = exchange.steps.iter().enumerate().filter(|(_, step)| step.attempt.is_none());
        for (index, step) in whole.filter(|(_, it)| !it.text.is_empty() || !it.calls.is_empty()) {
            let id = step_id(&exchange.id, index);
            let mut turn = json!({ "id": id, "role": "assistant", "content": step.text });
            let calls = step.calls.iter().map(|call| {
                let function = json!({ "name": call.tool, "arguments": call.arguments_json });
                json!({ "id": call.id, "type": "function", "function": function })
            });
            if !step.calls.is_empty() {
                turn["toolCalls"] = calls.collect();
            }
            messages.push(turn);
            for call in &step.calls {
                let CallState::Ended(outcome, text) = &call.state else { continue };
                let (id, to) = (result_id(call), &call.id);
                let mut result =
                    json!({ "id": id, "role": "tool", "toolCallId": to, "content": text });
                if *outcome != Outcome::Ok {
                    result["error"] = text.as_str().into();
                }
                messages.push(result);
            }
        }
    }
    json!({ "type": "MESSAGES_SNAPSHOT", "messages": messages })
}

fn user_content(Exchange { text, attachments, .. }: &Exchange) -> Value {
    let files = attachments.iter().map(|file| {
        let kind = if file.media_type.starts_with("image/") { "image" } else { "document" };
        let source = json!({ "type": "url", "value": url_of(file), "mimeType": file.media_type });
        json!({ "type": kind, "source": source })
    });
    match attachments.is_empty() {
        true => json!(text),
        false => [json!({ "type": "text", "text": text })].into_iter().chain(files).collect(),
    }
}

struct Run {
    thread_id: String,
    run_id: String,
    may_approve: bool,
    /// Of the last reply.
    shown: Shown,
    /// As of the latest snapshot, with the reply that was then the last.
    rewrites: Option<(u64, String)>,
}

impl Run {
    fn boundary(&self, kind: &str) -> Value {
        json!({ "type": kind, "threadId": self.thread_id, "runId": self.run_id })
    }

    fn end_text(&mut self, out: &mut Vec<Value>) {
        if let Some((Change::TextEnded { step, .. }, (_, id))) =
            self.shown.end_text(true).zip(self.rewrites.as_ref())
        {
            out.push(json!({ "type": "TEXT_MESSAGE_END", "messageId": step_id(id, step) }));
        }
    }

    fn interrupt(&self, call: &Call, approval: &pb::Approval) -> Value {
        let mut interrupt = json!({ "id": approval_id(approval), "toolCallId": call.id });
        let (reason, message, schema) = match &approval.question {
            Some(question) => {
                let free_text = json!({ "type": "string", "examples": question.options });
                let form = serde_json::from_str::<Value>(&question.answer_schema_json).ok();
                (
                    "input_required",
                    question.text.clone(),
                    form.filter(Value::is_object).unwrap_or(free_text),
                )
            }
            None => {
                interrupt["metadata"] = particulars(approval, self.may_approve);
                let message = match approval.may_have_run {
                    true => format!("{} may already have run. Send it again?", call.tool),
                    false => format!("Run {}?", call.tool),
                };
                let properties = json!({
                    "approved": { "type": "boolean" },
                    "reason": { "type": "string" },
                    "editedArgs": { "type": "object" },
                });
                let schema =
                    json!({ "type": "object", "properties": properties, "required": ["approved"] });
                ("tool_call", message, schema)
            }
        };
        (interrupt["reason"], interrupt["message"]) = (reason.into(), message.into());
        interrupt["responseSchema"] = schema;
        interrupt
    }
}

fn write(exchange: &Exchange, change: Change, out: &mut Vec<Value>) {
    let text = |kind, step| json!({ "type": kind, "messageId": step_id(&exchange.id, step) });
    match change {
        Change::StepBegan(_) => {}
        Change::TextBegan(step) => {
            let id = step_id(&exchange.id, step);
            out.push(json!({ "type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant" }));
        }
        Change::Text(step, piece) => {
            let mut content = text("TEXT_MESSAGE_CONTENT", step);
            content["delta"] = piece.into();
            out.push(content);
        }
        Change::TextEnded { step, .. } => out.push(text("TEXT_MESSAGE_END", step)),
        Change::Call { step, call, is_new, .. } => {
            let (id, parent) = (&call.id, step_id(&exchange.id, step));
            if is_new {
                out.extend([
                    json!({ "type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": call.tool, "parentMessageId": parent }),
                    json!({ "type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": call.arguments_json }),
                    json!({ "type": "TOOL_CALL_END", "toolCallId": id }),
                ]);
            }
            if let CallState::Ended(_, text) = &call.state {
                out.push(json!({ "type": "TOOL_CALL_RESULT", "toolCallId": id, "messageId": result_id(call), "role": "tool", "content": text }));
            }
        }
    }
}

impl Protocol for Run {
    const TRAILER: &[u8] = b"";

    fn update(&mut self, chat: &Chat, out: &mut Vec<Value>) -> bool {
        out.extend(self.rewrites.is_none().then(|| self.boundary("RUN_STARTED")));
        let Some(last) = chat.exchanges.back() else { return false };
        if self.rewrites.as_ref().is_none_or(|(count, _)| *count != chat.rewrites) {
            self.end_text(out);
            out.push(snapshot(chat));
            // A call that waits for the client is announced in each run that leaves it open.
            let in_snapshot = last.calls().filter(|it| !matches!(it.state, CallState::ForClient));
            let calls = in_snapshot.map(|call| (call.id.clone(), call.seq)).collect();
            let steps = last.steps.iter().filter(|step| step.attempt.is_none()).count();
            self.shown = Shown::holding(steps, calls);
            self.rewrites = Some((chat.rewrites, last.id.clone()));
        }
        self.shown.catch_up(last).into_iter().for_each(|change| write(last, change, out));
        true
    }

    fn finish(&mut self, chat: &Chat, out: &mut Vec<Value>) {
        self.end_text(out);
        let end = chat.exchanges.back().and_then(|last| last.end.as_ref());
        if let Some((reason, message)) = end.and_then(failure) {
            return out.push(Self::error(reason, &message));
        }
        let interrupts: Vec<_> = waiting(chat).map(|(call, it)| self.interrupt(call, it)).collect();
        let for_client =
            chat.open_calls().filter(|call| matches!(call.state, CallState::ForClient));
        let pending: Vec<_> = for_client.map(|call| &call.id).collect();
        let mut finished = self.boundary("RUN_FINISHED");
        finished["outcome"] = match end.map(pb::RunFinished::status) {
            Some(RunStatus::Cancelled) => json!({ "type": "cancelled" }),
            _ if interrupts.is_empty() => {
                json!({ "type": "success", "pendingToolCallIds": pending })
            }
            _ => json!({ "type": "interrupt", "interrupts": interrupts }),
        };
        if let Some(output) = end.and_then(|it| serde_json::from_str(&it.output_json).ok()) {
            finished["result"] = output;
        }
        out.push(finished);
    }

    fn error(reason: &str, message: &str) -> Value {
        json!({ "type": "RUN_ERROR", "code": reason, "message": message })
    }
}
