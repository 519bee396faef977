//! What the model behind an MCP client is told. Each result says what to do next.

use base64::{Engine, prelude::BASE64_STANDARD};
use fermata_common::Error;
use fermata_proto::{self as pb, ApprovalState, Outcome, attachment::Source};
use fermata_session::input::gateway::REPEATS_FOR;
use serde_json::{Value, json};

use super::progress::{CallId, Progress};
use crate::agent::gateway::WAIT_TOOL;

pub const INSTRUCTIONS: &str = "Some calls of these tools wait for a person's approval. Such a call \
    is stored, and runs once by itself when it is approved. Never repeat it: get its result with \
    fermata_wait.";
pub const WAIT_DESCRIPTION: &str = "Waits for an earlier call that is not finished, such as one that \
    needs a person's approval, and gives its result. It runs nothing, and is safe to call again.";

pub fn error(text: String) -> Value {
    json!({ "content": [text_block(text)], "isError": true })
}

/// For a request that was certainly not stored.
pub fn refused(refusal: &Error) -> Value {
    error(format!("This request started nothing: {refusal}."))
}

pub fn maybe_stored(failure: &Error) -> Value {
    error(format!(
        "It is unknown whether this call was accepted: {failure}.\nIt may still run. Do not repeat it; check its effect or tell the user."
    ))
}

/// What holds the call up, in one sentence.
pub fn delay(progress: Option<&Progress>, console_url: Option<&str>) -> String {
    let is_started = progress.is_some_and(|it| it.is_started);
    let Some(approval) = progress.and_then(|it| it.pending.values().next()) else {
        return "This call is in progress, and has no result yet.".to_owned();
    };
    let (state, command) = match approval {
        pb::Approval { question: Some(_), .. } => {
            ("This call has stopped to ask a person a question", "answer it")
        }
        pb::Approval { may_have_run: true, .. } => (
            "This call may already have run, and a person is asked whether to send it again",
            "decide",
        ),
        _ if is_started => ("This call has begun, and waits for a person's approval", "decide"),
        _ => ("This call has not run yet: it waits for a person's approval", "decide"),
    };
    let place = match console_url {
        Some(url) => format!("at {url}#/approvals/{}", approval.id),
        None => format!("in Fermata's console, under {}", approval.id),
    };
    format!("{state}. They can {command} {place}")
}

pub fn unfinished(id: &CallId, progress: Option<&Progress>, console_url: Option<&str>) -> Value {
    let mut result = error(format!(
        "{}\nDo not repeat it: it is stored, and goes on by itself. To get its result, call {WAIT_TOOL} with {{\"id\": \"{id}\"}}, now or later.",
        delay(progress, console_url)
    ));
    let approval = progress.and_then(|it| it.pending.keys().next());
    result["_meta"] = meta(id, if approval.is_some() { "waiting" } else { "running" });
    if let Some(approval) = approval {
        result["_meta"]["fermata/approval_id"] = approval.as_str().into();
    }
    result
}

/// The tool's own result comes first, in a block to itself.
pub fn finished(progress: &Progress, is_repeat: bool) -> Value {
    let no_result = pb::ToolCallFinished::default();
    let result = progress.result.as_ref().unwrap_or(&no_result);
    let has_text = !result.text.is_empty() || result.attachments.is_empty();
    let mut content: Vec<_> = has_text.then(|| text_block(&result.text)).into_iter().collect();
    content.extend(result.attachments.iter().filter_map(attachment_block));
    content.extend(notes(progress, is_repeat).into_iter().map(text_block));
    let outcome = result.outcome().as_str_name().trim_start_matches("OUTCOME_").to_lowercase();
    let is_error = result.outcome() != Outcome::Ok;
    json!({ "content": content, "isError": is_error, "_meta": meta(&progress.id, &outcome) })
}

fn notes(progress: &Progress, is_repeat: bool) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(approval) = &progress.approval {
        if !approval.proposed_arguments_json.is_empty() {
            let edited = &approval.arguments_json;
            notes.push(format!("[A person edited the arguments of this call to: {edited}]"));
        }
        if approval.state() == ApprovalState::Responded {
            let what = if approval.may_have_run { "reply" } else { "run" };
            notes.push(format!("[The tool did not {what}. A person supplied this result.]"));
        }
    }
    if progress.has_lapsed() {
        notes.push("[Tell the user, and make the call again only if they still want it.]".into());
    }
    if is_repeat {
        let (time, minutes) = (progress.updated.rfc3339(), REPEATS_FOR.as_secs() / 60);
        let anew = match progress.takes_repeats && !progress.has_lapsed() {
            true => format!(
                " Unless it has an idempotency key, the same call counts as new {minutes} minutes after its result was first given."
            ),
            false => String::new(),
        };
        notes.push(format!(
            "[This call had arrived before, so nothing was run again. This is its stored result, from {time}.{anew}]"
        ));
    }
    notes
}

/// The same facts for a program.
fn meta(id: &CallId, status: &str) -> Value {
    json!({ "fermata/id": id.to_string(), "fermata/status": status })
}

fn text_block(text: impl AsRef<str>) -> Value {
    json!({ "type": "text", "text": text.as_ref() })
}

fn attachment_block(pb::Attachment { media_type, source, name }: &pb::Attachment) -> Option<Value> {
    Some(match source.as_ref()? {
        Source::Url(url) => {
            json!({ "type": "resource_link", "uri": url, "name": name, "mimeType": media_type })
        }
        Source::Data(data) if media_type.starts_with("image/") => {
            json!({ "type": "image", "data": BASE64_STANDARD.encode(data), "mimeType": media_type })
        }
        Source::Data(data) => {
            let blob = BASE64_STANDARD.encode(data);
            let file = json!({ "uri": "fermata:result", "mimeType": media_type, "blob": blob });
            json!({ "type": "resource", "resource": file })
        }
    })
}
