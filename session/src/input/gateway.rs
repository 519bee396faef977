//! Calls through a gateway, and how a repeat of one is told from a new one.
//!
//! MCP has no idempotency key, and a model may make a waiting call again. So a call that people may be
//! asked about goes into a session whose id derives from its caller, tool and arguments.

use std::{sync::Arc, time::Duration};

use fermata_proto::{self as pb, event::Kind};

use super::checked_run;
use crate::{
    draft::Draft,
    error::{Error, ErrorKind, Result},
    ids::{RunId, Seq},
    state::State,
    time::Time,
};

/// How long after its result was first handed over the same call still counts as a repeat.
pub const REPEATS_FOR: Duration = Duration::from_secs(600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// It repeats this run, which started at this event.
    Repeat(RunId, Seq),
    /// In the session where its repeats will look.
    Findable,
    /// In a session of its own, so that equal calls neither merge nor wait for each other.
    Spare,
}

/// `found` is the session where a repeat would look, if that exists.
pub fn place(found: Option<&State>, input: &pb::CallInput, now: Time) -> Result<Place> {
    let is_named = input.spare_session_id.is_empty();
    let when_free = if is_named || input.may_be_asked { Place::Findable } else { Place::Spare };
    let Some(state) = found else { return Ok(when_free) };
    let current = state.run.as_ref().map(|run| (&run.id, run.started));
    let latest = current.or(state.last_run.as_ref().map(|run| (&run.id, run.started)));
    let (earlier, (run, started)) = state.gateway.as_ref().zip(latest).ok_or_else(|| {
        ErrorKind::SessionExists.because("a conversation has the id of this call's session")
    })?;
    let asked = input.run.as_ref().and_then(|run| run.gateway_call.as_ref());
    if asked.ok_or_else(|| Error::missing("gateway_call"))?.digest != earlier.digest {
        let message = "this key was used before, for a different call";
        return Err(ErrorKind::RequestIdReused.because(message));
    }
    let is_recent = earlier.handed_over_at.is_none_or(|at| now.since(at.into()) < REPEATS_FOR);
    Ok(match current {
        _ if is_named || (earlier.takes_repeats && is_recent) => {
            Place::Repeat(run.clone(), started)
        }
        Some(_) => Place::Spare,
        None => when_free,
    })
}

/// For a call that [`place`] has found to be no repeat.
pub fn start(draft: &mut Draft, input: &pb::CallInput) -> Result<RunId> {
    let (id, start) = checked_run(&input.run_id, input.run.as_ref())?;
    start.gateway_call.as_ref().ok_or_else(|| Error::missing("gateway_call"))?;
    draft.record_for(&id, Kind::RunStarted(start))?;
    Ok(id)
}

/// Leaves no event.
pub fn hand_over(draft: &mut Draft, input: &pb::HandOverInput) {
    if let State { run: None, last_run: Some(last), gateway: Some(call), .. } =
        &mut draft.session.state
        && *last.id == *input.run_id
    {
        let call = Arc::make_mut(call);
        call.handed_over_at.get_or_insert(draft.now.into());
        call.takes_repeats &= !input.withdrawn;
    }
}
