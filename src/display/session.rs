//! Sessions as they stand.

use fermata_common::Time;
use fermata_proto as pb;

use super::{Look, Table, Tone, words};

pub fn table(look: Look, sessions: &[pb::Session], now: Time) -> String {
    let headings = ["ID", "STATE", "AGENT", "UPDATED", "EVENTS", "LABELS", "NOTE"];
    let mut table = Table::new(&headings, &["EVENTS", "LABELS"]);
    for session in sessions {
        let error = session.last_error.iter().map(|error| error.reason.clone());
        let start = session.next_retry_at.filter(|_| session.last_error.is_none());
        let error = error.chain(start.map(|_| format!("starts {}", words::time(start))));
        table.add(&[
            &session.id,
            &words::name(session.state()),
            &session.agent,
            &words::age(session.updated_at, now),
            &session.last_seq.to_string(),
            &words::start_of(&labels(session), 60),
            &words::start_of(&words::list(error.chain([open_calls(session)])), 200),
        ]);
    }
    table.render(look)
}

/// The head of a transcript, with whatever explains a stuck session.
pub fn summary(look: Look, session: &pb::Session) -> String {
    let queue = session.queue.iter().map(|run| run.run_id.clone());
    let fields = [
        ("state", words::name(session.state())),
        ("agent", session.agent.clone()),
        ("tenant", session.tenant.clone()),
        ("parent", session.parent_session_id.clone()),
        ("labels", labels(session)),
        ("created", words::time(session.created_at)),
        ("updated", words::time(session.updated_at)),
        ("usage", words::usage(session.usage)),
        ("run", session.current_run_id.clone()),
        ("runner", session.lease_holder.clone()),
        ("open calls", open_calls(session)),
        ("queue", words::list(queue)),
        ("last error", session.last_error.as_ref().map(words::error).unwrap_or_default()),
        (
            if session.last_error.is_some() { "next retry" } else { "starts" },
            words::time(session.next_retry_at),
        ),
    ];
    let fields: String = fields.iter().map(|(name, value)| look.field(name, value)).collect();
    look.line(Tone::Strong, &format!("Session {}", session.id)) + &fields
}

/// Where a fork came from, and what the original has done since.
pub fn fork(look: Look, fork: &pb::Fork) -> String {
    let origin = format!(
        "Forked from session {} after step {} of run {}.",
        fork.session_id, fork.after_step, fork.run_id
    );
    let mut out = look.line(Tone::Plain, &origin);
    if !fork.later_calls.is_empty() {
        out += &look.line(
            Tone::Warning,
            "! The original sent these calls after that point. Their effects stand:",
        );
    }
    for call in &fork.later_calls {
        let arguments = words::start_of(&call.arguments, 200);
        out += &look.line(
            Tone::Plain,
            &format!("  {} {arguments}: {}", call.tool, words::name(call.outcome())),
        );
    }
    if fork.more_calls > 0 {
        out += &look.line(Tone::Plain, &format!("  and {} more", fork.more_calls));
    }
    out
}

fn labels(session: &pb::Session) -> String {
    words::list(session.labels.iter().map(|(key, value)| format!("{key}={value}")))
}

fn open_calls(session: &pb::Session) -> String {
    let describe = |call: &pb::OpenCall| match call.state() {
        pb::CallState::Sleeping => format!("{} until {}", call.tool, words::time(call.expires_at)),
        pb::CallState::AwaitingChild => {
            format!("{} in session {}", call.tool, call.child_session_id)
        }
        state => format!("{} {}", call.tool, words::name(state)),
    };
    words::list(session.open_calls.iter().map(describe))
}

pub fn deletions(look: Look, deletions: &[pb::Deletion]) -> String {
    let mut table = Table::new(&["ID", "DELETED", "EVENTS", "BY"], &[]);
    for deletion in deletions {
        let (time, events) = (words::time(deletion.time), deletion.events.to_string());
        table.add(&[&deletion.session_id, &time, &events, &deletion.by]);
    }
    table.render(look)
}
