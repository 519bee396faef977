//! Rules that say whether a call may run, must be asked about, or is denied.

mod condition;
mod declared;
mod json;
mod lint;
mod number;
mod operators;
mod rule;
mod summary;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use condition::Facts;
use fermata_common::limits;
pub use fermata_session::approval::{Judgement, Terms, Terms as Question};
use globset::GlobSet;
use rule::Rule;
pub(crate) use rule::{Action, RuleConfig};

/// An agent's rules, in order, and its default action.
#[derive(Clone)]
pub struct Rules {
    rules: Arc<[Rule]>,
    default_action: Action,
    default_terms: Terms,
    /// Others that judge each call too, each but for the tools that it names.
    beside: Vec<(Rules, Vec<String>)>,
    /// Those of the runs above a sub-agent's.
    above: Vec<Above>,
}

/// A run above a sub-agent's. What it may not do, it may not have done for it.
#[derive(Clone)]
pub(crate) struct Above {
    pub rules: Arc<Rules>,
    /// The tools of its agent. Only for these does its default action count.
    pub tools: GlobSet,
    /// Set if the run has only some of them.
    pub narrowed_to: Option<GlobSet>,
}

impl Above {
    fn judge(
        &self,
        tool: &str,
        arguments_json: &str,
        context_json: &str,
        remembered: &[String],
    ) -> Judgement {
        let has_it = self.tools.is_match(tool);
        if has_it && self.narrowed_to.as_ref().is_some_and(|kept| !kept.is_match(tool)) {
            return Judgement::Deny { rule: "the tools of a run above".into() };
        }
        let default_action = if has_it { self.rules.default_action } else { Action::Allow };
        Rules { default_action, ..Rules::clone(&self.rules) }.judge(
            tool,
            arguments_json,
            context_json,
            remembered,
        )
    }
}

/// The name under which the default action decides.
const DEFAULT: &str = "default";

impl Rules {
    /// An error has the path of the key at fault, from the rule's index on.
    pub(crate) fn new(
        agent: &str,
        configs: &[RuleConfig],
        default_action: Action,
    ) -> Result<Self, (Vec<String>, String)> {
        let mut rules = Vec::new();
        for (index, config) in configs.iter().enumerate() {
            let rule = rule::name(config, &configs[..index], configs)
                .and_then(|name| Rule::new(agent, name, config))
                .map_err(|(key, message)| (vec![index.to_string(), key.to_owned()], message))?;
            rules.push(rule);
        }
        let default_terms = Terms {
            rule: DEFAULT.into(),
            rule_digest: fingerprint(serde_json::json!([agent, DEFAULT])),
            quorum: 1,
            ..Terms::default()
        };
        Ok(Self {
            rules: rules.into(),
            default_action,
            default_terms,
            beside: Vec::new(),
            above: Vec::new(),
        })
    }

    /// Has `other` judge each call too, but for those of the tools in `except`. The stricter answer wins.
    pub(crate) fn beside(mut self, other: &Self, except: Vec<String>) -> Self {
        self.beside.push((other.clone(), except));
        self
    }

    /// For a sub-agent. The strictest answer wins.
    pub(crate) fn below(self, above: Vec<Above>) -> Self {
        Self { above, ..self }
    }

    fn others(&self, tool: &str) -> impl Iterator<Item = &Self> {
        let judges =
            self.beside.iter().filter(move |(_, except)| !except.iter().any(|it| it == tool));
        judges.map(|(rules, _)| rules)
    }

    /// Decides by the first rule that matches. `remembered` holds the digests of the rules that no
    /// longer ask in this session.
    ///
    /// A rule whose condition cannot be evaluated may or may not apply, so the call is asked about
    /// on terms that honour both cases.
    pub fn judge(
        &self,
        tool: &str,
        arguments_json: &str,
        context_json: &str,
        remembered: &[String],
    ) -> Judgement {
        let own =
            self.judge_alone(tool, &Facts::new(tool, arguments_json, context_json), remembered);
        let others =
            self.others(tool).map(|it| it.judge(tool, arguments_json, context_json, remembered));
        let above =
            self.above.iter().map(|it| it.judge(tool, arguments_json, context_json, remembered));
        others.chain(above).fold(own, stricter)
    }

    fn judge_alone(&self, tool: &str, facts: &Facts, remembered: &[String]) -> Judgement {
        let (mut doubtful, mut doubt_denies) = (Vec::new(), false);
        let mut applies = |rule: &Rule| match rule.applies(tool, facts) {
            Ok(applies) => applies,
            Err(why) => {
                tracing::debug!(target: "fermata_runner::rules", rule = rule.terms.rule, why, "a condition cannot be evaluated");
                doubtful.push(rule.terms.clone());
                doubt_denies |= rule.action == Action::Deny;
                false
            }
        };
        let (action, terms) = match self.rules.iter().find(|rule| applies(rule)) {
            Some(rule) => (rule.action, &rule.terms),
            None => (self.default_action, &self.default_terms),
        };
        let lifted = terms.rememberable && remembered.contains(&terms.rule_digest);
        match action {
            _ if !doubtful.is_empty() => {
                strictest(doubtful.iter().chain([terms]), doubt_denies || action == Action::Deny)
            }
            Action::Deny => Judgement::Deny { rule: terms.rule.clone() },
            Action::Ask if !lifted => Judgement::Ask(terms.clone()),
            Action::Ask | Action::Allow => Judgement::Allow { rule: terms.rule.clone() },
        }
    }

    /// Says which rules cannot be evaluated for a call, and why. Empty if its judgement is certain.
    pub fn doubt(&self, tool: &str, arguments_json: &str, context_json: &str) -> String {
        let facts = Facts::new(tool, arguments_json, context_json);
        let mut doubts = Vec::new();
        for rule in self.rules.iter() {
            match rule.applies(tool, &facts) {
                Ok(true) => break,
                Ok(false) => {}
                Err(why) => doubts.push(format!(
                    "the {} rule {:?} cannot be evaluated: {}",
                    rule.action,
                    rule.terms.rule,
                    limits::clip(&why, limits::ERROR_MESSAGE_BYTES)
                )),
            }
        }
        let others = self.others(tool).chain(self.above.iter().map(|it| it.rules.as_ref()));
        for doubt in others.map(|it| it.doubt(tool, arguments_json, context_json)) {
            doubts.extend((!doubt.is_empty() && !doubts.contains(&doubt)).then_some(doubt));
        }
        limits::clip(&doubts.join("; "), limits::REASON_BYTES).to_owned()
    }

    /// From the first rule with a summary that asks about the call, or may. Empty if there is none.
    pub fn summary(&self, tool: &str, arguments_json: &str, context_json: &str) -> String {
        let facts = Facts::new(tool, arguments_json, context_json);
        for rule in self.rules.iter() {
            match (rule.applies(tool, &facts), &rule.summary) {
                (Ok(false), _) | (Err(_), None) => {}
                (_, Some(summary)) => return summary.fill(tool, arguments_json, context_json),
                (Ok(true), None) => break,
            }
        }
        let others = self.others(tool).chain(self.above.iter().map(|it| it.rules.as_ref()));
        let mut summaries = others.map(|it| it.summary(tool, arguments_json, context_json));
        summaries.find(|summary| !summary.is_empty()).unwrap_or_default()
    }

    /// Holds the rule at `index` against the schemas of those `tools` that it
    /// matches, and says what looks wrong.
    pub(crate) fn lint(&self, index: usize, tools: &[(&str, &serde_json::Value)]) -> Vec<String> {
        let rule = &self.rules[index];
        let schemas = tools.iter().filter(|(name, _)| rule.tool.is_match(name));
        let schemas: Vec<_> = schemas.map(|&(_, schema)| schema).collect();
        let of_condition = rule.condition.iter().flat_map(|it| lint::warnings(it, &schemas));
        of_condition.chain(rule.summary.iter().flat_map(|it| it.warnings(&schemas))).collect()
    }
}

fn stricter(first: Judgement, second: Judgement) -> Judgement {
    match (first, second) {
        (denial @ Judgement::Deny { .. }, _) | (_, denial @ Judgement::Deny { .. }) => denial,
        (Judgement::Ask(a), Judgement::Ask(b)) if a != b => {
            strictest([&a, &b].into_iter(), a.in_place_of_denial || b.in_place_of_denial)
        }
        (question @ Judgement::Ask(_), _) | (_, question @ Judgement::Ask(_)) => question,
        (allowed, _) => allowed,
    }
}

/// Terms, under the first rule's name, whose approval would satisfy each of `all`.
/// A denial if no set of people could give that.
fn strictest<'a>(all: impl Iterator<Item = &'a Terms>, in_place_of_denial: bool) -> Judgement {
    let mut terms = Terms { in_place_of_denial, ..Terms::default() };
    let mut approvers: Option<Vec<String>> = None;
    let mut digests = Vec::new();
    for each in all {
        if digests.is_empty() {
            terms.rule.clone_from(&each.rule);
        }
        digests.push(&each.rule_digest);
        terms.quorum = terms.quorum.max(each.quorum);
        terms.expires_after = terms.expires_after.into_iter().chain(each.expires_after).min();
        if !each.approvers.is_empty() {
            let common = approvers.get_or_insert_with(|| each.approvers.clone());
            common.retain(|person| each.approvers.contains(person));
        }
    }
    if approvers.as_ref().is_some_and(|common| !rule::can_meet(common, terms.quorum)) {
        return Judgement::Deny { rule: terms.rule };
    }
    terms.approvers = approvers.unwrap_or_default();
    terms.rule_digest = fingerprint(serde_json::json!(digests));
    Judgement::Ask(terms)
}

/// Digests are stored in sessions, so what goes into one must stay the same between releases.
fn fingerprint(parts: serde_json::Value) -> String {
    fermata_common::digest(parts.to_string().as_bytes())
}
