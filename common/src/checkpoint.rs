//! The core's rules over protobuf checkpoints, for programs that hold those. The services use
//! `fermata_session` itself. A checkpoint that the core refuses reads as an empty one here.

use fermata_proto::{self as pb, event::Kind};
use fermata_session::{Session, State, Time, event};
pub use fermata_session::{
    add_usage,
    approval::standing_decisions,
    event::{approval_in, calls_in, is_progress},
};

/// A checkpoint, and the events that moved it since its last write.
#[derive(Debug)]
pub struct Draft {
    pub checkpoint: pb::Checkpoint,
    pub events: Vec<pb::Event>,
    pub now: Time,
    session_id: String,
    actor: String,
}

impl Draft {
    /// Begins the revision that follows `stored`.
    pub fn after(stored: &pb::Checkpoint, session_id: &str, actor: &str, now: Time) -> Self {
        let revision = stored.revision.saturating_add(1);
        let checkpoint = pb::Checkpoint { revision, ..stored.clone() };
        Self { checkpoint, events: vec![], now, session_id: session_id.into(), actor: actor.into() }
    }

    pub fn run(&self) -> Option<&pb::RunCheckpoint> {
        self.checkpoint.run.as_ref()
    }

    /// Appends an event of the current run.
    pub fn record(&mut self, kind: Kind) {
        self.record_for(&self.run().map(|run| run.id.clone()).unwrap_or_default(), kind);
    }

    pub fn record_for(&mut self, run_id: &str, kind: Kind) {
        let event = pb::Event {
            session_id: self.session_id.clone(),
            run_id: run_id.to_owned(),
            seq: self.checkpoint.seq.saturating_add(1),
            time: Some(self.now.into()),
            actor: self.actor.clone(),
            kind: Some(kind),
        };
        let mut session = Session::from(typed(&self.checkpoint));
        if (&event).try_into().and_then(|event| session.apply(event)).is_ok() {
            self.checkpoint = (&session.state).into();
        }
        self.checkpoint.seq = event.seq;
        self.events.push(event);
    }

    pub fn close_approval(&mut self, approval: &pb::Approval, state: pb::ApprovalState) {
        let approval = Some(pb::Approval { state: state.into(), ..approval.clone() });
        self.record(Kind::ApprovalDecided(pb::ApprovalDecided { approval, ..Default::default() }));
    }

    pub fn finish_call(
        &mut self,
        call: &pb::OpenCall,
        outcome: pb::Outcome,
        text: impl Into<String>,
    ) {
        let (call_id, tool, text) = (call.call_id.clone(), call.tool.clone(), text.into());
        let outcome = outcome.into();
        let finished = pb::ToolCallFinished { call_id, tool, outcome, text, ..Default::default() };
        self.record(Kind::ToolCallFinished(finished));
    }

    /// Ends a call that will not be sent (again): as `outcome` if it never was, and else as unknown.
    pub fn drop_call(&mut self, call: &pb::OpenCall, outcome: pb::Outcome, why: &str) {
        let (outcome, text) = fermata_session::Sends::from(call).dropped(outcome, why);
        self.finish_call(call, outcome, text);
    }

    pub fn finish_run(&mut self, status: pb::RunStatus, text: String, error: Option<pb::RunError>) {
        let pb::RunCheckpoint { step: steps, usage, .. } = self.run().cloned().unwrap_or_default();
        let (status, usage) = (status.into(), Some(usage.unwrap_or_default()));
        let end = pb::RunFinished { status, text, error, steps, usage, ..Default::default() };
        self.record(Kind::RunFinished(end));
    }

    pub fn finish_as_restored(&mut self) {
        let end = fermata_session::Ending::restored().event();
        self.finish_run(end.status(), end.text, end.error);
    }
}

fn typed(checkpoint: &pb::Checkpoint) -> State {
    Some(checkpoint.clone()).try_into().unwrap_or_default()
}

pub fn state(checkpoint: &pb::Checkpoint) -> pb::SessionState {
    typed(checkpoint).summary()
}

/// When a runner is next needed, if no input comes first. The default time means at once.
pub fn due(checkpoint: &pb::Checkpoint) -> Option<Time> {
    typed(checkpoint).due()
}

pub fn next_expiry(run: &pb::RunCheckpoint) -> Option<Time> {
    run.calls.iter().filter_map(|call| call.expires_at.map(Time::from)).min()
}

pub fn next_retry(run: &pb::RunCheckpoint) -> Option<Time> {
    run.attempts.as_ref()?.next_at.map(Time::from)
}

/// What watchers need to hear of a commit.
pub fn summarize(checkpoint: &pb::Checkpoint, events: &[pb::Event]) -> pb::SessionChanged {
    event::summarize(&typed(checkpoint), events)
}
