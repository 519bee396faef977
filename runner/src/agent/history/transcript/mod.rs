//! Folds the log into the conversation, in the order in which a model should read it.

mod forgetting;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    sync::Arc,
};

use fermata_proto::{self as pb, Role, StopReason, part};
use fermata_session::{
    Cause, Seq,
    event::{Event, Kind},
};

pub use self::forgetting::pins_of;
use super::{
    call::{PastCall, StoredResult},
    notes, split_chars,
    tail::Tail,
};

/// What a window keeps or drops as one.
pub enum Entry {
    User(UserMessage),
    Turn(Turn),
    /// Stands where providers want a user's message and there was none.
    Filler(&'static str),
    /// Tells the model why it is asked again, or what a fork leaves out.
    Note(String),
}

/// What stays of a message that overflowed the model's context.
const OVERFLOW_KEEPS: usize = 500;
const OVERFLOW_NOTE: &str = "\n[The rest of this message is left out: it is too long for you.]";

pub const OPENING: &str = "[The conversation begins with your message.]";
pub const GO_ON: &str = "[Go on with the task from where you stopped. Do not restart it.]";

pub struct UserMessage {
    pub text: String,
    pub attachments: Vec<pb::Attachment>,
    seq: Seq,
    is_cut: bool,
}

impl UserMessage {
    fn new(seq: Seq, text: &str, attachments: &[pb::Attachment]) -> Self {
        Self { text: text.to_owned(), attachments: attachments.to_vec(), seq, is_cut: false }
    }

    fn cut(&mut self) {
        let (kept, rest) = split_chars(&self.text, OVERFLOW_KEEPS);
        if !rest.is_empty() || !self.attachments.is_empty() {
            (self.text, self.attachments) = (format!("{kept}{OVERFLOW_NOTE}"), Vec::new());
            self.is_cut = true;
        }
    }
}

#[derive(Default)]
pub struct Turn {
    pub source: String,
    pub parts: Vec<TurnPart>,
    pub cancelled: bool,
}

pub enum TurnPart {
    /// Text or reasoning.
    Said(pb::Part),
    /// An index into `Conversation::calls`.
    Call(usize),
}

impl Turn {
    pub fn calls(&self) -> impl Iterator<Item = usize> {
        self.parts.iter().filter_map(|part| match part {
            TurnPart::Call(call) => Some(*call),
            TurnPart::Said(_) => None,
        })
    }

    /// Providers refuse a turn with neither text nor calls.
    pub fn is_blank(&self) -> bool {
        self.parts.iter().all(|part| part.text().is_none() && !matches!(part, TurnPart::Call(_)))
    }
}

impl TurnPart {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Said(pb::Part { kind: Some(part::Kind::Text(text)), .. }) => {
                Some(text.as_str()).filter(|text| !text.trim().is_empty())
            }
            _ => None,
        }
    }
}

/// A steering message of the current task.
pub struct Steering {
    pub entry: usize,
    seq: Seq,
}

#[derive(Default)]
pub struct Conversation {
    pub system: Arc<str>,
    pub entries: Tail<Entry>,
    /// The forgotten entries that a prompt may still show.
    pub pinned: BTreeMap<usize, Entry>,
    /// In the order in which they were made.
    pub calls: Tail<PastCall>,
    /// The turns before which everything could be forgotten, oldest first. No later event changes
    /// what lies before one.
    pub marks: VecDeque<pb::Bookmark>,
    /// The entries that hold the session's first user message, the current run's, and the model's
    /// newest turn.
    pub first_message: Option<usize>,
    pub task: Option<usize>,
    pub newest_turn: Option<usize>,
    pub steering: Vec<Steering>,
    /// The entry for calls of earlier turns that ended after the newest one.
    pub late_calls: Option<usize>,
    /// Each with the turn that answered it.
    pub prompt_digests: HashMap<String, Seq>,
    /// The latest, with what the model is told of it.
    pub summary: Option<(pb::HistorySummarized, String)>,
    /// The start of the current or latest run.
    started: Seq,
    /// The config of the current or latest run, and whether that run overflowed.
    config_digest: String,
    overflowed: bool,
    open_calls: BTreeSet<usize>,
    by_id: HashMap<String, usize>,
    by_provider_id: HashMap<String, usize>,
    first_changed: Option<usize>,
}

impl Conversation {
    pub fn push(&mut self, event: Event) {
        match event.kind {
            Kind::RunStarted(run) => self.start_run(event.seq, run),
            Kind::Steered(message) => {
                let entry = self.add_message(event.seq, &message.text, &message.attachments);
                self.steering.push(Steering { entry, seq: event.seq });
            }
            Kind::HistoryImported(history) => {
                history.messages.iter().for_each(|message| self.add_imported(event.seq, message));
            }
            Kind::ModelResponded(turn) => {
                let mark = self.open_calls.is_empty().then(|| self.mark_before(event.seq));
                self.add_turn(turn);
                self.unpin_old_steering();
                // Unless the turn was blank, or went in before steering that it had not seen.
                if let Some(mark) = mark.filter(|it| self.newest_turn == Some(it.entries as usize))
                {
                    let steering = self.steering.iter().filter_map(|it| self.pin(it.entry));
                    self.marks.push_back(pb::Bookmark { steering: steering.collect(), ..mark });
                }
                if !turn.prompt_digest.is_empty() {
                    self.prompt_digests.insert(turn.prompt_digest.clone(), event.seq);
                }
                if !turn.asked_again.is_empty() {
                    self.entries.push(Entry::Note(turn.asked_again.clone()));
                }
            }
            Kind::RunFinished(finished) => {
                if let Some(error) = &finished.error {
                    self.overflowed = Cause::from_name(&error.reason) == Cause::ContextOverflow;
                }
            }
            Kind::CallStarted(started) => {
                if let Some(call) = self.change_call(&started.call_id) {
                    (call.started, call.due) = (true, false);
                }
            }
            Kind::CallFinished(end) => {
                self.move_if_late(&end.call_id);
                let result = StoredResult::new(end.outcome(), &end.text, &end.attachments);
                let (seq, has_setbacks) = (Some(event.seq), end.setbacks.is_some());
                self.finish_call(&end.call_id, StoredResult { seq, has_setbacks, ..result });
            }
            Kind::ApprovalRequested(approval)
            | Kind::ApprovalChanged(approval)
            | Kind::ApprovalSettled(approval) => {
                if let Some(call) = self.change_call(&approval.call_id) {
                    call.note_approval(approval);
                }
            }
            Kind::HistorySummarized(summary) => {
                self.summary = Some((summary.clone(), notes::of_summary(summary)))
            }
            Kind::Queued(..) | Kind::Relayed | Kind::CallReconciled(_) | Kind::CancelRequested => {}
        }
    }

    /// How many entries the summary covers.
    pub fn summarized(&self) -> usize {
        self.summary.as_ref().map_or(0, |(summary, _)| summary.messages as usize)
    }

    pub fn summary_note(&self) -> Option<&str> {
        self.summary.as_ref().map(|(_, note)| note.as_str()).filter(|note| !note.is_empty())
    }

    /// One that is forgotten, and not pinned, reads as empty.
    pub fn entry(&self, entry: usize) -> &Entry {
        self.entries.get(entry).or_else(|| self.pinned.get(&entry)).unwrap_or(&Entry::Filler(""))
    }

    /// The first entry that changed or moved since this was last asked.
    pub fn take_first_changed(&mut self) -> Option<usize> {
        self.first_changed.take()
    }

    pub fn open_calls(&self) -> impl Iterator<Item = &PastCall> {
        self.open_calls.iter().map(|&call| &self.calls[call])
    }

    /// By our id or else, since providers repeat theirs, the newest call with that provider's id.
    pub fn find_call(&self, id: &str) -> Option<&PastCall> {
        self.by_id.get(id).or_else(|| self.by_provider_id.get(id)).map(|&call| &self.calls[call])
    }

    /// Whether the model spoke last, and left nothing to be answered.
    pub fn ends_with_answer(&self) -> bool {
        matches!(self.entries.last(), Some(Entry::Turn(turn)) if turn.calls().next().is_none())
    }

    fn start_run(&mut self, seq: Seq, run: &pb::RunStarted) {
        self.started = seq;
        if *self.system != *run.instructions {
            self.system = run.instructions.as_str().into();
        }
        let same_config = self.config_digest == run.config_digest;
        self.config_digest.clone_from(&run.config_digest);
        if std::mem::take(&mut self.overflowed) && same_config && run.retry_of.is_empty() {
            self.cut_unanswered_messages();
        }
        if let Some(fork) = &run.fork {
            self.task = self
                .entries
                .numbered()
                .filter(|(_, it)| matches!(it, Entry::User(_)))
                .map(|(entry, _)| entry)
                .last();
            let note = notes::of_fork(fork);
            if !note.is_empty() {
                self.entries.push(Entry::Note(note));
            }
        }
        if run.retry_of.is_empty() && (run.fork.is_none() || !run.text.is_empty()) {
            self.task = Some(self.add_message(seq, &run.text, &run.attachments));
            self.steering.clear();
        } else if self.ends_with_answer() {
            self.entries.push(Entry::Filler(GO_ON));
        }
    }

    /// Left whole, they would overflow every later run too.
    fn cut_unanswered_messages(&mut self) {
        let first = self.newest_turn.unwrap_or(0);
        self.mark_changed(first);
        for (_, entry) in self.entries.numbered_mut().filter(|(entry, _)| *entry >= first) {
            if let Entry::User(message) = entry {
                message.cut();
            }
        }
    }

    fn add_message(&mut self, seq: Seq, text: &str, attachments: &[pb::Attachment]) -> usize {
        let entry = self.entries.len();
        self.entries.push(Entry::User(UserMessage::new(seq, text, attachments)));
        self.first_message.get_or_insert(entry);
        entry
    }

    fn add_imported(&mut self, seq: Seq, message: &pb::HistoryMessage) {
        match message.role() {
            Role::User => {
                self.add_message(seq, &message.text, &message.attachments);
            }
            Role::Assistant => {
                let text =
                    (!message.text.is_empty()).then(|| part::Kind::Text(message.text.clone()));
                let calls = message.tool_calls.iter().cloned().map(part::Kind::ToolCall);
                let parts = text.into_iter().chain(calls);
                let parts = parts.map(|kind| pb::Part { kind: Some(kind), ..Default::default() });
                let known = self.calls.len();
                self.add_turn(&pb::ModelResponded { parts: parts.collect(), ..Default::default() });
                (known..self.calls.len()).for_each(|call| self.calls[call].imported = true);
            }
            Role::Tool => {
                let result =
                    StoredResult::new(message.outcome(), &message.text, &message.attachments);
                self.finish_call(&message.call_id, result);
            }
            Role::Unspecified => {}
        }
    }

    fn add_turn(&mut self, answer: &pb::ModelResponded) {
        let cancelled = answer.stop_reason() == StopReason::Cancelled;
        let mut turn = Turn { source: answer.source.clone(), parts: Vec::new(), cancelled };
        for part in &answer.parts {
            match &part.kind {
                Some(part::Kind::ToolCall(call)) => {
                    turn.parts
                        .extend(self.adopt(call, &part.provider_data_json).map(TurnPart::Call));
                }
                // Reasoning that was cut off has no signature.
                Some(part::Kind::Reasoning(_)) if cancelled => {}
                _ => turn.parts.push(TurnPart::Said(part.clone())),
            }
        }
        if turn.is_blank() {
            return;
        }
        if self.entries.len() == 0 {
            self.entries.push(Entry::Filler(OPENING));
        }
        self.newest_turn = Some(self.insert_turn(turn, Seq(answer.prompt_seq)));
        self.late_calls = None;
    }

    /// Records a call for the turn that is being added. A reissued call moves there from its first
    /// turn, so that it shows once.
    fn adopt(&mut self, asked: &pb::ToolCall, provider_data_json: &str) -> Option<usize> {
        let index = match self.by_id.get(&asked.call_id) {
            Some(&index) if asked.reissued => {
                if !self.detach(index) {
                    return None;
                }
                self.calls[index].asked = asked.clone();
                provider_data_json.clone_into(&mut self.calls[index].provider_data_json);
                index
            }
            _ => {
                let index = self.calls.len();
                self.calls.push(PastCall::new(asked, provider_data_json, self.entries.len()));
                self.by_id.insert(asked.call_id.clone(), index);
                self.open_calls.insert(index);
                index
            }
        };
        if !asked.provider_call_id.is_empty() {
            self.by_provider_id.insert(asked.provider_call_id.clone(), index);
        }
        Some(index)
    }

    /// Takes a call out of its turn, and says whether it was there.
    fn detach(&mut self, call: usize) -> bool {
        let entry = self.calls[call].entry;
        self.mark_changed(entry);
        let Some((_, Entry::Turn(turn))) = self.entries.numbered_mut().find(|(at, _)| *at == entry)
        else {
            return false;
        };
        let before = turn.parts.len();
        turn.parts.retain(|part| !matches!(part, TurnPart::Call(other) if *other == call));
        turn.parts.len() < before
    }

    /// Puts a turn last, but before the steering that came after `seen`.
    fn insert_turn(&mut self, turn: Turn, seen: Seq) -> usize {
        let (start, mut entry) = (self.entries.start(), self.entries.len());
        for steering in self.steering.iter_mut().rev() {
            if steering.seq <= seen || steering.entry + 1 != entry || entry == start {
                break;
            }
            steering.entry += 1;
            entry -= 1;
        }
        turn.calls().for_each(|call| self.calls[call].entry = entry);
        self.entries.insert(entry, Entry::Turn(turn));
        self.mark_changed(entry);
        entry
    }

    /// An approved call that the model did not take up ends after the model's next turn. It is shown
    /// there, where its result is news.
    fn move_if_late(&mut self, call_id: &str) {
        let Some(&call) = self.by_id.get(call_id) else { return };
        if Some(self.calls[call].entry) >= self.newest_turn || !self.detach(call) {
            return;
        }
        let entry = self.late_calls.unwrap_or_else(|| self.insert_turn(Turn::default(), Seq(0)));
        self.late_calls = Some(entry);
        self.calls[call].entry = entry;
        if let Entry::Turn(turn) = &mut self.entries[entry] {
            let place = turn.calls().filter(|&other| other < call).count();
            turn.parts.insert(place, TurnPart::Call(call));
        }
    }

    fn finish_call(&mut self, call_id: &str, result: StoredResult) {
        if let Some(call) = self.change_call(call_id) {
            call.result = Some(result);
            self.open_calls.remove(&self.by_id[call_id]);
        }
    }

    fn change_call(&mut self, call_id: &str) -> Option<&mut PastCall> {
        let call = *self.by_id.get(call_id)?;
        self.mark_changed(self.calls[call].entry);
        Some(&mut self.calls[call])
    }

    fn mark_changed(&mut self, entry: usize) {
        self.first_changed = Some(self.first_changed.map_or(entry, |first| first.min(entry)));
    }
}
