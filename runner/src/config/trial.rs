//! Holds a config's rules against the calls in a session's log. Nothing here runs a tool or does I/O.

use std::{collections::BTreeMap, sync::Arc};

use fermata_common::Time;
use fermata_proto::{self as pb, ApprovalKind, ApprovalState, Outcome, event::Kind};
use fermata_session::{
    approval::{Judgement, lifts_its_rule},
    event::{approval_in, calls_in},
    plan::{BUILT_IN, REPEATED_DENIAL},
};
use serde::Serialize;

use super::Config;
use crate::agent::{Agent, tools::CLIENT_PREFIX};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Allow,
    Ask,
    Deny,
}

/// A call, with what the rules said of it then.
#[derive(Clone, Serialize)]
pub struct PastCall {
    pub session_id: String,
    pub run_id: String,
    pub call_id: String,
    /// When it was proposed.
    #[serde(skip)]
    pub proposed_at: Time,
    pub agent: String,
    pub tool: String,
    /// Before any edit.
    pub arguments_json: String,
    pub before: Action,
    /// Empty where the log does not name it.
    pub rule_before: String,
    /// Set if a person denied it.
    pub denied_by: String,
    #[serde(skip)]
    start: Arc<pb::RunStarted>,
    #[serde(skip)]
    remembered: Vec<String>,
}

/// Gathers the calls of one log.
#[derive(Default)]
pub struct PastCalls {
    start: Arc<pb::RunStarted>,
    remembered: Vec<String>,
    /// By call id. The flag is set once the rules have spoken.
    open: BTreeMap<String, (PastCall, bool)>,
}

impl PastCalls {
    /// Gives a call once it has ended, unless the rules never saw it.
    pub fn read(&mut self, event: &pb::Event) -> Option<PastCall> {
        match event.kind.as_ref()? {
            Kind::RunStarted(start) => {
                self.start = Arc::new(start.clone());
                self.propose(event, start.gateway_call.as_ref()?.call.as_ref()?);
            }
            Kind::ModelResponded(turn) => calls_in(turn).for_each(|call| self.propose(event, call)),
            Kind::ToolCallStarted(start) if start.rule != BUILT_IN => {
                self.judged(&start.call_id, Action::Allow, &start.rule);
            }
            Kind::ApprovalRequested(_) | Kind::ApprovalDecided(_) => {
                let approval = approval_in(event)?;
                if approval.kind() != ApprovalKind::ToolCall {
                    // A question that is declined ends as denied, and by no rule.
                    self.open.retain(|id, (_, is_judged)| *is_judged || *id != approval.call_id);
                    return None;
                }
                let call = self.judged(&approval.call_id, Action::Ask, &approval.rule)?;
                if approval.state() == ApprovalState::Denied {
                    call.denied_by.clone_from(&approval.decisions.last()?.by);
                }
                self.remembered
                    .extend(lifts_its_rule(approval).then(|| approval.rule_digest.clone()));
            }
            Kind::ToolCallFinished(end) => {
                if end.outcome() == Outcome::Denied {
                    // The rule asked, and people had already denied the same call too often.
                    let is_repeat = end.text.contains(REPEATED_DENIAL);
                    self.judged(
                        &end.call_id,
                        if is_repeat { Action::Ask } else { Action::Deny },
                        "",
                    );
                }
                let (call, is_judged) = self.open.remove(&end.call_id)?;
                return is_judged.then_some(call);
            }
            _ => {}
        }
        None
    }

    /// Those that are still open at the log's end.
    pub fn rest(self) -> impl Iterator<Item = PastCall> {
        self.open.into_values().filter_map(|(call, is_judged)| is_judged.then_some(call))
    }

    fn propose(&mut self, event: &pb::Event, call: &pb::ToolCall) {
        let past = PastCall {
            session_id: event.session_id.clone(),
            run_id: event.run_id.clone(),
            call_id: call.call_id.clone(),
            proposed_at: event.time.unwrap_or_default().into(),
            agent: self.start.agent.clone(),
            tool: call.tool.clone(),
            arguments_json: call.arguments_json.clone(),
            before: Action::Allow,
            rule_before: String::new(),
            denied_by: String::new(),
            start: self.start.clone(),
            remembered: Vec::new(),
        };
        self.open.insert(call.call_id.clone(), (past, false));
    }

    /// Only the first word counts, which was about the arguments as proposed.
    fn judged(&mut self, call_id: &str, action: Action, rule: &str) -> Option<&mut PastCall> {
        let (call, is_judged) = self.open.get_mut(call_id)?;
        if !std::mem::replace(is_judged, true) {
            (call.before, call.rule_before) = (action, rule.to_owned());
            call.remembered.clone_from(&self.remembered);
        }
        Some(call)
    }
}

impl PastCall {
    /// The names of the agents from PutAgent whose rules bear on it.
    pub fn stored_agents(&self) -> impl Iterator<Item = &str> {
        let above = self.ancestors().iter().map(|it| (&it.agent, &it.agent_version));
        let all = above.chain([(&self.agent, &self.start.agent_version)]);
        all.filter(|(_, version)| !version.is_empty()).map(|(name, _)| name.as_str())
    }

    fn ancestors(&self) -> &[pb::Ancestor] {
        self.start.parent.as_ref().map_or(&[], |parent| &parent.ancestors)
    }
}

/// A config, and a tenant's own agents as it would build them.
pub struct Trial {
    config: Config,
    stored: BTreeMap<String, Result<Arc<Agent>, String>>,
}

impl Trial {
    pub fn new(config: Config) -> Self {
        Self { config, stored: BTreeMap::new() }
    }

    pub fn knows(&self, stored_agent: &str) -> bool {
        self.stored.contains_key(stored_agent)
    }

    /// `None` if the agent has been deleted.
    pub fn add(&mut self, name: &str, definition: Option<&pb::AgentDefinition>) {
        let built = match definition.map(|it| self.config.api_agents.build(it)) {
            Some(Ok(built)) => Ok(built.agent),
            Some(Err(error)) => {
                Err(format!("this config does not permit the agent {name:?}: {error}"))
            }
            None => Err(format!("the agent {name:?} has been deleted")),
        };
        self.stored.insert(name.to_owned(), built);
    }

    /// What the rules would do now, and which of them. An error says why that cannot be told.
    pub fn judge(&self, call: &PastCall) -> Result<(Action, String), String> {
        let PastCall { start, tool, .. } = call;
        let above = call
            .ancestors()
            .iter()
            .map(|it| self.agent(&it.agent, &it.agent_version)?.above(&it.tools));
        let agent = self.agent(&start.agent, &start.agent_version)?;
        let rules = (*agent.rules).clone().below(above.collect::<Result<_, _>>()?);
        let is_clients = start.client_tools.iter().any(|offered| offered.name == *tool);
        if !is_clients && !agent.tools.reserves(tool) {
            return Ok((Action::Deny, "not among the agent's tools".to_owned()));
        }
        let tool = if is_clients { &format!("{CLIENT_PREFIX}{tool}") } else { tool };
        Ok(match rules.judge(tool, &call.arguments_json, &start.context_json, &call.remembered) {
            Judgement::Allow { rule } => (Action::Allow, rule),
            Judgement::Ask(terms) => (Action::Ask, terms.rule),
            Judgement::Deny { rule } => (Action::Deny, rule),
        })
    }

    fn agent(&self, name: &str, version: &str) -> Result<Arc<Agent>, String> {
        let Config { agents, gateways, .. } = &self.config;
        match self.stored.get(name).filter(|_| !version.is_empty()) {
            Some(stored) => stored.clone(),
            None => (agents.get(name).or_else(|| gateways.get(name)?.own()).cloned())
                .ok_or_else(|| format!("this config has no agent {name:?}")),
        }
    }
}
