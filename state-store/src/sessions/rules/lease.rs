//! Leases: granting one, and taking it from a runner that is gone.

use std::sync::Arc;

use fermata_common::{Result, SYSTEM_ACTOR, Time};
use fermata_proto as pb;
use fermata_session::{CallPhase, Cause, Level, RunFailure};

use crate::records::{Change, Head};

pub fn grant(head: &Head, runner: (&str, Level), now: Time) -> Change {
    let mut head = head.clone();
    head.begin_epoch(Some(runner), now);
    Change { head, events: Vec::new() }
}

/// Makes a lost runner's session runnable or, if it was lost while running alone, fails its run.
/// `lost_with` is how many sessions that runner held.
pub fn revoke(head: &Head, pending: &[pb::Approval], lost_with: u32, now: Time) -> Result<Change> {
    if head.is_suspect() && head.runs_alone {
        let failure = Cause::TooManyTakeovers.because(format!(
            "{} runners in a row were lost while they held this session, and then one that ran it alone",
            head.takeovers
        ));
        return abandon(head, pending, failure, now);
    }
    let mut head = Head { takeovers: head.takeovers.saturating_add(1), lost_with, ..head.clone() };
    let state = Arc::make_mut(&mut head.state);
    state.revision = state.revision.saturating_add(1);
    if let Some(run) = &mut state.run
        && run.calls.iter().all(|call| matches!(call.phase, CallPhase::Decided(_)))
    {
        // It may have been streaming an answer.
        run.spend_attempt();
    }
    head.begin_epoch(None, now);
    Ok(Change { head, events: Vec::new() })
}

/// Ends the current run as failed, without reading its log.
pub fn abandon(
    head: &Head,
    pending: &[pb::Approval],
    failure: RunFailure,
    now: Time,
) -> Result<Change> {
    let mut draft = head.draft(SYSTEM_ACTOR, now);
    draft.abandon(pending, failure)?;
    let mut change = Change::new(Head { takeovers: 0, ..head.clone() }, draft);
    change.head.begin_epoch(None, now);
    Ok(change)
}
