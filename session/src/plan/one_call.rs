//! The proposer of a gateway's run. Its one call comes with the run's start, so it only ends the run.

use std::marker::PhantomData;

use super::{Next, Planning, Proposer, Taker};
use crate::{
    call::OpenCall,
    draft::{Answer, Draft, Ending},
    error::Result,
};

/// It is never asked for a proposal, so it fits any type of outcome.
pub struct OneCall<Outcome>(pub PhantomData<Outcome>);

impl<Outcome> Proposer for OneCall<Outcome> {
    type Outcome = Outcome;

    fn record(&self, _: &mut Planning, _: &Outcome) -> Result<()> {
        Ok(())
    }

    fn cut_short(&self, _: &mut Draft) -> Result<()> {
        Ok(())
    }

    /// With its call still open, only a runner that is stopping asks this.
    fn next(&self, draft: &Draft) -> Result<Next> {
        Ok(match draft.run()?.calls.is_empty() {
            true => Next::End(Ending::Completed),
            false => Next::Propose { overtime: false },
        })
    }

    fn taker_of(&self, _: &Planning, _: &OpenCall) -> Result<Taker> {
        Ok(Taker::Planner)
    }

    fn times_denied(&self, _: &str, _: &str) -> u32 {
        0
    }

    fn answer(&self, _: &Draft) -> Answer {
        Answer::default()
    }
}
