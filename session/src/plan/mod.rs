//! The planner: given where a session stands and what has just ended, it says what to store, and
//! what to do once that is stored. After a conflict it is simply asked again.
//!
//! `run.rs` has a run's life, and `calls.rs` a call's.

mod calls;
mod children;
mod gate;
mod one_call;
mod outputs;
mod pauses;
mod planning;
mod policy;
mod previews;
mod proposer;
mod recovery;
mod run;
mod situation;
mod workers;

use std::collections::BTreeMap;

pub use self::{
    gate::{BUILT_IN, REPEATED_DENIAL},
    one_call::OneCall,
    planning::{Entropy, Outage, Planning},
    policy::{IfUnknown, Loaded, Lookup, Policy, Request, Route, Tool},
    proposer::{Next, Proposer, Taker},
    situation::{
        Effect, Fact, Found, InFlight, Output, Pace, Place, Plan, Situation, Then, Workers,
    },
};
use crate::{
    draft::{Draft, SYSTEM_ACTOR},
    error::Result,
    failure::Cause,
    ids::CallId,
    state::Run,
};

pub fn plan(at: &Situation<impl Policy, impl Proposer>) -> Result<Plan> {
    let mut draft = Draft::new(at.key, at.session.clone(), SYSTEM_ACTOR, at.now);
    // If this plan is stored, the run no longer waits for an upgrade.
    for retry in draft.session.state.run.iter_mut().flat_map(|run| &mut run.retry) {
        retry.last_failure.take_if(|failure| failure.cause == Cause::UpgradeNeeded);
    }
    let planning = Planning { draft, failure: None, entropy: at.entropy };
    let (effects, lost) = Default::default();
    let mut planner = Planner { at, planning, effects, lost, waits_for_room: false };
    let then = planner.step()?;
    let Planner { planning: Planning { mut draft, .. }, effects, .. } = planner;

    let (run, before) = (&mut draft.session.state.run, &at.session.state.run);
    let changed = !draft.events.is_empty() || run != before;
    if let Some((run, _)) = run.as_mut().zip(before.as_ref()).filter(|(a, b)| a.id == b.id) {
        run.worked = run.worked.saturating_add(at.worked);
    }
    Ok(Plan { commit: (changed || then == Then::Release).then_some(draft), effects, then })
}

struct Planner<'a, C, P: Proposer> {
    at: &'a Situation<'a, C, P>,
    planning: Planning<'a>,
    effects: Vec<Effect>,
    /// Calls that were sent and got no reply, each with the reason.
    lost: BTreeMap<CallId, String>,
    /// A call is ready, and the runner has no room to send it yet.
    waits_for_room: bool,
}

impl<C, P: Proposer> Planner<'_, C, P> {
    fn draft(&mut self) -> &mut Draft {
        &mut self.planning.draft
    }

    fn run(&self) -> Result<&Run> {
        self.planning.draft.run()
    }

    fn index(&self) -> &crate::log_index::LogIndex {
        &self.planning.draft.session.index
    }
}
