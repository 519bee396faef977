//! Writes a Chat Completions request.

use std::borrow::Cow;

use fermata_proto::{self as pb, part::Kind};

use super::{Data, ReasoningField};
use crate::agent::{
    attachment::{PDF, noun},
    model::{
        json::Writer,
        request::{
            CallIds, ContentForm, Settings, WireCall, is_blank, or_nothing, provider_data,
            write_file_url, write_tool_name,
        },
        think,
    },
    prompt::{Message, Prompt},
};

const CONTENT: ContentForm = ContentForm {
    text: r#"{"type":"text","text":"#,
    write_image: |out, media_type, source| {
        write_file_url(out.item(r#"{"type":"image_url","image_url":{"url":"#), media_type, source);
        out.raw("}}");
    },
    write_pdf: |out, name, source| {
        out.item(r#"{"type":"file","file":{"filename":"#).string(name);
        write_file_url(out.raw(r#","file_data":"#), PDF, source);
        out.raw("}}");
    },
};

/// The text and images of neighbouring user messages. They go as one message, since the chat
/// templates of many open models insist that roles alternate.
type UserRun<'a> = Vec<(Cow<'a, str>, &'a [pb::Attachment])>;

pub(in crate::agent::model) fn request(settings: &Settings, prompt: &Prompt) -> Vec<u8> {
    let mut out = settings.begin(prompt, |out, tool| {
        write_tool_name(out.item(r#"{"type":"function","function":{"#), tool);
        out.item(r#""parameters":"#).raw(tool.parameters.get()).raw("}}");
    });
    out.item(r#""messages":["#);
    if !is_blank(&prompt.system) {
        out.item(r#"{"role":"system","content":"#).string(&prompt.system).raw("}");
    }
    let quirks = &settings.quirks;
    let mut ids = CallIds::new(prompt, b"_-.:");
    ids.nine_characters = quirks.nine_character_ids;
    let mut users = UserRun::new();
    // What the model must say before the next user message.
    let mut bridge = None;
    for message in &prompt.messages {
        match &**message {
            Message::User { text, attachments } => users.push((text.into(), attachments)),
            Message::Turn { source, parts, results } => {
                let own = *source == settings.source;
                let calls = ids.calls(parts, results, own);
                if calls.is_empty() && texts(parts).all(is_blank) {
                    continue;
                }
                write_users(&mut out, bridge, &mut users);
                write_turn(&mut out, settings, parts, &calls, own);
                write_results(&mut out, &calls, &mut users);
                bridge = quirks.after_results.filter(|_| !calls.is_empty());
            }
        }
    }
    write_users(&mut out, bridge, &mut users);
    out.raw("]}").finish()
}

fn texts(parts: &[pb::Part]) -> impl Iterator<Item = &str> {
    parts.iter().filter_map(|part| match &part.kind {
        Some(Kind::Text(text)) if !text.is_empty() => Some(text.as_str()),
        _ => None,
    })
}

fn write_paragraphs<'a>(out: &mut Writer, paragraphs: impl Iterator<Item = &'a str>) {
    out.raw("\"");
    for (index, paragraph) in paragraphs.enumerate() {
        out.raw(if index == 0 { "" } else { "\\n\\n" }).escaped(paragraph);
    }
    out.raw("\"");
}

fn write_users(out: &mut Writer, bridge: Option<&str>, users: &mut UserRun<'_>) {
    if users.is_empty() {
        return;
    }
    if let Some(text) = bridge {
        out.item(r#"{"role":"assistant","content":"#).string(text).raw("}");
    }
    out.item(r#"{"role":"user","content":"#);
    if users.iter().all(|(_, images)| images.is_empty()) {
        write_paragraphs(out, users.iter().map(|(text, _)| or_nothing(text)));
    } else {
        out.raw("[");
        users.iter().for_each(|(text, images)| CONTENT.write(out, text, images));
        out.raw("]");
    }
    out.raw("}");
    users.clear();
}

fn write_turn(
    out: &mut Writer,
    settings: &Settings,
    parts: &[pb::Part],
    calls: &[WireCall<'_>],
    own: bool,
) {
    let replay = own && settings.send_reasoning;
    let reasoning = parts.iter().filter(|_| replay).filter_map(|part| match &part.kind {
        Some(Kind::Reasoning(text)) => Some((text.as_str(), provider_data(part)?)),
        _ => None,
    });
    let reasoning: Vec<(&str, Data<'_>)> = reasoning.collect();
    write_content(out.item(r#"{"role":"assistant","content":"#), parts, &reasoning);
    reasoning.iter().for_each(|(text, data)| write_reasoning(out, text, data));
    if let Some(stand_in) = settings.quirks.reasoning_stand_in
        && !reasoning.iter().any(|(_, data)| data.field == Some(ReasoningField::ReasoningContent))
    {
        out.item(r#""reasoning_content":"#).string(stand_in);
    }
    if !calls.is_empty() {
        out.item(r#""tool_calls":["#);
        for (index, call) in calls.iter().enumerate() {
            out.item(r#"{"id":"#).string(&call.id);
            out.raw(r#","type":"function","function":{"name":"#).string(&call.name);
            out.raw(r#","arguments":"#).string(call.arguments).raw("}");
            let data = provider_data::<Data<'_>>(call.part).filter(|_| replay);
            let signature = data.and_then(|data| data.extra_content).map(|extra| extra.get());
            let stand_in = settings.quirks.signature_stand_in.filter(|_| index == 0);
            if let Some(extra) = signature.or(stand_in) {
                out.item(r#""extra_content":"#).raw(extra);
            }
            out.raw("}");
        }
        out.raw("]");
    }
    out.raw("}");
}

/// Writes a turn's text, after the reasoning that came as part of it.
fn write_content(out: &mut Writer, parts: &[pb::Part], reasoning: &[(&str, Data<'_>)]) {
    let came_in = |field| reasoning.iter().find(|(_, data)| data.field == Some(field));
    let silent = texts(parts).all(is_blank);
    if let Some((thought, data)) = came_in(ReasoningField::Content) {
        CONTENT.write_text(out.raw(r#"[{"type":"thinking","thinking":["#), thought);
        out.raw("]");
        if let Some(signature) = &data.signature {
            out.item(r#""signature":"#).string(signature);
        }
        out.raw("}");
        texts(parts).filter(|_| !silent).for_each(|text| CONTENT.write_text(out, text));
        out.raw("]");
    } else if let Some((thought, _)) = came_in(ReasoningField::Tags) {
        let tagged = format!("{}\n{thought}\n{}", think::OPEN, think::CLOSE);
        write_paragraphs(out, [tagged.as_str()].into_iter().chain(texts(parts)));
    } else if silent {
        out.raw("null");
    } else {
        write_paragraphs(out, texts(parts));
    }
}

/// Writes the reasoning that came in fields of its own.
fn write_reasoning(out: &mut Writer, text: &str, data: &Data<'_>) {
    let key = match data.field {
        Some(ReasoningField::ReasoningContent) => Some(r#""reasoning_content":"#),
        Some(ReasoningField::Reasoning) => Some(r#""reasoning":"#),
        Some(ReasoningField::Content | ReasoningField::Tags) | None => None,
    };
    if let Some(key) = key {
        out.item(key).string(text);
    }
    if let Some(details) = data.reasoning_details {
        out.item(r#""reasoning_details":"#).raw(details.get());
    }
    if let Some(extra) = data.extra_content {
        out.item(r#""extra_content":"#).raw(extra.get());
    }
}

/// A tool message holds only text, and nothing may stand between two of them, so images go into
/// the next user message.
fn write_results<'a>(out: &mut Writer, calls: &[WireCall<'a>], users: &mut UserRun<'a>) {
    for WireCall { id, name, result, .. } in calls {
        let has_images = !result.attachments.is_empty();
        let only_images = has_images && is_blank(&result.text);
        let (follow, what) = match noun(&result.attachments) {
            "image" => ("(images follow)", "Images"),
            _ => ("(files follow)", "Files"),
        };
        let text = if only_images { follow } else { or_nothing(&result.text) };
        out.item(r#"{"role":"tool","tool_call_id":"#).string(id);
        out.raw(r#","content":"#).string(text).raw("}");
        if has_images {
            let label = format!("{what} returned by the tool {name} (call {id}):");
            users.push((label.into(), &result.attachments));
        }
    }
}
