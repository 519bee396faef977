//! Whether a holder's commit may be stored.

use fermata_common::{Error, Reason, Result, Time, checkpoint, limits};
use fermata_proto as pb;
use prost::Message;

use crate::head::Head;

/// A `SaveCheckpoint` request that is sound in itself.
pub struct Commit {
    pub session: pb::SessionKey,
    lease: pb::Lease,
    id: u64,
    checkpoint: pb::Checkpoint,
    pub events: Vec<pb::Event>,
    release: bool,
    alone: bool,
    pub notify: bool,
}

impl TryFrom<pb::SaveCheckpointRequest> for Commit {
    type Error = Error;

    fn try_from(request: pb::SaveCheckpointRequest) -> Result<Self> {
        let lease = request.lease.ok_or_else(|| Error::missing("lease"))?;
        let session = super::input::checked_key(lease.session.clone())?;
        let checkpoint = request.checkpoint.ok_or_else(|| Error::missing("checkpoint"))?;
        limits::check_optional_id("checkpoint.agent", &checkpoint.agent)?;
        for event in &request.events {
            limits::check_size("an event", event.encoded_len(), limits::EVENT_BYTES)?;
            limits::check_optional_id("an event's run_id", &event.run_id)?;
            if let Some(approval) = checkpoint::approval_in(event) {
                limits::check_id("an approval's id", &approval.id)?;
            }
        }
        Ok(Self {
            session,
            lease,
            id: request.commit_id,
            checkpoint,
            events: request.events,
            release: request.release,
            alone: request.alone,
            notify: request.notify,
        })
    }
}

/// Gives the next head, or `None` if this very commit is stored already.
pub fn admit(head: &Head, commit: &Commit, now: Time) -> Result<Option<Head>> {
    if head.is_at(&commit.lease) && head.last_commit == Some(commit.id) {
        return Ok(None);
    }
    head.check_lease(&commit.lease)?;
    if commit.checkpoint.revision != head.checkpoint.revision.saturating_add(1) {
        let message = format!(
            "the checkpoint is at revision {}: load what is new, and decide again",
            head.checkpoint.revision
        );
        return Err(Reason::Conflict.because(message));
    }
    let follows = commit
        .events
        .iter()
        .map(|event| event.seq)
        .eq(head.checkpoint.seq + 1..=commit.checkpoint.seq);
    if !follows || commit.checkpoint.seq < head.checkpoint.seq {
        return Err(Error::invalid(format!(
            "the events must lead from seq {} to the checkpoint's, with no gap",
            head.checkpoint.seq
        )));
    }

    let mut next = Head {
        checkpoint: commit.checkpoint.clone(),
        last_commit: Some(commit.id),
        updated_millis: now.millis(),
        ..head.clone()
    };
    if commit.release {
        next.holder.clear();
    }
    if commit.alone {
        next.runs_alone = true;
    } else if commit.events.iter().any(checkpoint::is_progress)
        || next.state() != pb::SessionState::Running
    {
        next.takeovers = 0;
    }
    next.schedule(now);
    Ok(Some(next))
}
