//! Turns a session's log into a prompt that fits a window and never loses the goal.
//!
//! A prompt depends on the log and the window alone, so a runner that takes a session over sends the
//! same prefix, and the provider's cache keeps hitting. What no later prompt can show is forgotten,
//! and a bookmark tells the next runner where to start reading.

mod call;
mod fork;
mod images;
mod import;
mod native;
mod notes;
mod paging;
mod quoting;
mod replay;
mod summary;
mod tail;
#[cfg(test)]
mod tests;
mod transcript;
mod window;

use std::sync::Arc;

use fermata_proto as pb;
use fermata_session::event::Event;

pub use fork::Branch;
pub use import::import;
pub use paging::{Reading, Search, read_result_spec};
pub use replay::HEADING as REPLAY_HEADING;
pub use summary::{SummaryJob, room_for_summary};

use crate::agent::prompt::Message;
use transcript::{Conversation, pins_of};
use window::{Size, Source};

/// The start is forgotten this part of a window at a time.
const FORGET_SHARE: usize = 8;
/// A prompt keeps entries that are shorter than the notes that would take their place, so less than
/// this is never forgotten.
const LEAST_FORGOTTEN: usize = 1024;
/// No real log comes near it, and sums of such numbers do not overflow.
const LARGEST_COUNT: u64 = 1 << 56;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HistoryMode {
    /// Structured messages, calls and results.
    #[default]
    Native,
    /// Cold replay: one user message that tells the conversation so far.
    Text,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    pub mode: HistoryMode,
    pub max_chars: usize,
    pub result_max_chars: usize,
    /// What leaves it is summarised, and so is not forgotten before that.
    pub summarizes: bool,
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
    /// How many of the first entries are dropped, but for pinned ones.
    pub dropped: usize,
}

/// A session's conversation, and what was worked out for its last prompts.
#[derive(Default)]
pub struct Transcript {
    conversation: Conversation,
    native: native::Renderer,
    replay: replay::Renderer,
    /// Set once anything is forgotten or shortened: the window for which that was safe.
    trimmed_for: Option<Window>,
    /// Where the entries that are not forgotten begin.
    bookmark: Option<Arc<pb::Bookmark>>,
}

impl Transcript {
    /// The events before the bookmark that [`Self::resume`] needs.
    pub fn needs(bookmark: &pb::Bookmark) -> impl Iterator<Item = u64> {
        pins_of(bookmark).map(|pin| pin.seq).chain([bookmark.started_seq])
    }

    /// Ready for the bookmark's own event. `None` if the bookmark does not fit the events.
    pub fn resume(bookmark: &Arc<pb::Bookmark>, earlier: &[Event]) -> Option<Self> {
        let counts = [bookmark.entries, bookmark.calls, bookmark.cut_chars, bookmark.extra_chars];
        if counts.iter().any(|count| *count > LARGEST_COUNT) {
            return None;
        }
        let mode = if bookmark.as_text { HistoryMode::Text } else { HistoryMode::Native };
        let (max_chars, result_max_chars) =
            (bookmark.max_chars as usize, bookmark.result_max_chars as usize);
        Some(Self {
            conversation: Conversation::resume(bookmark, earlier)?,
            trimmed_for: Some(Window {
                mode,
                max_chars,
                result_max_chars,
                summarizes: bookmark.summarizes,
            }),
            bookmark: Some(bookmark.clone()),
            ..Self::default()
        })
    }

    /// Takes every event of the session, in order. If a later bookmark may point at this one, it
    /// gives that bookmark, for the caller to add what it knew before the event.
    pub fn push(&mut self, event: Event) -> Option<&mut pb::Bookmark> {
        self.conversation.push(event);
        self.conversation.marks.back_mut().filter(|mark| mark.seq == event.seq.0)
    }

    pub fn bookmark(&self) -> Option<&Arc<pb::Bookmark>> {
        self.bookmark.as_ref()
    }

    pub fn trimmed_for(&self) -> Option<Window> {
        self.trimmed_for
    }

    /// Whether it still has all that a prompt in this window shows.
    pub fn serves(&self, window: Window) -> bool {
        self.trimmed_for.is_none_or(|own| {
            Window { max_chars: own.max_chars.min(window.max_chars), ..own } == window
        })
    }

    /// Forgets what no later prompt in this window, which it must serve, can show.
    pub fn trim(&mut self, window: Window) {
        self.note_changes();
        let Some(settled) = self.conversation.marks.back().map(|it| it.entries as usize) else {
            return;
        };
        let source = source(&self.conversation, self.bookmark.as_deref(), window);
        let sizes = match window.mode {
            HistoryMode::Native => self.native.measure(source, settled),
            HistoryMode::Text => self.replay.measure(source, settled),
        };
        let start = self.conversation.entries.start();
        let is_past = |size: usize| size > window.max_chars;
        let marks = &self.conversation.marks;
        // A mark among the summarised entries lies before the summary's own event, which a resume needs.
        let summarized =
            if window.summarizes { self.conversation.summarized() } else { usize::MAX };
        let past = marks.partition_point(|it| {
            (it.entries as usize) < summarized
                && is_past(sizes.between(it.entries as usize, settled).cut)
        });
        let next = past.checked_sub(1).map(|last| &marks[last]).and_then(|mark| {
            let before = sizes.before(mark.entries as usize);
            let pins = mark.first_message.iter().chain(&mark.task);
            let pinned: usize = pins.map(|pin| sizes.of(pin.entry as usize).cut).sum();
            let gain = before.cut - sizes.before(start).cut;
            let is_worth_it =
                before.cut >= pinned + LEAST_FORGOTTEN && gain > window.max_chars / FORGET_SHARE;
            is_worth_it.then(|| pb::Bookmark {
                as_text: window.mode == HistoryMode::Text,
                max_chars: window.max_chars as u64,
                result_max_chars: window.result_max_chars as u64,
                summarizes: window.summarizes,
                cut_chars: before.cut as u64,
                extra_chars: before.extra as u64,
                ..mark.clone()
            })
        });

        let may_be_whole = |entry: &usize| {
            let from_here = sizes.between(*entry, settled);
            window.mode == HistoryMode::Native && !is_past(from_here.cut + from_here.extra)
        };
        let cut_before = (start..settled).find(may_be_whole).unwrap_or(settled);
        let mut trimmed = self.conversation.shorten_results(cut_before, window.result_max_chars);
        trimmed |= window.mode == HistoryMode::Text && self.conversation.drop_earlier_images();
        if let Some(next) = next {
            self.conversation.forget_before(&next);
            (self.bookmark, trimmed) = (Some(next.into()), true);
        }
        if trimmed {
            self.trimmed_for = Some(window);
        }
    }

    pub fn render(&mut self, window: Window) -> Rendered {
        self.note_changes();
        let source = source(&self.conversation, self.bookmark.as_deref(), window);
        let mut rendered = match window.mode {
            HistoryMode::Native => self.native.render(source, window.max_chars),
            HistoryMode::Text => self.replay.render(source, window.max_chars),
        };
        images::keep_newest(&mut rendered.messages);
        rendered
    }

    /// What is to be summarised before a prompt that has `dropped` so many entries, if anything.
    pub fn summary_due(&self, window: Window, dropped: usize) -> Option<SummaryJob> {
        let is_due = window.summarizes && dropped > self.conversation.summarized();
        is_due.then(|| SummaryJob::new(&self.conversation, window, dropped))
    }

    /// Whether some turn answered the prompt with this digest.
    pub fn was_sent(&self, prompt_digest: &str) -> bool {
        self.conversation.prompt_digests.contains_key(prompt_digest)
    }

    /// Answers a call of `read_result`, or says how to find the answer in the log.
    pub fn read_result(&self, arguments_json: &str, result_max_chars: usize) -> Reading {
        paging::read(&self.conversation, arguments_json, result_max_chars)
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        self.conversation.bytes()
    }

    fn note_changes(&mut self) {
        if let Some(changed) = self.conversation.take_first_changed() {
            self.native.forget_from(changed);
            self.replay.forget_from(changed);
        }
    }
}

fn source<'a>(
    conversation: &'a Conversation,
    bookmark: Option<&pb::Bookmark>,
    window: Window,
) -> Source<'a> {
    let size =
        |it: &pb::Bookmark| Size { cut: it.cut_chars as usize, extra: it.extra_chars as usize };
    let forgotten = bookmark.map(size).unwrap_or_default();
    Source { conversation, forgotten, cap: window.result_max_chars }
}

fn chars(text: &str) -> usize {
    text.chars().count()
}

/// Splits after `count` characters, or at the end.
fn split_chars(text: &str, count: usize) -> (&str, &str) {
    text.split_at(text.char_indices().nth(count).map_or(text.len(), |(at, _)| at))
}

fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
