//! What the planner asks of the config: the tools that there are, and what the rules say of a call.

use std::time::Duration;

use fermata_proto as pb;

use crate::{approval::Judgement, state::Run};

pub trait Policy {
    type Tool: Tool;

    fn loaded(&self) -> Loaded;

    fn find(&self, tool: &str) -> Lookup<Self::Tool>;

    /// Answers a call of a [`Lookup::Builtin`], with its result or its error. `None` if the answer
    /// lies in a part of the log that is not at hand.
    fn run_builtin(&self, run: &Run, arguments_json: &str) -> Option<Result<String, String>>;

    /// How long an outage may delay a step before the run fails.
    fn retry_for(&self) -> Duration;

    /// How many levels of sub-agents a run may have below it, unless it is a sub-agent's itself.
    fn max_depth(&self) -> u32;
}

/// How much is known of the run's tools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loaded {
    Nothing,
    /// Some server's tools are missing.
    Partly,
    Wholly,
}

pub enum Lookup<T> {
    Found(T),
    /// The runner answers it from the session's own log, so no rule is asked.
    Builtin,
    /// Its server is down.
    Down,
    Missing,
}

/// One tool, under its agent's rules.
pub trait Tool {
    fn route(&self) -> Route<'_>;

    fn if_unknown(&self) -> IfUnknown;

    /// Whether another tool shows what its calls would do.
    fn has_preview(&self) -> bool;

    /// Whether another tool can tell what became of a call that got no reply.
    fn has_reconcile(&self) -> bool;

    /// A session's calls whose tools name the same queue go one at a time, in their order.
    fn queue(&self) -> Option<&str>;

    /// Holds arguments against the schema. The error says what to correct.
    fn check(&self, arguments_json: &str) -> Result<(), String>;

    /// `remembered` holds the digests of the rules that no longer ask in this session.
    fn judge(&self, arguments_json: &str, context_json: &str, remembered: &[String]) -> Judgement;

    /// Adds what only the config knows to a new approval: where the call goes, its summary, and any doubt.
    fn describe(&self, approval: &mut pb::Approval, context_json: &str);

    /// Whether calls still go where they went when this was asked.
    fn is_target_of(&self, approval: &pb::Approval) -> bool;

    /// For the routes on which the core itself waits: what the arguments ask for, or why that
    /// cannot be. They have passed `check`.
    fn request(&self, arguments_json: &str) -> Result<Request, String>;
}

/// What a call of a sub-agent, or of a built-in tool that waits, asks for.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Question(pb::Question),
    Sleep(Duration),
    /// With the sub-agent's own prompt and budget, and its task.
    Child(Box<pb::RunStarted>),
}

/// Who carries a call out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route<'a> {
    /// The runner starts a process.
    Command,
    /// The runner calls a server. If that cannot be reached, it normally comes back.
    Server,
    Client {
        timeout: Option<Duration>,
    },
    /// A worker that has the tool with this fingerprint claims the call.
    Worker {
        tool: &'a str,
        timeout: Duration,
    },
    /// The run waits for an answer or for a time. That has no effect outside, so no rule is asked.
    Pause,
    /// A sub-agent runs in a session of its own.
    Child,
}

/// What to do about a call that was sent and got no reply.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum IfUnknown {
    /// Tell the model that the outcome is unknown.
    #[default]
    Report,
    /// Send it again with the same idempotency key.
    Retry,
    /// Ask a person whether to send it again.
    Ask,
}
