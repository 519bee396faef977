//! A tool call that has no outcome yet.

use fermata_proto::Outcome;

use crate::{
    ids::{ApprovalId, CallId},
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
}

/// What a call can wait for with no runner, task or lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wait {
    Approval(ApprovalId),
    /// The caller runs the tool.
    Client {
        approval: Option<ApprovalId>,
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
            CallPhase::Proposed => None,
            CallPhase::Waiting { on: Wait::Approval(id), .. } | CallPhase::Decided(id) => Some(id),
            CallPhase::Waiting { on: Wait::Client { approval }, .. }
            | CallPhase::Sent { approval } => approval.as_ref(),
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

    pub fn may_have_run(&self) -> bool {
        matches!(self.sends, Sends::MayHaveRun(_))
    }

    pub fn is_unreached(&self) -> bool {
        matches!(self.sends, Sends::Unreached(_))
    }
}
