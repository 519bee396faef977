//! An agent, ready to run.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fermata_proto as pb;
use fermata_session::Run;
use globset::{Glob, GlobSet};

use crate::agent::{
    history::HistoryMode,
    model::{Model, require_price},
    rules::{Above, Rules},
    tools::ToolSource,
};

/// What an agent has if it sets nothing else.
pub(crate) const MAX_STEPS: u32 = 100;
pub(crate) const RESULT_MAX_CHARS: usize = 4000;
pub(crate) const MAX_DEPTH: u32 = 3;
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
    /// The models that take the place of `model`, in order, each with its `retry_for`.
    pub fallback: Vec<(Arc<dyn Model>, Duration)>,
    /// Empty: its answer is free text.
    pub output_schema_json: String,
    pub compaction: Compaction,
    /// How many levels of sub-agents may be below one of its runs.
    pub max_depth: u32,
}

/// What becomes of the messages that leave the window.
#[derive(Clone)]
pub enum Compaction {
    Window,
    /// By this model, or else by the one that answers.
    Summary(Option<Arc<dyn Model>>),
}

/// `None` is every tenant.
pub(crate) fn is_among(tenants: Option<&[String]>, tenant: &str) -> bool {
    tenants.is_none_or(|tenants| tenants.iter().any(|allowed| allowed == tenant))
}

impl Agent {
    /// With nothing else set. The model comes with its `retry_for`.
    pub(crate) fn plain(
        name: &str,
        (model, retry_for): (Arc<dyn Model>, Duration),
        tools: Arc<dyn ToolSource>,
        rules: Arc<Rules>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            description: String::new(),
            instructions: String::new(),
            config_digest: String::new(),
            tenants: None,
            budget: Default::default(),
            history: Default::default(),
            resume: Default::default(),
            history_max_chars: RESULT_MAX_CHARS,
            result_max_chars: RESULT_MAX_CHARS,
            retry_for,
            model,
            tool_patterns: Vec::new(),
            tools,
            rules,
            fallback: Vec::new(),
            output_schema_json: String::new(),
            compaction: Compaction::Window,
            max_depth: MAX_DEPTH,
        }
    }

    pub fn serves(&self, tenant: &str) -> bool {
        is_among(self.tenants.as_deref(), tenant)
    }

    /// The model that the run has come to, with its `retry_for`.
    pub(crate) fn model_for(&self, run: &Run) -> (&Arc<dyn Model>, Duration) {
        let fallback = self.fallback.iter().take(run.fallbacks as usize).next_back();
        fallback.map_or((&self.model, self.retry_for), |(model, retry_for)| (model, *retry_for))
    }

    /// Refuses an agent whose cost could not be counted against a cap.
    pub(crate) fn require_prices(&self) -> Result<(), String> {
        let writer = match &self.compaction {
            Compaction::Summary(writer) => writer.as_ref(),
            Compaction::Window => None,
        };
        let mut models =
            [&self.model].into_iter().chain(self.fallback.iter().map(|it| &it.0)).chain(writer);
        models.try_for_each(|model| require_price(model.as_ref()))
    }

    /// How its run, narrowed to any `tools`, binds a sub-agent.
    pub(crate) fn above(&self, tools: &[String]) -> Result<Above, String> {
        let compile = |globs: &[String]| {
            let globs: Result<Vec<_>, _> = globs.iter().map(|glob| Glob::new(glob)).collect();
            globs.and_then(GlobSet::new).map_err(|error| error.to_string())
        };
        let narrowed_to = (!tools.is_empty()).then(|| compile(tools)).transpose()?;
        Ok(Above { rules: self.rules.clone(), tools: compile(&self.tool_patterns)?, narrowed_to })
    }

    /// What a new run takes from it. `version` is empty unless it is a tenant's own.
    pub(crate) fn start(&self, version: &str) -> pb::RunStarted {
        pb::RunStarted {
            agent: self.name.clone(),
            agent_version: version.to_owned(),
            model: self.model.name().to_owned(),
            config_digest: self.config_digest.clone(),
            instructions: self.instructions.clone(),
            budget: Some(self.budget),
            output_schema_json: self.output_schema_json.clone(),
            ..Default::default()
        }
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
