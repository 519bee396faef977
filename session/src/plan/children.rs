//! Starts sub-agents. `tree.rs` has what follows.

use fermata_proto as pb;

use super::{Lookup, Planner, Policy, Proposer, Request, Route, Tool};
use crate::{budget::narrowed, error::Result, log_index::CallRecord};

impl<C: Policy, P: Proposer> Planner<'_, C, P> {
    /// How the call's sub-agent would start now, or what to tell the model.
    pub(super) fn child_start(
        &self,
        policy: &C,
        tool: &C::Tool,
        call_id: &str,
        record: &CallRecord,
    ) -> Result<Result<pb::RunStarted, String>> {
        let (state, own) = (self.planning.draft.state(), self.index().start()?);
        let max_depth = state.parent.as_ref().map_or(policy.max_depth(), |parent| parent.max_depth);
        let mut ancestors = state.ancestors().to_vec();
        ancestors.push(pb::Ancestor {
            session_id: self.at.key.id.to_string(),
            agent: own.agent.clone(),
            agent_version: own.agent_version.clone(),
            tools: own.tools.clone(),
        });
        if ancestors.len() > max_depth as usize {
            let chain: Vec<_> = ancestors.iter().map(|it| it.agent.as_str()).collect();
            return Ok(Err(format!(
                "sub-agents may nest only {max_depth} deep (max_depth), and this would be below {}. Do the task yourself.",
                chain.join(" > ")
            )));
        }
        // Those that have yet to start count too, so the shares never add up to more than is left.
        let is_delegated = |tool: &str| matches!(policy.find(tool), Lookup::Found(it) if it.route() == Route::Child);
        let among =
            state.calls().iter().filter(|it| it.child().is_some() || is_delegated(&it.tool));
        let Some(share) = self.run()?.share(&own.budget.unwrap_or_default(), among.count()) else {
            return Ok(Err("the run's budget leaves nothing for a sub-agent.".to_owned()));
        };
        Ok(match tool.request(&record.arguments_json) {
            Ok(Request::Child(start)) => Ok(pb::RunStarted {
                budget: Some(narrowed(start.budget.unwrap_or_default(), share)),
                context_json: own.context_json.clone(),
                traceparent: own.traceparent.clone(),
                parent: Some(pb::Parent { call_id: call_id.to_owned(), ancestors, max_depth }),
                ..*start
            }),
            Ok(_) => Err("the tool is no sub-agent.".to_owned()),
            Err(problem) => Err(problem),
        })
    }

    /// Adds the sub-agent to the commit, and gives its session's id.
    pub(super) fn add_child(&mut self, start: pb::RunStarted) -> String {
        let (session_id, run_id) = (self.at.entropy.mint("ses"), self.at.entropy.mint("run"));
        let message = pb::MessageInput { run_id, run: Some(start), ..Default::default() };
        self.draft().children.insert(session_id.clone(), message);
        session_id
    }
}
