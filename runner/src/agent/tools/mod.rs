//! The tools that an agent can call.

mod answer;
mod catalog;
mod command;
mod companion;
mod config;
mod endpoint;
mod http;
mod mcp;
mod output;
mod process;
mod schema;
mod secrets;
mod selection;
pub(crate) mod special;
mod target;
mod toolset;
mod trace;
pub(crate) mod worker;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use fermata_proto as pb;
pub use fermata_session::plan::{IfUnknown, Output};

#[cfg(feature = "fuzzing")]
pub(crate) use self::mcp::fuzz;
use self::schema::{Offer, Schema};
pub(crate) use self::{
    answer::{output_tool, read_output},
    mcp::{check_answer, header_value},
    special::Special,
    toolset::{CLIENT_PREFIX, matcher},
    trace::{in_trace, traceparent_for},
};
pub use self::{
    catalog::Catalog,
    companion::{Companion, Companions},
    config::{CompanionConfig, McpConfig, ToolConfig},
    toolset::Toolset,
};
pub use crate::agent::alias::alias;
use crate::agent::prompt::ToolSpec;

/// Where an agent's tools come from.
#[async_trait]
pub trait ToolSource: Send + Sync {
    /// The tools as they are now. Fails, saying why, while an MCP server that the agent uses is down
    /// and has never listed its tools.
    async fn toolset(&self) -> Result<Arc<Toolset>, String>;

    /// The tools that can be had now. Waits for a server's first try at connecting, and from then
    /// on leaves out one that is down. Fails only if that leaves no tool at all.
    async fn available(&self) -> Result<Arc<Toolset>, String> {
        self.toolset().await
    }

    /// Enough to carry out calls to the tools with these real names: waits for no other tool's
    /// server. Fails only if the servers of all of them are down.
    async fn for_calls(&self, _tools: &[String]) -> Result<Arc<Toolset>, String> {
        self.toolset().await
    }

    /// Whether a request's client tool of this name would shadow a configured or built-in tool.
    fn reserves(&self, name: &str) -> bool;
}

#[derive(Clone)]
pub struct Tool {
    /// The real name, which events and people see.
    pub name: String,
    /// What rules match: the name or, for a request's client tool, `client.NAME`.
    pub rule_name: String,
    pub spec: Arc<ToolSpec>,
    /// A fingerprint of where calls go, without secrets.
    pub target_digest: String,
    pub if_unknown: IfUnknown,
    pub runs: Runs,
    pub companions: Companions,
    /// What a gateway lists.
    pub(crate) written: Arc<Written>,
    schema: Arc<Schema>,
    /// See `Fingerprint::coarse`.
    coarse_digest: Option<String>,
    queue: Option<String>,
    is_remote: bool,
    /// Set if the client that runs it is a worker: the fingerprint that its tool must have.
    worker_tool: Option<String>,
    /// Set if nobody runs it, whatever `runs` says.
    special: Option<Special>,
}

/// A tool's description and schema as its author gave them, and not as fitted to models.
#[derive(PartialEq, Eq)]
pub(crate) struct Written {
    pub description: String,
    pub schema_json: String,
}

impl Tool {
    /// `parameters_json` is a JSON Schema for an object, or empty for any object.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        parameters_json: impl AsRef<str>,
        target_digest: impl Into<String>,
        if_unknown: IfUnknown,
        runs: Runs,
    ) -> Result<Self, String> {
        let name = name.into();
        let (schema, Offer { parameters, notes, listed }) =
            Schema::compile(parameters_json.as_ref())?;
        let written = Written { description: description.into(), schema_json: listed };
        let description = [vec![written.description.clone()], notes].concat().join("\n");
        let alias = alias(&name).into_owned();
        Ok(Self {
            rule_name: name.clone(),
            name,
            spec: Arc::new(ToolSpec { alias, description, parameters }),
            target_digest: target_digest.into(),
            if_unknown,
            runs,
            companions: Companions::default(),
            written: Arc::new(written),
            schema: Arc::new(schema),
            coarse_digest: None,
            queue: None,
            is_remote: false,
            worker_tool: None,
            special: None,
        })
    }

    /// What a new approval stores: the digest that every release knows, and any finer one.
    pub(crate) fn target_digests(&self) -> (String, String) {
        match &self.coarse_digest {
            Some(coarse) => (coarse.clone(), self.target()),
            None => (self.target(), String::new()),
        }
    }

    /// The finest digest. It never equals a coarse one, or an approval would still hold after
    /// `&key=prod` was added to the URL.
    pub fn target(&self) -> String {
        match self.coarse_digest {
            Some(_) => fermata_common::digest(format!("exact {}", self.target_digest).as_bytes()),
            None => self.target_digest.clone(),
        }
    }

    /// Whether an approval stored with this digest is for where the tool goes now.
    pub fn is_target(&self, digest: &str) -> bool {
        digest == self.target()
            || digest == self.target_digest
            || Some(digest) == self.coarse_digest.as_deref()
    }

    /// A session's calls whose tools name the same queue go one at a time, in the model's order.
    pub fn queue(&self) -> Option<&str> {
        self.queue.as_deref()
    }

    /// Whether it is an HTTP or MCP tool, whose `NotSent` is normally an outage that passes.
    pub fn is_remote(&self) -> bool {
        self.is_remote
    }

    pub(crate) fn worker_tool(&self) -> Option<&str> {
        self.worker_tool.as_deref()
    }

    pub(crate) fn special(&self) -> Option<&Special> {
        self.special.as_ref()
    }

    /// Checks arguments against the schema. The error is short, and tells a model what to correct.
    pub fn check(&self, arguments_json: &str) -> Result<(), String> {
        self.schema.check(arguments_json)
    }

    /// What arguments are checked against, in the 2020-12 dialect. Models get `spec.parameters`.
    pub fn schema(&self) -> &serde_json::Value {
        self.schema.value()
    }

    /// The real name of each property that models know by another.
    pub(crate) fn real_keys(&self) -> &std::collections::BTreeMap<String, String> {
        self.schema.real_keys()
    }
}

#[derive(Clone)]
pub enum Runs {
    Here(Arc<dyn Executor>),
    AtClient { timeout: Option<Duration> },
}

#[async_trait]
pub trait Executor: Send + Sync {
    /// Sends the call at most once, and waits no longer than the tool's timeout. Dropping the future
    /// abandons the call and ends any process that was started for it.
    async fn execute(&self, call: &Call) -> Output;

    /// The same, for a tool that may stop to ask a question. It is then sent the call again, with
    /// that question as it was settled.
    async fn execute_or_ask(
        &self,
        call: &Call,
        _asked: Option<&pb::Approval>,
    ) -> Result<Output, pb::Question> {
        Ok(self.execute(call).await)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Call {
    pub tenant: String,
    pub session_id: String,
    pub run_id: String,
    /// Also the idempotency key.
    pub call_id: String,
    /// Goes to the tool digit for digit.
    pub arguments_json: String,
    /// A JSON object, or empty.
    pub context_json: String,
}

impl Call {
    fn context_object(&self) -> &str {
        if self.context_json.is_empty() { "{}" } else { &self.context_json }
    }
}
