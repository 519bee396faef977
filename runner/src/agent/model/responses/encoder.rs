//! Writes a Responses request.

use fermata_proto::{self as pb, attachment::Source, part::Kind};

use super::Data;
use crate::agent::{
    attachment::PDF,
    model::{
        json::Writer,
        request::{
            CallIds, ContentForm, Settings, WireCall, is_blank, provider_data, without_loose_ends,
            write_file_url, write_tool_name,
        },
    },
    prompt::{Message, Prompt},
};

const CONTENT: ContentForm = ContentForm {
    text: r#"{"type":"input_text","text":"#,
    write_image: |out, media_type, source| {
        out.item(r#"{"type":"input_image","detail":"auto","image_url":"#);
        write_file_url(out, media_type, source);
        out.raw("}");
    },
    write_pdf: |out, name, source| {
        out.item(r#"{"type":"input_file""#);
        match source {
            Source::Url(_) => out.item(r#""file_url":"#),
            Source::Data(_) => out.item(r#""filename":"#).string(name).item(r#""file_data":"#),
        };
        write_file_url(out, PDF, source);
        out.raw("}");
    },
};

pub(in crate::agent::model) fn request(settings: &Settings, prompt: &Prompt) -> Vec<u8> {
    let mut out = settings.begin(prompt, |out, tool| {
        // Strict mode would make optional arguments required.
        write_tool_name(out.item(r#"{"type":"function","strict":false"#), tool);
        out.item(r#""parameters":"#).raw(tool.parameters.get()).raw("}");
    });
    if !is_blank(&prompt.system) {
        out.item(r#""instructions":"#).string(&prompt.system);
    }
    out.item(r#""input":["#);
    let mut ids = CallIds::new(prompt, b"_-.:");
    for message in &prompt.messages {
        match &**message {
            Message::User { text, attachments } => {
                out.item(r#"{"type":"message","role":"user","content":"#);
                CONTENT.write_compact(&mut out, text, attachments);
                out.raw("}");
            }
            Message::Turn { source, parts, results } => {
                let own = *source == settings.source;
                let calls = ids.calls(parts, results, own);
                write_turn(&mut out, settings, without_loose_ends(parts), &calls, own);
                for WireCall { id, result, .. } in &calls {
                    out.item(r#"{"type":"function_call_output","call_id":"#).string(id);
                    out.item(r#""output":"#);
                    CONTENT.write_compact(&mut out, &result.text, &result.attachments);
                    out.raw("}");
                }
            }
        }
    }
    out.raw("]}").finish()
}

/// Texts and calls go without their item ids, which would refer to items that were never stored.
fn write_turn(
    out: &mut Writer,
    settings: &Settings,
    parts: &[pb::Part],
    calls: &[WireCall<'_>],
    own: bool,
) {
    let mut unwritten = calls.iter();
    for part in parts {
        match (&part.kind, provider_data(part).filter(|_| own)) {
            (Some(Kind::Text(text)), data) if !is_blank(text) => {
                out.item(r#"{"type":"message","role":"assistant","content":"#).string(text);
                if let Some(Data::Phase(phase)) = data {
                    out.item(r#""phase":"#).string(&phase);
                }
                out.raw("}");
            }
            (Some(Kind::Reasoning(_)), Some(Data::Item(item))) if settings.send_reasoning => {
                out.item(item.get());
            }
            (Some(Kind::ToolCall(_)), _) if let Some(call) = unwritten.next() => {
                out.item(r#"{"type":"function_call","call_id":"#).string(&call.id);
                out.item(r#""name":"#).string(&call.name);
                out.item(r#""arguments":"#).string(call.arguments).raw("}");
            }
            _ => {}
        }
    }
}
