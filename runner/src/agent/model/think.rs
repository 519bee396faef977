//! Takes `<think>…</think>` off the start of an answer, for servers that leave it in the text.
//!
//! A tag anywhere else is part of the answer.

use fermata_proto::{self as pb, part::Kind};

use super::Channel;

pub(super) const OPEN: &str = "<think>";
pub(super) const CLOSE: &str = "</think>";
/// The provider data of reasoning that came in tags. This is a stored format.
pub(super) const IN_TAGS: &str = r#"{"field":"tags"}"#;
/// How much white space may come before the opening tag.
const LEADING_SPACE_BYTES: usize = 64;

/// Sorts text into reasoning and answer as it arrives, however it is cut.
#[derive(Default)]
pub(super) struct Splitter {
    state: State,
    /// Text that may turn out to be part of a tag.
    held: String,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Start,
    Inside,
    /// In the white space after the closing tag.
    After,
    Answer,
}

impl Splitter {
    pub fn push(&mut self, piece: &str, out: &mut impl FnMut(Channel, &str)) {
        if self.state == State::Answer {
            return emit(out, Channel::Text, piece);
        }
        let text = std::mem::take(&mut self.held) + piece;
        let mut rest = text.as_str();
        if self.state == State::Start {
            let tag = rest.trim_start();
            self.state = match tag.strip_prefix(OPEN) {
                _ if rest.len() - tag.len() > LEADING_SPACE_BYTES => State::Answer,
                Some(inside) => {
                    rest = inside;
                    State::Inside
                }
                None if OPEN.starts_with(tag) => return self.held.push_str(rest),
                None => State::Answer,
            };
        }
        if self.state == State::Inside {
            let Some((reasoning, after)) = rest.split_once(CLOSE) else {
                let partial = (1..CLOSE.len()).find(|length| rest.ends_with(&CLOSE[..*length]));
                let (reasoning, held) = rest.split_at(rest.len() - partial.unwrap_or(0));
                self.held.push_str(held);
                return emit(out, Channel::Reasoning, reasoning);
            };
            emit(out, Channel::Reasoning, reasoning);
            (self.state, rest) = (State::After, after);
        }
        if self.state == State::After {
            rest = rest.trim_start();
            self.state = if rest.is_empty() { State::After } else { State::Answer };
        }
        emit(out, Channel::Text, rest);
    }

    /// Gives up what was held back.
    pub fn finish(&mut self, out: &mut impl FnMut(Channel, &str)) {
        let channel = if self.state == State::Inside { Channel::Reasoning } else { Channel::Text };
        emit(out, channel, &std::mem::take(&mut self.held));
    }
}

fn emit(out: &mut impl FnMut(Channel, &str), channel: Channel, text: &str) {
    if !text.is_empty() {
        out(channel, text);
    }
}

/// Moves tagged reasoning out of a turn's texts, into a part before them. `answered` says that
/// the model ended the turn itself, with no call.
pub(super) fn separate(parts: &mut Vec<pb::Part>, answered: bool) {
    let joined: String = parts.iter_mut().filter_map(text_of).map(|text| text.as_str()).collect();
    let Some(inside) = joined.trim_start().strip_prefix(OPEN) else { return };
    // As in "<think> is a tag that some models write."
    if answered && !inside.contains(CLOSE) && inside.starts_with([' ', ',', '.', ':']) {
        return;
    }
    let (mut splitter, mut reasoning) = (Splitter::default(), String::new());
    let mut texts = parts.iter_mut().filter_map(text_of).peekable();
    while let Some(text) = texts.next() {
        let written = std::mem::take(text);
        let mut keep = |channel, piece: &str| match channel {
            Channel::Text => text.push_str(piece),
            Channel::Reasoning => reasoning.push_str(piece),
        };
        splitter.push(&written, &mut keep);
        if texts.peek().is_none() {
            splitter.finish(&mut keep);
        }
    }
    let first_text = parts.iter_mut().position(|part| text_of(part).is_some());
    if let Some(position) = first_text.filter(|_| !reasoning.trim().is_empty()) {
        let kind = Some(Kind::Reasoning(reasoning.trim().to_owned()));
        parts.insert(position, pb::Part { kind, provider_data_json: IN_TAGS.to_owned() });
    }
}

fn text_of(part: &mut pb::Part) -> Option<&mut String> {
    match &mut part.kind {
        Some(Kind::Text(text)) => Some(text),
        _ => None,
    }
}
