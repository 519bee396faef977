//! One `[agents.NAME]` table.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc, time::Duration};

use fermata_common::{duration_to_proto, limits};
use fermata_proto as pb;
use serde::Deserialize;

use super::{Env, Mistake, Span, Tables, listed::CheckedSource, reach::Reach};
use crate::agent::values::{Money, check_name};
use crate::agent::{
    Agent, Agents, HistoryMode, Resume,
    definition::{DESCRIPTION_BYTES, MAX_STEPS, RESULT_MAX_CHARS, STEPS_LIMIT},
    model::Model,
    options::Options,
    rules::{Action, RuleConfig, Rules},
    tools::{Catalog, ToolSource, special},
};

pub(super) const HISTORY_VARIABLE: &str = "FERMATA_HISTORY_MAX_CHARS";
pub(super) const RETRY_FOR: Duration = Duration::from_secs(30 * 60);
const STEPS: RangeInclusive<u64> = 1..=STEPS_LIMIT as u64;
const TOKENS: RangeInclusive<u64> = 1..=1_000_000_000_000;
const CHARS: RangeInclusive<u64> = 1..=1_000_000_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct AgentConfig {
    pub model: String,
    #[serde(default)]
    description: String,
    #[serde(default)]
    instructions: String,
    #[serde(default)]
    pub tools: Vec<String>,
    tenants: Option<Vec<String>>,
    #[serde(default)]
    pub default_action: Action,
    max_steps: Option<u64>,
    max_total_tokens: Option<u64>,
    max_working_time: Option<Span>,
    #[serde(default)]
    history: HistoryMode,
    #[serde(default)]
    resume: Resume,
    history_max_chars: Option<u64>,
    result_max_chars: Option<u64>,
    #[serde(default)]
    pub rules: Vec<RuleConfig>,
    #[serde(default)]
    pub fallback: Vec<String>,
    #[serde(default, deserialize_with = "crate::agent::json_text::schema")]
    output_schema: String,
    #[serde(default)]
    pub builtins: Vec<String>,
    #[serde(default)]
    compaction: String,
    #[serde(default)]
    compaction_model: String,
    max_cost: Option<Money>,
    max_depth: Option<u32>,
}

/// What agents are made from.
pub(super) struct Parts<'a> {
    pub tables: &'a Tables,
    pub raw: &'a toml::Table,
    pub models: &'a BTreeMap<&'a str, Arc<dyn Model>>,
    pub catalog: &'a Catalog,
    pub env: Env<'a>,
}

impl Parts<'_> {
    /// With its `retry_for`.
    pub fn model(&self, name: &str) -> Result<(Arc<dyn Model>, Duration), String> {
        let model = self.models.get(name).ok_or_else(|| {
            let known: Vec<&str> = self.models.keys().copied().collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            format!("no [models.{name}] table; the file has: {known}")
        })?;
        Ok((model.clone(), self.tables.models[name].retry_for.unwrap_or(RETRY_FOR)))
    }

    /// For the agent or the gateway `name`.
    pub fn ruled_tools(
        &self,
        name: &str,
        globs: &[String],
        builtins: &[String],
        configs: &[RuleConfig],
        default_action: Action,
    ) -> Result<(Arc<dyn ToolSource>, Arc<Rules>), Mistake> {
        // By itself first, so that a mistake names the right key.
        self.catalog.source(globs).map_err(|why| Mistake::at(&["tools"], why))?;
        let tools =
            special::builtins(builtins).and_then(|own| self.catalog.source_with(globs, own));
        let tools = tools.map_err(|why| Mistake::at(&["builtins"], why))?;
        let rules = Rules::new(name, configs, default_action)
            .map_err(|mistake| Mistake::from(mistake).within(&["rules"]))?;
        let reach = Reach::new(globs, self.tables);
        let judged = reach.with_descendants(self.tables);
        for (index, rule) in configs.iter().enumerate() {
            if builtins.contains(&rule.tool) {
                return Err(Mistake::at(
                    &["rules", &index.to_string(), "tool"],
                    "no rule is asked about a built-in tool; leave this one out",
                ));
            }
            (judged.check(&rule.tool))
                .map_err(|why| Mistake::at(&["rules", &index.to_string(), "tool"], why))?;
        }
        let rules = Arc::new(rules);
        Ok((CheckedSource::wrap(tools, name, &rules, configs, &reach), rules))
    }

    /// Covers the `own` tables and those of the tools, but not their layout, comments or any secret
    /// that they name.
    pub fn digest(&self, own: &[(&str, &str)], globs: &[String], history_chars: u64) -> String {
        let reach = Reach::new(globs, self.tables);
        let used = (own.iter().copied())
            .chain(reach.tools().map(|tool| ("tools", tool)))
            .chain(reach.servers().map(|server| ("mcp", server)))
            .map(|(section, name)| (name, self.raw.get(section).and_then(|it| it.get(name))));
        let mut used = serde_json::json!([used.collect::<Vec<_>>(), history_chars]);
        used.sort_all_objects();
        fermata_common::digest(used.to_string().as_bytes())
    }
}

impl AgentConfig {
    pub fn build(&self, name: &str, parts: &Parts) -> Result<Agent, Mistake> {
        check_name(name).map_err(|message| Mistake::at(&[], message))?;
        self.check()?;
        let model = parts.model(&self.model).map_err(|why| Mistake::at(&["model"], why))?;
        if self.history == HistoryMode::Text && parts.tables.models[&self.model].is_scripted() {
            return Err(Mistake::at(
                &["history"],
                "a scripted model finds its place only in native history",
            ));
        }
        let (tools, rules) = parts.ruled_tools(
            name,
            &self.tools,
            &self.builtins,
            &self.rules,
            self.default_action,
        )?;
        let history_max_chars = history_max_chars(self.history_max_chars, parts.env)?;
        let agent = Agent {
            description: self.description.clone(),
            instructions: self.instructions.clone(),
            config_digest: parts.digest(
                &[("agents", name), ("models", &self.model)],
                &self.tools,
                history_max_chars,
            ),
            tenants: self.tenants.clone(),
            budget: pb::Budget {
                max_steps: bounded("max_steps", self.max_steps, STEPS)?
                    .map_or(MAX_STEPS, |steps| steps as u32),
                max_total_tokens: bounded("max_total_tokens", self.max_total_tokens, TOKENS)?
                    .unwrap_or(0),
                max_working_time: self.max_working_time.map(|span| duration_to_proto(span.0)),
                max_cost_micros: self.max_cost.map_or(0, |cost| cost.micros),
            },
            history: self.history,
            resume: self.resume,
            history_max_chars: history_max_chars as usize,
            result_max_chars: bounded("result_max_chars", self.result_max_chars, CHARS)?
                .map_or(RESULT_MAX_CHARS, |chars| chars as usize),
            tool_patterns: [&self.tools[..], &self.builtins].concat(),
            ..Agent::plain(name, model, tools, rules)
        };
        let options = Options {
            fallback: &self.fallback,
            output_schema_json: &self.output_schema,
            compaction: &self.compaction,
            compaction_model: &self.compaction_model,
            max_depth: self.max_depth,
        };
        options
            .apply(agent, |name| parts.model(name))
            .map_err(|(key, why)| Mistake::at(&[key], why))
    }

    fn check(&self) -> Result<(), Mistake> {
        for (key, text, limit) in [
            ("instructions", &self.instructions, limits::INSTRUCTIONS_BYTES),
            ("description", &self.description, DESCRIPTION_BYTES),
        ] {
            if text.len() > limit {
                return Err(Mistake::at(
                    &[key],
                    format!("{} bytes; the limit is {limit}", text.len()),
                ));
            }
        }
        if self.resume == Resume::Reissue && self.history != HistoryMode::Text {
            return Err(Mistake::at(&["resume"], r#""reissue" needs history = "text""#));
        }
        check_tenants(self.tenants.as_deref())
    }
}

pub(super) fn check_tenants(tenants: Option<&[String]>) -> Result<(), Mistake> {
    let Some(tenants) = tenants else { return Ok(()) };
    if tenants.is_empty() || tenants.iter().any(|tenant| tenant == "*") {
        let message = "list tenants by name, or leave the key out to serve them all";
        return Err(Mistake::at(&["tenants"], message));
    }
    (tenants.iter().try_for_each(|tenant| check_name(tenant)))
        .map_err(|message| Mistake::at(&["tenants"], message))
}

pub(super) fn named<'a>(agents: &'a Agents, name: &str) -> Result<&'a Arc<Agent>, String> {
    agents.get(name).ok_or_else(|| {
        let known: Vec<&str> = agents.keys().map(String::as_str).collect();
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        format!("no [agents.{name}] table; the file has: {known}")
    })
}

/// Refuses a sub-agent that is missing, and a cap that could not count some sub-agent's cost.
pub(super) fn check_sub_agents(tables: &Tables, agents: &Agents) -> Result<(), Mistake> {
    for (name, agent) in
        tables.tools.iter().filter_map(|(name, tool)| Some((name, tool.agent.as_ref()?)))
    {
        named(agents, agent).map_err(|why| Mistake::at(&["tools", name, "agent"], why))?;
    }
    for (name, config) in tables.agents.iter().filter(|(_, config)| config.max_cost.is_some()) {
        for below in Reach::new(&config.tools, tables).descendants(tables) {
            agents[below]
                .require_prices()
                .map_err(|why| Mistake::at(&["agents", name, "max_cost"], why))?;
        }
    }
    Ok(())
}

pub(super) fn history_max_chars(given: Option<u64>, env: Env) -> Result<u64, Mistake> {
    let key = "history_max_chars";
    if let Some(chars) = bounded(key, given, CHARS)? {
        return Ok(chars);
    }
    let Some(text) = env(HISTORY_VARIABLE).filter(|text| !text.trim().is_empty()) else {
        return Ok(100_000);
    };
    text.trim().parse().ok().filter(|chars| CHARS.contains(chars)).ok_or_else(|| {
        let (least, most) = CHARS.into_inner();
        let message = format!(
            "its default comes from {HISTORY_VARIABLE}, which must be a whole number between \
                 {least} and {most}, in digits alone"
        );
        Mistake::at(&[key], message)
    })
}

pub(super) fn need_of_auth(rules: &[RuleConfig]) -> Option<Mistake> {
    rules.iter().enumerate().find_map(|(index, rule)| {
        let message = "needs a runner with --auth, since only tokens tell people apart";
        Some(Mistake::at(&["rules", &index.to_string(), rule.key_that_needs_auth()?], message))
    })
}

fn bounded(
    key: &str,
    value: Option<u64>,
    range: RangeInclusive<u64>,
) -> Result<Option<u64>, Mistake> {
    if value.is_some_and(|value| !range.contains(&value)) {
        let (least, most) = range.into_inner();
        return Err(Mistake::at(&[key], format!("must be between {least} and {most}")));
    }
    Ok(value)
}
