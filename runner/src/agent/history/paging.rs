//! The built-in tool that reads results which the window cut or dropped.

use std::sync::{Arc, LazyLock};

use fermata_common::limits;
use serde_json::{json, value::to_raw_value};

use super::{
    call::{FOOTER_CHARS, PastCall, StoredResult},
    chars, plural,
    replay::one_line,
    split_chars,
    transcript::Conversation,
};
use crate::agent::{
    alias::alias,
    prompt::{READ_RESULT, ToolSpec},
};

/// How much of a call's arguments the list shows.
const PREVIEW_CHARS: usize = 100;

pub fn read_result_spec() -> Arc<ToolSpec> {
    static SPEC: LazyLock<Arc<ToolSpec>> = LazyLock::new(|| {
        let parameters = json!({
            "type": "object",
            "properties": {
                "call_id": {
                    "type": "string",
                    "description": "The call whose result to read. Leave it out to list the results."
                },
                "offset": {
                    "type": "integer",
                    "minimum": 0,
                    "description": "Where to start; default 0. Each page ends with the next offset."
                }
            },
            "additionalProperties": false
        });
        Arc::new(ToolSpec {
            alias: READ_RESULT.to_owned(),
            description:
                "Reads a page of an earlier tool result that was cut or omitted from this \
                conversation, or lists all stored results. It runs no tool again."
                    .to_owned(),
            parameters: to_raw_value(&parameters).expect("a JSON value can be written"),
        })
    });
    Arc::clone(&SPEC)
}

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Request {
    call_id: Option<String>,
    offset: Option<usize>,
}

pub fn read(conversation: &Conversation, arguments: &str, cap: usize) -> Result<String, String> {
    let request: Request = serde_json::from_str(arguments).map_err(|error| {
        let error = error.to_string();
        let error = limits::clip(&error, 200);
        format!("{READ_RESULT} takes a string call_id and a whole number offset: {error}")
    })?;
    let offset = request.offset.unwrap_or_default();
    // A page is stored as a result itself, and a character takes up to four bytes.
    let cap = cap.min(limits::RESULT_BYTES / 4);
    let room = cap.saturating_sub(FOOTER_CHARS).max(cap / 2).max(1);
    let Some(id) = request.call_id.filter(|id| !id.is_empty()) else {
        return Ok(list(conversation, offset, room));
    };
    match conversation.find_call(&id).and_then(|call| call.result.as_ref()) {
        Some(result) => page(result, offset, room),
        None => Err(format!(
            "No result is stored for call_id {:?}. Leave call_id out to list the results.",
            limits::clip(&id, limits::ID_BYTES)
        )),
    }
}

fn page(result: &StoredResult, offset: usize, room: usize) -> Result<String, String> {
    let total = result.chars;
    if offset > total {
        return Err(format!("The offset {offset} is past the end: the result has {total} chars."));
    }
    let (text, rest) = split_chars(split_chars(&result.text, offset).1, room);
    Ok(match rest {
        "" => format!("{text}\n[end of result; {total} chars in all]"),
        _ => format!("{text}\n[next offset: {}; {total} chars in all]", offset + room),
    })
}

/// Here an offset counts calls.
fn list(conversation: &Conversation, offset: usize, mut room: usize) -> String {
    let mut page = String::new();
    let calls = conversation.calls.iter().enumerate().skip(offset);
    // Listing the pages too would make a list that never ends.
    for (index, call) in calls.filter(|(_, call)| call.asked.tool != READ_RESULT) {
        let Some(result) = &call.result else { continue };
        let line = list_line(call, result);
        if chars(&line) > room && !page.is_empty() {
            return format!("{page}[next offset: {index}]");
        }
        // However small the page, it names one call.
        let line = split_chars(&line, room.max(chars(&call.asked.call_id))).0;
        page.extend([line, "\n"]);
        room = room.saturating_sub(chars(line) + 1);
    }
    page + "[end of list]"
}

fn list_line(call: &PastCall, result: &StoredResult) -> String {
    let tool = alias(&call.asked.tool);
    let (arguments, rest) = split_chars(call.arguments(), PREVIEW_CHARS);
    format!(
        "{} ({}, {}): {tool} {}{}",
        call.asked.call_id,
        result.outcome.as_str_name().trim_start_matches("OUTCOME_"),
        plural(result.chars, "char"),
        one_line(arguments),
        if rest.is_empty() { "" } else { "..." },
    )
}
