//! Turns a session's log into a prompt that fits a window and never loses the goal.
//!
//! A prompt depends on the log and the window alone, so a runner that takes a session over sends the
//! same prefix, and the provider's cache keeps hitting.

mod call;
mod import;
mod native;
mod paging;
mod replay;
#[cfg(test)]
mod tests;
mod transcript;
mod window;

use std::sync::Arc;

use fermata_proto as pb;
use fermata_session::event::Event;

pub use import::import;
pub use paging::read_result_spec;
pub use replay::HEADING as REPLAY_HEADING;

use crate::agent::prompt::Message;
use transcript::Conversation;

/// What an image counts as: about the tokens that providers charge for one.
const IMAGE_CHARS: usize = 4000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HistoryMode {
    /// Structured messages, calls and results.
    #[default]
    Native,
    /// Cold replay: one user message that tells the conversation so far.
    Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub mode: HistoryMode,
    pub max_chars: usize,
    pub result_max_chars: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rendered {
    pub system: Arc<str>,
    pub messages: Vec<Arc<Message>>,
    /// The size of this prompt. It passes the window only if it is `minimal`.
    pub chars: usize,
    /// Something is cut or dropped, so the model should be offered `read_result`.
    pub anything_cut: bool,
    /// No smaller window would make it shorter.
    pub minimal: bool,
}

/// A session's conversation, and what was worked out for its last prompts.
#[derive(Default)]
pub struct Transcript {
    conversation: Conversation,
    native: native::Renderer,
    replay: replay::Renderer,
}

impl Transcript {
    /// Takes every event of the session, in order.
    pub fn push(&mut self, event: Event) {
        self.conversation.push(event);
    }

    pub fn render(&mut self, window: Window) -> Rendered {
        if let Some(changed) = self.conversation.take_first_changed() {
            self.native.forget_from(changed);
            self.replay.forget_from(changed);
        }
        match window.mode {
            HistoryMode::Native => self.native.render(&self.conversation, window),
            HistoryMode::Text => self.replay.render(&self.conversation, window),
        }
    }

    /// Whether some turn answered the prompt with this digest.
    pub fn was_sent(&self, prompt_digest: &str) -> bool {
        self.conversation.prompt_digests.contains(prompt_digest)
    }

    /// Answers a call of `read_result`, with a page or with an error for the model.
    pub fn read_result(
        &self,
        arguments_json: &str,
        result_max_chars: usize,
    ) -> Result<String, String> {
        paging::read(&self.conversation, arguments_json, result_max_chars)
    }
}

fn chars(text: &str) -> usize {
    text.chars().count()
}

/// Splits after `count` characters, or at the end.
fn split_chars(text: &str, count: usize) -> (&str, &str) {
    text.split_at(text.char_indices().nth(count).map_or(text.len(), |(at, _)| at))
}

fn images_chars(images: &[pb::Attachment]) -> usize {
    images.len() * IMAGE_CHARS
}

fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
