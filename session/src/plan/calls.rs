//! A call's life, from its proposal to its one outcome.

use fermata_proto::{ApprovalState, Outcome};

use super::{
    Loaded, Lookup, Planner, Policy, Proposer, Taker,
    gate::{DO_NOT_REPEAT, SUPERSEDED},
};
use crate::{
    call::{CallPhase, OpenCall, Wait, WorkerStage},
    error::Result,
};

enum Need {
    /// It is in flight, or waits for someone.
    Nothing,
    /// To be held against the rules, and then started, asked about or refused.
    Gate,
    /// It was sent and got no reply, for this reason. `recovery.rs` says what follows.
    Recovery(String),
    Expiry,
    /// This is its result, which a person or the clock gave.
    Response(String),
    /// It will not be sent, or not again.
    Drop(Outcome, String),
}

impl<C: Policy, P: Proposer> Planner<'_, C, P> {
    fn need_of(&self, call: &OpenCall) -> Result<Need> {
        let is_overdue = call.expires().is_some_and(|expiry| expiry <= self.at.now);
        Ok(match &call.phase {
            _ if self.at.in_flight.calls.contains(&call.id) && !call.is_waiting() => Need::Nothing,
            CallPhase::Proposed => Need::Gate,
            CallPhase::Waiting { on: Wait::Timer, .. }
                if !is_overdue && self.run()?.unread_steering.is_some() =>
            {
                Need::Drop(Outcome::Superseded, "the user sent a new message.".to_owned())
            }
            CallPhase::Waiting { .. } if !is_overdue => Need::Nothing,
            CallPhase::Waiting { on: Wait::Timer, .. } => {
                Need::Response(format!("The sleep is over. It is now {}.", self.at.now.rfc3339()))
            }
            CallPhase::Waiting { on: Wait::Child { .. }, .. } => {
                Need::Drop(Outcome::Unknown, "its sub-agent did not stop in time.".to_owned())
            }
            CallPhase::Waiting { on: Wait::Approval(_), .. } => Need::Expiry,
            CallPhase::Waiting { on: Wait::Client { .. }, .. } => {
                Need::Drop(Outcome::Unknown, "the caller did not answer in time.".to_owned())
            }
            CallPhase::Decided(_) => {
                let approval = self.index().approval(&call.id)?;
                let asker = approval.question.as_ref();
                let is_for_tool = asker.is_some_and(|it| !it.tool_state_json.is_empty());
                match (approval.state(), approval.decisions.last()) {
                    (ApprovalState::Approved, _) => Need::Gate,
                    (ApprovalState::Responded | ApprovalState::Denied, _) if is_for_tool => {
                        Need::Gate
                    }
                    (ApprovalState::Denied, Some(vote)) if asker.is_some() => {
                        let why = format!("the user declined to answer. {}", vote.reason);
                        Need::Drop(Outcome::Denied, why.trim_end().to_owned())
                    }
                    (ApprovalState::Responded, Some(vote)) => Need::Response(vote.result.clone()),
                    (ApprovalState::Denied, Some(vote)) => {
                        Need::Drop(Outcome::Denied, denial(call, &vote.by, &vote.reason))
                    }
                    _ if self.run()?.is_cancelling() => {
                        Need::Drop(Outcome::Cancelled, "the run was cancelled.".to_owned())
                    }
                    _ => Need::Drop(Outcome::Superseded, SUPERSEDED.to_owned()),
                }
            }
            CallPhase::ForWorker { stage, .. } => match stage {
                WorkerStage::Queued(_) => Need::Gate,
                // If a claim comes first after all, the commit that withdraws the offer is refused.
                WorkerStage::Offered(offer) => {
                    self.at.workers.lapse(offer).map_or(Need::Nothing, |_| Need::Gate)
                }
                WorkerStage::Claimed(offer) => {
                    self.at.workers.lapse(offer).map_or(Need::Nothing, Need::Recovery)
                }
            },
            CallPhase::Sent { .. } => Need::Recovery(match self.lost.get(&call.id) {
                Some(why) => why.clone(),
                None => "the runner stopped before its result was stored.".to_owned(),
            }),
        })
    }

    /// Ends the calls that people, or the clock, have settled without their running. That needs no
    /// config, so it is done even while the run is held.
    pub(super) fn close_answered_calls(&mut self) -> Result<()> {
        for call in self.run()?.calls.clone() {
            match self.need_of(&call)? {
                _ if self.planning.is_full() => break,
                Need::Expiry => {
                    let approval = self.index().approval(&call.id)?.clone();
                    self.draft().close_approval(approval, ApprovalState::Expired)?;
                    let why = "its approval expired before anyone answered.";
                    self.draft().drop_call(&call, Outcome::Expired, why)?;
                }
                Need::Response(text) => self.draft().finish_call(&call, Outcome::Ok, text)?,
                Need::Drop(outcome, why) => self.draft().drop_call(&call, outcome, &why)?,
                Need::Nothing | Need::Gate | Need::Recovery(_) => {}
            }
        }
        Ok(())
    }

    /// Moves on each call that is ready. Gives the tools that the others wait for.
    pub(super) fn advance_calls(&mut self, policy: &C) -> Result<Vec<String>> {
        let mut stalled = Vec::new();
        let backing_off = self.run()?.next_retry().is_some_and(|retry| retry > self.at.now);
        for call in self.run()?.calls.clone() {
            let lost = match self.need_of(&call)? {
                _ if self.planning.is_full() => break,
                Need::Nothing if call.offer().is_some() => continue,
                _ if policy.loaded() == Loaded::Nothing && !call.is_waiting() => {
                    stalled.push(call.tool);
                    continue;
                }
                Need::Gate => None,
                Need::Recovery(why) => Some(why),
                Need::Nothing | Need::Expiry | Need::Response(_) | Need::Drop(..) => continue,
            };
            let (record, tool) = (self.index().call(&call.id)?.clone(), policy.find(&call.tool));
            let is_down = matches!(tool, Lookup::Down);
            match (self.at.proposer.taker_of(&self.planning, &call)?, tool, &record.problem) {
                (Taker::Proposer, ..) => {}
                (Taker::Nobody, ..) => self.supersede(&call)?,
                _ if self.is_overtaken(&call, is_down)? => {
                    self.supersede(&call)?;
                    self.planning.end_tool_outage()?;
                }
                (_, _, Some(problem)) => self.draft().drop_call(&call, Outcome::Error, problem)?,
                (_, Lookup::Down, _) => stalled.push(call.tool),
                _ if backing_off
                    && (call.is_unreached() || self.awaits_second_preview(&call)?) =>
                {
                    stalled.push(call.tool)
                }
                (_, Lookup::Builtin, _) => self.run_builtin(policy, &call, &record)?,
                (_, Lookup::Missing, _) => {
                    let gone = || format!("the tool {:?} is no longer configured.", call.tool);
                    self.draft().drop_call(&call, Outcome::Error, &lost.unwrap_or_else(gone))?;
                }
                (_, Lookup::Found(tool), _) => match lost {
                    Some(why) => self.recover(policy, &tool, &call, &record, &why)?,
                    None => self.gate(policy, &tool, &call, &record)?,
                },
            }
        }
        Ok(stalled)
    }

    /// Whether steering came while the call waited for its turn or its tool, never having gone out.
    fn is_overtaken(&self, call: &OpenCall, is_down: bool) -> Result<bool> {
        let was_queued =
            call.phase == CallPhase::Proposed && self.at.session.state.calls().contains(call);
        let lacked_taker = is_down
            || call.worker_stage().is_some()
            || (self.run()?.next_retry().is_some() && self.awaits_second_preview(call)?);
        let was_held = was_queued || call.is_unreached() || (lacked_taker && !call.may_have_run());
        Ok(was_held && self.run()?.unread_steering.is_some())
    }
}

fn denial(call: &OpenCall, by: &str, reason: &str) -> String {
    let reason = if reason.is_empty() { String::new() } else { format!(" Reason: {reason}") };
    if call.may_have_run() {
        format!("a person ({by}) chose not to send it again.{reason}")
    } else {
        format!("a person ({by}) denied it.{reason}{DO_NOT_REPEAT}")
    }
}
