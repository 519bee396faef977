//! What the requests of all three APIs have in common.

use std::{borrow::Cow, collections::HashSet};

use fermata_proto::{self as pb, attachment::Source, part::Kind};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{json::Writer, quirks::Quirks};
use crate::agent::{
    attachment::{self, IMAGE_TYPES, PDF},
    prompt::{CallResult, Message, Prompt, ToolSpec},
};

/// Stands for a message or result with nothing in it, which providers refuse.
const NOTHING: &str = "(empty)";
/// Providers refuse these in a request without tools.
const TOOL_FIELDS: [&str; 2] = ["tool_choice", "parallel_tool_calls"];
const LIMIT_FIELDS: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];

#[derive(Default)]
pub(super) struct Settings {
    pub source: String,
    pub quirks: Quirks,
    pub send_reasoning: bool,
    pub prompt_caching: bool,
    pub output_limit: Option<u64>,
    /// The fixed fields, as the inside of a JSON object.
    pub fields: String,
    /// More of them, each after a comma, for requests with tools.
    pub tool_fields: String,
}

impl Settings {
    pub fn with_fields(fields: Map<String, Value>) -> Self {
        let output_limit = LIMIT_FIELDS.iter().find_map(|key| fields.get(*key)?.as_u64());
        let (mut always, mut tool_fields) = (Vec::new(), String::new());
        for (key, value) in fields {
            let field = format!("{}:{value}", Value::from(key.as_str()));
            if TOOL_FIELDS.contains(&key.as_str()) {
                tool_fields = format!("{tool_fields},{field}");
            } else {
                always.push(field);
            }
        }
        Self { output_limit, fields: always.join(","), tool_fields, ..Self::default() }
    }

    /// Opens the request's object, and writes the fixed fields and the tools.
    pub fn begin(&self, prompt: &Prompt, write_tool: impl Fn(&mut Writer, &ToolSpec)) -> Writer {
        let mut out = Writer::with_capacity(self.fields.len() + estimated_size(prompt));
        out.raw("{").raw(&self.fields);
        if !prompt.tools.is_empty() {
            out.raw(&self.tool_fields).raw(r#","tools":["#);
            prompt.tools.iter().for_each(|tool| write_tool(&mut out, tool));
            out.raw("]");
        }
        out
    }
}

/// Enough that the buffer seldom has to grow.
fn estimated_size(prompt: &Prompt) -> usize {
    const FRAME: usize = 192;
    let tool = |tool: &ToolSpec| FRAME + tool.description.len() + tool.parameters.get().len();
    let message = |message: &Message| match message {
        Message::User { text, .. } => FRAME + text.len(),
        Message::Turn { parts, results, .. } => {
            parts.iter().map(|part| FRAME + prost::Message::encoded_len(part)).sum::<usize>()
                + results.iter().map(|result| result.text.len()).sum::<usize>()
        }
    };
    let bytes = FRAME
        + prompt.system.len()
        + prompt.tools.iter().map(|spec| tool(spec)).sum::<usize>()
        + prompt.messages.iter().map(|shared| message(shared)).sum::<usize>();
    bytes + bytes / 8
}

/// Writes the fields `name` and, if there is one, `description`.
pub(super) fn write_tool_name(out: &mut Writer, tool: &ToolSpec) {
    out.item(r#""name":"#).string(&tool.alias);
    if !tool.description.is_empty() {
        out.item(r#""description":"#).string(&tool.description);
    }
}

/// The words around a message's text and attachments, in one API.
pub(super) struct ContentForm {
    /// Opens a text item, up to its string.
    pub text: &'static str,
    /// These take a media type, and a file's name.
    pub write_image: fn(&mut Writer, &str, &Source),
    pub write_pdf: fn(&mut Writer, &str, &Source),
}

impl ContentForm {
    /// Writes at least one item into an open array.
    pub fn write(&self, out: &mut Writer, text: &str, images: &[pb::Attachment]) {
        if !is_blank(text) || images.is_empty() {
            self.write_text(out, or_nothing(text));
        }
        for pb::Attachment { media_type, source, name } in images {
            let declared =
                IMAGE_TYPES.into_iter().chain([PDF]).find(|it| it.eq_ignore_ascii_case(media_type));
            let readable = match source {
                Some(Source::Data(bytes)) => attachment::media_type(bytes).or(declared),
                _ => declared,
            };
            match (source, readable) {
                (Some(source), Some(PDF)) => (self.write_pdf)(
                    out,
                    if name.is_empty() { "document.pdf" } else { name },
                    source,
                ),
                (Some(source @ Source::Url(_)), _) => (self.write_image)(out, media_type, source),
                (Some(source), Some(known)) => (self.write_image)(out, known, source),
                // The provider would refuse it at this step and at every later one.
                _ => {
                    self.write_text(out, &format!("An attachment ({media_type}) cannot be shown."))
                }
            }
        }
    }

    /// Writes a plain string if there are no images, and otherwise an array.
    pub fn write_compact(&self, out: &mut Writer, text: &str, images: &[pb::Attachment]) {
        if images.is_empty() {
            out.string(or_nothing(text));
        } else {
            self.write(out.raw("["), text, images);
            out.raw("]");
        }
    }

    pub fn write_text(&self, out: &mut Writer, text: &str) {
        out.item(self.text).string(text).raw("}");
    }
}

/// Writes a file's URL, or its bytes as a data URL.
pub(super) fn write_file_url(out: &mut Writer, media_type: &str, source: &Source) {
    match source {
        Source::Data(bytes) => {
            out.raw("\"data:").escaped(media_type).raw(";base64,").base64(bytes).raw("\"")
        }
        Source::Url(url) => out.string(url),
    };
}

/// A turn up to its last text or call; providers refuse reasoning that leads to nothing.
pub(super) fn without_loose_ends(parts: &[pb::Part]) -> &[pb::Part] {
    let last = parts.iter().rposition(|part| match &part.kind {
        Some(Kind::Text(text)) => !is_blank(text),
        Some(Kind::ToolCall(_)) => true,
        Some(Kind::Reasoning(_)) | None => false,
    });
    &parts[..last.map_or(0, |last| last + 1)]
}

pub(super) fn is_blank(text: &str) -> bool {
    text.trim_start().is_empty()
}

pub(super) fn or_nothing(text: &str) -> &str {
    if is_blank(text) { NOTHING } else { text }
}

/// A part's provider data, if it has any of the expected shape.
pub(super) fn provider_data<'a, T: Deserialize<'a>>(part: &'a pb::Part) -> Option<T> {
    let json = Some(&part.provider_data_json).filter(|json| !json.is_empty())?;
    serde_json::from_str(json).ok()
}

/// A call of an earlier turn, as it goes on the wire.
pub(super) struct WireCall<'a> {
    pub id: Cow<'a, str>,
    pub name: Cow<'a, str>,
    pub arguments: &'a str,
    pub part: &'a pb::Part,
    pub result: &'a CallResult,
}

/// Gives each call of a prompt an id of its own. A choice depends only on earlier calls, so it
/// stays the same as the history grows, and so does the provider's cached prefix.
pub(super) struct CallIds<'a> {
    used: HashSet<Cow<'a, str>>,
    /// What this API allows in an id besides letters and digits.
    punctuation: &'static [u8],
    /// See `Quirks::nine_character_ids`.
    pub nine_characters: bool,
}

impl<'a> CallIds<'a> {
    /// What every provider accepts from us.
    const PORTABLE_BYTES: usize = 40;
    const PROVIDER_BYTES: usize = 128;

    pub fn new(prompt: &Prompt, punctuation: &'static [u8]) -> Self {
        let used = HashSet::with_capacity(prompt.messages.len());
        Self { used, punctuation, nine_characters: false }
    }

    /// A turn's calls, in order. `own` says that the model now addressed wrote the turn.
    pub fn calls(
        &mut self,
        parts: &'a [pb::Part],
        results: &'a [CallResult],
        own: bool,
    ) -> Vec<WireCall<'a>> {
        let calls = parts.iter().filter_map(|part| match &part.kind {
            Some(Kind::ToolCall(call)) => Some((part, call)),
            _ => None,
        });
        let wire = calls.zip(results).map(|((part, call), result)| WireCall {
            id: self.choose(call, own),
            name: crate::agent::alias::alias(&call.tool),
            arguments: if call.arguments_json.is_empty() { "{}" } else { &call.arguments_json },
            part,
            result,
        });
        wire.collect()
    }

    fn choose(&mut self, call: &'a pb::ToolCall, own: bool) -> Cow<'a, str> {
        let (theirs, ours) = (call.provider_call_id.as_str(), call.call_id.as_str());
        let nine = self.nine_characters;
        let fits = |id: &str| !nine || (id.len() == 9 && well_formed(id, 9, b""));
        if own
            && fits(theirs)
            && well_formed(theirs, Self::PROVIDER_BYTES, self.punctuation)
            && self.used.insert(theirs.into())
        {
            return theirs.into();
        }
        if fits(ours)
            && well_formed(ours, Self::PORTABLE_BYTES, b"_-")
            && self.used.insert(ours.into())
        {
            return ours.into();
        }
        let mut number = self.used.len();
        loop {
            let id = if nine { format!("c{number:08}") } else { format!("call_{number}") };
            if self.used.insert(id.clone().into()) {
                return id.into();
            }
            number += 1;
        }
    }
}

fn well_formed(id: &str, longest: usize, punctuation: &[u8]) -> bool {
    (1..=longest).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(&byte))
}
