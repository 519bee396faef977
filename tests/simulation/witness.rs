//! The truth: what is stored, read off each write as it lands, and what tools and people really did.

use std::{collections::BTreeMap, time::Duration};

use fermata_proto::{self as pb, event::Kind};
use fermata_state_store::engine::{Record, Write};
use prost::Message;

use crate::{
    companions::Previews,
    compose,
    promises::Execution,
    sim::{Promise, Sim},
    workers,
};

/// Far above a checkpoint, and below the transcripts here.
const HEAD_BYTES: usize = 2048;

/// The fields of a session's stored head that the promises speak of.
#[derive(Clone, PartialEq, Message)]
pub struct Head {
    #[prost(string, tag = "2")]
    incarnation: String,
    #[prost(message, required, tag = "3")]
    pub checkpoint: pb::Checkpoint,
    #[prost(uint64, tag = "7")]
    pub epoch: u64,
    #[prost(string, tag = "8")]
    pub holder: String,
    #[prost(fixed64, optional, tag = "9")]
    last_commit: Option<u64>,
}

/// What one write does to a session.
pub struct Change {
    session_id: String,
    /// `None` deletes it.
    head: Option<Head>,
    head_bytes: usize,
    events: Vec<pb::Event>,
}

impl Change {
    /// One for each session, since a write may also change a parent and its sub-agents.
    pub fn of(write: &Write) -> Vec<Self> {
        let of_kind = |kind| write.changes.iter().filter(move |(key, _)| key[0] == kind);
        let second_field = |key: &[u8]| {
            String::from_utf8_lossy(key.split(|byte| *byte == 0).nth(1).unwrap()).into_owned()
        };
        let change = |(key, record): &(Vec<u8>, Option<Record>)| {
            let (session_id, head) = (second_field(key), record.as_ref().map(decode::<Head>));
            let is_own = |key: &[u8]| {
                head.as_ref().is_some_and(|head| head.incarnation == second_field(key))
            };
            let events = of_kind(b'E')
                .filter(|(key, _)| is_own(key))
                .filter_map(|(_, record)| record.as_ref());
            Self {
                head_bytes: record.as_ref().map_or(0, |head| head.value.len()),
                events: events
                    .map(|record| pb::Event { session_id: session_id.clone(), ..decode(record) })
                    .collect(),
                session_id,
                head,
            }
        };
        of_kind(b'H').map(change).collect()
    }
}

fn decode<T: Message + Default>(record: &Record) -> T {
    T::decode(&record.value[..record.value.len() - 4]).unwrap()
}

#[derive(Clone, Default)]
pub struct Session {
    pub head: Option<Head>,
    pub log: Vec<pb::Event>,
    /// Each as it stands.
    pub approvals: BTreeMap<String, pb::Approval>,
}

impl Session {
    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.log.iter().filter_map(|event| event.kind.as_ref())
    }

    pub fn pending(&self) -> impl Iterator<Item = &pb::Approval> {
        self.approvals.values().filter(|approval| approval.state() == pb::ApprovalState::Pending)
    }

    pub fn has_held(&self, approval: &pb::Approval) -> bool {
        self.kinds().any(|kind| approval_in(kind) == Some(approval))
    }

    pub fn run(&self) -> Option<&pb::RunCheckpoint> {
        self.head.as_ref()?.checkpoint.run.as_ref()
    }

    pub fn holder(&self) -> &str {
        self.head.as_ref().map_or("", |head| &head.holder)
    }
}

/// Unless it is a descendant's.
pub fn approval_in(kind: &Kind) -> Option<&pb::Approval> {
    match kind {
        Kind::ApprovalRequested(it) if it.via_call_id.is_empty() => it.approval.as_ref(),
        Kind::ApprovalDecided(it) if it.via_call_id.is_empty() => it.approval.as_ref(),
        _ => None,
    }
}

/// A person's yes, to the arguments that they saw or wrote.
pub struct Consent {
    pub approval_id: String,
    pub person: String,
    pub arguments: String,
}

#[derive(Default)]
pub struct Witness {
    pub sessions: BTreeMap<String, Session>,
    pub ledger: Vec<Execution>,
    pub consents: Vec<Consent>,
    pub previews: Previews,
    /// By their last message.
    pub prompts: BTreeMap<String, Vec<std::sync::Arc<fermata_runner::prompt::Message>>>,
    /// When each model call began.
    pub model_calls: Vec<Duration>,
    /// By commit id, the epoch under which a runner sent it.
    pub commits: BTreeMap<u64, u64>,
    /// Each request has a token of its own, so this counts its effects.
    writes_by_actor: BTreeMap<String, u32>,
}

impl Witness {
    pub fn session(&mut self, id: &str) -> &mut Session {
        self.sessions.entry(id.to_owned()).or_default()
    }

    /// Who holds the session before the change or, failing that, after it.
    pub fn holder_around(&self, change: &Change) -> String {
        let before = self.sessions.get(&change.session_id).map(Session::holder);
        let after = change.head.as_ref().map(|head| head.holder.as_str());
        before.filter(|holder| !holder.is_empty()).or(after).unwrap_or_default().to_owned()
    }

    pub fn stored(&mut self, sim: &Sim, changes: Vec<Change>) {
        let mut events = changes.iter().flat_map(|change| &change.events);
        if let Some(event) =
            events.find(|event| !["fermata", workers::ACTOR].contains(&&*event.actor))
        {
            let writes = self.writes_by_actor.entry(event.actor.clone()).or_default();
            *writes += 1;
            let how = format_args!("{} took effect again", event.actor);
            sim.require(*writes == 1, Promise::OneEffectPerRequest, how);
        }
        // A gateway's caller may make a call anew once it has lapsed.
        for event in changes.iter().flat_map(|change| &change.events) {
            if let Some(Kind::RunFinished(end)) = &event.kind
                && matches!(end.outcome(), pb::Outcome::Expired | pb::Outcome::Cancelled)
                && let Some(first) = self.session(&event.session_id).log.first().cloned()
            {
                self.writes_by_actor.remove(&first.actor);
            }
        }
        changes.into_iter().for_each(|change| self.apply(sim, change));
        compose::check_moment(sim, self);
    }

    fn apply(&mut self, sim: &Sim, change: Change) {
        let Change { session_id: id, head, head_bytes, events } = change;
        sim.require(head_bytes < HEAD_BYTES, Promise::LinearCost, "a checkpoint grew large");
        let session = self.sessions.entry(id.clone()).or_default();
        if let Some(new) = &head {
            let (revision, epoch) = (new.checkpoint.revision, new.epoch);
            sim.note(
                "writes to sessions",
                format_args!("{id} revision {revision}, epoch {epoch}, held by {:?}", new.holder),
            );
        }
        if let (Some(old), Some(new)) = (&session.head, &head) {
            check_writer(sim, &self.commits, old, new);
        }
        session.head = head;

        for event in events {
            sim.say(format_args!("    {id} #{} {} {:?}", event.seq, event.actor, event.kind));
            if event.seq != session.log.len() as u64 + 1 {
                let how = format_args!("{id}: event {} follows {}", event.seq, session.log.len());
                sim.broke(Promise::AcknowledgedIsDurable, how);
                continue;
            }
            if let Some(approval) = event.kind.as_ref().and_then(approval_in) {
                session.approvals.insert(approval.id.clone(), approval.clone());
            }
            session.log.push(event);
        }
    }

    /// A tool got a call.
    pub fn executed(&mut self, sim: &Sim, session_id: &str, execution: Execution) {
        let starts = self.session(session_id).kinds().filter(
            |kind| matches!(kind, Kind::ToolCallStarted(start) if start.call_id == execution.key),
        );
        let starts = starts.count();
        let earlier = self.ledger.iter().filter(|earlier| earlier.key == execution.key).count();
        let promise =
            if earlier == 0 { Promise::AcknowledgedIsDurable } else { Promise::AtMostOnce };
        let how = format_args!("{execution:?} was sent before its start was stored");
        sim.require(earlier < starts, promise, how);
        sim.note("tool executions", format_args!("{execution:?}"));
        self.ledger.push(execution);
    }
}

fn check_writer(sim: &Sim, commits: &BTreeMap<u64, u64>, old: &Head, new: &Head) {
    sim.require(new.epoch >= old.epoch, Promise::OneWriter, "the epoch fell");
    let changes_hands = !new.holder.is_empty() && new.holder != old.holder;
    sim.require(
        !changes_hands || new.epoch > old.epoch,
        Promise::OneWriter,
        "a lease kept its epoch",
    );
    if let Some(commit) = new.last_commit.filter(|_| new.last_commit != old.last_commit) {
        let epoch = commits[&commit];
        let how =
            format_args!("epoch {epoch} wrote in epoch {}, held by {:?}", old.epoch, old.holder);
        sim.require(epoch == old.epoch && !old.holder.is_empty(), Promise::OneWriter, how);
    }
    if !old.holder.is_empty() && new.epoch > old.epoch {
        sim.note("takeovers", &old.holder);
    }
}
