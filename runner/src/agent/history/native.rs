//! The history as structured messages, calls and results.

use std::sync::Arc;

use fermata_proto::{self as pb, Outcome, part};

use super::{
    Rendered,
    call::{PastCall, StoredResult, images_left_out},
    chars,
    images::images_chars,
    transcript::{Conversation, Entry, GO_ON, Turn, TurnPart},
    window::{Material, Piece, Size, Sizes, Source, gap_note},
};
use crate::agent::prompt::{CallResult, Message};

const NO_RESULT_YET: &str = "This call has no result yet. Do not repeat it.";
/// Some providers refuse an error with no text.
const SILENT_FAILURE: &str = "The call failed with no output.";

#[derive(Default)]
pub struct Renderer {
    sizes: Sizes,
    /// The messages of the last prompt. The next one mostly just adds to them.
    shown: Vec<(Piece, Option<Arc<Message>>)>,
}

impl Renderer {
    pub fn forget_from(&mut self, changed: usize) {
        self.sizes.forget_from(changed);
        let unchanged = self.shown.iter().take_while(|(piece, _)| match piece {
            Piece::Whole(entry) | Piece::Cut(entry) => *entry < changed,
            Piece::Gap(_) => true,
        });
        self.shown.truncate(unchanged.count());
    }

    pub fn measure(&mut self, source: Source, entries: usize) -> &Sizes {
        if source.cap != self.sizes.cap() {
            self.shown.clear();
        }
        self.sizes.update(source, entries, |entry| measure(source.conversation, entry, source.cap));
        &self.sizes
    }

    pub fn render(&mut self, source: Source, max_chars: usize) -> Rendered {
        let Source { conversation, cap, .. } = source;
        let entries = conversation.entries.len();
        self.measure(source, entries);

        let closing = (entries == 0 || conversation.ends_with_answer()).then_some(GO_ON);
        let frame_chars = chars(&conversation.system) + closing.map_or(0, chars);
        let page =
            Material { conversation, sizes: &self.sizes, entries, frame_chars, gap_chars: 0 };
        let layout = page.lay_out(max_chars);

        let same = self.shown.iter().zip(&layout.pieces).take_while(|((old, _), new)| old == *new);
        self.shown.truncate(same.count());
        let rest = &layout.pieces[self.shown.len()..];
        self.shown
            .extend(rest.iter().map(|&it| (it, message(conversation, it, cap).map(Arc::new))));

        let mut messages = Vec::with_capacity(layout.pieces.len() + 1);
        let summary = conversation.summary_note().filter(|_| layout.last_gap.is_some());
        for (index, (_, message)) in self.shown.iter().enumerate() {
            messages.extend(message.clone());
            let summary = summary.filter(|_| layout.last_gap == Some(index));
            messages.extend(summary.map(|text| Arc::new(note(text))));
        }
        messages.extend(closing.map(|text| Arc::new(note(text))));
        Rendered {
            system: Arc::clone(&conversation.system),
            messages,
            chars: layout.chars + summary.map_or(0, chars),
            dropped: layout.dropped,
            anything_cut: layout.pieces.iter().any(|piece| !matches!(piece, Piece::Whole(_))),
            minimal: layout.minimal,
        }
    }
}

fn measure(conversation: &Conversation, entry: usize, cap: usize) -> Size {
    let mut size = Size::default();
    match conversation.entry(entry) {
        Entry::User(user) => size.cut = chars(&user.text) + images_chars(&user.attachments),
        Entry::Filler(text) => size.cut = chars(text),
        Entry::Note(text) => size.cut = chars(text),
        Entry::Turn(turn) if turn.is_blank() => {}
        Entry::Turn(turn) => {
            for part in &turn.parts {
                match part {
                    TurnPart::Said(said) => {
                        if let Some(part::Kind::Text(text) | part::Kind::Reasoning(text)) =
                            &said.kind
                        {
                            size.cut += chars(text);
                        }
                    }
                    TurnPart::Call(call) => {
                        let call = &conversation.calls[*call];
                        let (whole, cut) = (whole_chars(call), cut_text(call, cap));
                        let cut = cut.map_or(whole, |text| chars(&text));
                        size.cut +=
                            chars(&call.asked.tool) + chars(&call.asked.arguments_json) + cut;
                        size.extra += whole - cut;
                    }
                }
            }
        }
    }
    size
}

fn message(conversation: &Conversation, piece: Piece, cap: usize) -> Option<Message> {
    let (entry, cap) = match piece {
        Piece::Whole(entry) => (entry, None),
        Piece::Cut(entry) => (entry, Some(cap)),
        Piece::Gap(entries) => return Some(note(&gap_note(entries))),
    };
    match conversation.entry(entry) {
        Entry::User(user) => {
            Some(Message::User { text: user.text.clone(), attachments: user.attachments.clone() })
        }
        Entry::Filler(text) => Some(note(text)),
        Entry::Note(text) => Some(note(text)),
        Entry::Turn(turn) => (!turn.is_blank()).then(|| turn_message(conversation, turn, cap)),
    }
}

fn note(text: &str) -> Message {
    Message::User { text: text.to_owned(), attachments: Vec::new() }
}

fn turn_message(conversation: &Conversation, turn: &Turn, cap: Option<usize>) -> Message {
    let parts = turn.parts.iter().map(|part| match part {
        TurnPart::Said(said) => said.clone(),
        TurnPart::Call(call) => {
            let call = &conversation.calls[*call];
            pb::Part {
                kind: Some(part::Kind::ToolCall(call.asked.clone())),
                provider_data_json: call.provider_data_json.clone(),
            }
        }
    });
    Message::Turn {
        source: turn.source.clone(),
        parts: parts.collect(),
        results: turn.calls().map(|call| result(&conversation.calls[call], cap)).collect(),
    }
}

fn result(call: &PastCall, cap: Option<usize>) -> CallResult {
    let is_error = call.result.as_ref().is_none_or(|result| result.outcome != Outcome::Ok);
    if let Some(text) = cap.and_then(|cap| cut_text(call, cap)) {
        return CallResult { text, attachments: Vec::new(), is_error };
    }
    let (body, images) = body(call);
    CallResult { text: preface(call) + body, attachments: images.to_vec(), is_error }
}

fn body(call: &PastCall) -> (&str, &[pb::Attachment]) {
    match &call.result {
        None => (NO_RESULT_YET, &[]),
        Some(StoredResult { outcome: Outcome::Error, chars: 0, attachments, .. }) => {
            (SILENT_FAILURE, attachments)
        }
        Some(result) => (&result.text, &result.attachments),
    }
}

/// The turn keeps the model's own arguments, which a signature may cover, so edits are told here.
fn preface(call: &PastCall) -> String {
    let mut preface: String = call.notes().flat_map(|note| [note, "\n"]).collect();
    if let Some(edited) = &call.edited {
        let verb = if call.started { "It ran with" } else { "They became" };
        preface += &format!("[{verb}: {edited}]\n");
    }
    preface
}

fn whole_chars(call: &PastCall) -> usize {
    let (text, images) = call.result.as_ref().map_or((0, 0), |it| (it.chars, it.image_chars));
    // A result with no text may have a stand-in.
    chars(&preface(call)) + images + if text == 0 { chars(body(call).0) } else { text }
}

/// The result cut and without its images, unless that would save nothing.
fn cut_text(call: &PastCall, cap: usize) -> Option<String> {
    let result = call.result.as_ref()?;
    let (kept, ending) = call.excerpt(result, cap);
    let images = images_left_out(&result.attachments);
    if ending.is_none() && images.is_none() {
        return None;
    }
    let lines = [images.as_deref(), Some(kept), ending.as_deref()];
    let text = preface(call) + &lines.into_iter().flatten().collect::<Vec<_>>().join("\n");
    (chars(&text) < whole_chars(call)).then_some(text)
}
