//! A commit in the making: new events, and the session as they leave it.

use std::collections::BTreeMap;

use fermata_proto::{self as pb, ApprovalState, Outcome, RunStatus, StopReason, event::Kind};

use crate::{
    call::{CallPhase, OpenCall, Wait},
    error::Result,
    failure::{Cause, RunFailure},
    fold::Session,
    ids::{RunId, SessionKey},
    limits,
    state::{Run, State},
    time::Time,
};

/// The actor of the steps that the services take by themselves.
pub const SYSTEM_ACTOR: &str = "fermata";

#[derive(Debug)]
pub struct Draft {
    pub key: SessionKey,
    pub session: Session,
    pub events: Vec<pb::Event>,
    /// The sub-agents that the events start, by their sessions' ids.
    pub children: BTreeMap<String, pb::MessageInput>,
    pub now: Time,
    actor: String,
}

/// What a run's last turn came to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Answer {
    pub text: String,
    pub stop_reason: StopReason,
    pub output_json: String,
}

/// How a run ends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Completed,
    Cancelled,
    Failed(RunFailure),
    LimitReached(RunFailure),
}

impl Ending {
    pub fn restored() -> Self {
        Self::Failed(Cause::Restored.because("the run was restored from a backup, and may have gone further since; check its effects, then retry it"))
    }

    pub fn event(self) -> pb::RunFinished {
        let (status, failure) = match self {
            Self::Completed => (RunStatus::Completed, None),
            Self::Cancelled => (RunStatus::Cancelled, None),
            Self::Failed(failure) => (RunStatus::Failed, Some(failure)),
            Self::LimitReached(failure) => (RunStatus::LimitReached, Some(failure)),
        };
        pb::RunFinished {
            status: status.into(),
            error: failure.map(Into::into),
            ..Default::default()
        }
    }
}

impl Draft {
    /// Begins the revision that follows `stored`.
    pub fn new(key: &SessionKey, stored: impl Into<Session>, actor: &str, now: Time) -> Self {
        let mut session = stored.into();
        session.state.revision = session.state.revision.saturating_add(1);
        let (events, children) = Default::default();
        Self { key: key.clone(), session, events, children, now, actor: actor.to_owned() }
    }

    pub fn state(&self) -> &State {
        &self.session.state
    }

    pub fn run(&self) -> Result<&Run> {
        self.session.state.current_run()
    }

    pub fn run_mut(&mut self) -> Result<&mut Run> {
        self.session.state.current_run_mut()
    }

    /// Appends an event of the current run.
    pub fn record(&mut self, kind: Kind) -> Result<()> {
        self.record_for(&self.run()?.id.clone(), kind)
    }

    pub fn record_for(&mut self, run: &RunId, kind: Kind) -> Result<()> {
        let event = pb::Event {
            session_id: self.key.id.to_string(),
            run_id: run.to_string(),
            seq: self.state().seq.next().0,
            time: Some(self.now.into()),
            actor: self.actor.clone(),
            kind: Some(kind),
        };
        self.session.apply((&event).try_into()?)?;
        self.events.push(event);
        Ok(())
    }

    pub fn update_approval(&mut self, approval: pb::Approval) -> Result<()> {
        let decided = pb::ApprovalDecided { approval: Some(approval), ..Default::default() };
        self.record(Kind::ApprovalDecided(decided))
    }

    /// Settles an approval that nobody answered.
    pub fn close_approval(&mut self, approval: pb::Approval, state: ApprovalState) -> Result<()> {
        self.update_approval(pb::Approval { state: state.into(), ..approval })
    }

    pub fn withdraw(&mut self, pending: &[pb::Approval]) -> Result<()> {
        pending.iter().try_for_each(|it| self.close_approval(it.clone(), ApprovalState::Withdrawn))
    }

    pub fn finish_call(&mut self, call: &OpenCall, outcome: Outcome, text: String) -> Result<()> {
        self.record(Kind::ToolCallFinished(pb::ToolCallFinished {
            call_id: call.id.to_string(),
            tool: call.tool.clone(),
            outcome: outcome.into(),
            text,
            ..Default::default()
        }))
    }

    /// Ends a call that will not be sent (again): as `outcome` if it never was, and else as unknown.
    pub fn drop_call(&mut self, call: &OpenCall, outcome: Outcome, why: &str) -> Result<()> {
        let (outcome, text) = match call.phase {
            // Nothing is in doubt about a sleep.
            CallPhase::Waiting { on: Wait::Timer, .. } => {
                (Outcome::Ok, format!("The sleep ended early: {why}"))
            }
            _ => call.sends.dropped(outcome, why),
        };
        self.finish_call(call, outcome, text)
    }

    /// An error such as "this key is still in progress" does not tell how the earlier attempt ended.
    pub(crate) fn fail_repeat(&mut self, call: &OpenCall, error: &str) -> Result<()> {
        let error = limits::clip(error, limits::REASON_BYTES);
        let why = format!("it may have run before, and the repeat failed: {error}");
        self.drop_call(call, Outcome::Unknown, &why)
    }

    /// Gives every open call its outcome, as its run ends. `pending` are their pending approvals.
    pub fn drop_calls(&mut self, pending: &[pb::Approval], why: &str) -> Result<()> {
        for call in self.state().calls().to_vec() {
            if let Some(approval) = pending.iter().find(|it| *it.call_id == *call.id) {
                self.close_approval(approval.clone(), ApprovalState::Withdrawn)?;
            }
            self.drop_call(&call, Outcome::Cancelled, why)?;
        }
        Ok(())
    }

    /// Ends the current run, whose calls must all have ended. `answer` is its last turn. A gateway's
    /// run has none, and ends with its call's result.
    pub fn finish_run(&mut self, ending: Ending, answer: Option<Answer>) -> Result<()> {
        let (run, Answer { text, stop_reason, output_json }) =
            (self.run()?, answer.unwrap_or_default());
        let result = self.session.index.result.as_ref();
        self.record(Kind::RunFinished(pb::RunFinished {
            text: result.map_or(text, |(_, text)| text.to_string()),
            outcome: result.map_or(0, |(outcome, _)| (*outcome).into()),
            stop_reason: stop_reason.into(),
            output_json: if ending == Ending::Completed { output_json } else { String::new() },
            steps: run.step,
            usage: Some(run.usage.unwrap_or_default()),
            ..ending.event()
        }))
    }

    /// Fails the current or else the next run, from the checkpoint alone.
    pub fn abandon(&mut self, pending: &[pb::Approval], failure: RunFailure) -> Result<()> {
        let ending = Ending::Failed(failure);
        match (&self.state().run, self.state().queue.first().cloned()) {
            (Some(_), _) => {
                self.drop_calls(pending, "its run was stopped.")?;
                self.finish_run(ending, None)
            }
            (None, Some(next)) => self.record_for(&next.id, Kind::RunFinished(ending.event())),
            (None, None) => Ok(()),
        }
    }
}

impl From<State> for Session {
    fn from(state: State) -> Self {
        Self { state, ..Self::default() }
    }
}
