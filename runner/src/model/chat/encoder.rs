//! Writes a Chat Completions request.

use fermata_proto::{self as pb, part::Kind};

use super::{Data, ReasoningField};
use crate::{
    model::{
        json::Writer,
        request::{
            CallIds, ContentForm, Settings, Vendor, WireCall, is_blank, or_nothing, provider_data,
            write_image_url, write_tool_name,
        },
    },
    prompt::{Message, Prompt},
};

/// What Gemini takes in place of a signature, for a call that it did not write.
const UNSIGNED: &str = r#"{"google":{"thought_signature":"skip_thought_signature_validator"}}"#;

const CONTENT: ContentForm = ContentForm {
    text: r#"{"type":"text","text":"#,
    write_image: |out, media_type, source| {
        write_image_url(out.item(r#"{"type":"image_url","image_url":{"url":"#), media_type, source);
        out.raw("}}");
    },
};

/// The text and images of neighbouring user messages. They go as one message, since the chat
/// templates of many open models insist that roles alternate.
type UserRun<'a> = Vec<(&'a str, &'a [pb::Attachment])>;

pub(in crate::model) fn request(settings: &Settings, prompt: &Prompt) -> Vec<u8> {
    let mut out = settings.begin(prompt, |out, tool| {
        write_tool_name(out.item(r#"{"type":"function","function":{"#), tool);
        out.item(r#""parameters":"#).raw(tool.parameters.get()).raw("}}");
    });
    out.item(r#""messages":["#);
    if !is_blank(&prompt.system) {
        out.item(r#"{"role":"system","content":"#).string(&prompt.system).raw("}");
    }
    let mut ids = CallIds::new(prompt, b"_-.:");
    let mut users = UserRun::new();
    for message in &prompt.messages {
        match &**message {
            Message::User { text, attachments } => users.push((text, attachments)),
            Message::Turn { source, parts, results } => {
                let own = *source == settings.source;
                let calls = ids.calls(parts, results, own);
                if calls.is_empty() && texts(parts).all(is_blank) {
                    continue;
                }
                write_users(&mut out, &mut users);
                write_turn(&mut out, settings, parts, &calls, own);
                write_results(&mut out, &calls);
            }
        }
    }
    write_users(&mut out, &mut users);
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

fn write_users(out: &mut Writer, users: &mut UserRun<'_>) {
    if users.is_empty() {
        return;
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
    out.item(r#"{"role":"assistant","content":"#);
    if texts(parts).all(is_blank) {
        out.raw("null");
    } else {
        write_paragraphs(out, texts(parts));
    }
    let replay = own && settings.send_reasoning;
    let reasoned = replay && write_reasoning(out, parts);
    // In thinking mode, once tools are in use, DeepSeek refuses a turn that lacks the field.
    if settings.vendor == Vendor::DeepSeek && !reasoned {
        out.item(r#""reasoning_content":"""#);
    }
    if !calls.is_empty() {
        out.item(r#""tool_calls":["#);
        for (index, call) in calls.iter().enumerate() {
            out.item(r#"{"id":"#).string(&call.id);
            out.raw(r#","type":"function","function":{"name":"#).string(&call.name);
            out.raw(r#","arguments":"#).string(call.arguments).raw("}");
            let data = provider_data::<Data<'_>>(call.part).filter(|_| replay);
            let signature = data.and_then(|data| data.extra_content).map(|extra| extra.get());
            let stand_in = (settings.vendor == Vendor::Gemini && index == 0).then_some(UNSIGNED);
            if let Some(extra) = signature.or(stand_in) {
                out.item(r#""extra_content":"#).raw(extra);
            }
            out.raw("}");
        }
        out.raw("]");
    }
    out.raw("}");
}

/// Says whether there was reasoning text to write.
fn write_reasoning(out: &mut Writer, parts: &[pb::Part]) -> bool {
    let found = parts.iter().find_map(|part| match &part.kind {
        Some(Kind::Reasoning(text)) => Some((text, provider_data::<Data<'_>>(part)?)),
        _ => None,
    });
    let Some((text, data)) = found else { return false };
    if let Some(field) = data.field {
        out.item(match field {
            ReasoningField::ReasoningContent => r#""reasoning_content":"#,
            ReasoningField::Reasoning => r#""reasoning":"#,
        });
        out.string(text);
    }
    if let Some(details) = data.reasoning_details {
        out.item(r#""reasoning_details":"#).raw(details.get());
    }
    if let Some(extra) = data.extra_content {
        out.item(r#""extra_content":"#).raw(extra.get());
    }
    data.field.is_some()
}

fn write_results(out: &mut Writer, calls: &[WireCall<'_>]) {
    for WireCall { id, result, .. } in calls {
        let only_images = is_blank(&result.text) && !result.attachments.is_empty();
        let text = if only_images { "(images follow)" } else { or_nothing(&result.text) };
        out.item(r#"{"role":"tool","tool_call_id":"#).string(id);
        out.raw(r#","content":"#).string(text).raw("}");
    }
    // A tool message holds only text, and nothing may stand between two of them.
    let mut with_images =
        calls.iter().filter(|call| !call.result.attachments.is_empty()).peekable();
    if with_images.peek().is_some() {
        out.item(r#"{"role":"user","content":["#);
        for WireCall { id, name, result, .. } in with_images {
            let label = format!("Images returned by the tool {name} (call {id}):");
            CONTENT.write(out, &label, &result.attachments);
        }
        out.raw("]}");
    }
}
