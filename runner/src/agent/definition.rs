//! An agent, ready to run.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fermata_proto as pb;

use crate::agent::{history::HistoryMode, model::Model, rules::Rules, tools::ToolSource};

/// What an agent has if it sets nothing else.
pub(crate) const MAX_STEPS: u32 = 100;
pub(crate) const RESULT_MAX_CHARS: usize = 4000;
pub(crate) const STEPS_LIMIT: u32 = 1_000_000;
pub(crate) const DESCRIPTION_BYTES: usize = 4096;

/// By name.
pub type Agents = BTreeMap<String, Arc<Agent>>;

#[derive(Clone)]
pub struct Agent {
    pub name: String,
    pub description: String,
    pub instructions: String,
    pub config_digest: String,
    /// `None`: every tenant may use it.
    pub tenants: Option<Vec<String>>,
    pub budget: pb::Budget,
    pub history: HistoryMode,
    pub resume: Resume,
    pub history_max_chars: usize,
    pub result_max_chars: usize,
    /// How long an outage of the model or of a tool server may delay a step before the run fails.
    pub retry_for: Duration,
    pub model: Arc<dyn Model>,
    /// The `tools` key, as written.
    pub tool_patterns: Vec<String>,
    pub tools: Arc<dyn ToolSource>,
    pub rules: Arc<Rules>,
}

impl Agent {
    pub fn serves(&self, tenant: &str) -> bool {
        self.tenants.as_ref().is_none_or(|tenants| tenants.iter().any(|allowed| allowed == tenant))
    }
}

/// Who takes up an approved call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resume {
    /// The runner, at once.
    #[default]
    Execute,
    /// The model, by making the call again. If its next turn does not, the runner does.
    Reissue,
}
