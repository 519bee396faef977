//! A gateway: tools under rules, for callers that bring a model of their own.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;

use super::{
    Agent,
    definition::is_among,
    model::{Failure, Model, ModelError, OnDelta, Turn},
    prompt::Prompt,
    tools::{Runs, Special, Tool},
};

/// The tool with which an MCP client waits for an earlier call.
pub(crate) const WAIT_TOOL: &str = "fermata_wait";

/// By name.
pub type Gateways = BTreeMap<String, Gateway>;

#[derive(Clone)]
pub struct Gateway {
    pub source: Source,
    /// `None`: every tenant may use it.
    pub tenants: Option<Vec<String>>,
    /// How long an MCP call that waits for a person is held open.
    pub hold: Duration,
    /// The same for any other, and for `fermata_wait`.
    pub wait: Duration,
    /// Where people open the console.
    pub console_url: Option<String>,
}

/// Whose tools and rules it has.
#[derive(Clone)]
pub enum Source {
    /// Its own, as an agent of its name that has no model.
    Own(Arc<Agent>),
    /// Those of a configured agent, or of a tenant's own. Any `tools` narrow them.
    Agent { name: String, tools: Vec<String> },
}

impl Gateway {
    pub(crate) fn own(&self) -> Option<&Arc<Agent>> {
        match &self.source {
            Source::Own(agent) => Some(agent),
            Source::Agent { .. } => None,
        }
    }

    pub(crate) fn serves(&self, tenant: &str) -> bool {
        is_among(self.tenants.as_deref(), tenant)
    }
}

/// Client tools and built-in ones belong to a conversation, so no gateway serves them.
pub(crate) fn is_served(tool: &Tool) -> bool {
    let has_taker = matches!(tool.runs, Runs::Here(_))
        || tool.worker_tool().is_some()
        || matches!(tool.special(), Some(Special::SubAgent { .. }));
    has_taker && tool.spec.alias != WAIT_TOOL
}

/// Only a conversation whose agent has since become a gateway ever asks it.
pub(crate) struct NoModel;

#[async_trait]
impl Model for NoModel {
    fn name(&self) -> &str {
        ""
    }

    fn source(&self) -> &str {
        ""
    }

    async fn respond(&self, _: &Prompt, _: OnDelta<'_>) -> Result<Turn, ModelError> {
        let message = "the run's agent is now a gateway, and has no model".to_owned();
        Err(ModelError { kind: Failure::Permanent, message })
    }
}
