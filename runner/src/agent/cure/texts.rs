//! The texts in a prompt that a content filter may object to.

use std::sync::Arc;

use fermata_proto::part::Kind;

use super::subject;
use crate::agent::{history::REPLAY_HEADING, prompt::Message};

const LEFT_OUT: &str = "[This is left out: your provider refused its content.]";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    /// A tool's result, or a user's message.
    Outside,
    Model,
    /// A quoted passage of a history that goes as text.
    Replay,
}

/// Shows each text's subject to `is_refused`, oldest first, and puts a note in place of those that
/// are. That note has an empty subject. A user's message at the end is not shown: it is the question.
pub(super) fn leave_out(
    messages: &mut [Arc<Message>],
    mut is_refused: impl FnMut(String, Origin) -> bool,
) {
    let mut replace = |text: &mut String, id: Option<&str>, origin| {
        let name = match id {
            _ if text.ends_with(LEFT_OUT) => String::new(),
            Some(id) => id.to_owned(),
            None => subject(text.as_bytes()),
        };
        let refused = is_refused(name, origin);
        if refused {
            *text = [if origin == Origin::Replay { "> " } else { "" }, LEFT_OUT].concat();
        }
        refused
    };
    let count = messages.len();
    for (index, message) in messages.iter_mut().enumerate() {
        match Arc::make_mut(message) {
            Message::User { text, .. } if text.starts_with(REPLAY_HEADING) => {
                let lines: Vec<_> = text.split('\n').collect();
                let is_quoted = |line: &str| line.starts_with('>');
                let blocks = lines.chunk_by(|a, b| is_quoted(a) && is_quoted(b)).map(|lines| {
                    let mut block = lines.join("\n");
                    if is_quoted(&block) {
                        replace(&mut block, None, Origin::Replay);
                    }
                    block
                });
                *text = blocks.collect::<Vec<_>>().join("\n");
            }
            Message::User { text, attachments } => {
                if index + 1 < count && replace(text, None, Origin::Outside) {
                    attachments.clear();
                }
            }
            Message::Turn { source, parts, results } => {
                let mut results = results.iter_mut();
                for part in parts {
                    match &mut part.kind {
                        // With no source, the signatures over that text are not sent.
                        Some(Kind::Text(text)) => {
                            if replace(text, None, Origin::Model) {
                                source.clear();
                            }
                        }
                        // By its call, since a result's text changes when the window cuts it.
                        Some(Kind::ToolCall(call)) => {
                            if let Some(result) = results.next()
                                && replace(&mut result.text, Some(&call.call_id), Origin::Outside)
                            {
                                result.attachments.clear();
                            }
                        }
                        Some(Kind::Reasoning(_)) | None => {}
                    }
                }
            }
        }
    }
}
