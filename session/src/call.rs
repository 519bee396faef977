//! A tool call that has no outcome yet.

use std::{sync::Arc, time::Duration};

use fermata_proto::{Activity, Outcome};

use crate::{
    ids::{ApprovalId, CallId, SessionId},
    time::Time,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenCall {
    pub id: CallId,
    pub tool: String,
    pub phase: CallPhase,
    pub sends: Sends,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CallPhase {
    /// It is asked for, and the rules have yet to let it go on.
    Proposed,
    Waiting {
        on: Wait,
        expires: Option<Time>,
    },
    /// Its approval is settled, and a runner has yet to act on that.
    Decided(ApprovalId),
    /// Its start is stored. It is on its way, or was lost.
    Sent {
        approval: Option<ApprovalId>,
    },
    /// The rules let it run, and a worker is to run it.
    ForWorker {
        stage: WorkerStage,
        approval: Option<ApprovalId>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WorkerStage {
    /// No worker with the tool of this fingerprint had room. It is gated again once one has.
    Queued(String),
    /// It has not started, so the offer can be withdrawn.
    Offered(Arc<Offer>),
    /// Its start is stored. It outlives the runner, since the worker can report to any.
    Claimed(Arc<Offer>),
}

/// One worker's right to start one attempt at a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Offer {
    pub id: String,
    pub worker_id: String,
    pub attempt: u32,
    /// The rule that let the call run.
    pub rule: String,
    /// An earlier attempt may have run.
    pub repeats: bool,
    pub claim_by: Time,
    pub timeout: Duration,
}

/// What a call can wait for with no runner, task or lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    Approval(ApprovalId),
    /// The caller runs the tool.
    Client {
        approval: Option<ApprovalId>,
    },
    /// It ends when it expires.
    Timer,
    /// A sub-agent runs it, in this session. The store keeps `activity` up to date.
    Child {
        session: SessionId,
        activity: Activity,
    },
}

/// Whether the tool may have got the call, with the number of its latest attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sends {
    Never,
    /// It was started, but the tool could not be reached.
    Unreached(u32),
    MayHaveRun(u32),
}

impl Sends {
    pub fn attempt(self) -> u32 {
        match self {
            Self::Never => 0,
            Self::Unreached(attempt) | Self::MayHaveRun(attempt) => attempt,
        }
    }

    /// How a call ends that will not be sent (again), and what the model is told.
    pub fn dropped(self, outcome: Outcome, why: &str) -> (Outcome, String) {
        match self {
            Self::Never => (outcome, format!("The call did not run: {why}")),
            // The outcomes that name a cause are only for calls that never started.
            Self::Unreached(_) => (Outcome::Error, format!("The call did not run: {why}")),
            Self::MayHaveRun(_) => (
                Outcome::Unknown,
                format!(
                    "The outcome of this call is unknown: {why}\nIt was sent and may have taken effect. Do not repeat it; check its effect or tell the user."
                ),
            ),
        }
    }
}

impl OpenCall {
    /// Its latest approval, in whatever state.
    pub fn approval(&self) -> Option<&ApprovalId> {
        match &self.phase {
            CallPhase::Proposed
            | CallPhase::Waiting { on: Wait::Timer | Wait::Child { .. }, .. } => None,
            CallPhase::Waiting { on: Wait::Approval(id), .. } | CallPhase::Decided(id) => Some(id),
            CallPhase::Waiting { on: Wait::Client { approval }, .. }
            | CallPhase::Sent { approval }
            | CallPhase::ForWorker { approval, .. } => approval.as_ref(),
        }
    }

    pub fn pending_approval(&self) -> Option<&ApprovalId> {
        match &self.phase {
            CallPhase::Waiting { on: Wait::Approval(id), .. } => Some(id),
            _ => None,
        }
    }

    pub fn expires(&self) -> Option<Time> {
        match self.phase {
            CallPhase::Waiting { expires, .. } => expires,
            _ => None,
        }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.phase, CallPhase::Waiting { .. })
    }

    /// The session of the sub-agent that runs it.
    pub fn child(&self) -> Option<&SessionId> {
        match &self.phase {
            CallPhase::Waiting { on: Wait::Child { session, .. }, .. } => Some(session),
            _ => None,
        }
    }

    /// For a call of a paused run. `None` if it only waits for another call.
    pub(crate) fn activity(&self) -> Option<Activity> {
        match &self.phase {
            CallPhase::Waiting { on: Wait::Timer, .. } => Some(Activity::Sleeping),
            CallPhase::Waiting { on: Wait::Child { activity, .. }, .. } => Some(*activity),
            CallPhase::Waiting { .. } => Some(Activity::Waiting),
            _ => self.queued_for().map(|_| Activity::Working),
        }
    }

    pub fn worker_stage(&self) -> Option<&WorkerStage> {
        match &self.phase {
            CallPhase::ForWorker { stage, .. } => Some(stage),
            _ => None,
        }
    }

    /// Its offer to a worker, claimed or not.
    pub fn offer(&self) -> Option<&Arc<Offer>> {
        match self.worker_stage()? {
            WorkerStage::Queued(_) => None,
            WorkerStage::Offered(offer) | WorkerStage::Claimed(offer) => Some(offer),
        }
    }

    /// The fingerprint of its tool, while it waits for a worker that has room.
    pub fn queued_for(&self) -> Option<&str> {
        match self.worker_stage()? {
            WorkerStage::Queued(tool) => Some(tool),
            WorkerStage::Offered(_) | WorkerStage::Claimed(_) => None,
        }
    }

    pub fn is_claimed(&self) -> bool {
        matches!(self.worker_stage(), Some(WorkerStage::Claimed(_)))
    }

    pub fn may_have_run(&self) -> bool {
        matches!(self.sends, Sends::MayHaveRun(_))
    }

    pub fn is_unreached(&self) -> bool {
        matches!(self.sends, Sends::Unreached(_))
    }
}
