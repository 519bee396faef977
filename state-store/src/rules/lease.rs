//! Leases: granting one, and taking it from a runner that is gone.

use fermata_common::{SYSTEM_ACTOR, Time, checkpoint::Draft};
use fermata_proto::{self as pb, ApprovalState, Outcome, RunStatus};

use crate::head::{Change, Head};

/// After this many holders were lost in a row, the session itself may be what kills them.
const SUSPECT_AFTER: u32 = 10;

pub fn is_suspect(head: &Head) -> bool {
    head.takeovers >= SUSPECT_AFTER
}

pub fn grant(head: &Head, runner_id: &str, now: Time) -> Change {
    let mut head = head.clone();
    head.begin_epoch(runner_id);
    head.schedule(now);
    Change { head, events: Vec::new() }
}

/// Makes a lost runner's session runnable or, if it was lost while running alone, fails its run.
pub fn revoke(head: &Head, pending: &[pb::Approval], now: Time) -> Change {
    if is_suspect(head) && head.runs_alone {
        let message = format!(
            "{SUSPECT_AFTER} runners in a row were lost while they held this session, and then one that ran it alone"
        );
        return abandon(
            head,
            pending,
            pb::RunError { reason: "TOO_MANY_TAKEOVERS".to_owned(), message },
            now,
        );
    }
    let mut head = head.clone();
    head.begin_epoch("");
    head.takeovers = head.takeovers.saturating_add(1);
    head.checkpoint.revision = head.checkpoint.revision.saturating_add(1);
    if let Some(run) = head
        .checkpoint
        .run
        .as_mut()
        .filter(|run| run.calls.iter().all(|call| call.state() == pb::CallState::Decided))
    {
        // It may have been streaming an answer, which the next attempt must void.
        let attempts = run.attempts.get_or_insert_default();
        attempts.spent = attempts.spent.saturating_add(1);
    }
    head.schedule(now);
    Change { head, events: Vec::new() }
}

/// Ends the current run as failed, from the checkpoint alone. Every open call gets its outcome.
pub fn abandon(head: &Head, pending: &[pb::Approval], error: pb::RunError, now: Time) -> Change {
    let mut draft = Draft::after(&head.checkpoint, &head.key.session_id, SYSTEM_ACTOR, now);
    if let Some(run) = &head.checkpoint.run {
        for approval in pending {
            draft.close_approval(approval, ApprovalState::Withdrawn);
        }
        for call in &run.calls {
            draft.drop_call(call, Outcome::Cancelled, "its run was stopped.");
        }
        draft.finish_run(RunStatus::Failed, String::new(), Some(error));
    } else if let Some(queued) = head.checkpoint.queue.first() {
        let finished = pb::RunFinished {
            status: RunStatus::Failed.into(),
            error: Some(error),
            ..Default::default()
        };
        draft.record_for(&queued.run_id, pb::event::Kind::RunFinished(finished));
    }
    let mut head = Head { takeovers: 0, ..head.clone() };
    head.begin_epoch("");
    Change::new(head, draft.checkpoint, draft.events, now)
}
