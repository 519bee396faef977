//! Applies cures to a prompt. The log keeps everything.

use std::sync::Arc;

use fermata_proto::{self as pb, CureKind};
use prost::Message as _;
use ring::digest::{Context, SHA256};
use serde_json::value::RawValue;

use super::{find, image_subject, is_reasoning, of_kind, subject, texts};
use crate::agent::{
    attachment::noun,
    prompt::{Message, Prompt, READ_RESULT, ToolSpec},
};

const ANY_OBJECT: &str = r#"{"type":"object","properties":{},"additionalProperties":true}"#;

/// Gives the prompt's digest if its reasoning will be bound to it, and otherwise nothing.
/// `was_sent` knows the digests of earlier prompts. If `model` is known to refuse stale reasoning,
/// that is left out with no refusal first, and added to `cures`.
pub fn apply(
    prompt: &mut Prompt,
    cures: &mut Vec<pb::Cure>,
    model: &str,
    was_sent: impl Fn(&str) -> bool,
) -> String {
    for cure in cures.iter() {
        let covers = |it: &String| cure.subjects.is_empty() || cure.subjects.contains(it);
        match cure.kind() {
            CureKind::NoImages => leave_out_images(prompt, cure),
            CureKind::TextsLeftOut => {
                texts::leave_out(&mut prompt.messages, |text, _| covers(&text))
            }
            CureKind::NoReasoning => prompt.messages.iter_mut().for_each(|message| {
                leave_out_reasoning(message);
            }),
            CureKind::PlainSchemas => {
                prompt.tools.iter_mut().filter(|tool| covers(&tool.alias)).for_each(make_plain);
            }
            CureKind::ToolsLeftOut if cure.subjects.is_empty() => {
                let mut room = 0..room_for_own_tools(cure);
                prompt.tools.retain(|tool| tool.alias == READ_RESULT || room.next().is_some());
            }
            CureKind::ToolsLeftOut => prompt.tools.retain(|tool| !covers(&tool.alias)),
            // The window's are applied as the history is rendered, and stale reasoning below.
            CureKind::SmallerWindow
            | CureKind::TextHistory
            | CureKind::NoStaleReasoning
            | CureKind::Unspecified => {}
        }
    }
    let known = find(cures, CureKind::NoStaleReasoning).is_some();
    if !known && !binds_reasoning(model) {
        return String::new();
    }
    let (digest, any_stale) = leave_out_stale_reasoning(prompt, was_sent);
    if any_stale && !known {
        let reason = "this model refuses reasoning once anything before it has changed".to_owned();
        cures.push(pb::Cure { reason, ..of_kind(CureKind::NoStaleReasoning) });
    }
    digest
}

/// Claude models from version 5 on may bind a thinking block to the system prompt, the tools and the
/// messages before it. Earlier ones do not, and some of them need the last block back.
fn binds_reasoning(model: &str) -> bool {
    let version = model.split_once("claude").and_then(|(_, rest)| {
        rest.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse::<u32>().ok())
    });
    version.is_some_and(|version| version >= 5)
}

/// One place is kept for the built-in tool, so that the others stay the same when it appears.
pub(super) fn room_for_own_tools(cure: &pb::Cure) -> usize {
    (cure.limit as usize).saturating_sub(1)
}

fn leave_out_images(prompt: &mut Prompt, cure: &pb::Cure) {
    let mut spared = 0..cure.limit;
    let mut stays = |image: &pb::Attachment| match cure.subjects.is_empty() {
        true => spared.next().is_some(),
        false => !cure.subjects.contains(&image_subject(image)),
    };
    for message in prompt.messages.iter_mut().rev() {
        if message.contents().all(|(_, images)| images.is_empty()) {
            continue;
        }
        for (text, images) in Arc::make_mut(message).contents_mut().into_iter().rev() {
            let (before, what) = (images.len(), noun(images));
            images.retain(&mut stays);
            let note = format!("\n[An {what} is left out here: your provider refused it.]");
            text.push_str(&note.repeat(before - images.len()));
        }
    }
}

/// Makes the turn another model's, whose reasoning and signatures no API is sent. Gives whether it
/// had any.
fn leave_out_reasoning(message: &mut Arc<Message>) -> bool {
    let had = matches!(&**message, Message::Turn { parts, .. } if parts.iter().any(is_reasoning));
    if had && let Message::Turn { source, .. } = Arc::make_mut(message) {
        source.clear();
    }
    had
}

/// A turn keeps its reasoning if all that goes before it is the very prompt that it answered.
/// Gives the digest of the whole prompt, and whether any was left out.
fn leave_out_stale_reasoning(
    prompt: &mut Prompt,
    was_sent: impl Fn(&str) -> bool,
) -> (String, bool) {
    let mut so_far = Fingerprint(Context::new(&SHA256));
    so_far.add(prompt.system.as_bytes());
    for tool in &prompt.tools {
        for text in [&tool.alias, &tool.description, tool.parameters.get()] {
            so_far.add(text.as_bytes());
        }
    }
    let mut any_stale = false;
    for message in &mut prompt.messages {
        if matches!(**message, Message::Turn { .. }) && !was_sent(&so_far.digest()) {
            any_stale |= leave_out_reasoning(message);
        }
        if let Message::Turn { source, parts, .. } = &**message {
            so_far.add(source.as_bytes());
            parts.iter().for_each(|part| so_far.add(&part.encode_to_vec()));
        }
        for (text, images) in message.contents() {
            so_far.add(text.as_bytes());
            images.iter().for_each(|image| so_far.add(&image.encode_to_vec()));
        }
    }
    (so_far.digest(), any_stale)
}

struct Fingerprint(Context);

impl Fingerprint {
    fn add(&mut self, bytes: &[u8]) {
        self.0.update(&(bytes.len() as u64).to_le_bytes());
        self.0.update(bytes);
    }

    fn digest(&self) -> String {
        subject(self.0.clone().finish().as_ref())
    }
}

fn make_plain(tool: &mut Arc<ToolSpec>) {
    let ToolSpec { alias, description, parameters } = &**tool;
    if parameters.get() != ANY_OBJECT
        && let Ok(any_object) = RawValue::from_string(ANY_OBJECT.to_owned())
    {
        let description =
            format!("{description}\nIts arguments fit this JSON Schema: {parameters}");
        *tool = Arc::new(ToolSpec { alias: alias.clone(), description, parameters: any_object });
    }
}
