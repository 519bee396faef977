//! One rule: as written, and checked and compiled.

use std::{collections::BTreeSet, fmt};

use fermata_common::limits;
use fermata_session::approval::GROUP_PREFIX;
use globset::{Glob, GlobMatcher};
use serde::Deserialize;

use super::{
    DEFAULT, Terms,
    condition::{Condition, Facts},
    fingerprint,
    summary::Summary,
};
use crate::agent::values::Span;

/// Leaves an approval's decisions room for edits, which void votes.
const MAX_QUORUM: u32 = 32;
const MAX_APPROVERS: usize = 256;

/// The key at fault, and what is wrong with it.
type Fault = (&'static str, String);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Allow,
    #[default]
    Ask,
    Deny,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        })
    }
}

/// One `[[agents.NAME.rules]]` table.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RuleConfig {
    pub name: Option<String>,
    pub tool: String,
    pub when: Option<String>,
    pub action: Action,
    pub expires_after: Option<Span>,
    pub approvers: Option<Vec<String>>,
    pub quorum: Option<u32>,
    pub rememberable: Option<bool>,
    pub summary: Option<String>,
}

impl RuleConfig {
    /// The key that only a runner with tokens can honour, if it sets one.
    pub fn key_that_needs_auth(&self) -> Option<&'static str> {
        match self {
            Self { approvers: Some(_), .. } => Some("approvers"),
            Self { quorum: Some(2..), .. } => Some("quorum"),
            _ => None,
        }
    }
}

pub(super) struct Rule {
    pub tool: GlobMatcher,
    pub condition: Option<Condition>,
    pub action: Action,
    /// An allow or deny rule has the least terms: it asks only if its condition cannot be evaluated.
    pub terms: Terms,
    pub summary: Option<Summary>,
}

impl Rule {
    pub fn new(agent: &str, name: String, config: &RuleConfig) -> Result<Self, Fault> {
        let tool = Glob::new(&config.tool)
            .map_err(|error| ("tool", format!("not a valid glob: {}", error.kind())))?;
        let condition = config.when.as_deref().map(Condition::compile).transpose();
        let condition = condition.map_err(|message| ("when", message))?;
        check_terms(config)?;
        let summary = config.summary.as_deref().map(Summary::parse).transpose();
        let summary = summary.map_err(|message| ("summary", message))?;

        let approvers = config.approvers.clone().unwrap_or_default();
        let quorum = config.quorum.unwrap_or(1);
        let expires_after = config.expires_after.map(|span| span.0);
        let rememberable = config.rememberable.unwrap_or(false);
        // A made-up name is left out, since it can change when another rule is added.
        let rule_digest = fingerprint(serde_json::json!([
            agent,
            config.name,
            config.tool,
            config.when,
            config.action.to_string(),
            expires_after.map(|after| after.as_millis().to_string()),
            approvers.iter().collect::<BTreeSet<_>>(),
            quorum,
            rememberable,
        ]));
        let terms = Terms {
            rule: name,
            rule_digest,
            expires_after,
            approvers,
            quorum,
            rememberable,
            in_place_of_denial: false,
        };
        Ok(Self { tool: tool.compile_matcher(), condition, action: config.action, terms, summary })
    }

    /// Fails, saying why, if the condition cannot be evaluated.
    pub fn applies(&self, tool: &str, facts: &Facts) -> Result<bool, String> {
        if !self.tool.is_match(tool) {
            return Ok(false);
        }
        self.condition.as_ref().map_or(Ok(true), |condition| condition.holds(facts))
    }
}

/// The rule's own name, or one such as `ask deploy`, or `ask deploy (2)` for the second of those.
pub(super) fn name(
    config: &RuleConfig,
    earlier: &[RuleConfig],
    all: &[RuleConfig],
) -> Result<String, Fault> {
    let has = |rules: &[RuleConfig], name: &str| {
        rules.iter().any(|rule| rule.name.as_deref() == Some(name))
    };
    let Some(name) = &config.name else {
        let twins = earlier.iter().filter(|rule| {
            rule.name.is_none() && rule.action == config.action && rule.tool == config.tool
        });
        let base = format!("{} {}", config.action, limits::clip(&config.tool, 200));
        let name = match twins.count() {
            0 => base,
            twins => format!("{base} ({})", twins + 1),
        };
        if has(all, &name) {
            return Err(("name", format!("needed here, since another rule is named {name:?}")));
        }
        return Ok(name);
    };
    crate::agent::values::check_name(name).map_err(|message| ("name", message))?;
    if name == DEFAULT {
        return Err(("name", "this name stands for the default action; choose another".into()));
    }
    if has(earlier, name) {
        return Err(("name", format!("an earlier rule of this agent is also named {name:?}")));
    }
    Ok(name.clone())
}

fn check_terms(config: &RuleConfig) -> Result<(), Fault> {
    let terms = [
        ("expires_after", config.expires_after.is_some()),
        ("approvers", config.approvers.is_some()),
        ("quorum", config.quorum.is_some()),
        ("rememberable", config.rememberable.is_some()),
        ("summary", config.summary.is_some()),
    ];
    if config.action != Action::Ask
        && let Some((key, _)) = terms.into_iter().find(|&(_, set)| set)
    {
        return Err((key, "only a rule with action = \"ask\" takes this key".into()));
    }
    let quorum = config.quorum.unwrap_or(1);
    if !(1..=MAX_QUORUM).contains(&quorum) {
        return Err(("quorum", format!("must be between 1 and {MAX_QUORUM}")));
    }
    let Some(approvers) = &config.approvers else { return Ok(()) };
    if !(1..=MAX_APPROVERS).contains(&approvers.len()) {
        let advice = "or leave the key out to let any approver decide";
        return Err(("approvers", format!("name 1 to {MAX_APPROVERS} people, {advice}")));
    }
    for (index, person) in approvers.iter().enumerate() {
        crate::agent::values::check_name(person).map_err(|message| ("approvers", message))?;
        if approvers[..index].contains(person) {
            return Err(("approvers", format!("{person:?} is listed twice")));
        }
    }
    if !can_meet(approvers, quorum) {
        let listed = approvers.len();
        return Err(("quorum", format!("{quorum} must approve, but `approvers` lists {listed}")));
    }
    Ok(())
}

/// A group may have any number of people.
pub(super) fn can_meet(approvers: &[String], quorum: u32) -> bool {
    approvers.len() >= quorum as usize || approvers.iter().any(|it| it.starts_with(GROUP_PREFIX))
}
