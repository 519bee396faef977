//! Chooses the smallest cure for a refused prompt. Each choice takes something out of that prompt,
//! so a step runs out of choices.

use std::sync::Arc;

use fermata_proto::{self as pb, CureKind};

use super::{
    MAX_SUBJECTS, image_subject, is_reasoning, of_kind,
    texts::{self, Origin},
};
use crate::agent::{
    model::Culprit,
    prompt::{Message, Prompt, READ_RESULT},
};

/// OpenAI's, Groq's and DeepSeek's limit.
const USUAL_TOOL_LIMIT: usize = 128;
/// A provider names one schema at a time. After this many, all are made plain at once.
const SCHEMAS_ONE_BY_ONE: usize = 4;
/// After this many images were refused and none was taken, the model is taken to see none.
const IMAGES_ONE_BY_ONE: usize = 2;
/// How far back in a history that goes as text a refused passage is looked for.
const NEWEST_PASSAGES: usize = 8;

/// For a refusal whose `words` point at a part of the prompt. `cures` are those that it was sent with.
pub fn for_culprit(
    culprit: Culprit,
    words: &str,
    prompt: &Prompt,
    cures: &[pb::Cure],
) -> Option<pb::Cure> {
    let all_images = images(&prompt.messages);
    let keeping = |kind, limit: usize| pb::Cure { limit: limit as u64, ..of_kind(kind) };
    match culprit {
        Culprit::AnyImage | Culprit::ImageCount | Culprit::OneImage if all_images.is_empty() => {
            None
        }
        Culprit::AnyImage => Some(keeping(CureKind::NoImages, 0)),
        Culprit::ImageCount => Some(keeping(CureKind::NoImages, all_images.len() / 2)),
        Culprit::OneImage => {
            let named = cures.iter().filter(|cure| cure.kind() == CureKind::NoImages);
            let refused: usize = named.map(|cure| cure.subjects.len()).sum();
            let new = images(unanswered(prompt));
            let none_taken = new.len() == all_images.len();
            let suspects = if new.is_empty() { all_images } else { new };
            let too_many = refused + suspects.len() > MAX_SUBJECTS;
            Some(match too_many || (none_taken && refused >= IMAGES_ONE_BY_ONE) {
                true => of_kind(CureKind::NoImages),
                false => these_images(suspects),
            })
        }
        Culprit::Reasoning => less_reasoning(prompt, cures),
        Culprit::Schema => simpler_tool(words, prompt, cures),
        Culprit::ToolCount => match prompt.tools.len() {
            0 | 1 => None,
            count if count > USUAL_TOOL_LIMIT => {
                Some(keeping(CureKind::ToolsLeftOut, USUAL_TOOL_LIMIT))
            }
            count => Some(keeping(CureKind::ToolsLeftOut, count / 2)),
        }
        .map(|cure| naming_the_surplus(cure, prompt)),
        Culprit::Structure => has_turns(prompt).then(|| of_kind(CureKind::TextHistory)),
        Culprit::Content => new_texts(prompt),
        Culprit::Unknown => None,
    }
}

/// For a refusal that says nothing of use. What the provider has not yet accepted is suspected first.
pub fn guess(prompt: &Prompt, cures: &[pb::Cure]) -> Option<pb::Cure> {
    let new_images = images(unanswered(prompt));
    // A second refusal of new images means that the model takes none.
    let first_time = super::find(cures, CureKind::NoImages).is_none();
    (first_time && !new_images.is_empty())
        .then(|| these_images(new_images.clone()))
        .or_else(|| (!new_images.is_empty()).then(|| of_kind(CureKind::NoImages)))
        .or_else(|| less_reasoning(prompt, cures))
        .or_else(|| for_culprit(Culprit::AnyImage, "", prompt, cures))
        .or_else(|| for_culprit(Culprit::Structure, "", prompt, cures))
}

/// For a step that has run out of guesses. Gemini says no more than this of a schema that it dislikes.
pub fn last_resort(words: &str, prompt: &Prompt, cures: &[pb::Cure]) -> Option<pb::Cure> {
    words.contains("invalid argument").then(|| simpler_tool("", prompt, cures))?
}

fn has_turns(prompt: &Prompt) -> bool {
    prompt.messages.iter().any(|message| matches!(**message, Message::Turn { .. }))
}

/// The model's last turn, for its results, and what follows it.
fn unanswered(prompt: &Prompt) -> &[Arc<Message>] {
    let last_turn = prompt.messages.iter().rposition(|it| matches!(**it, Message::Turn { .. }));
    &prompt.messages[last_turn.unwrap_or(0)..]
}

fn images(messages: &[Arc<Message>]) -> Vec<&pb::Attachment> {
    messages.iter().flat_map(|message| message.contents()).flat_map(|(_, images)| images).collect()
}

fn these_images(images: Vec<&pb::Attachment>) -> pb::Cure {
    let subjects = images.into_iter().map(image_subject).collect();
    naming(CureKind::NoImages, subjects).unwrap_or_else(|| of_kind(CureKind::NoImages))
}

fn naming(kind: CureKind, subjects: Vec<String>) -> Option<pb::Cure> {
    (1..=MAX_SUBJECTS).contains(&subjects.len()).then(|| pb::Cure { subjects, ..of_kind(kind) })
}

/// New results and the messages of runs that failed; then what the model last said.
fn new_texts(prompt: &Prompt) -> Option<pb::Cure> {
    let mut found = Vec::new();
    texts::leave_out(&mut unanswered(prompt).to_vec(), |subject, origin| {
        found.push((subject, origin));
        false
    });
    let from = |origin| found.iter().filter(move |it| it.1 == origin).map(|it| it.0.clone());
    let cure = |subjects: Vec<String>, most| {
        let present = subjects.into_iter().filter(|subject| !subject.is_empty());
        naming(CureKind::TextsLeftOut, present.take(most).collect())
    };
    // Newest first, and each time as many as are out already.
    let passages: Vec<_> = from(Origin::Replay).rev().take(NEWEST_PASSAGES).collect();
    let out = passages.iter().filter(|subject| subject.is_empty()).count();
    cure(from(Origin::Outside).collect(), usize::MAX)
        .or_else(|| cure(from(Origin::Model).collect(), usize::MAX))
        .or_else(|| cure(passages, out.max(1)))
}

fn less_reasoning(prompt: &Prompt, cures: &[pb::Cure]) -> Option<pb::Cure> {
    let sent = prompt.messages.iter().any(|message| match &**message {
        Message::Turn { source, parts, .. } => !source.is_empty() && parts.iter().any(is_reasoning),
        Message::User { .. } => false,
    });
    sent.then(|| match super::find(cures, CureKind::NoStaleReasoning) {
        Some(_) => of_kind(CureKind::NoReasoning),
        None => of_kind(CureKind::NoStaleReasoning),
    })
}

/// A plain schema for the tool that was named; if it has one already, the tool is left out.
fn simpler_tool(words: &str, prompt: &Prompt, cures: &[pb::Cure]) -> Option<pb::Cure> {
    let named = |kind| cures.iter().filter(move |cure| cure.kind() == kind);
    let count = |kind| named(kind).map(|cure| cure.subjects.len()).sum::<usize>();
    let all_plain = named(CureKind::PlainSchemas).any(|cure| cure.subjects.is_empty());
    let is_plain = |tool: &String| {
        all_plain || named(CureKind::PlainSchemas).any(|cure| cure.subjects.contains(tool))
    };
    match tool_named(words, prompt) {
        Some(tool) if is_plain(&tool) => naming(CureKind::ToolsLeftOut, vec![tool])
            .filter(|_| count(CureKind::ToolsLeftOut) < MAX_SUBJECTS),
        Some(tool) if count(CureKind::PlainSchemas) < SCHEMAS_ONE_BY_ONE => {
            naming(CureKind::PlainSchemas, vec![tool])
        }
        _ => (!all_plain && !prompt.tools.is_empty()).then(|| of_kind(CureKind::PlainSchemas)),
    }
}

/// By its place in the request, or else by its name in quotes.
fn tool_named(words: &str, prompt: &Prompt) -> Option<String> {
    // Gemini's come first, since they all lie within its `tools[0]`.
    let place = ["function_declarations[", "tools[", "tools."].iter().find_map(|before| {
        let digits = words.split_once(before)?.1.split(|c: char| !c.is_ascii_digit()).next()?;
        digits.parse::<usize>().ok()
    });
    let quoted = || {
        let mut quotes = words.split(['\'', '"', '`']).skip(1);
        quotes.find_map(|quote| prompt.tools.iter().find(|tool| tool.alias == quote))
    };
    place.and_then(|place| prompt.tools.get(place)).or_else(quoted).map(|tool| tool.alias.clone())
}

fn naming_the_surplus(cure: pb::Cure, prompt: &Prompt) -> pb::Cure {
    let own = prompt.tools.iter().map(|tool| tool.alias.as_str()).filter(|it| *it != READ_RESULT);
    let surplus: Vec<_> = own.skip(super::apply::room_for_own_tools(&cure)).collect();
    pb::Cure { reason: format!("left out: {}", surplus.join(", ")), ..cure }
}
