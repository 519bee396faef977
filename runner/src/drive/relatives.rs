//! Looks up the agents above and below a run's own.

use std::sync::Arc;

use fermata_common::{Reason, Result};
use fermata_proto as pb;

use super::Context;
use crate::{
    agent::{
        Agent,
        directory::no_such_agent,
        policy::SubAgents,
        tools::{Special, Toolset},
    },
    store::retry,
};

/// Has the rules of the runs above judge a sub-agent's calls too. One attempt.
pub async fn bind_to_ancestors(
    context: &Context,
    tenant: &str,
    ancestors: &[pb::Ancestor],
    own: Arc<Agent>,
) -> Result<Arc<Agent>> {
    if ancestors.is_empty() {
        return Ok(own);
    }
    let mut above = Vec::new();
    for pb::Ancestor { agent: name, agent_version, tools, .. } in ancestors {
        let unusable = |why: &str| {
            Reason::InvalidAgent
                .because(format!("the rules of the agent {name:?} bind this sub-agent, and {why}"))
        };
        let agent = match agent_version.as_str() {
            "" => context
                .agents
                .configured()
                .get(name)
                .cloned()
                .ok_or_else(|| unusable("this runner's config lacks it"))?,
            version => context.stored_agent(tenant, name, version).await?,
        };
        above.push(agent.above(tools).map_err(|why| unusable(&why))?);
    }
    let rules = Arc::new((*own.rules).clone().below(above));
    Ok(Arc::new(Agent { rules, ..Agent::clone(&own) }))
}

/// Waits out any outage of the store.
pub async fn sub_agents(context: &Context, tenant: &str, tools: &Toolset) -> SubAgents {
    let mut starts = SubAgents::new();
    for tool in tools.iter() {
        let Some(Special::SubAgent { agent: name, is_stored, .. }) = tool.special() else {
            continue;
        };
        let start = if *is_stored {
            let found = retry::patiently(|| context.agents.stored(tenant, name, "")).await;
            found.map(|agent| agent.start(&agent.config_digest))
        } else {
            let found = context
                .agents
                .configured()
                .agents
                .get(name)
                .filter(|it| it.serves(tenant))
                .cloned();
            found.map(|agent| agent.start("")).ok_or_else(|| no_such_agent(name))
        };
        starts.insert(tool.name.clone(), start.map_err(|error| error.message));
    }
    starts
}
