//! A run's life.

use std::time::Duration;

use fermata_proto::{self as pb, event::Kind};

use super::{Effect, Fact, Loaded, Next, Pace, Planner, Policy, Proposer, Then};
use crate::{draft::Ending, error::Result, failure::Cause, state::Status};

/// A wait for a retry that is longer than this is spent in the store, without a lease.
const LONGEST_HELD_WAIT: Duration = Duration::from_secs(2);

/// What a run needs, once its calls have gone as far as they can.
enum Phase {
    /// The commit is full, and the rest is for the next one.
    Storing,
    Cancelling,
    /// Only the clock has moved it since its restore. Going on could repeat, under new keys, what
    /// the original did after the backup.
    HeldAfterRestore,
    /// This runner is stopping, and waits for what it has in flight.
    Draining,
    /// This runner is stopping, or lacks the agent.
    HandingOver,
    InFlight,
    /// These tools, or all, must be loaded first.
    NeedsTools(Vec<String>),
    /// Its calls wait for people, the caller, a time, a sub-agent, or a worker with room.
    Paused,
    NeedsProposal {
        overtime: bool,
    },
    Done(Ending),
}

impl<C: Policy, P: Proposer> Planner<'_, C, P> {
    pub(super) fn step(&mut self) -> Result<Then> {
        if self.at.session.state.run.is_none() {
            return self.start_next_run();
        }
        // A worker with room ends a pause too, and that leaves no event.
        if self.at.session.state.awaited_worker().is_some() {
            self.draft().run_mut()?.set_paused(false);
        }
        self.record_facts()?;
        self.close_answered_calls()?;
        match self.advance()? {
            Phase::Storing => Ok(Then::Wait(Some(self.at.now))),
            // The store has cancelled its sub-agents too, and the end of the last brings it back.
            Phase::Cancelling if self.planning.draft.state().children().next().is_some() => {
                Ok(Then::Release)
            }
            Phase::Cancelling => {
                self.at.proposer.cut_short(&mut self.planning.draft)?;
                self.end_run(Ending::Cancelled)
            }
            Phase::HeldAfterRestore if self.run()?.calls.is_empty() => {
                self.draft().finish_run(Ending::restored(), None)?;
                self.start_next_run()
            }
            Phase::HeldAfterRestore | Phase::Paused => {
                self.draft().run_mut()?.set_paused(true);
                Ok(Then::Release)
            }
            Phase::Draining => Ok(Then::Wait(None)),
            Phase::HandingOver => {
                if self.at.in_flight.proposal {
                    self.draft().run_mut()?.spend_attempt();
                }
                Ok(Then::Release)
            }
            Phase::InFlight => Ok(Then::Wait(self.run()?.next_expiry())),
            Phase::NeedsTools(tools) => self.after_backoff(Effect::LoadTools(tools)),
            Phase::NeedsProposal { overtime } => {
                self.draft().run_mut()?.overtime = overtime;
                self.after_backoff(Effect::Propose)
            }
            Phase::Done(ending) => self.end_run(ending),
        }
    }

    /// Starts or asks about the calls that are ready, unless something holds the whole run.
    fn advance(&mut self) -> Result<Phase> {
        match (self.run()?.status, self.at.policy, self.at.pace) {
            _ if self.planning.is_full() => Ok(Phase::Storing),
            (Status::Cancelling, ..) => Ok(Phase::Cancelling),
            (Status::Restored { .. }, ..) => Ok(Phase::HeldAfterRestore),
            (Status::Active | Status::Paused, None, _) => Ok(Phase::HandingOver),
            (Status::Active | Status::Paused, Some(_), Pace::Drain | Pace::Leave) => {
                self.stopping()
            }
            (Status::Active | Status::Paused, Some(policy), Pace::Run) => {
                let stalled = self.advance_calls(policy)?;
                self.working(policy, stalled)
            }
        }
    }

    fn stopping(&self) -> Result<Phase> {
        let (run, in_flight) = (self.run()?, self.at.in_flight);
        if in_flight.proposal || !in_flight.calls.is_empty() {
            return Ok(if self.at.pace == Pace::Drain {
                Phase::Draining
            } else {
                Phase::HandingOver
            });
        }
        Ok(match self.at.proposer.next(&self.planning.draft)? {
            Next::End(ending) if !run.needs_model => Phase::Done(ending),
            Next::End(_) | Next::Propose { .. } => Phase::HandingOver,
        })
    }

    /// `stalled` names the tools that open calls wait for.
    fn working(&mut self, policy: &C, stalled: Vec<String>) -> Result<Phase> {
        let (in_flight, failure) = (self.at.in_flight, self.planning.failure.take());
        let calls = &self.run()?.calls;
        let is_busy = in_flight.proposal || in_flight.loading_tools || !in_flight.calls.is_empty();
        Ok(match failure {
            _ if self.planning.is_full() => Phase::Storing,
            _ if is_busy || self.waits_for_room || !self.effects.is_empty() => Phase::InFlight,
            // Calls that wait for people are seen through first.
            Some(failure) if calls.is_empty() || !stalled.is_empty() => {
                Phase::Done(match failure.cause {
                    Cause::TenantBudget | Cause::MaxCost => Ending::LimitReached(failure),
                    _ => Ending::Failed(failure),
                })
            }
            _ if !stalled.is_empty() => Phase::NeedsTools(stalled),
            _ if calls.iter().any(|call| call.offer().is_some()) => Phase::InFlight,
            _ if calls.iter().any(|it| it.is_waiting() || it.queued_for().is_some()) => {
                Phase::Paused
            }
            _ => match self.at.proposer.next(&self.planning.draft)? {
                Next::End(ending) => Phase::Done(ending),
                Next::Propose { .. } if !self.has_all_tools(policy) => {
                    Phase::NeedsTools(Vec::new())
                }
                Next::Propose { overtime } => Phase::NeedsProposal { overtime },
            },
        })
    }

    /// Missing tools are asked for once more before each proposal.
    fn has_all_tools(&self, policy: &C) -> bool {
        let just_asked = |fact| matches!(fact, &Fact::ToolsLoaded { all: true });
        match policy.loaded() {
            Loaded::Nothing => false,
            Loaded::Partly => self.at.facts.iter().any(just_asked),
            Loaded::Wholly => true,
        }
    }

    fn after_backoff(&mut self, effect: Effect) -> Result<Then> {
        Ok(match self.run()?.next_retry().filter(|retry| *retry > self.at.now) {
            Some(retry) if retry.since(self.at.now) > LONGEST_HELD_WAIT => Then::Release,
            Some(retry) => Then::Wait(Some(retry)),
            None => {
                self.effects.push(effect);
                Then::Wait(self.run()?.next_expiry())
            }
        })
    }

    fn end_run(&mut self, ending: Ending) -> Result<Then> {
        let asking = self.run()?.calls.iter().filter(|call| call.pending_approval().is_some());
        let pending = asking.map(|call| self.index().approval(&call.id).cloned());
        let pending = pending.collect::<Result<Vec<_>>>()?;
        let why = match ending {
            Ending::Cancelled => "the run was cancelled.",
            _ => "the run failed.",
        };
        self.draft().drop_calls(&pending, why)?;
        let answer = self.at.proposer.answer(&self.planning.draft);
        self.draft().finish_run(ending, Some(answer))?;
        self.start_next_run()
    }

    fn start_next_run(&mut self) -> Result<Then> {
        let draft = self.draft();
        let Some(next) = draft.state().queue.first().cloned() else { return Ok(Then::Release) };
        let start = draft.session.index.queued(&next.id)?.clone();
        draft.record_for(&next.id, Kind::RunStarted(start))?;
        if next.restored {
            draft.finish_run(Ending::restored(), None)?;
        } else if draft.state().queue.first().is_some_and(|after| after.interrupts) {
            // Each interrupt cancels whatever came before it, an earlier interrupt included.
            draft.record(Kind::CancelRequested(pb::CancelRequested {}))?;
        }
        Ok(Then::NextRun)
    }
}
