//! Forgets the start of a conversation, and takes one up again from a bookmark.

use std::collections::BTreeMap;

use fermata_proto::{self as pb, Role};
use fermata_session::{
    Seq,
    event::{Event, Kind},
};
use prost::Message;

use super::{Conversation, Entry, PINNED_STEERING, Steering, Tail, TurnPart, UserMessage};

/// What an entry or a call takes beside its text.
const OVERHEAD_BYTES: usize = 512;

pub fn pins_of(mark: &pb::Bookmark) -> impl Iterator<Item = &pb::Pin> {
    mark.first_message.iter().chain(&mark.task).chain(&mark.steering)
}

impl Conversation {
    /// Where the conversation stands before the turn at `seq`.
    pub(super) fn mark_before(&self, seq: Seq) -> pb::Bookmark {
        let pin = |entry: usize| match self.entry(entry) {
            Entry::User(it) => Some(pb::Pin { seq: it.seq.0, entry: entry as u64, cut: it.is_cut }),
            _ => None,
        };
        let steering = &self.steering[self.steering.len().saturating_sub(PINNED_STEERING)..];
        pb::Bookmark {
            seq: seq.0,
            entries: self.entries.len() as u64,
            calls: self.calls.len() as u64,
            started_seq: self.started.0,
            first_message: self.first_message.and_then(pin),
            task: self.task.and_then(pin),
            steering: steering.iter().filter_map(|steering| pin(steering.entry)).collect(),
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
                    let first = history.messages.iter().find(|it| it.role() == Role::User)?;
                    (&first.text, &first.attachments)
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
        let images = |all: &[pb::Attachment]| all.iter().map(Message::encoded_len).sum::<usize>();
        let entries = self.entries.numbered().map(|(_, entry)| entry).chain(self.pinned.values());
        let entries = entries.map(|entry| match entry {
            Entry::User(message) => message.text.len() + images(&message.attachments),
            Entry::Turn(turn) => (turn.parts.iter())
                .map(|part| if let TurnPart::Said(said) = part { said.encoded_len() } else { 0 })
                .sum(),
            Entry::Filler(_) | Entry::Note(_) => 0,
        });
        let calls = self.calls.numbered().map(|(_, call)| {
            let result = call.result.iter().map(|it| it.text.len() + images(&it.attachments));
            call.arguments().len() + call.provider_data_json.len() + result.sum::<usize>()
        });
        self.system.len() + entries.chain(calls).map(|it: usize| it + OVERHEAD_BYTES).sum::<usize>()
    }
}
