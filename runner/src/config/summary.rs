//! What `fermata check` shows of a valid config.

use fermata_common::duration_from_proto;
use globset::Glob;
use humantime::format_duration;

use super::{Tables, agent::AgentConfig, reach::Reach};
use crate::agent::{Agent, Agents, rules::RuleConfig};

pub(super) fn write(tables: &Tables, agents: &Agents) -> String {
    let mut lines = Vec::new();
    for (config, agent) in tables.agents.values().zip(agents.values()) {
        lines.push(format!("agent {}", agent.name));
        let rows = rows(config, agent, tables).into_iter();
        lines.extend(rows.map(|(label, text)| format!("  {label:8}{text}")));
    }
    for (name, tenant) in &tables.tenants {
        let limit =
            tenant.max_runs.map_or("any number of".into(), |runs| format!("at most {runs}"));
        lines.push(format!("tenant {name}: {limit} runs at once on a runner"));
    }
    if tables.webhook.is_some() {
        lines.push("a webhook announces new approvals".into());
    }
    lines.iter().map(|line| line.replace(char::is_control, " ") + "\n").collect()
}

fn rows(config: &AgentConfig, agent: &Agent, tables: &Tables) -> Vec<(&'static str, String)> {
    let tools = Reach::new(&config.tools, tables).names().join(", ");
    let mut budget = format!("{} steps", agent.budget.max_steps);
    if agent.budget.max_total_tokens > 0 {
        budget += &format!(", {} tokens", agent.budget.max_total_tokens);
    }
    if let Some(time) = agent.budget.max_working_time {
        budget += &format!(", {} of work", format_duration(duration_from_proto(time)));
    }
    let mut rows = vec![
        ("model", format!("{} ({})", config.model, agent.model.name())),
        ("tools", if tools.is_empty() { "none".into() } else { tools }),
        ("budget", budget),
    ];
    rows.extend(agent.tenants.as_ref().map(|tenants| ("tenants", tenants.join(", "))));
    let rules =
        config.rules.iter().enumerate().map(|(at, rule)| describe(rule, &config.rules[..at]));
    let rules = rules.chain([format!("{:6}by default", config.default_action)]);
    rows.extend(rules.enumerate().map(|(at, text)| (if at == 0 { "rules" } else { "" }, text)));
    rows
}

fn describe(rule: &RuleConfig, earlier: &[RuleConfig]) -> String {
    let mut text = format!("{:6}{}", rule.action, rule.tool);
    if let Some(when) = &rule.when {
        text += &format!(" when {}", when.split_whitespace().collect::<Vec<_>>().join(" "));
    }
    let notes = [
        rule.name.as_ref().map(|name| format!("{name:?}")),
        rule.approvers.as_ref().map(|people| format!("approvers: {}", people.join(", "))),
        rule.quorum.map(|quorum| format!("quorum {quorum}")),
        rule.expires_after.map(|after| format!("expires after {}", format_duration(after.0))),
        (rule.rememberable == Some(true)).then(|| "rememberable".into()),
        (earlier.iter().any(|earlier| hides(earlier, rule)))
            .then(|| "NEVER REACHED: an earlier rule takes all its calls".into()),
    ];
    let notes: Vec<String> = notes.into_iter().flatten().collect();
    if notes.is_empty() { text } else { format!("{text}  ({})", notes.join("; ")) }
}

/// A glob of plain text and stars that matches the text of another matches all that it does.
fn hides(earlier: &RuleConfig, rule: &RuleConfig) -> bool {
    let plain = |glob: &str| !glob.contains(['?', '[', '{', '\\']);
    let covers =
        || Glob::new(&earlier.tool).is_ok_and(|g| g.compile_matcher().is_match(&rule.tool));
    earlier.when.is_none()
        && (earlier.tool == rule.tool || (plain(&earlier.tool) && plain(&rule.tool) && covers()))
}
