//! How a session from a backup goes on. The original may have gone on too, so whatever was about to
//! happen may have happened, and nothing may repeat it until a person says so.

use fermata_proto::{self as pb, ApprovalState, Outcome, SessionState};

use crate::{
    call::{CallPhase, OpenCall, Sends, Wait},
    draft::{Draft, Ending},
    error::Result,
    event::approval_in,
    state::{Run, Status},
    time::Time,
};

pub(crate) const WHY: &str = "the session was restored from a backup.";

/// Holds or ends the run of a session that is not idle, and leaves in `pending` the approvals that
/// still are. Gives whether it was in progress, and now waits for a retry.
pub fn revive(draft: &mut Draft, pending: &mut Vec<pb::Approval>) -> Result<bool> {
    if draft.state().run.as_ref().is_some_and(|run| is_asleep(run, draft.now)) {
        return Ok(false);
    }
    let was_waiting = draft.state().summary() == SessionState::Waiting
        || draft.state().children().next().is_some();
    for queued in &mut draft.session.state.queue {
        // An interrupt among them must not cancel the one before it.
        (queued.restored, queued.interrupts) = (true, false);
    }
    let Some(run) = &mut draft.session.state.run else { return Ok(true) };
    for call in &mut run.calls {
        // However the call ends from here on, short of a result, its outcome is unknown.
        call.sends = Sends::MayHaveRun(call.sends.attempt().max(1));
    }
    let (calls, cancelling) = (run.calls.clone(), run.is_cancelling());
    let stays_paused = !cancelling && (was_waiting || !pending.is_empty());

    let unmarked: Vec<_> = pending.iter().map(|approval| !approval.may_have_run).collect();
    pending.iter_mut().for_each(|approval| approval.may_have_run = true);
    if !stays_paused {
        draft.drop_calls(&std::mem::take(pending), WHY)?;
        draft.finish_run(if cancelling { Ending::Cancelled } else { Ending::restored() }, None)?;
        return Ok(!cancelling || !draft.state().queue.is_empty());
    }
    for (approval, _) in pending.iter().zip(unmarked).filter(|(_, unmarked)| *unmarked) {
        draft.update_approval(approval.clone())?;
    }
    for call in calls.iter().filter(|call| !call.is_waiting()) {
        draft.drop_call(call, Outcome::Unknown, WHY)?;
    }
    draft.run_mut()?.status = Status::Restored { paused: true };
    Ok(false)
}

/// Whether it waits only for a time that has yet to come, so that the original has not gone on by itself.
fn is_asleep(run: &Run, now: Time) -> bool {
    let sleeps = |call: &OpenCall| matches!(call.phase, CallPhase::Waiting { on: Wait::Timer, expires } if expires > Some(now));
    let has_not_begun =
        run.retry.as_ref().is_some_and(|it| it.spent == 0 && it.next_at > Some(now));
    (run.status == Status::Paused && run.calls.iter().all(sleeps))
        || (run.status == Status::Active && run.step == 0 && has_not_begun)
}

/// Lets a restored run go on, if the input in `draft` moves it. A queued message does not, nor does
/// a vote that falls short of the quorum.
pub fn note_input(draft: &mut Draft) {
    let Some(run) = &mut draft.session.state.run else { return };
    let moves_it = |event: &pb::Event| {
        *event.run_id == *run.id
            && approval_in(event).is_none_or(|approval| approval.state() != ApprovalState::Pending)
    };
    if matches!(run.status, Status::Restored { .. }) && draft.events.iter().any(moves_it) {
        run.status = Status::Active;
    }
}
