//! The entries by which ended runs and people's decisions are found. They point into the log, and hold
//! no content.

use fermata_common::Time;
use fermata_proto::{self as pb, event::Kind};
use fermata_session::event::approval_in;
use prost::Message;

use super::{
    Head,
    keys::{self, Path},
};

/// Part of the stored format.
#[derive(Clone, PartialEq, prost::Message)]
pub struct RunEntry {
    #[prost(string, tag = "1")]
    pub session_id: String,
    #[prost(string, tag = "2")]
    pub agent: String,
    /// Zero if it was cancelled in the queue.
    #[prost(uint64, tag = "3")]
    pub started_seq: u64,
}

/// Part of the stored format. It outlasts its session.
#[derive(Clone, PartialEq, prost::Message)]
pub struct DecisionEntry {
    #[prost(message, required, tag = "1")]
    pub record: pb::DecisionRecord,
    #[prost(uint64, tag = "2")]
    pub seq: u64,
    /// Empty once the session is deleted. `record` then says what came of the decision.
    #[prost(string, tag = "3")]
    pub incarnation: String,
}

impl DecisionEntry {
    /// If the event is a person's decision.
    pub fn of(event: &pb::Event, incarnation: &str) -> Option<Self> {
        let is_decided = matches!(event.kind, Some(Kind::ApprovalDecided(_)));
        let approval = approval_in(event).filter(|it| is_decided && !is_withdrawn(it))?;
        // A restore marks an approval with such an event too, and adds no decision.
        let decision = approval.decisions.last().filter(|it| it.time == event.time)?;
        let is_vote = decision.revision == approval.revision;
        let record = pb::DecisionRecord {
            time: event.time,
            by: decision.by.clone(),
            via: decision.via.clone(),
            subject: decision.subject.clone(),
            verdict: if is_vote { decision.verdict } else { 0 },
            revision: decision.revision,
            edited: !decision.arguments_json.is_empty(),
            approval_id: approval.id.clone(),
            approval_state: approval.state,
            kind: approval.kind,
            session_id: approval.session_id.clone(),
            run_id: approval.run_id.clone(),
            call_id: approval.call_id.clone(),
            agent: approval.agent.clone(),
            tool: approval.tool.clone(),
            rule: approval.rule.clone(),
            ..Default::default()
        };
        Some(Self { record, seq: event.seq, incarnation: incarnation.to_owned() })
    }

    pub fn path(&self, tenant: &str) -> Path {
        let time = keys::decisions().text(tenant).falling(millis(self.record.time));
        time.falling(self.seq).text(&self.record.approval_id)
    }
}

fn is_withdrawn(approval: &pb::Approval) -> bool {
    matches!(approval.state(), pb::ApprovalState::Withdrawn | pb::ApprovalState::Expired)
}

fn millis(time: Option<pb::Timestamp>) -> u64 {
    Time::from(time.unwrap_or_default()).millis()
}

/// If the event ends a run.
pub fn run_path(tenant: &str, incarnation: &str, event: &pb::Event) -> Option<Path> {
    let Some(Kind::RunFinished(end)) = &event.kind else { return None };
    let time = keys::runs(tenant, end.status()).falling(millis(event.time));
    Some(time.falling(event.seq).text(incarnation))
}

/// Follows one session's log.
#[derive(Default)]
pub struct Trail {
    /// These three are of the latest run to start.
    run_id: String,
    agent: String,
    started_seq: u64,
}

impl Trail {
    /// For the events that follow `head`.
    pub fn after(head: &Head) -> Self {
        let run = head.state.run.as_ref().map(|run| (run.id.to_string(), run.started.0));
        let (run_id, started_seq) = run.unwrap_or_default();
        Self { run_id, agent: head.state.agent.clone(), started_seq }
    }

    /// The entry for the next event, if that has one.
    pub fn entry(&mut self, head: &Head, event: &pb::Event) -> Option<(Path, Vec<u8>)> {
        let Head { key, incarnation, .. } = head;
        if let Some(Kind::RunStarted(start)) = &event.kind {
            let (run_id, agent) = (event.run_id.clone(), start.agent.clone());
            *self = Self { run_id, agent, started_seq: event.seq };
        }
        if let Some(path) = run_path(&key.tenant, incarnation, event) {
            let started_seq = if event.run_id == self.run_id { self.started_seq } else { 0 };
            let (session_id, agent) = (key.id.to_string(), self.agent.clone());
            return Some((path, RunEntry { session_id, agent, started_seq }.encode_to_vec()));
        }
        let entry = DecisionEntry::of(event, incarnation)?;
        Some((entry.path(&key.tenant), entry.encode_to_vec()))
    }
}
