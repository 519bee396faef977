//! How a session from a backup goes on. The original may have gone on too, so whatever was about to
//! happen may have happened, and nothing may repeat it until a person says so.

use fermata_common::{
    SYSTEM_ACTOR, Time,
    checkpoint::{Draft, approval_in},
};
use fermata_proto::{
    self as pb, ApprovalState, CallState, Outcome, RunStatus, SessionState, event::Kind,
};

use crate::head::{Change, Head};

const WHY: &str = "the session was restored from a backup.";

pub struct Revived {
    pub change: Change,
    pub pending: Vec<pb::Approval>,
    /// It was in progress, and now waits for a retry.
    pub interrupted: bool,
}

pub fn revive(mut head: Head, mut pending: Vec<pb::Approval>, now: Time) -> Revived {
    head.input_seq = head.checkpoint.seq;
    let state = head.state();
    if state == SessionState::Idle {
        return Revived {
            change: Change { head, events: Vec::new() },
            pending,
            interrupted: false,
        };
    }
    let mut draft = Draft::after(&head.checkpoint, &head.key.session_id, SYSTEM_ACTOR, now);
    for queued in &mut draft.checkpoint.queue {
        queued.restored = true;
        // An interrupt among them must not cancel the one before it.
        queued.set_if_busy(pb::IfBusy::Queue);
    }
    for call in draft.checkpoint.run.iter_mut().flat_map(|run| &mut run.calls) {
        // However the call ends from here on, short of a result, its outcome is unknown.
        (call.attempt, call.unsent) = (call.attempt.max(1), false);
    }

    let run = draft.run().cloned();
    let cancelling = run.as_ref().is_some_and(|run| run.cancelling);
    let paused = !cancelling && (state == SessionState::Waiting || !pending.is_empty());
    for approval in &mut pending {
        let was_marked = std::mem::replace(&mut approval.may_have_run, true);
        if !paused {
            draft.close_approval(approval, ApprovalState::Withdrawn);
        } else if !was_marked {
            let approval = Some(approval.clone());
            draft.record(Kind::ApprovalDecided(pb::ApprovalDecided { approval }));
        }
    }
    pending.retain(|_| paused);
    for call in run.iter().flat_map(|run| &run.calls) {
        if !(paused
            && matches!(call.state(), CallState::AwaitingApproval | CallState::AwaitingClient))
        {
            draft.drop_call(call, Outcome::Unknown, WHY);
        }
    }
    match &mut draft.checkpoint.run {
        Some(run) if paused => (run.waiting, run.restored) = (true, true),
        Some(_) if cancelling => draft.finish_run(RunStatus::Cancelled, String::new(), None),
        Some(_) => draft.finish_as_restored(),
        None => {}
    }

    let interrupted = !paused && (!cancelling || !draft.checkpoint.queue.is_empty());
    let updated_millis = if draft.events.is_empty() { head.updated_millis } else { now.millis() };
    let mut change = Change::new(head, draft.checkpoint, draft.events, now);
    change.head.updated_millis = updated_millis;
    Revived { change, pending, interrupted }
}

/// Lets a restored run go on, if the input in `draft` moves it. A queued message does not, nor does
/// a vote that falls short of the quorum.
pub fn note_input(draft: &mut Draft) {
    let Some(run) = draft.checkpoint.run.as_mut().filter(|run| run.restored) else { return };
    run.restored = !draft.events.iter().any(|event| {
        event.run_id == run.id
            && approval_in(event).is_none_or(|approval| approval.state() != ApprovalState::Pending)
    });
}
