//! Forgets the start of a conversation, and takes one up again from a bookmark.

use std::collections::BTreeMap;

use fermata_proto::{self as pb, Role};
use fermata_session::{
    Seq,
    event::{Event, Kind},
};
use prost::Message;

use super::{Conversation, Entry, Steering, Tail, TurnPart, UserMessage};

/// What an entry or a call takes beside its text.
const OVERHEAD_BYTES: usize = 512;
/// Steering that the model has read stays pinned up to this count.
const PINNED_STEERING: usize = 32;
/// A message that is not small stays only while it and the newer ones fit these bytes.
const PINNED_BYTES: usize = 4 << 20;
const SMALL_STEERING_BYTES: usize = 128 << 10;

pub fn pins_of(mark: &pb::Bookmark) -> impl Iterator<Item = &pb::Pin> {
    mark.first_message.iter().chain(&mark.task).chain(&mark.steering)
}

impl Conversation {
    pub(super) fn pin(&self, entry: usize) -> Option<pb::Pin> {
        let Entry::User(message) = self.entry(entry) else { return None };
        Some(pb::Pin { seq: message.seq.0, entry: entry as u64, cut: message.is_cut })
    }

    /// Whatever the window, so that a bookmark need not name what it lets go of.
    pub(super) fn unpin_old_steering(&mut self) {
        let read = self.steering.partition_point(|it| Some(it.entry) < self.newest_turn);
        let (unread, mut total) = (self.steering.split_off(read), 0);
        let newest = std::mem::take(&mut self.steering).into_iter().rev().take(PINNED_STEERING);
        let kept = newest.filter(|steering| {
            let bytes = self.entry(steering.entry).bytes();
            total += bytes;
            bytes <= SMALL_STEERING_BYTES || total <= PINNED_BYTES
        });
        self.steering = kept.collect();
        self.steering.reverse();
        self.steering.extend(unread);
    }

    /// Where the conversation stands before the turn at `seq`, but for its steering.
    pub(super) fn mark_before(&self, seq: Seq) -> pb::Bookmark {
        let pin = |entry| self.pin(entry);
        pb::Bookmark {
            seq: seq.0,
            entries: self.entries.len() as u64,
            calls: self.calls.len() as u64,
            started_seq: self.started.0,
            first_message: self.first_message.and_then(pin),
            task: self.task.and_then(pin),
            ..Default::default()
        }
    }

    pub fn forget_before(&mut self, mark: &pb::Bookmark) {
        let start = mark.entries as usize;
        let is_pinned = |entry: &usize| pins_of(mark).any(|pin| pin.entry == *entry as u64);
        self.pinned.extend(self.entries.forget_before(start).filter(|(at, _)| is_pinned(at)));
        self.pinned.retain(|entry, _| is_pinned(entry));
        self.steering.retain(|steering| steering.entry >= start || is_pinned(&steering.entry));

        let first_call = mark.calls as usize;
        self.calls.forget_before(first_call).for_each(drop);
        self.by_id.retain(|_, call| *call >= first_call);
        self.by_provider_id.retain(|_, call| *call >= first_call);
        self.prompt_digests.retain(|_, turn| turn.0 >= mark.seq);
        self.marks.retain(|later| later.seq >= mark.seq);
    }

    /// As it was before the mark's turn. `None` if `earlier` lacks an event that the mark names.
    pub fn resume(mark: &pb::Bookmark, earlier: &[Event]) -> Option<Self> {
        let kind_at = |seq| earlier.iter().find(|event| event.seq == Seq(seq)).map(|it| it.kind);
        let Kind::RunStarted(run) = kind_at(mark.started_seq)? else { return None };
        let mut pinned = BTreeMap::new();
        for pin in pins_of(mark) {
            let (text, attachments) = match kind_at(pin.seq).filter(|_| pin.entry < mark.entries)? {
                Kind::RunStarted(run) => (&run.text, &run.attachments),
                Kind::Steered(message) => (&message.text, &message.attachments),
                Kind::HistoryImported(history) => {
                    // The other one is the task of a fork that has no message of its own.
                    let mut users = history.messages.iter().filter(|it| it.role() == Role::User);
                    let is_first = mark.first_message.is_some_and(|first| first.entry == pin.entry);
                    let message = if is_first { users.next() } else { users.next_back() }?;
                    (&message.text, &message.attachments)
                }
                _ => return None,
            };
            let mut message = UserMessage::new(Seq(pin.seq), text, attachments);
            if pin.cut {
                message.cut();
            }
            pinned.insert(pin.entry as usize, Entry::User(message));
        }
        let steering = |pin: &pb::Pin| Steering { entry: pin.entry as usize, seq: Seq(pin.seq) };
        Some(Self {
            system: run.instructions.as_str().into(),
            config_digest: run.config_digest.clone(),
            started: Seq(mark.started_seq),
            entries: Tail::starting_at(mark.entries as usize),
            calls: Tail::starting_at(mark.calls as usize),
            pinned,
            first_message: mark.first_message.map(|pin| pin.entry as usize),
            task: mark.task.map(|pin| pin.entry as usize),
            steering: mark.steering.iter().map(steering).collect(),
            ..Self::default()
        })
    }

    /// Keeps no more of the results before `end` than a prompt shows when they are cut. Gives
    /// whether that left anything out.
    pub fn shorten_results(&mut self, end: usize, cap: usize) -> bool {
        let calls = self.calls.numbered_mut().filter(|(_, call)| call.entry < end);
        let results = calls.filter_map(|(_, call)| call.result.as_mut());
        results.fold(false, |any, result| result.shorten(cap) | any)
    }

    /// Cold replay only counts the images of earlier messages. Gives whether it left any out.
    pub fn drop_earlier_images(&mut self) -> bool {
        let current = self.task.unwrap_or(0);
        let mut any = false;
        for (_, entry) in self.entries.numbered_mut().take_while(|(entry, _)| *entry < current) {
            if let Entry::User(message) = entry {
                message.attachments.iter_mut().for_each(|it| any |= it.source.take().is_some());
            }
        }
        any
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        let entries = self.entries.numbered().map(|(_, entry)| entry).chain(self.pinned.values());
        let entries = entries.map(Entry::bytes);
        let calls = self.calls.numbered().map(|(_, call)| {
            let result = call.result.iter().map(|it| it.text.len() + images(&it.attachments));
            call.arguments().len() + call.provider_data_json.len() + result.sum::<usize>()
        });
        self.system.len() + entries.chain(calls).map(|it: usize| it + OVERHEAD_BYTES).sum::<usize>()
    }
}

impl Entry {
    fn bytes(&self) -> usize {
        match self {
            Self::User(message) => message.text.len() + images(&message.attachments),
            Self::Turn(turn) => (turn.parts.iter())
                .map(|part| if let TurnPart::Said(said) = part { said.encoded_len() } else { 0 })
                .sum(),
            Self::Filler(_) | Self::Note(_) => 0,
        }
    }
}

fn images(all: &[pb::Attachment]) -> usize {
    all.iter().map(Message::encoded_len).sum()
}
