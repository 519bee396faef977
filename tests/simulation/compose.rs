//! The checks of sub-agents, timers, schedules and questions.

use std::collections::BTreeMap;

use fermata_common::Time;
use fermata_proto::{self as pb, event::Kind};

use crate::{
    sim::{Promise, Sim},
    witness::{Session, Witness, approval_in},
};

fn ticks(witness: &Witness) -> impl Iterator<Item = &Session> {
    witness.sessions.iter().filter(|(id, _)| id.starts_with("tick-")).map(|(_, session)| session)
}

/// What must hold after every write.
pub fn check_moment(sim: &Sim, witness: &Witness) {
    for (id, session) in &witness.sessions {
        let Some((run, head)) = session.run().zip(session.head.as_ref()) else { continue };
        for call in run.calls.iter().filter(|call| !call.child_session_id.is_empty()) {
            let child = witness.sessions.get(&call.child_session_id).and_then(Session::run);
            sim.require(
                child.is_some(),
                Promise::NoOrphan,
                format_args!("{id} waits for a sub-agent that has ended"),
            );
        }
        if let Some(parent) = head.checkpoint.parent.as_ref().and_then(|it| it.ancestors.last()) {
            let parent = witness.sessions[&parent.session_id].run();
            let is_wanted = parent.is_some_and(|it| {
                !it.cancelling && it.calls.iter().any(|call| call.child_session_id == *id)
            });
            sim.require(
                is_wanted || run.cancelling,
                Promise::NoOrphan,
                format_args!("{id} goes on, and its parent does not want it"),
            );
        }
    }
    // Their ids sort by time, so only the last may be busy.
    let busy = ticks(witness).skip_while(|tick| tick.run().is_none());
    sim.require(
        busy.count() <= 1,
        Promise::TimersFireOnce,
        "a tick fired beside an earlier one, or after a later one",
    );
}

pub fn check_history(sim: &Sim, witness: &Witness) {
    for tick in ticks(witness) {
        sim.note("ticks", "");
        let runs = tick.kinds().filter(|kind| matches!(kind, Kind::RunStarted(_)));
        sim.require(runs.count() == 1, Promise::TimersFireOnce, "a tick fired twice");
    }
    for session in witness.sessions.values() {
        check_times(sim, session);
        check_results(sim, witness, session);
    }
}

fn check_times(sim: &Sim, session: &Session) {
    let mut due = BTreeMap::new();
    for event in &session.log {
        let awaited = match event.kind.as_ref().unwrap() {
            Kind::RunStarted(pb::RunStarted { not_before: Some(time), .. }) => {
                sim.note("runs put off", "");
                due.insert(&event.run_id, *time);
                continue;
            }
            Kind::ToolCallStarted(pb::ToolCallStarted {
                call_id, wakes_at: Some(time), ..
            }) => {
                sim.note("sleeps", "");
                due.insert(call_id, *time);
                continue;
            }
            Kind::ToolCallFinished(end) if end.text.contains("sleep is over") => &end.call_id,
            Kind::ModelResponded(_) => &event.run_id,
            _ => continue,
        };
        // Only the first counts: a later turn may be stamped by a runner whose clock is behind.
        let is_early = due.remove(awaited).map(Time::from) > event.time.map(Time::from);
        sim.require(!is_early, Promise::TimersFireOnce, format_args!("{event:?} came early"));
    }
}

/// A call's result is the answer that was given, or what its sub-agent came to.
fn check_results(sim: &Sim, witness: &Witness, session: &Session) {
    let (mut children, mut answers) = (BTreeMap::new(), BTreeMap::new());
    for kind in session.kinds() {
        match kind {
            Kind::ToolCallStarted(call) if !call.child_session_id.is_empty() => {
                sim.note("sub-agents", "");
                children.insert(&call.call_id, &witness.sessions[&call.child_session_id]);
            }
            Kind::ToolCallFinished(end) if let Some(child) = children.get(&end.call_id) => {
                let Some(Kind::RunFinished(own)) = child.kinds().last() else { continue };
                let is_same = own.usage == end.usage && end.text.ends_with(&own.text);
                sim.require(
                    is_same,
                    Promise::UsageAddsUp,
                    format_args!("{end:?} is not what came of {own:?}"),
                );
                let is_relayed = |approval: &pb::Approval| {
                    session.kinds().any(|kind| matches!(kind, Kind::ApprovalDecided(it) if it.approval.as_ref() == Some(approval)))
                };
                let all_shown = child
                    .approvals
                    .values()
                    .inspect(|_| sim.note("approvals of sub-agents", ""))
                    .all(is_relayed);
                sim.require(
                    all_shown,
                    Promise::WatchersKeepUp,
                    "a parent's log lacks an approval of its sub-agent",
                );
            }
            Kind::ToolCallFinished(end)
                if end.tool == "ask_user" && end.outcome() == pb::Outcome::Ok =>
            {
                sim.note("questions answered", "");
                sim.require(
                    answers.get(&end.call_id) == Some(&&end.text),
                    Promise::ApprovedIsWhatRuns,
                    format_args!("nobody answered {end:?}"),
                );
            }
            _ => {
                let answered =
                    approval_in(kind).filter(|it| it.state() == pb::ApprovalState::Responded);
                answers
                    .extend(answered.map(|it| (&it.call_id, &it.decisions.last().unwrap().result)));
            }
        }
    }
}
