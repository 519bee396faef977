//! What an input does to the lease.

use fermata_common::{Result, limits};
use fermata_proto as pb;
use fermata_session::{Draft, Level, input, level, restore};
use prost::Message;

use crate::records::{Change, Head};

/// A steering message counts once more for each this many bytes, since a runner holds all unread ones.
const STEERING_UNIT_BYTES: usize = 128 << 10;

/// Completes an input. If it gives a session that nobody holds something to do, the pause ends here:
/// the epoch rises, and the session goes to the caller or into the run queue.
pub fn conclude(mut head: Head, mut draft: Draft, origin: &pb::Origin) -> Result<Change> {
    for event in &draft.events {
        let what = "the event that this would store";
        limits::check_size(what, event.encoded_len(), limits::EVENT_BYTES)?;
    }
    limits::check_count("labels on the session", head.labels.len(), limits::LABELS)?;
    count_steering(&mut head, &draft)?;
    restore::note_input(&mut draft);
    let now = draft.now;
    head.input_seq = draft.state().seq;
    head.notices = origin.notices.unwrap_or_default();
    let mut change = Change::new(head, draft);
    let head = &mut change.head;
    if head.is_due(now) {
        let agent = head.needed_agent();
        let wanted = origin.claim_agents.iter().any(|offered| agent.is_empty() || offered == agent);
        let is_fit = head.state.level <= Level(origin.level) && !head.is_suspect();
        head.begin_epoch(
            (wanted && is_fit).then_some((&origin.runner_id, Level(origin.level))),
            now,
        );
    }
    Ok(change)
}

/// Starts the first run of a session that the store makes by itself, for any runner to take.
pub fn begin(head: Head, actor: &str, message: &pb::MessageInput) -> Result<Change> {
    let mut draft = head.draft(actor, head.created);
    input::message(&mut draft, &[], message, "")?;
    for event in &draft.events {
        limits::check_size("a run's start", event.encoded_len(), limits::EVENT_BYTES)?;
    }
    level::raise(&mut draft.session.state, &draft.events);
    Ok(from_relative(head, draft))
}

/// As [`conclude`], for what a parent or a sub-agent has done to the session.
pub fn from_relative(head: Head, draft: Draft) -> Change {
    let (input_seq, now) = (draft.state().seq, draft.now);
    let mut change = Change::new(Head { input_seq, ..head }, draft);
    if change.head.is_due(now) {
        change.head.begin_epoch(None, now);
    }
    change
}

fn count_steering(head: &mut Head, draft: &Draft) -> Result<()> {
    let steered =
        draft.state().run.as_ref().filter(|run| run.unread_steering > Some(head.state.seq));
    let Some(since) = steered.map(|run| run.turn_boundary()) else { return Ok(()) };
    let bytes: usize = draft.events.iter().take(1).map(Message::encoded_len).sum();
    let earlier = if head.steered.1 == since { head.steered.0 } else { 0 };
    let count = earlier + 1 + (bytes / STEERING_UNIT_BYTES) as u32;
    head.steered = (count, since);
    let what =
        "steering messages since the model's last turn, where a large one counts for several";
    limits::check_count(what, count as usize, limits::STEERING_MESSAGES)
}
