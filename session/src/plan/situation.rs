//! What a plan is made from, and what it says.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fermata_proto as pb;

use super::{planning::Entropy, policy::Route, proposer::Proposer};
use crate::{
    approval::Preview,
    call::Offer,
    draft::Draft,
    fold::Session,
    ids::{CallId, Level, SessionKey},
    time::Time,
};

/// Everything that a decision depends on.
pub struct Situation<'a, Policy, P: Proposer> {
    pub key: &'a SessionKey,
    pub session: &'a Session,
    pub labels: &'a BTreeMap<String, String>,
    /// `None` if this runner does not have the run's agent.
    pub policy: Option<&'a Policy>,
    pub proposer: &'a P,
    /// What has ended since the last commit.
    pub facts: &'a [Fact<P::Outcome>],
    /// What has not.
    pub in_flight: &'a InFlight,
    pub pace: Pace,
    /// Sets aside what one call needs of this runner. False if the call has to wait.
    pub take_room: &'a dyn Fn(Route) -> bool,
    pub workers: &'a dyn Workers,
    /// What the store can keep.
    pub level: Level,
    pub now: Time,
    /// Since the last commit.
    pub worked: Duration,
    pub entropy: &'a dyn Entropy,
}

/// What the planner asks about the workers that its runner knows.
pub trait Workers {
    /// Sets room aside for the call, at a worker that has the tool with this fingerprint.
    fn place(&self, call: &CallId, tool: &str) -> Place;

    /// Why the offer's worker can no longer be counted on, if so.
    fn lapse(&self, offer: &Offer) -> Option<String>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// With the worker's id.
    At(String),
    /// Its workers are busy, and it is worth keeping the lease for a while.
    Soon,
    /// It waits in the store, for any runner that has such a worker.
    Nowhere,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pace {
    #[default]
    Run,
    /// Start nothing, and give up the lease once what is in flight has ended.
    Drain,
    /// Give up the lease now.
    Leave,
}

#[derive(Debug, Default)]
pub struct InFlight {
    pub loading_tools: bool,
    pub proposal: bool,
    pub calls: BTreeSet<CallId>,
}

/// What came of an [`Effect`].
#[derive(Debug)]
pub enum Fact<Outcome> {
    /// With `all`, every tool was asked for.
    ToolsLoaded {
        all: bool,
    },
    /// The servers of `tools` are down or, if it is empty, those of all the agent's tools.
    ToolsFailed {
        tools: Vec<String>,
        why: String,
        began: Time,
    },
    Proposed(Outcome),
    CallEnded {
        call: CallId,
        output: Output,
    },
    /// The tool needs an answer, and then the call again.
    CallAsked {
        call: CallId,
        question: pb::Question,
    },
    /// It is good for the next plan alone, so that a call follows its preview closely.
    Previewed {
        call: CallId,
        preview: Preview,
        /// It failed because its server could not be reached.
        is_outage: bool,
    },
    Reconciled {
        call: CallId,
        why_lost: String,
        found: Found,
    },
}

/// What became of a call that got no reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    /// With its result.
    Done(String),
    NotDone,
    /// With the reason.
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// The tool answered. The text is within `limits::RESULT_BYTES`, and the attachments within
    /// `limits::RESULT_ATTACHMENT_BYTES`.
    Known { text: String, attachments: Vec<pb::Attachment>, is_error: bool },
    /// This attempt certainly never reached the tool. That says nothing of an earlier one.
    NotSent { why: String },
    /// It may have reached the tool, and no reply came.
    Unknown { why: String },
}

impl Output {
    /// How the reason of a `NotSent` begins if the runner itself lacked descriptors, processes or
    /// memory. Such a call waits, and is sent later.
    pub const SHORT_OF_ROOM: &str = "the runner is short of room";
}

#[derive(Debug)]
pub struct Plan {
    /// `None` if there is nothing to store.
    pub commit: Option<Draft>,
    pub effects: Vec<Effect>,
    pub then: Then,
}

/// To be done only after the plan's commit is synced.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    /// Those with these names or, if there is none, all of them.
    LoadTools(Vec<String>),
    Propose,
    CallTool {
        call: CallId,
        tool: String,
        arguments_json: String,
        attempt: u32,
    },
    /// Asks the tool's `preview` what the call would do.
    Preview {
        call: CallId,
    },
    /// Asks the tool's `reconcile` what became of the call.
    Reconcile {
        call: CallId,
        why_lost: String,
    },
    /// Tells a worker of a call. Its claim and its result come as inputs.
    Offer {
        call: CallId,
        offer: Arc<Offer>,
        arguments_json: String,
    },
    /// Answers a built-in call from the stored log. It ends as a `Fact::CallEnded`.
    ReadLog {
        call: CallId,
        arguments_json: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Then {
    /// Plan again when a fact or an input comes in, or at this time.
    Wait(Option<Time>),
    /// Another run has begun: drop what is in flight, and plan again.
    NextRun,
    /// The commit gives up the lease.
    Release,
}
