//! Writes a Messages request.

use fermata_proto::{self as pb, attachment::Source, part::Kind};

use super::Seal;
use crate::agent::{
    attachment::PDF,
    model::{
        json::Writer,
        request::{
            CallIds, ContentForm, Settings, WireCall, is_blank, provider_data, without_loose_ends,
            write_tool_name,
        },
    },
    prompt::{Message, Prompt},
};

const CONTENT: ContentForm = ContentForm {
    text: r#"{"type":"text","text":"#,
    write_image: |out, media_type, source| {
        write_source(out.item(r#"{"type":"image""#), media_type, source)
    },
    write_pdf: |out, name, source| {
        write_source(out.item(r#"{"type":"document","title":"#).string(name), PDF, source)
    },
};

pub(in crate::agent::model) fn request(settings: &Settings, prompt: &Prompt) -> Vec<u8> {
    let out = settings.begin(prompt, |out, tool| {
        write_tool_name(out.item("{"), tool);
        out.item(r#""input_schema":"#).raw(tool.parameters.get()).raw("}");
    });
    let mut request = Request { out, role: None, caching: settings.prompt_caching };
    if !is_blank(&prompt.system) {
        CONTENT.write_text(request.out.item(r#""system":["#), &prompt.system);
        request.mark_for_caching().raw("]");
    }
    request.out.item(r#""messages":["#);
    let last_turn = prompt.messages.iter().rposition(|m| matches!(**m, Message::Turn { .. }));
    let mut ids = CallIds::new(prompt, b"_-");
    for (position, message) in prompt.messages.iter().enumerate() {
        match &**message {
            Message::User { text, attachments } => {
                CONTENT.write(request.speak(Role::User), text, attachments);
            }
            Message::Turn { source, parts, results } => {
                // The previous request ended here. Anthropic looks only some twenty blocks back
                // from a mark, and a turn with many calls is longer than that.
                if Some(position) == last_turn && request.role == Some(Role::User) {
                    request.mark_for_caching();
                }
                let own = *source == settings.source;
                let calls = ids.calls(parts, results, own);
                request.turn(without_loose_ends(parts), &calls, own && settings.send_reasoning);
                calls.iter().for_each(|call| request.result(call));
            }
        }
    }
    // A last word by the model would be taken as the start of its answer, which newer models refuse.
    if request.role != Some(Role::User) {
        CONTENT.write_text(request.speak(Role::User), "(continue)");
    }
    request.mark_for_caching().raw("]}]}").finish()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    User,
    Assistant,
}

struct Request {
    out: Writer,
    /// Whose message is open.
    role: Option<Role>,
    caching: bool,
}

impl Request {
    /// Makes room for one more block. Neighbouring blocks of one role share a message.
    fn speak(&mut self, role: Role) -> &mut Writer {
        match self.role.replace(role) {
            Some(open) if open == role => return &mut self.out,
            Some(_) => self.out.raw("]}"),
            None => &mut self.out,
        }
        .item(match role {
            Role::User => r#"{"role":"user","content":["#,
            Role::Assistant => r#"{"role":"assistant","content":["#,
        })
    }

    /// Marks the block that was written last.
    fn mark_for_caching(&mut self) -> &mut Writer {
        if self.caching {
            self.out.reopen().item(r#""cache_control":{"type":"ephemeral"}}"#);
        }
        &mut self.out
    }

    fn turn(&mut self, parts: &[pb::Part], calls: &[WireCall<'_>], replay: bool) {
        let mut unwritten = calls.iter();
        for part in parts {
            match &part.kind {
                Some(Kind::Text(text)) if !is_blank(text) => {
                    CONTENT.write_text(self.speak(Role::Assistant), text);
                }
                Some(Kind::Reasoning(text)) if replay => match provider_data(part) {
                    Some(Seal::Signature(seal))
                        if !seal.is_empty() || !(calls.is_empty() || is_blank(text)) =>
                    {
                        let out = self.speak(Role::Assistant);
                        out.item(r#"{"type":"thinking","thinking":"#).string(text);
                        out.item(r#""signature":"#).string(&seal).raw("}");
                    }
                    Some(Seal::Redacted(data)) => {
                        let out = self.speak(Role::Assistant);
                        out.item(r#"{"type":"redacted_thinking","data":"#).string(&data).raw("}");
                    }
                    _ => {}
                },
                Some(Kind::ToolCall(_)) if let Some(call) = unwritten.next() => {
                    let out = self.speak(Role::Assistant);
                    out.item(r#"{"type":"tool_use","id":"#).string(&call.id);
                    out.item(r#""name":"#).string(&call.name);
                    out.item(r#""input":"#).raw(call.arguments).raw("}");
                }
                _ => {}
            }
        }
    }

    fn result(&mut self, WireCall { id, result, .. }: &WireCall<'_>) {
        let out = self.speak(Role::User);
        out.item(r#"{"type":"tool_result","tool_use_id":"#).string(id);
        if result.is_error {
            out.item(r#""is_error":true"#);
        }
        CONTENT.write_compact(out.item(r#""content":"#), &result.text, &result.attachments);
        out.raw("}");
    }
}

/// Ends the open block with its `source`.
fn write_source(out: &mut Writer, media_type: &str, source: &Source) {
    const INLINE: &str = r#""type":"base64","media_type":"#;
    out.raw(r#","source":{"#);
    match source {
        Source::Data(bytes) => {
            out.raw(INLINE).string(media_type).raw(r#","data":""#).base64(bytes).raw("\"")
        }
        Source::Url(url) => {
            match url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,")) {
                Some((media_type, data)) => {
                    out.raw(INLINE).string(media_type).raw(r#","data":"#).string(data)
                }
                None => out.raw(r#""type":"url","url":"#).string(url),
            }
        }
    }
    .raw("}}");
}
