//! The seam between settling calls and whoever proposes them, such as the model loop.

use super::planning::Planning;
use crate::{
    call::OpenCall,
    draft::{Answer, Draft, Ending},
    error::Result,
};

pub trait Proposer {
    /// What comes of an `Effect::Propose`.
    type Outcome;

    /// Records the calls that were proposed, or what went wrong.
    fn record(&self, planning: &mut Planning, outcome: &Self::Outcome) -> Result<()>;

    /// Keeps what the proposal in flight has come to so far, as its run is cancelled.
    fn cut_short(&self, draft: &mut Draft) -> Result<()>;

    /// What follows once no call is in flight or waiting.
    fn next(&self, draft: &Draft) -> Result<Next>;

    /// Who takes up a call that is ready to be gated.
    fn taker_of(&self, planning: &Planning, call: &OpenCall) -> Result<Taker>;

    /// How often people have denied this very call since the user last spoke.
    fn times_denied(&self, tool: &str, arguments_json: &str) -> u32;

    /// What the run ends with.
    fn answer(&self, draft: &Draft) -> Answer;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Next {
    /// With `overtime`, it is for the last time, and the run takes no more steering.
    Propose {
        overtime: bool,
    },
    End(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Taker {
    /// The planner gates it now.
    Planner,
    /// It is approved, and waits for the proposer to make it again.
    Proposer,
    /// The user steered the run while the call waited for the proposer, so it is superseded.
    Nobody,
}
