//! The agents that one tenant may use.

use fermata_common::{Principal, Reason, Result};

use crate::agent::{Agent, Agents};

pub fn list<'a>(agents: &'a Agents, principal: &Principal) -> Vec<&'a Agent> {
    agents.values().map(AsRef::as_ref).filter(|agent| agent.serves(&principal.tenant)).collect()
}

pub fn find<'a>(agents: &'a Agents, principal: &Principal, name: &str) -> Result<&'a Agent> {
    let agent = agents.get(name).filter(|agent| agent.serves(&principal.tenant));
    agent.map(AsRef::as_ref).ok_or_else(|| {
        let choice = choice(agents, principal);
        Reason::AgentNotFound.because(format!("there is no agent {name:?}; {choice}"))
    })
}

pub fn choice(agents: &Agents, principal: &Principal) -> String {
    let names: Vec<_> = list(agents, principal).iter().map(|agent| agent.name.as_str()).collect();
    if names.is_empty() {
        "this runner has none for the tenant".to_owned()
    } else {
        format!("this runner has: {}", names.join(", "))
    }
}
