//! An agent's tools and rules, as the planner asks about them.

use std::{collections::BTreeMap, time::Duration};

use fermata_proto as pb;
use fermata_session::{
    Run,
    approval::Judgement,
    plan::{self, IfUnknown, Loaded, Lookup, Policy, Request, Route},
};

use super::{
    Agent,
    history::Reading,
    prompt::READ_RESULT,
    recall::Recall,
    rules::Rules,
    tools::{Runs, Special, Tool, Toolset, special::Arguments},
};

/// By the name of its tool: how each of a run's sub-agents starts, or why it cannot.
pub type SubAgents = BTreeMap<String, Result<pb::RunStarted, String>>;

pub struct AgentPolicy<'a> {
    pub agent: &'a Agent,
    /// `None` until they are loaded.
    pub tools: Option<&'a Toolset>,
    pub sub_agents: &'a SubAgents,
    pub recall: &'a Recall,
}

pub struct RuledTool<'a> {
    tool: &'a Tool,
    rules: &'a Rules,
    sub_agents: &'a SubAgents,
}

impl<'a> Policy for AgentPolicy<'a> {
    type Tool = RuledTool<'a>;

    fn loaded(&self) -> Loaded {
        match self.tools {
            None => Loaded::Nothing,
            Some(tools) if tools.is_whole() => Loaded::Wholly,
            Some(_) => Loaded::Partly,
        }
    }

    fn find(&self, name: &str) -> Lookup<RuledTool<'a>> {
        match self.tools.map(|tools| (tools.get(name), tools)) {
            _ if name == READ_RESULT => Lookup::Builtin,
            Some((Some(tool), _)) => Lookup::Found(RuledTool {
                tool,
                rules: &self.agent.rules,
                sub_agents: self.sub_agents,
            }),
            Some((None, tools)) if tools.outage(name).is_none() => Lookup::Missing,
            _ => Lookup::Down,
        }
    }

    fn run_builtin(&self, run: &Run, arguments_json: &str) -> Option<Result<String, String>> {
        match self.recall.read_result(self.agent, run, arguments_json) {
            Reading::Answer(answer) => Some(answer),
            Reading::InLog(_) => None,
        }
    }

    fn retry_for(&self) -> Duration {
        self.agent.retry_for
    }

    fn max_depth(&self) -> u32 {
        self.agent.max_depth
    }
}

impl plan::Tool for RuledTool<'_> {
    fn route(&self) -> Route<'_> {
        match self.tool.runs {
            _ if let Some(Special::SubAgent { .. }) = self.tool.special() => Route::Child,
            _ if self.tool.special().is_some() => Route::Pause,
            Runs::AtClient { timeout: Some(timeout) }
                if let Some(tool) = self.tool.worker_tool() =>
            {
                Route::Worker { tool, timeout }
            }
            Runs::AtClient { timeout } => Route::Client { timeout },
            Runs::Here(_) if self.tool.is_remote() => Route::Server,
            Runs::Here(_) => Route::Command,
        }
    }

    fn if_unknown(&self) -> IfUnknown {
        self.tool.if_unknown
    }

    fn has_preview(&self) -> bool {
        self.tool.companions.preview.is_some()
    }

    fn has_reconcile(&self) -> bool {
        self.tool.companions.reconcile.is_some()
    }

    fn queue(&self) -> Option<&str> {
        self.tool.queue()
    }

    fn check(&self, arguments_json: &str) -> Result<(), String> {
        self.tool.check(arguments_json)
    }

    fn judge(&self, arguments_json: &str, context_json: &str, remembered: &[String]) -> Judgement {
        self.rules.judge(&self.tool.rule_name, arguments_json, context_json, remembered)
    }

    fn describe(&self, approval: &mut pb::Approval, context_json: &str) {
        let (tool, arguments_json) = (&self.tool.rule_name, &approval.arguments_json);
        approval.doubt = self.rules.doubt(tool, arguments_json, context_json);
        approval.summary = self.rules.summary(tool, arguments_json, context_json);
        (approval.target_digest, approval.exact_target_digest) = self.tool.target_digests();
    }

    fn is_target_of(&self, approval: &pb::Approval) -> bool {
        match approval.exact_target_digest.as_str() {
            "" => self.tool.is_target(&approval.target_digest),
            exact => self.tool.is_target(exact),
        }
    }

    fn request(&self, arguments_json: &str) -> Result<Request, String> {
        let arguments = || Arguments::read(arguments_json);
        match (self.tool.special(), self.sub_agents.get(&self.tool.name)) {
            (Some(Special::AskUser), _) => Ok(Request::Question(arguments()?.question())),
            (Some(Special::Sleep), _) => Ok(Request::Sleep(arguments()?.time())),
            (Some(Special::SubAgent { takes_task, .. }), Some(start)) => {
                let text = if *takes_task { arguments()?.task } else { arguments_json.to_owned() };
                Ok(Request::Child(pb::RunStarted { text, ..start.clone()? }.into()))
            }
            _ => Err("the tool cannot be called like this.".to_owned()),
        }
    }
}
