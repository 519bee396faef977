//! What `fermata check` shows of a valid config.

use fermata_common::{Host, SystemHost, duration_from_proto};
use fermata_session::dollars;
use humantime::format_duration;

use super::{Tables, agent::AgentConfig, gateway, reach::Reach};
use crate::{
    agent::{
        Agent, Agents, ApiAgents,
        rules::{Action, RuleConfig},
        stored::covers,
    },
    schedules::Schedule,
};

/// A label and its text.
type Row = (&'static str, String);

pub(super) fn write(
    tables: &Tables,
    agents: &Agents,
    api: &ApiAgents,
    schedules: &[Schedule],
) -> String {
    let mut lines = Vec::new();
    for (config, agent) in tables.agents.values().zip(agents.values()) {
        lines.push(format!("agent {}", agent.name));
        let rows = rows(config, agent, tables).into_iter();
        lines.extend(rows.map(indented));
    }
    for (name, gateway) in &tables.gateways {
        lines.push(format!("gateway {name}, at /mcp/{name}"));
        lines.extend(gateway_rows(gateway, tables).into_iter().map(indented));
    }
    let (tools, rules) = (&tables.api_agents.tools, &tables.api_agents.rules);
    if (agents.is_empty() && !tables.models.is_empty())
        || !tools.is_empty()
        || !rules.is_empty()
        || api.models.len() < tables.models.len()
    {
        let or_none =
            |names: Vec<String>| if names.is_empty() { "none".into() } else { names.join(", ") };
        lines.push("agents from PutAgent".into());
        lines.push(format!("  models  {}", or_none(api.models.keys().cloned().collect())));
        lines.push(format!("  tools   {}", or_none(tools.clone())));
        for (at, rule) in rules.iter().enumerate() {
            lines.push(format!(
                "  {:8}{}",
                if at == 0 { "rules" } else { "" },
                describe(rule, &rules[..at])
            ));
        }
    }
    for (name, tenant) in &tables.tenants {
        let limit =
            tenant.max_runs.map_or("any number of".into(), |runs| format!("at most {runs}"));
        let cap =
            tenant.max_cost_per_month.map(|cap| format!(", and {} a month", dollars(cap.micros)));
        lines.push(format!(
            "tenant {name}: {limit} runs at once on a runner{}",
            cap.unwrap_or_default()
        ));
    }
    for Schedule { name, timing, start, .. } in schedules {
        let next = timing.next(SystemHost.now()).map(|time| time.rfc3339()).unwrap_or_default();
        lines.push(format!(
            "schedule {name}: runs {} at {} ({}), next at {next}",
            start.agent, timing.cron, timing.time_zone
        ));
    }
    if let Some(webhook) = &tables.webhook {
        lines.push(format!("a webhook announces {}", webhook.subjects()));
    }
    lines.iter().map(|line| line.replace(char::is_control, " ") + "\n").collect()
}

fn rows(config: &AgentConfig, agent: &Agent, tables: &Tables) -> Vec<Row> {
    let reach = Reach::new(&config.tools, tables);
    let tools =
        [reach.names(), config.builtins.iter().map(String::as_str).collect()].concat().join(", ");
    let fallback: String = config.fallback.iter().map(|name| format!(", or else {name}")).collect();
    let mut budget = format!("{} steps", agent.budget.max_steps);
    if agent.budget.max_total_tokens > 0 {
        budget += &format!(", {} tokens", agent.budget.max_total_tokens);
    }
    if agent.budget.max_cost_micros > 0 {
        budget += &format!(", {}", dollars(agent.budget.max_cost_micros));
    }
    if let Some(time) = agent.budget.max_working_time {
        budget += &format!(", {} of work", format_duration(duration_from_proto(time)));
    }
    let mut rows = vec![
        ("model", format!("{} ({}){fallback}", config.model, agent.model.name())),
        ("tools", if tools.is_empty() { "none".into() } else { tools }),
        ("budget", budget),
    ];
    rows.extend(agent.tenants.as_ref().map(|tenants| ("tenants", tenants.join(", "))));
    rows.extend(rule_rows(&config.rules, config.default_action));
    rows
}

fn gateway_rows(table: &gateway::Table, tables: &Tables) -> Vec<Row> {
    let mut rows = match &table.agent {
        Some(agent) if table.tools.is_empty() => vec![("tools", format!("those of {agent}"))],
        Some(agent) => vec![("tools", format!("those of {agent}: {}", table.tools.join(", ")))],
        None => vec![("tools", Reach::new(&table.tools, tables).names().join(", "))],
    };
    rows.extend(table.tenants.as_ref().map(|tenants| ("tenants", tenants.join(", "))));
    match &table.agent {
        Some(agent) => rows.push(("rules", format!("those of {agent}"))),
        None => rows.extend(rule_rows(&table.rules, table.default_action.unwrap_or_default())),
    }
    rows
}

fn rule_rows(rules: &[RuleConfig], default_action: Action) -> impl Iterator<Item = Row> {
    let texts = rules.iter().enumerate().map(|(at, rule)| describe(rule, &rules[..at]));
    let texts = texts.chain([format!("{default_action:6}by default")]);
    texts.enumerate().map(|(at, text)| (if at == 0 { "rules" } else { "" }, text))
}

fn indented((label, text): Row) -> String {
    format!("  {label:8}{text}")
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

fn hides(earlier: &RuleConfig, rule: &RuleConfig) -> bool {
    earlier.when.is_none() && covers(&earlier.tool, &rule.tool)
}
