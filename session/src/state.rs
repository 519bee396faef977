//! Where a session stands. This is what a checkpoint stores, so it holds no text.

use std::{sync::Arc, time::Duration};

use fermata_proto::{self as pb, Activity, SessionState};

use crate::{
    call::OpenCall,
    error::{Error, Result},
    failure::RunFailure,
    ids::{ApprovalId, Level, RunId, Seq, SessionId},
    time::Time,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// The last event that this covers.
    pub seq: Seq,
    /// Raised by every write.
    pub revision: u64,
    /// Of the current or latest run.
    pub agent: String,
    /// Set if that agent is a tenant's own, and not a configured one.
    pub agent_version: Option<Arc<str>>,
    pub run: Option<Run>,
    pub queue: Vec<QueuedRun>,
    pub usage: Option<pb::Usage>,
    /// Digests of the rules that no longer ask in this session.
    pub remembered_rules: Vec<String>,
    pub last_run: Option<EndedRun>,
    /// What a runner must know to be given the session.
    pub level: Level,
    /// Where a runner may start to read the log.
    pub bookmark: Option<Arc<pb::Bookmark>>,
    /// Set for a sub-agent's session.
    pub parent: Option<Arc<pb::Parent>>,
    /// Counted only for a sub-agent.
    pub setbacks: Option<pb::Setbacks>,
    /// Set for a session of calls through a gateway.
    pub gateway: Option<Arc<pb::GatewayCheckpoint>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub id: RunId,
    /// The event that holds its prompt and budgets.
    pub started: Seq,
    pub status: Status,
    pub calls: Vec<OpenCall>,
    pub retry: Option<Retry>,
    pub worked: Duration,
    pub step: u32,
    pub usage: Option<pb::Usage>,
    /// The model has yet to see a message or a result.
    pub needs_model: bool,
    /// The latest steering message, until a model call has read it.
    pub unread_steering: Option<Seq>,
    /// The latest turn.
    pub responded: Option<Seq>,
    /// It is past its budget, and reads its steering one last time. Later messages are queued.
    pub overtime: bool,
    /// How many of its agent's models it has given up, for their fallbacks.
    pub fallbacks: u32,
    /// Only runners of level 0 use this.
    pub window_chars: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Active,
    /// Nothing can happen until someone answers, a sub-agent ends, or a time comes.
    Paused,
    Cancelling,
    /// It came from a backup, and nobody has answered, steered or cancelled it since.
    Restored {
        paused: bool,
    },
}

/// How the run's next step has fared so far. A first step that may not come yet has only `next_at`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Retry {
    /// Attempts that failed, or were lost with a runner.
    pub spent: u32,
    pub last_failure: Option<RunFailure>,
    pub failing_since: Option<Time>,
    pub next_at: Option<Time>,
    /// The search for a prompt that the provider takes.
    pub treatment: Option<pb::Treatment>,
    /// Only runners of level 0 use this.
    pub text_fallback_reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueuedRun {
    pub id: RunId,
    /// The event that holds its message.
    pub seq: Seq,
    /// It cancels the run before it.
    pub interrupts: bool,
    /// It came from a backup, so it fails as soon as it starts, and waits for a retry.
    pub restored: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndedRun {
    pub id: RunId,
    pub started: Seq,
    pub status: pb::RunStatus,
    pub failure: Option<RunFailure>,
}

impl State {
    pub fn current_run(&self) -> Result<&Run> {
        self.run.as_ref().ok_or_else(no_run)
    }

    pub fn current_run_mut(&mut self) -> Result<&mut Run> {
        self.run.as_mut().ok_or_else(no_run)
    }

    pub fn calls(&self) -> &[OpenCall] {
        self.run.as_ref().map_or(&[], |run| &run.calls)
    }

    pub fn pending_approvals(&self) -> impl Iterator<Item = &ApprovalId> {
        self.calls().iter().filter_map(OpenCall::pending_approval)
    }

    /// The first call that waits for a worker with room.
    pub fn awaited_worker(&self) -> Option<&OpenCall> {
        self.calls().iter().find(|call| call.queued_for().is_some())
    }

    /// The calls that sub-agents run, each with its session.
    pub fn children(&self) -> impl Iterator<Item = (&OpenCall, &SessionId)> {
        self.calls().iter().filter_map(|call| Some((call, call.child()?)))
    }

    /// The sessions above a sub-agent's, from the root down.
    pub fn ancestors(&self) -> &[pb::Ancestor] {
        self.parent.as_ref().map_or(&[], |parent| &parent.ancestors)
    }

    /// As callers see it.
    pub fn summary(&self) -> SessionState {
        match &self.run {
            Some(run) if run.activity() == Activity::Waiting => SessionState::Waiting,
            None if self.queue.is_empty() => SessionState::Idle,
            _ => SessionState::Running,
        }
    }

    /// When a runner is next needed, if no input comes first. The default time means at once.
    pub fn due(&self) -> Option<Time> {
        let Some(run) = &self.run else { return self.queue.first().map(|_| Time::default()) };
        if run.is_paused() || (run.is_cancelling() && self.children().next().is_some()) {
            return run.next_expiry();
        }
        let retry = run.next_retry().filter(|_| !run.is_cancelling()).unwrap_or_default();
        Some(run.next_expiry().map_or(retry, |expiry| expiry.min(retry)))
    }
}

fn no_run() -> Error {
    Error::broken("it has no current run")
}

impl Run {
    pub fn new(id: RunId, started: Seq) -> Self {
        Self {
            id,
            started,
            status: Status::Active,
            calls: Vec::new(),
            retry: None,
            worked: Duration::ZERO,
            step: 0,
            usage: None,
            needs_model: true,
            unread_steering: None,
            responded: None,
            overtime: false,
            fallbacks: 0,
            window_chars: 0,
        }
    }

    pub fn is_paused(&self) -> bool {
        matches!(self.status, Status::Paused | Status::Restored { paused: true })
    }

    pub fn activity(&self) -> Activity {
        let any = |activity| self.calls.iter().any(|call| call.activity() == Some(activity));
        if !self.is_paused() || any(Activity::Working) {
            Activity::Working
        } else if any(Activity::Sleeping) && !any(Activity::Waiting) {
            Activity::Sleeping
        } else {
            Activity::Waiting
        }
    }

    pub fn is_cancelling(&self) -> bool {
        self.status == Status::Cancelling
    }

    pub fn set_paused(&mut self, paused: bool) {
        self.status = match self.status {
            Status::Active | Status::Paused if paused => Status::Paused,
            Status::Active | Status::Paused => Status::Active,
            Status::Restored { .. } => Status::Restored { paused },
            Status::Cancelling => Status::Cancelling,
        };
    }

    pub fn call(&self, id: &str) -> Option<&OpenCall> {
        self.calls.iter().find(|call| *call.id == *id)
    }

    pub fn call_mut(&mut self, id: &str) -> Result<&mut OpenCall> {
        let call = self.calls.iter_mut().find(|call| *call.id == *id);
        call.ok_or_else(|| Error::broken(format_args!("the call {id:?} is not open")))
    }

    /// The latest turn or, before the first, the run's start.
    pub fn turn_boundary(&self) -> Seq {
        self.responded.unwrap_or(self.started)
    }

    pub fn next_expiry(&self) -> Option<Time> {
        self.calls.iter().filter_map(OpenCall::expires).min()
    }

    pub fn next_retry(&self) -> Option<Time> {
        self.retry.as_ref()?.next_at
    }

    /// The next model call gets a higher attempt, which voids the deltas of this one.
    pub fn spend_attempt(&mut self) {
        let retry = self.retry.get_or_insert_default();
        retry.spent = retry.spent.saturating_add(1);
    }
}

pub fn add_usage(total: &mut Option<pb::Usage>, more: &pb::Usage) {
    let total = total.get_or_insert_default();
    total.input_tokens = total.input_tokens.saturating_add(more.input_tokens);
    total.output_tokens = total.output_tokens.saturating_add(more.output_tokens);
    total.cached_input_tokens = total.cached_input_tokens.saturating_add(more.cached_input_tokens);
    total.cache_write_tokens = total.cache_write_tokens.saturating_add(more.cache_write_tokens);
    total.reasoning_tokens = total.reasoning_tokens.saturating_add(more.reasoning_tokens);
    total.estimated_tokens = total.estimated_tokens.saturating_add(more.estimated_tokens);
    total.cost_micros = total.cost_micros.saturating_add(more.cost_micros);
}
