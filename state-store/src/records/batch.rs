//! Turns a session's change into one atomic write, with every index that follows from it.

use std::collections::BTreeMap;

use fermata_common::Time;
use fermata_proto::{self as pb, ApprovalState, event::Kind};
use fermata_session::event::{approval_in, model_call_in, relayed_in};

use super::{
    Change, Head, index,
    keys::{self, Path},
    seal::{Stamped, Stored, seal},
    trail::Trail,
};
use crate::engine::{Key, Record, Stamp, Write};

/// A write in the making. A later change to a key replaces an earlier one.
pub struct Batch {
    /// Of every record that it puts.
    pub stamp: Stamp,
    /// Roughly how much it puts.
    pub bytes: usize,
    guards: Vec<(Key, Option<Stamp>)>,
    changes: BTreeMap<Key, Option<Record>>,
}

impl Batch {
    pub fn new(stamp: Stamp) -> Self {
        Self { stamp, bytes: 0, guards: Vec::new(), changes: BTreeMap::new() }
    }

    pub fn guard(&mut self, path: &Path, stamp: Option<Stamp>) {
        self.guards.push((path.0.clone(), stamp));
    }

    pub fn put(&mut self, path: Path, value: &impl Stored) {
        self.put_encoded(path, value.to_bytes());
    }

    pub fn put_encoded(&mut self, path: Path, value: Vec<u8>) {
        let record = seal(&path.0, self.stamp, value);
        self.bytes += path.0.len() + record.value.len();
        self.changes.insert(path.0, Some(record));
    }

    pub fn delete(&mut self, path: Path) {
        self.changes.insert(path.0, None);
    }

    pub fn put_change(
        &mut self,
        old: Option<&Stamped<Head>>,
        Change { head, events }: &mut Change,
    ) {
        self.put_head(old, head);
        self.put_usage(head, old.map_or("", |old| &old.value.state.agent), events);
        let mut trail = old.map(|old| Trail::after(&old.value)).unwrap_or_default();
        for event in events {
            self.put_event(head, event);
            if let Some((path, entry)) = trail.entry(head, event) {
                self.put_encoded(path, entry);
            }
        }
    }

    /// Replaces `old`, which must not have changed, and moves the session between the lease index and
    /// the run queue as need be.
    pub fn put_head(&mut self, old: Option<&Stamped<Head>>, new: &Head) {
        let path = keys::heads().session(&new.key);
        self.guard(&path, old.map(|old| old.stamp));
        self.put(path, new);
        if old.is_none() {
            self.put(keys::incarnations().session(&new.key), &new.incarnation);
            new.entry_under_parent().into_iter().for_each(|entry| self.put(entry, &()));
        }

        let (before, after) = (old.and_then(|old| index_entry(&old.value)), index_entry(new));
        if before != after {
            if let Some((path, _)) = before {
                self.delete(path);
            }
            if let Some((path, held)) = after {
                self.put(path, &held);
            }
        }
        let (lost, gained) = match old {
            Some(old) => index::changes(&old.value, new),
            None => (Vec::new(), index::entries(new)),
        };
        lost.into_iter().for_each(|entry| self.delete(entry));
        gained.into_iter().for_each(|entry| self.put(entry, &()));
    }

    fn put_event(&mut self, head: &Head, event: &mut pb::Event) {
        self.put_in_log(head, event);
        if let Some(approval) = approval_in(event) {
            self.put_approval(head, approval);
        }
        if is_wanted(event, head.notices) {
            self.put(keys::event_notice(head.updated, &head.key, &event.run_id, event.seq), &0_u32);
        }
    }

    /// The event comes back as it was; it is borrowed mutably only to leave out what its key implies.
    pub fn put_in_log(&mut self, head: &Head, event: &mut pb::Event) {
        let (tenant, incarnation) = (&head.key.tenant, &head.incarnation);
        let session_id = std::mem::take(&mut event.session_id);
        self.put(keys::events(tenant, incarnation).number(event.seq), event);
        event.session_id = session_id;

        if let Some(approval) = relayed_in(event) {
            self.put(keys::approvals_of_session(tenant, incarnation).text(&approval.id), &());
        }
        if let Some(Kind::RunFinished(_)) = event.kind {
            self.put(keys::ended_runs(tenant, incarnation).text(&event.run_id), &event.seq);
        }
    }

    /// Leaves a row for each model call. Rows need no guard, so sessions never race over a total.
    /// `agent` is the session's before these events.
    fn put_usage<'a>(&mut self, head: &Head, mut agent: &'a str, events: &'a [pb::Event]) {
        for (seq, kind) in events.iter().filter_map(|event| Some((event.seq, event.kind.as_ref()?)))
        {
            if let Kind::RunStarted(start) = kind {
                agent = &start.agent;
            }
            // A turn names no model while an older store shares the data.
            if let Some((model, usage)) = model_call_in(kind).filter(|(model, _)| !model.is_empty())
            {
                let (agent, model, usage) = (agent.to_owned(), model.to_owned(), Some(*usage));
                let row = pb::UsageRow { agent, model, usage, model_calls: 1 };
                let time = keys::fresh_usage().text(&head.key.tenant).number(head.updated.millis());
                self.put(time.number(self.stamp).number(seq), &row);
            }
        }
    }

    pub fn put_approval(&mut self, head: &Head, approval: &pb::Approval) {
        let tenant = &head.key.tenant;
        let listed = |state| keys::approvals_in_state(state).text(tenant).text(&approval.id);
        self.put(keys::approvals(tenant).text(&approval.id), approval);
        self.put(keys::approvals_of_session(tenant, &head.incarnation).text(&approval.id), &());
        self.delete(listed(ApprovalState::Pending));
        self.put(listed(approval.state()), &());
    }

    pub fn put_notices(&mut self, head: &Head, events: &[pb::Event], now: Time) {
        for event in events {
            if let Some(Kind::ApprovalRequested(pb::ApprovalRequested {
                approval: Some(approval),
                ..
            })) = &event.kind
            {
                self.put(keys::notice(now, &head.key.tenant, &approval.id), &0_u32);
            }
        }
    }

    pub fn into_write(self) -> Write {
        Write { guards: self.guards, changes: self.changes.into_iter().collect() }
    }
}

fn is_wanted(event: &pb::Event, kinds: pb::NoticeKinds) -> bool {
    match &event.kind {
        Some(Kind::ApprovalDecided(_)) if let Some(approval) = approval_in(event) => {
            kinds.approval_decided && approval.state() != ApprovalState::Pending
        }
        Some(Kind::ToolCallStarted(call)) => kinds.client_call_requested && call.client,
        Some(Kind::RunFinished(_)) => kinds.run_finished,
        _ => false,
    }
}

/// Where a scan finds the session: under its holder, in the run queue, or, while it waits for nothing
/// but people, nowhere.
pub fn index_entry(head: &Head) -> Option<(Path, pb::HeldLease)> {
    if let Some(holder) = &head.holder {
        let held = pb::HeldLease {
            lease: Some((&head.lease()).into()),
            input_seq: head.input_seq.0,
            suspect: head.must_run_alone(),
            on_trial: head.is_suspect(),
        };
        return Some((keys::leases().text(holder).session(&head.key), held));
    }
    let path = keys::runnable(head.needed_agent(), head.state.level)
        .number(head.due?.millis())
        .session(&head.key);
    Some((path, pb::HeldLease::default()))
}
