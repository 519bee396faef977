//! The built-in tool that reads results which the window cut or dropped.

use std::sync::{Arc, LazyLock};

use fermata_common::limits;
use fermata_session::{
    Seq,
    event::{Event, Kind},
};
use serde_json::{json, value::to_raw_value};

use super::{
    call::{FOOTER_CHARS, PastCall, StoredResult},
    chars, plural,
    quoting::one_line,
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

pub enum Reading {
    /// A page, or an error for the model.
    Answer(Result<String, String>),
    InLog(Box<Search>),
}

pub fn read(conversation: &Conversation, arguments: &str, cap: usize) -> Reading {
    let mut query = match Query::new(arguments, cap) {
        Ok(query) => query,
        Err(problem) => return Reading::Answer(Err(problem)),
    };
    let first = conversation.calls.start();
    let after = match query.call_id.as_deref().map(|id| conversation.find_call(id)) {
        Some(Some(PastCall { asked, result: Some(result), .. })) if result.is_shortened => {
            query.call_id = Some(asked.call_id.clone());
            result.seq.map(Seq::previous)
        }
        Some(Some(call)) => {
            query.call_id = Some(call.asked.call_id.clone());
            None
        }
        Some(None) if first > 0 => Some(Seq(0)),
        None if query.offset < first => Some(Seq(0)),
        _ => None,
    };
    match after {
        Some(after) => {
            Reading::InLog(Search { after, query, conversation: Conversation::default() }.into())
        }
        None => Reading::Answer(query.finish(conversation)),
    }
}

/// Looks through the log for what the transcript has forgotten, and keeps little of it.
pub struct Search {
    /// It needs the events after this one.
    pub after: Seq,
    query: Query,
    conversation: Conversation,
}

impl Search {
    /// Gives whether the answer is known.
    pub fn push(&mut self, event: Event) -> bool {
        if let Kind::CallFinished(end) = event.kind
            && self.query.call_id.as_ref() == Some(&end.call_id)
        {
            let result = StoredResult::new(end.outcome(), &end.text, &[]);
            self.query.answer = Some(page(&result, self.query.offset, self.query.room));
            self.query.is_done = true;
        }
        self.conversation.push(event);
        if let Some(mark) = self.conversation.marks.pop_back() {
            let ended =
                self.conversation.calls.numbered().take_while(|(at, _)| *at < mark.calls as usize);
            ended.for_each(|(index, call)| self.query.visit(index, call));
            self.conversation.forget_before(&mark);
        }
        self.query.is_done
    }

    pub fn finish(self) -> Result<String, String> {
        self.query.finish(&self.conversation)
    }
}

/// One call of `read_result`, which is shown the session's calls in order.
struct Query {
    /// `None` asks for the list, in which an offset counts calls.
    call_id: Option<String>,
    offset: usize,
    room: usize,
    list: String,
    answer: Option<Result<String, String>>,
    is_done: bool,
}

impl Query {
    fn new(arguments: &str, cap: usize) -> Result<Self, String> {
        let request: Request = serde_json::from_str(arguments).map_err(|error| {
            let error = error.to_string();
            let error = limits::clip(&error, 200);
            format!("{READ_RESULT} takes a string call_id and a whole number offset: {error}")
        })?;
        // A page is stored as a result itself, and a character takes up to four bytes.
        let cap = cap.min(limits::RESULT_BYTES / 4);
        Ok(Self {
            call_id: request.call_id.filter(|id| !id.is_empty()),
            offset: request.offset.unwrap_or_default(),
            room: cap.saturating_sub(FOOTER_CHARS).max(cap / 2).max(1),
            list: String::new(),
            answer: None,
            is_done: false,
        })
    }

    fn visit(&mut self, index: usize, call: &PastCall) {
        match (&self.call_id, &call.result) {
            _ if self.is_done => {}
            // Providers repeat their ids, so a later call may have this one too.
            (Some(id), result)
                if [&call.asked.call_id, &call.asked.provider_call_id].contains(&id) =>
            {
                self.answer = result.as_ref().map(|result| page(result, self.offset, self.room));
                self.is_done = call.asked.call_id == *id;
            }
            // Listing the pages too would make a list that never ends.
            (None, Some(result)) if index >= self.offset && call.asked.tool != READ_RESULT => {
                let line = list_line(call, result);
                if chars(&line) > self.room && !self.list.is_empty() {
                    self.answer = Some(Ok(format!("{}[next offset: {index}]", self.list)));
                    self.is_done = true;
                    return;
                }
                // However small the page, it names one call.
                let line = split_chars(&line, self.room.max(chars(&call.asked.call_id))).0;
                self.list.extend([line, "\n"]);
                self.room = self.room.saturating_sub(chars(line) + 1);
            }
            _ => {}
        }
    }

    fn finish(mut self, rest: &Conversation) -> Result<String, String> {
        rest.calls.numbered().for_each(|(index, call)| self.visit(index, call));
        self.answer.unwrap_or_else(|| match &self.call_id {
            None => Ok(self.list + "[end of list]"),
            Some(id) => Err(format!(
                "No result is stored for call_id {:?}. Leave call_id out to list the results.",
                limits::clip(id, limits::ID_BYTES)
            )),
        })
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
