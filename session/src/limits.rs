//! Sizes past which input is refused or cut. They are chosen so that any event, and any page,
//! fits gRPC's default message limit of 4 MiB.

use crate::error::{Error, ErrorKind, Result};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// One request to a runner, encoded.
pub const REQUEST_BYTES: usize = 3 * MIB;
/// One stored event, encoded.
pub const EVENT_BYTES: usize = 3 * MIB + 768 * KIB;
/// A page grows until it would pass this. It always holds at least one item.
pub const PAGE_BYTES: usize = 2 * MIB;
/// One message between a runner and a store.
pub const STORE_MESSAGE_BYTES: usize = 64 * MIB;

/// Session ids, request ids, tenants and people's names.
pub const ID_BYTES: usize = 256;
pub const LABELS: usize = 64;
pub const LABEL_VALUE_BYTES: usize = KIB;
/// An agent's instructions in the config.
pub const INSTRUCTIONS_BYTES: usize = 512 * KIB;
/// It travels to tools in a header or a variable.
pub const CONTEXT_BYTES: usize = 16 * KIB;
pub const JSON_DEPTH: usize = 64;
pub const CLIENT_TOOLS: usize = 128;
/// The globs of one run's or one stored agent's `tools`.
pub const TOOL_GLOBS: usize = 128;
/// One definition for `PutAgent`, encoded.
pub const AGENT_BYTES: usize = MIB;
pub const AGENT_RULES: usize = 256;
pub const AGENTS_PER_TENANT: usize = 1000;
/// Of one agent. Past this, the oldest is dropped.
pub const AGENT_VERSIONS: usize = 32;
/// The agents whose tools one worker has.
pub const WORKER_AGENTS: usize = 64;
/// The calls that one worker has at once.
pub const WORKER_CALLS: usize = 256;
pub const WORKERS_PER_TENANT: usize = 1000;
pub const QUEUED_MESSAGES: usize = 256;
/// Steering messages between one model turn and the next. Until they are read, no window can drop them.
pub const STEERING_MESSAGES: usize = 256;
/// Open streams on one runner.
pub const STREAMS: usize = 10_000;
/// The last of those, which only a tenant with fewer than [`FEW_STREAMS`] open may take.
pub const RESERVED_STREAMS: usize = STREAMS / 10;
pub const FEW_STREAMS: usize = 100;
/// The mutations that one runner has taken in and the store has not answered, together.
pub const REQUEST_BYTES_IN_FLIGHT: usize = 256 * MIB;
/// What a small request counts as against that.
pub const LEAST_REQUEST_BYTES: usize = 4 * KIB;

/// One model turn, with its reasoning and calls.
pub const TURN_BYTES: usize = 3 * MIB;
pub const CALLS_PER_TURN: usize = 128;
/// One call's arguments.
pub const ARGUMENTS_BYTES: usize = MIB;
/// One result's text. A tool's output is cut to this; a client's is refused.
pub const RESULT_BYTES: usize = MIB;
/// One result's images and PDFs, together.
pub const RESULT_ATTACHMENT_BYTES: usize = 2 * MIB;

/// A run's sub-agents that work at once. Its further calls of them wait their turn.
pub const CHILDREN_AT_ONCE: usize = 8;
/// The most that `max_depth` may be. With the above, it bounds what one cancel writes.
pub const TREE_DEPTH: u32 = 4;
/// The questions that a tool may ask during one call.
pub const QUESTIONS_PER_CALL: u32 = 10;

/// What an approval keeps of its preview, and of the changes to that.
pub const PREVIEW_BYTES: usize = 128 * KIB;
/// An approval's summary.
pub const SUMMARY_BYTES: usize = KIB;

/// The reason given with a decision.
pub const REASON_BYTES: usize = 16 * KIB;
pub const DECISIONS_PER_APPROVAL: usize = 64;
pub const ERROR_MESSAGE_BYTES: usize = KIB;

/// Refuses an id that is empty, too long, or holds a control character.
pub fn check_id(field: &str, id: &str) -> Result<()> {
    if id.is_empty() {
        return Err(Error::missing(field));
    }
    check_size(field, id.len(), ID_BYTES)?;
    match id.chars().find(|c| c.is_control()) {
        Some(control) => {
            Err(ErrorKind::Invalid
                .because(format!("{field} holds the control character {control:?}")))
        }
        None => Ok(()),
    }
}

pub fn check_size(what: &str, bytes: usize, limit: usize) -> Result<()> {
    if bytes > limit {
        return Err(
            ErrorKind::OverLimit.because(format!("{what} is {bytes} bytes; the limit is {limit}"))
        );
    }
    Ok(())
}

pub fn check_count(what: &str, count: usize, limit: usize) -> Result<()> {
    if count > limit {
        return Err(
            ErrorKind::OverLimit.because(format!("too many {what}: {count}; the limit is {limit}"))
        );
    }
    Ok(())
}

/// The longest start of `text` that fits `bytes`.
pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}
