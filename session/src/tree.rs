//! What a sub-agent's session and its parent's do to each other. The store writes both sides at once.

use fermata_proto::{self as pb, Activity, Outcome, RunStatus, event::Kind};

use crate::{
    call::{CallPhase, OpenCall, Wait},
    draft::{Draft, Ending},
    error::{ErrorKind, Result},
    ids::SessionId,
    limits,
    state::{State, Status},
};

/// Refuses a sub-agent's session, saying that it `cannot` do something.
pub fn require_root(state: &State, cannot: &str) -> Result<()> {
    let Some(root) = state.ancestors().first() else { return Ok(()) };
    Err(ErrorKind::Invalid.because(format!(
        "this is a sub-agent's session, and {cannot}; it belongs to the session {:?}",
        root.session_id
    )))
}

/// The sub-agents that nobody wants any more, once their parent has gone from `before` to `after`.
pub fn unwanted<'a>(before: &'a State, after: &'a State) -> impl Iterator<Item = &'a SessionId> {
    wanted(before).filter(|child| wanted(after).all(|other| other != *child))
}

fn wanted(state: &State) -> impl Iterator<Item = &SessionId> {
    let goes_on = state.run.as_ref().is_some_and(|run| !run.is_cancelling());
    state.children().filter(move |_| goes_on).map(|(_, child)| child)
}

/// Whether a sub-agent's change, by these events, is of concern to its parent.
pub fn concerns_parent(before: &State, after: &State, events: &[pb::Event]) -> bool {
    let stance = |state: &State| state.run.as_ref().map(|run| (run.activity(), is_restored(state)));
    let is_about_approval = |event: &pb::Event| {
        matches!(event.kind, Some(Kind::ApprovalRequested(_) | Kind::ApprovalDecided(_)))
    };
    after.parent.is_some()
        && (stance(before) != stance(after) || events.iter().any(is_about_approval))
}

/// Tells the parent of such a change. Gives false if it no longer waits for that sub-agent.
pub fn report(
    parent: &mut Draft,
    child_id: &SessionId,
    child: &State,
    events: &[pb::Event],
) -> Result<bool> {
    let found = parent.state().children().find(|(_, session)| *session == child_id);
    let Some(call) = found.map(|(call, _)| call.clone()) else { return Ok(false) };
    if let Some(run) = &child.run {
        set_activity(parent, &call, run.activity())?;
        // Someone has moved the sub-agent since a restore, and so the whole tree goes on.
        if is_restored(parent.state()) && !is_restored(child) {
            parent.run_mut()?.status = Status::Paused;
        }
    }
    for event in events {
        let via_call_id = call.id.to_string();
        let kind = match &event.kind {
            Some(Kind::ApprovalRequested(it)) => {
                Kind::ApprovalRequested(pb::ApprovalRequested { via_call_id, ..it.clone() })
            }
            Some(Kind::ApprovalDecided(it)) => {
                Kind::ApprovalDecided(pb::ApprovalDecided { via_call_id, ..it.clone() })
            }
            Some(Kind::RunFinished(end)) => {
                Kind::ToolCallFinished(result_of(&call, end, child.setbacks))
            }
            _ => continue,
        };
        parent.record(kind)?;
        parent.events.last_mut().into_iter().for_each(|copy| copy.actor.clone_from(&event.actor));
    }
    Ok(true)
}

/// A backup copies each session at a moment of its own, so a restored parent and child may disagree.
/// This ends the calls whose sub-agent has no `activity`, and the run if nothing else holds it or
/// its parent no longer waits for it. It leaves in `pending` the approvals that still are.
pub fn mend(
    draft: &mut Draft,
    pending: &mut Vec<pb::Approval>,
    is_orphan: bool,
    activity: impl Fn(&SessionId) -> Option<Activity>,
) -> Result<()> {
    for call in draft.state().calls().to_vec() {
        match call.child().map(&activity) {
            Some(Some(activity)) => set_activity(draft, &call, activity)?,
            Some(None) => draft.drop_call(&call, Outcome::Unknown, crate::restore::WHY)?,
            None => {}
        }
    }
    if is_orphan || draft.state().calls().is_empty() {
        draft.drop_calls(&std::mem::take(pending), crate::restore::WHY)?;
        return draft.finish_run(Ending::restored(), None);
    }
    draft.run_mut()?.set_paused(true);
    Ok(())
}

fn set_activity(parent: &mut Draft, call: &OpenCall, now: Activity) -> Result<()> {
    if let CallPhase::Waiting { on: Wait::Child { activity, .. }, .. } =
        &mut parent.run_mut()?.call_mut(&call.id)?.phase
    {
        *activity = now;
    }
    Ok(())
}

fn is_restored(state: &State) -> bool {
    state.run.as_ref().is_some_and(|run| matches!(run.status, Status::Restored { .. }))
}

fn result_of(
    call: &OpenCall,
    end: &pb::RunFinished,
    setbacks: Option<pb::Setbacks>,
) -> pb::ToolCallFinished {
    let (outcome, text) = match end.status() {
        RunStatus::Completed if end.output_json.is_empty() => (Outcome::Ok, end.text.clone()),
        RunStatus::Completed => (Outcome::Ok, end.output_json.clone()),
        _ => {
            // Its advice is for people, and names what a model cannot do.
            let why = end.error.as_ref().map_or("it was cancelled".to_owned(), |error| {
                format!(
                    "{} ({})",
                    error.message.split("; RetryRun").next().unwrap_or_default(),
                    error.reason
                )
            });
            let said = if end.text.is_empty() { "" } else { "\nIts last words: " };
            (
                Outcome::Error,
                format!(
                    "The sub-agent stopped before it had finished: {why}.\nThe calls that it made until then may have taken effect.{said}{}",
                    end.text
                ),
            )
        }
    };
    // Its own words might leave these out.
    let text = match setbacks {
        Some(pb::Setbacks { denied, unknown }) => format!(
            "[Of the sub-agent's calls, {denied} were denied and {unknown} have an unknown outcome. Do not have them made again.]\n{text}"
        ),
        None => text,
    };
    pb::ToolCallFinished {
        setbacks,
        call_id: call.id.to_string(),
        tool: call.tool.clone(),
        outcome: outcome.into(),
        text: limits::clip(&text, limits::RESULT_BYTES).to_owned(),
        usage: end.usage,
        ..Default::default()
    }
}
