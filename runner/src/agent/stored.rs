//! Agents from `PutAgent`: what the config permits them, and how a definition becomes an agent.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fermata_common::{digest, limits, toml_file::nearest};
use fermata_proto as pb;
use prost::Message;

use super::{
    Agent,
    definition::{DESCRIPTION_BYTES, MAX_STEPS, STEPS_LIMIT},
    model::Model,
    options::Options,
    rules::{Action, RuleConfig, Rules},
    tools::{Catalog, Tool, matcher, special, worker},
    values::{check_name, span_from_proto},
};

/// Of one definition. Each is looked up for every run.
const SUB_AGENTS: usize = 32;

/// The `[api_agents]` table, built. By default it permits nothing.
#[derive(Clone, Default)]
pub struct ApiAgents {
    /// By the name of their table, each with its `retry_for`.
    pub models: BTreeMap<String, (Arc<dyn Model>, Duration)>,
    pub(crate) catalog: Catalog,
    /// Globs over the catalog.
    pub(crate) tools: Vec<String>,
    pub(crate) rules: Option<Rules>,
    pub(crate) history_max_chars: usize,
}

/// One version of a tenant's agent, ready to run.
pub struct Built {
    pub agent: Arc<Agent>,
    /// Its rules, without those of `[api_agents]`.
    pub own_rules: Rules,
    /// Its tools that are not from the config.
    pub worker_tools: Vec<String>,
    pub warnings: Vec<String>,
    /// Roughly the memory that it takes.
    pub bytes: usize,
}

pub fn version_of(definition: &pb::AgentDefinition) -> String {
    digest(&definition.encode_to_vec())[..32].to_owned()
}

impl ApiAgents {
    /// The error says what to correct.
    pub(crate) fn build(&self, definition: &pb::AgentDefinition) -> Result<Built, String> {
        check_sizes(definition).map_err(|error| error.message)?;
        check_name(&definition.name).map_err(|why| format!("name: {why}"))?;
        let model = self.model(&definition.model)?;
        let (mut own, schema_bytes) = worker::build(definition)?;
        own.extend(
            special::builtins(&definition.builtins).map_err(|why| format!("builtins: {why}"))?,
        );
        for pb::SubAgent { name, description, agent, parameters_json } in &definition.sub_agents {
            let tool = check_name(agent)
                .and_then(|()| special::sub_agent(name, description, parameters_json, agent, true));
            own.push(
                tool.map_err(|why| format!("the sub-agent {:?}: {why}", limits::clip(name, 100)))?,
            );
        }
        let patterns = self.permitted(&definition.tools)?;
        let (own_rules, warnings) = rules_of(definition, &own, &patterns)?;
        let rules = self.rules.iter().fold(own_rules.clone(), |own, it| own.beside(it, Vec::new()));
        let worker_tools: Vec<_> = own.iter().map(|tool| tool.name.clone()).collect();
        let budget = budget_of(definition.budget.unwrap_or_default())?;
        let tools = self.catalog.source_with(&patterns, own)?;
        let agent = Agent {
            description: definition.description.clone(),
            instructions: definition.instructions.clone(),
            config_digest: version_of(definition),
            budget,
            history_max_chars: self.history_max_chars,
            tool_patterns: [&worker_tools[..], &patterns].concat(),
            ..Agent::plain(&definition.name, model, tools, Arc::new(rules))
        };
        let options = Options {
            fallback: &definition.fallback,
            output_schema_json: &definition.output_schema_json,
            compaction: &definition.compaction,
            compaction_model: &definition.compaction_model,
            max_depth: Some(definition.max_depth).filter(|depth| *depth > 0),
        };
        let agent = options
            .apply(agent, |name| self.model(name))
            .map_err(|(key, why)| format!("{key}: {why}"))?;
        // Compiled schemas and conditions are many times their text.
        let bytes = 16 * definition.encoded_len() + schema_bytes;
        Ok(Built { agent: Arc::new(agent), own_rules, worker_tools, warnings, bytes })
    }

    fn model(&self, name: &str) -> Result<(Arc<dyn Model>, Duration), String> {
        self.models.get(name).cloned().ok_or_else(|| {
            let permitted = listed(self.models.keys());
            format!("the model {name:?} is not configured, or [api_agents] does not permit it; it permits: {permitted}")
        })
    }

    /// Globs that choose what `asked` does, as far as that is permitted.
    fn permitted(&self, asked: &[String]) -> Result<Vec<String>, String> {
        matcher(asked).map_err(|why| format!("tools: {why}"))?;
        let mut globs = Vec::new();
        for glob in asked {
            let within: Vec<_> = match self.tools.iter().any(|permitted| covers(permitted, glob)) {
                true => vec![glob],
                false => self.tools.iter().filter(|it| glob == "*" || covers(glob, it)).collect(),
            };
            if within.is_empty() {
                let permitted = listed(&self.tools);
                return Err(format!(
                    "[api_agents] does not permit the tool {glob:?}; it permits: {permitted}"
                ));
            }
            globs.extend(within.into_iter().cloned());
        }
        Ok(globs)
    }
}

/// Whether `wide` certainly matches all that `narrow` does.
pub fn covers(wide: &str, narrow: &str) -> bool {
    let is_plain = |glob: &str| !glob.contains(['?', '[', '{', '\\']);
    let is_name = is_plain(narrow) && !narrow.contains('*');
    let matches = || matcher(&[wide.to_owned()]).is_ok_and(|wide| wide.is_match(narrow));
    wide == narrow || ((is_name || (is_plain(wide) && is_plain(narrow))) && matches())
}

fn listed<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let names: Vec<_> = names.into_iter().map(String::as_str).collect();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}

fn check_sizes(definition: &pb::AgentDefinition) -> fermata_common::Result<()> {
    limits::check_size("the agent", definition.encoded_len(), limits::AGENT_BYTES)?;
    limits::check_size("description", definition.description.len(), DESCRIPTION_BYTES)?;
    limits::check_size("instructions", definition.instructions.len(), limits::INSTRUCTIONS_BYTES)?;
    limits::check_count("sub_agents", definition.sub_agents.len(), SUB_AGENTS)?;
    limits::check_count("rules", definition.rules.len(), limits::AGENT_RULES)
}

fn budget_of(budget: pb::Budget) -> Result<pb::Budget, String> {
    span_from_proto("budget.max_working_time", budget.max_working_time)?;
    match budget.max_steps {
        0 => Ok(pb::Budget { max_steps: MAX_STEPS, ..budget }),
        1..=STEPS_LIMIT => Ok(budget),
        _ => Err(format!("budget.max_steps must be at most {STEPS_LIMIT}")),
    }
}

/// Also gives what looks wrong in their conditions.
fn rules_of(
    definition: &pb::AgentDefinition,
    own: &[Tool],
    configured: &[String],
) -> Result<(Rules, Vec<String>), String> {
    let mut configs = Vec::new();
    for (index, rule) in definition.rules.iter().enumerate() {
        let config =
            config_of(rule).and_then(|it| check_reach(&it.tool, own, configured).map(|()| it));
        configs.push(config.map_err(|why| format!("rules[{index}]: {why}"))?);
    }
    let default_action =
        action_of(definition.default_action).map_err(|why| format!("default_{why}"))?;
    let rules = Rules::new(&definition.name, &configs, default_action.unwrap_or_default())
        .map_err(|(path, why)| format!("rules[{}]: {}: {why}", path[0], path[1]))?;
    let schemas: Vec<_> = own.iter().map(|tool| (tool.name.as_str(), tool.schema())).collect();
    let warnings = configs.iter().enumerate().flat_map(|(index, config)| {
        // The schemas of other tools that the rule may match are not at hand.
        let is_own = own.iter().any(|tool| tool.name == config.tool);
        let found = if is_own { rules.lint(index, &schemas) } else { Vec::new() };
        found.into_iter().map(|why| format!("the rule for `{}`: {why}", config.tool))
    });
    let warnings = warnings.collect();
    Ok((rules, warnings))
}

pub fn config_of(rule: &pb::Rule) -> Result<RuleConfig, String> {
    let given = |text: &String| (!text.is_empty()).then(|| text.clone());
    Ok(RuleConfig {
        name: given(&rule.name),
        tool: rule.tool.clone(),
        when: given(&rule.when),
        action: action_of(rule.action)?.ok_or("action is required: ALLOW, ASK or DENY")?,
        expires_after: span_from_proto("expires_after", rule.expires_after)?,
        approvers: (!rule.approvers.is_empty()).then(|| rule.approvers.clone()),
        quorum: (rule.quorum > 0).then_some(rule.quorum),
        rememberable: rule.rememberable.then_some(true),
        summary: given(&rule.summary),
    })
}

fn action_of(action: i32) -> Result<Option<Action>, &'static str> {
    Ok(match pb::Action::try_from(action).map_err(|_| "action is no Action value")? {
        pb::Action::Unspecified => None,
        pb::Action::Allow => Some(Action::Allow),
        pb::Action::Ask => Some(Action::Ask),
        pb::Action::Deny => Some(Action::Deny),
    })
}

/// Refuses a plain name that is no tool's, since such a rule would guard nothing.
fn check_reach(glob: &str, own: &[Tool], configured: &[String]) -> Result<(), String> {
    matcher(&[glob.to_owned()]).map_err(|why| format!("tool: {why}"))?;
    let names = || own.iter().map(|tool| &tool.name).chain(configured);
    let may_match = glob.contains(['*', '?', '[', '{']) || glob.starts_with("client.");
    if may_match || names().any(|name| covers(name, glob)) {
        return Ok(());
    }
    let meant =
        nearest(glob, names().map(String::as_str)).map(|it| format!("; did you mean {it:?}?"));
    Err(format!("the agent has no tool {glob:?}{}", meant.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_choose_no_more_than_is_permitted() {
        let tools = ["search", "files.read_*", "db.{get,list}"].map(String::from).to_vec();
        let api = ApiAgents { tools, ..Default::default() };
        let chosen = |glob: &str| api.permitted(&[glob.to_owned()]).map(|globs| globs.join(" "));
        for (asked, given) in [
            ("search", "search"),
            ("*", "search files.read_* db.{get,list}"),
            ("files.*", "files.read_*"),
            ("files.read_text*", "files.read_text*"),
            ("db.get", "db.get"),
            ("{search,refund}", "search"),
        ] {
            assert_eq!(chosen(asked).unwrap(), given);
        }
        for asked in ["refund", "files.write", "files.read_{a,b", "db.drop", ""] {
            assert!(chosen(asked).is_err(), "{asked}");
        }
    }
}
