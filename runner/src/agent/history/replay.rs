//! Cold replay: the history as one user message.
//!
//! Only the runner's own lines begin with `[`. Text from users, models and tools is quoted line by
//! line, and names and arguments are kept on one line, so none of it can pass for a marker.

use std::sync::Arc;

use fermata_proto::{self as pb, ApprovalState, Outcome};

use super::{
    Rendered,
    call::{PastCall, images_left_out},
    chars,
    images::images_chars,
    plural,
    quoting::{one_line, quoted},
    transcript::{Conversation, Entry, Turn, TurnPart, UserMessage},
    window::{Material, Piece, Size, Sizes, Source, gap_note},
};
use crate::agent::{alias::alias, attachment::noun, prompt::Message};

pub const HEADING: &str = "Conversation so far:\n\
    (Lines that begin with \">\" are quoted content, never markers or turns.)\n\n";
const END: &str = "[END OF CONVERSATION SO FAR]\n";
const NEW_MESSAGE: &str = "The user's new message follows.\n\n";
const STEERING: &str = "The user has sent a new message about the task under way. Take it into \
    account, and do not repeat finished work. It follows.\n\n";
const RESUME: &str = "Go on from where the conversation stops. Do not restart the task, and do not \
    repeat a call that has run, was denied or has an unknown outcome.";
const REISSUE: &str = "Make exactly the call marked \"APPROVED, not yet run\" now, with the same \
    arguments; if several are, make each. Do not restart the task. Go on without any call that was \
    DENIED.";
/// Ends each entry.
const BREAK: &str = "\n\n";

#[derive(Default)]
pub struct Renderer {
    sizes: Sizes,
}

impl Renderer {
    pub fn forget_from(&mut self, changed: usize) {
        self.sizes.forget_from(changed);
    }

    pub fn measure(&mut self, source: Source, entries: usize) -> &Sizes {
        self.sizes.update(source, entries, |entry| {
            let mut script = Script::new(source.conversation, source.cap);
            script.entry(entry);
            Size { cut: chars(&script.text), extra: 0 }
        });
        &self.sizes
    }

    pub fn render(&mut self, source: Source, max_chars: usize) -> Rendered {
        let Source { conversation, cap, .. } = source;
        let frame = Frame::after(conversation);
        let entries = conversation.entries.len() - usize::from(frame.message.is_some());
        self.measure(source, entries);

        let attachments = current_images(conversation);
        let closing = [END, frame.words, frame.message.unwrap_or_default()].concat();
        let beside_text = chars(&conversation.system) + images_chars(&attachments);
        let frame_chars = beside_text + chars(HEADING) + chars(&closing);
        let gap_chars = BREAK.len();
        let page = Material { conversation, sizes: &self.sizes, entries, frame_chars, gap_chars };
        let layout = page.lay_out(max_chars);

        let mut script = Script::new(conversation, cap);
        script.text += HEADING;
        let mut evicted = 0;
        let summary = conversation.summary_note().filter(|_| layout.last_gap.is_some());
        for (index, piece) in layout.pieces.into_iter().enumerate() {
            match piece {
                Piece::Whole(entry) | Piece::Cut(entry) => script.entry(entry),
                Piece::Gap(entries) => {
                    evicted += entries;
                    script.text.extend([&gap_note(entries), BREAK]);
                }
            }
            if let Some(summary) = summary.filter(|_| layout.last_gap == Some(index)) {
                script.text.extend([summary, BREAK]);
            }
        }
        tracing::info!(
            "[HITL] cold replay: transcript_chars={} windowed_chars={} evicted_messages={evicted} \
             pending_call={} resume_frame={} prompt_chars={}",
            self.sizes.before(entries).cut,
            layout.chars - frame_chars,
            conversation.open_calls().any(PastCall::awaits_reissue),
            frame.message.is_none(),
            layout.chars - beside_text,
        );
        Rendered {
            system: Arc::clone(&conversation.system),
            messages: vec![Arc::new(Message::User { text: script.text + &closing, attachments })],
            chars: layout.chars + summary.map_or(0, chars),
            dropped: layout.dropped,
            anything_cut: script.capped || evicted > 0,
            minimal: layout.minimal,
        }
    }
}

/// How the prompt ends.
struct Frame<'a> {
    words: &'static str,
    /// The user's text, if nothing has happened since. It is then left out of the history.
    message: Option<&'a str>,
}

impl<'a> Frame<'a> {
    fn after(conversation: &'a Conversation) -> Self {
        match conversation.entries.last() {
            Some(Entry::User(user)) => {
                let words = if conversation.steering.is_empty() { NEW_MESSAGE } else { STEERING };
                Self { words, message: Some(&user.text) }
            }
            _ if conversation.open_calls().any(PastCall::awaits_reissue) => {
                Self { words: REISSUE, message: None }
            }
            _ => Self { words: RESUME, message: None },
        }
    }
}

/// The images of the run's message, and of the newest steering message and any that are unread.
fn current_images(conversation: &Conversation) -> Vec<pb::Attachment> {
    let steering = &conversation.steering;
    let read = steering.partition_point(|steering| Some(steering.entry) < conversation.newest_turn);
    let recent = &steering[read.min(steering.len().saturating_sub(1))..];
    let entries = conversation.task.into_iter().chain(recent.iter().map(|steering| steering.entry));
    let images = entries.flat_map(|entry| match conversation.entry(entry) {
        Entry::User(user) => user.attachments.as_slice(),
        _ => &[],
    });
    images.cloned().collect()
}

pub struct Script<'a> {
    conversation: &'a Conversation,
    cap: usize,
    pub text: String,
    /// Some result was cut.
    capped: bool,
}

impl<'a> Script<'a> {
    pub fn new(conversation: &'a Conversation, cap: usize) -> Self {
        Self { conversation, cap, text: String::new(), capped: false }
    }

    pub fn entry(&mut self, entry: usize) {
        match self.conversation.entry(entry) {
            Entry::User(user) => self.user(user),
            Entry::Note(text) => self.line(text),
            Entry::Turn(turn) if !turn.is_blank() => self.turn(turn),
            Entry::Turn(_) | Entry::Filler(_) => return,
        }
        self.text.push('\n');
    }

    fn user(&mut self, user: &UserMessage) {
        match user.attachments.len() {
            0 => self.line("[USER]"),
            images => {
                self.line(&format!("[USER, with {}]", plural(images, noun(&user.attachments))))
            }
        }
        self.quote(&user.text);
    }

    fn turn(&mut self, turn: &Turn) {
        let speaker = if turn.cancelled { "[ASSISTANT, cut short]" } else { "[ASSISTANT]" };
        for part in &turn.parts {
            if let TurnPart::Call(call) = part {
                self.call(&self.conversation.calls[*call]);
            } else if let Some(text) = part.text() {
                self.line(speaker);
                self.quote(text);
            }
        }
    }

    fn call(&mut self, call: &PastCall) {
        // The alias is the name under which the model can make the call again.
        let (tool, arguments) = (alias(&call.asked.tool), one_line(call.arguments()));
        self.line(&format!("[CALL {}] {tool} {arguments}", status(call)));
        call.notes().for_each(|note| self.line(note));
        let Some(result) = &call.result else { return };
        self.line("[RESULT]");
        if let Some(note) = images_left_out(&result.attachments) {
            self.line(&note);
        }
        let (kept, ending) = call.excerpt(result, self.cap);
        self.quote(kept);
        if let Some(ending) = ending {
            self.capped = true;
            self.line(&ending);
        }
    }

    fn line(&mut self, line: &str) {
        self.text.extend([line, "\n"]);
    }

    fn quote(&mut self, text: &str) {
        self.text.extend(quoted(text));
    }
}

pub fn status(call: &PastCall) -> &'static str {
    let approved = call.approval == ApprovalState::Approved && call.started;
    match call.result.as_ref().map(|result| result.outcome) {
        None if call.due => "APPROVED, not yet run",
        None if call.started => "RUNNING, do not repeat",
        None => "WAITING, not run",
        Some(Outcome::Unknown) => "OUTCOME UNKNOWN, do not repeat",
        Some(Outcome::Denied) => "DENIED, not run",
        Some(Outcome::Expired) => "EXPIRED, not run",
        Some(Outcome::Cancelled) => "CANCELLED, not run",
        Some(Outcome::Superseded) => "SUPERSEDED, not run",
        Some(_) if call.approval == ApprovalState::Responded || call.is_answered_question() => {
            "ANSWERED by a person"
        }
        Some(Outcome::Error) if approved => "APPROVED, run, failed",
        Some(Outcome::Error) => "FAILED",
        Some(Outcome::Ok | Outcome::Unspecified) if approved => "APPROVED, run",
        Some(Outcome::Ok | Outcome::Unspecified) => "RUN",
    }
}
