//! The `[api_agents]` table.

use serde::Deserialize;

use super::{
    Mistake,
    agent::{Parts, history_max_chars},
};
use crate::agent::{
    ApiAgents,
    rules::{Action, RuleConfig, Rules},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Table {
    /// `None`: every model.
    models: Option<Vec<String>>,
    pub tools: Vec<String>,
    pub rules: Vec<RuleConfig>,
}

impl Table {
    pub fn build(&self, parts: &Parts) -> Result<ApiAgents, Mistake> {
        let all = || parts.tables.models.keys().cloned().collect();
        let models = self.models.clone().unwrap_or_else(all).into_iter().map(|name| {
            let model = parts.model(&name).map_err(|why| Mistake::at(&["models"], why))?;
            Ok::<_, Mistake>((name, model))
        });
        parts.catalog.source(&self.tools).map_err(|why| Mistake::at(&["tools"], why))?;
        // A call that none of these matches is left to the agent's own rules.
        let rules = Rules::new("[api_agents]", &self.rules, Action::Allow)
            .map_err(|mistake| Mistake::from(mistake).within(&["rules"]))?;
        // A configured agent that sets its own is no reason to refuse the variable.
        let history_max_chars = match history_max_chars(None, parts.env) {
            Err(_) if !parts.tables.agents.is_empty() => history_max_chars(None, &|_| None),
            chars => chars,
        };
        Ok(ApiAgents {
            models: models.collect::<Result<_, _>>()?,
            catalog: parts.catalog.clone(),
            tools: self.tools.clone(),
            rules: (!self.rules.is_empty()).then_some(rules),
            history_max_chars: history_max_chars? as usize,
        })
    }
}
