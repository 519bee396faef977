//! Whether a holder's commit may be stored.

use std::{collections::BTreeMap, sync::Arc};

use fermata_common::{Error, Reason, Result, Time, limits};
use fermata_proto as pb;
use fermata_session::{
    Lease, Level, State,
    event::{self, Event},
    level,
};
use prost::Message;

use crate::records::Head;

/// A `SaveCheckpoint` request that is sound in itself.
pub struct Commit {
    pub lease: Lease,
    /// What a store needs to keep it.
    pub level: Level,
    id: u64,
    state: Arc<State>,
    pub events: Vec<pb::Event>,
    pub children: BTreeMap<String, pb::MessageInput>,
    release: bool,
    alone: bool,
    pub notify: bool,
    notices: pb::NoticeKinds,
}

impl TryFrom<pb::SaveCheckpointRequest> for Commit {
    type Error = Error;

    fn try_from(request: pb::SaveCheckpointRequest) -> Result<Self> {
        if Level(request.level) > Level::CURRENT {
            let message = "the runner is newer than this store, which would drop some of its commit; upgrade the stores";
            return Err(Reason::UpgradeNeeded.because(message));
        }
        let lease = request.newer_lease.or(request.lease).try_into()?;
        let mut state =
            State::try_from(request.checkpoint).map_err(|it| Error::invalid(it.message))?;
        limits::check_optional_id("checkpoint.agent", &state.agent)?;
        let awaited = state.calls().iter().filter_map(|call| call.queued_for());
        awaited.into_iter().try_for_each(|tool| limits::check_id("worker_tool", tool))?;
        for event in &request.events {
            Event::try_from(event).map_err(|it| Error::invalid(it.message))?;
            limits::check_size("an event", event.encoded_len(), limits::EVENT_BYTES)?;
            limits::check_optional_id("an event's run_id", &event.run_id)?;
            if let Some(approval) = event::approval_in(event).or(event::relayed_in(event)) {
                limits::check_id("an approval's id", &approval.id)?;
            }
            if let Some((model, _)) = event.kind.as_ref().and_then(event::model_call_in) {
                limits::check_optional_id("a model's name", model)?;
            }
        }
        Ok(Self {
            level: level::raise(&mut state, &request.events),
            lease,
            id: request.commit_id,
            state: state.into(),
            events: request.events,
            children: request.children,
            release: request.release,
            alone: request.alone,
            notify: request.notify,
            notices: request.notices.unwrap_or_default(),
        })
    }
}

/// Gives the next head, or `None` if this very commit is stored already.
pub fn admit(head: &Head, commit: &Commit, now: Time) -> Result<Option<Head>> {
    if head.is_at(&commit.lease) && head.last_commit == Some(commit.id) {
        return Ok(None);
    }
    head.check_lease(&commit.lease)?;
    if commit.state.revision != head.state.revision.saturating_add(1) {
        let message = format!(
            "the checkpoint is at revision {}: load what is new, and decide again",
            head.state.revision
        );
        return Err(Reason::Conflict.because(message));
    }
    let follows =
        commit.events.iter().map(|event| event.seq).eq(head.state.seq.0 + 1..=commit.state.seq.0);
    if !follows || commit.state.seq.0 < head.state.seq.0 {
        return Err(Error::invalid(format!(
            "the events must lead from seq {} to the checkpoint's, with no gap",
            head.state.seq.0
        )));
    }

    let mut next = Head {
        state: commit.state.clone(),
        last_commit: Some(commit.id),
        updated: now,
        notices: commit.notices,
        ..head.clone()
    };
    if next.state.level < head.state.level {
        Arc::make_mut(&mut next.state).level = head.state.level;
    }
    if commit.release {
        next.holder = None;
    }
    if commit.alone {
        next.runs_alone = true;
    } else if commit.events.iter().any(event::is_progress)
        || next.state.summary() != pb::SessionState::Running
        || next.state.run.as_ref().is_some_and(|run| run.is_paused())
    {
        next.takeovers = 0;
    }
    next.schedule(now);
    Ok(Some(next))
}
