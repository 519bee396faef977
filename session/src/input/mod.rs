//! What callers may do to a session without its lease. Each input adds events to a draft, or is
//! refused. `pending` are the session's pending approvals.

pub mod gateway;
mod vote;
mod worker;

use std::time::Duration;

use fermata_proto::{self as pb, IfBusy, Outcome, RunStatus, SessionState, event::Kind};

pub use self::{
    vote::vote,
    worker::{claim, worker_result},
};
use crate::{
    call::{CallPhase, Wait},
    draft::{Draft, Ending},
    error::{Error, ErrorKind, Result},
    ids::{RunId, Seq},
    limits,
    state::State,
    tree,
};

/// How long a cancelled run waits for its sub-agents to end, so that it can count what they used.
const CHILDREN_END_WITHIN: Duration = Duration::from_secs(30);

/// Gives the run that will read the message.
pub fn message(
    draft: &mut Draft,
    pending: &[pb::Approval],
    message: &pb::MessageInput,
    request_id: &str,
) -> Result<RunId> {
    let (id, start) = checked_run(&message.run_id, message.run.as_ref())?;
    require_conversation(draft.state(), "takes no message")?;
    if !message.history.is_empty() {
        if draft.state().seq > Seq(0) {
            let what = if start.fork.is_some() { "a fork" } else { "history" };
            return Err(ErrorKind::SessionExists
                .because(format!("{what} can only start a new session, and this one exists")));
        }
        let messages = message.history.clone();
        draft.record_for(&id, Kind::HistoryImported(pb::HistoryImported { messages }))?;
    }
    let summary = draft.state().summary();
    if summary == SessionState::Idle {
        draft.record_for(&id, Kind::RunStarted(start))?;
        return Ok(id);
    }

    let received = |if_busy: IfBusy, mut start: pb::RunStarted| {
        Kind::MessageReceived(pb::MessageReceived {
            text: std::mem::take(&mut start.text),
            attachments: std::mem::take(&mut start.attachments),
            if_busy: if_busy.into(),
            request_id: request_id.to_owned(),
            run: (if_busy != IfBusy::Steer).then_some(start),
        })
    };
    let steerable = draft.state().run.as_ref().filter(|run| !run.is_cancelling() && !run.overtime);
    match (message.if_busy(), steerable.map(|run| run.id.clone())) {
        (IfBusy::Unspecified | IfBusy::Reject, _) => {
            Err(busy(summary, "set if_busy to QUEUE, STEER or INTERRUPT, or cancel the run"))
        }
        (IfBusy::Steer, Some(current)) => {
            draft.record(received(IfBusy::Steer, start))?;
            draft.withdraw(pending)?;
            Ok(current)
        }
        (if_busy, _) => {
            let queued = draft.state().queue.len() + 1;
            limits::check_count("queued messages", queued, limits::QUEUED_MESSAGES)?;
            // A run that is ending cannot be steered, and the message must still be read.
            let if_busy = if if_busy == IfBusy::Interrupt { if_busy } else { IfBusy::Queue };
            draft.record_for(&id, received(if_busy, start))?;
            if if_busy == IfBusy::Interrupt {
                cancel_current(draft, pending)?;
            }
            Ok(id)
        }
    }
}

/// A message meant for another agent or customer must not be acted on in this run's name.
pub fn check_steering(current: &pb::RunStarted, asked: &pb::RunStarted) -> Result<()> {
    if asked.agent != current.agent
        || !(asked.context_json.is_empty() || asked.context_json == current.context_json)
        || !(asked.tools.is_empty() || asked.tools == current.tools)
    {
        return Err(ErrorKind::SessionBusy.because("the session is busy with a run of another agent, context_json or tools, which this message cannot steer; queue it"));
    }
    if asked.not_before.is_some()
        || !(asked.requested_budget.is_none() || asked.requested_budget == current.requested_budget)
        || !(asked.output_schema_json.is_empty()
            || asked.output_schema_json == current.output_schema_json)
    {
        return Err(ErrorKind::SessionBusy.because("the session is busy, and a message with not_before, or with another budget or output schema, cannot steer its run; queue it"));
    }
    Ok(())
}

/// Cancels the `named` run, or else the current one. Gives the run that it was about, if any.
pub fn cancel(
    draft: &mut Draft,
    pending: &[pb::Approval],
    named: Option<RunId>,
    clear_queue: bool,
) -> Result<Option<RunId>> {
    for queued in draft.state().queue.clone() {
        if clear_queue || Some(&queued.id) == named.as_ref() {
            draft.record_for(&queued.id, Kind::RunFinished(Ending::Cancelled.event()))?;
        }
    }
    let current = draft.state().run.as_ref().map(|run| run.id.clone());
    if named.is_none() || named == current {
        cancel_current(draft, pending)?;
    }
    Ok(named.or(current))
}

pub fn retry(draft: &mut Draft, retry: &pb::RetryInput) -> Result<RunId> {
    require_conversation(draft.state(), "cannot be retried")?;
    let summary = draft.state().summary();
    if summary != SessionState::Idle {
        return Err(busy(summary, "only a run that has ended can be retried"));
    }
    let may_retry = draft.state().last_run.as_ref().zip(retry.run.as_ref());
    if !may_retry.is_some_and(|(last, start)| {
        *start.retry_of == *last.id
            && matches!(last.status, RunStatus::Failed | RunStatus::LimitReached)
    }) {
        return Err(ErrorKind::NothingToRetry
            .because("the session's latest run neither failed nor hit a limit"));
    }
    let (id, start) = checked_run(&retry.run_id, retry.run.as_ref())?;
    draft.record_for(&id, Kind::RunStarted(start))?;
    Ok(id)
}

/// Gives the call's run.
pub fn client_result(draft: &mut Draft, result: &pb::ToolCallFinished) -> Result<RunId> {
    if !matches!(result.outcome(), Outcome::Ok | Outcome::Error) {
        return Err(ErrorKind::Invalid.because("a client's result must be OK or ERROR"));
    }
    let closed = |why: &str| {
        let message = format!("the call {:?} takes no result: {why}", result.call_id);
        Err(ErrorKind::CallClosed.because(message))
    };
    let Some(call) = draft.state().run.as_ref().and_then(|run| run.call(&result.call_id)) else {
        return closed("it has ended, or is not this session's");
    };
    if !matches!(call.phase, CallPhase::Waiting { on: Wait::Client { .. }, .. }) {
        return closed("it has not been handed to the caller");
    }
    if call.expires().is_some_and(|expiry| expiry <= draft.now) {
        return closed("it has timed out");
    }
    let result = pb::ToolCallFinished { tool: call.tool.clone(), usage: None, ..result.clone() };
    draft.record(Kind::ToolCallFinished(result))?;
    Ok(draft.run()?.id.clone())
}

/// Refuses the session of a sub-agent or of a gateway's call, saying that it `cannot` do something.
pub fn require_conversation(state: &State, cannot: &str) -> Result<()> {
    if state.gateway.is_some() {
        let message = format!("this session is for a call through a gateway, and {cannot}");
        return Err(ErrorKind::Invalid.because(message));
    }
    tree::require_root(state, cannot)
}

fn checked_run(run_id: &str, start: Option<&pb::RunStarted>) -> Result<(RunId, pb::RunStarted)> {
    let start = start.ok_or_else(|| Error::missing("run"))?;
    let id = RunId::new(run_id)?;
    limits::check_id("agent", &start.agent)?;
    Ok((id, start.clone()))
}

fn cancel_current(draft: &mut Draft, pending: &[pb::Approval]) -> Result<()> {
    if draft.state().run.as_ref().is_some_and(|run| !run.is_cancelling()) {
        draft.record(Kind::CancelRequested(pb::CancelRequested {}))?;
        draft.withdraw(pending)?;
        let deadline = draft.now + CHILDREN_END_WITHIN;
        for call in &mut draft.run_mut()?.calls {
            if let CallPhase::Waiting { on: Wait::Child { .. }, expires } = &mut call.phase {
                *expires = Some(deadline);
            }
        }
    }
    Ok(())
}

fn busy(summary: SessionState, advice: &str) -> Error {
    let doing = if summary == SessionState::Waiting { "waits for an answer" } else { "is running" };
    ErrorKind::SessionBusy.because(format!("the session is busy: it {doing}; {advice}"))
}
