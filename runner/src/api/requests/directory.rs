//! The agents that one tenant may use: finding, listing, putting and deleting them.

use std::{sync::Arc, time::Duration};

use fermata_common::{Error, Principal, Reason, Result, Role, limits};
use fermata_proto as pb;
use fermata_session::State;

use super::{OVERSEERS, READERS};
use crate::{
    agent::{Agent, directory::no_such_agent, stored},
    drive::{Context, bind_to_ancestors},
    store::retry,
    workers::{HEARD_OF_ALL, MISSED_FOR},
};

/// How long a listing waits for the store, before it gives the configured agents alone.
const LISTING_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Directory(pub Arc<Context>);

/// An agent and, if it is the tenant's own, its version.
pub type Found = (Arc<Agent>, String);

impl Directory {
    pub async fn list_agents(
        &self,
        principal: &Principal,
        _: pb::ListAgentsRequest,
    ) -> Result<pb::ListAgentsResponse> {
        principal.require(&[READERS, &[Role::Deployer]].concat())?;
        Ok(self.list(&principal.tenant).await)
    }

    pub async fn get_agent(
        &self,
        principal: &Principal,
        pb::GetAgentRequest { name, version }: pb::GetAgentRequest,
    ) -> Result<pb::GetAgentResponse> {
        principal.require(&[READERS, &[Role::Deployer]].concat())?;
        limits::check_id("name", &name)?;
        limits::check_optional_id("version", &version)?;
        let find = || self.0.agents.definition(&principal.tenant, &name, &version);
        Ok(pb::GetAgentResponse { agent: Some(retry::briefly(find).await?) })
    }

    pub async fn list_workers(
        &self,
        principal: &Principal,
        _: pb::ListWorkersRequest,
    ) -> Result<pb::ListWorkersResponse> {
        principal.require(&[OVERSEERS, &[Role::Deployer]].concat())?;
        Ok(pb::ListWorkersResponse {
            workers: self.0.workers.list(&principal.tenant, self.0.host.now()),
        })
    }

    pub async fn put_agent(
        &self,
        principal: &Principal,
        request: pb::PutAgentRequest,
    ) -> Result<pb::PutAgentResponse> {
        principal.require(&[Role::Deployer])?;
        let (tenant, agent) =
            (&principal.tenant, request.agent.ok_or_else(|| Error::missing("agent"))?);
        self.check_not_configured(&agent.name)?;
        let built = self.0.agents.configured().build(&agent)?;
        let mut rules = agent.rules.iter().filter_map(|rule| stored::config_of(rule).ok());
        if *principal == Principal::anonymous(tenant)
            && let Some(key) = rules.find_map(|rule| rule.key_that_needs_auth())
        {
            let why = "needs a runner with --auth, since only tokens tell people apart";
            return Err(Reason::InvalidAgent.because(format!("a rule's {key} {why}")));
        }
        let version = built.agent.config_digest.clone();
        // A runner that has just linked does not know how long ago a version's workers left.
        let unsure_for = if request.take_over { MISSED_FOR } else { HEARD_OF_ALL };
        let is_kept = |version: &String| {
            self.0.workers.served_lately(tenant, version) || self.0.roster.linked_for() < unsure_for
        };
        let save = async || {
            let record = if request.keep_newer || request.take_over {
                self.0.agents.record(tenant, &agent.name).await?
            } else {
                None
            };
            let kept = record.into_iter().flat_map(|record| record.versions);
            let request = pb::SaveAgentRequest {
                tenant: tenant.clone(),
                agent: Some(agent.clone()),
                version: version.clone(),
                keep_versions: kept.filter(is_kept).collect(),
                take_over: request.take_over,
            };
            self.0.store.save_agent(request).await
        };
        let current_version = retry::briefly(save).await?.current_version;
        Ok(pb::PutAgentResponse { version, current_version, warnings: built.warnings.clone() })
    }

    pub async fn delete_agent(
        &self,
        principal: &Principal,
        request: pb::DeleteAgentRequest,
    ) -> Result<pb::DeleteAgentResponse> {
        principal.require(&[Role::Deployer])?;
        limits::check_id("name", &request.name)?;
        // The config may have gained the name since the tenant's own was stored.
        if retry::briefly(|| self.0.agents.record(&principal.tenant, &request.name)).await
            == Ok(None)
        {
            return self.check_not_configured(&request.name).map(|()| pb::DeleteAgentResponse {});
        }
        let agent = Some(pb::AgentDefinition { name: request.name, ..Default::default() });
        let request =
            pb::SaveAgentRequest { tenant: principal.tenant.clone(), agent, ..Default::default() };
        retry::briefly(|| self.0.store.save_agent(request.clone())).await?;
        Ok(pb::DeleteAgentResponse {})
    }

    fn check_not_configured(&self, name: &str) -> Result<()> {
        match self.0.agents.configured().get(name).is_some() {
            true => Err(Reason::InvalidAgent.because(format!(
                "{name:?} is the name of an agent or a gateway in the runner's config"
            ))),
            false => Ok(()),
        }
    }

    fn configured(&self, tenant: &str) -> Vec<Arc<Agent>> {
        self.0.agents.configured().agents.values().filter(|it| it.serves(tenant)).cloned().collect()
    }

    async fn list(&self, tenant: &str) -> pb::ListAgentsResponse {
        let describe = |agent: Arc<Agent>| pb::Agent {
            name: agent.name.clone(),
            description: agent.description.clone(),
            model: agent.model.name().to_owned(),
            tools: agent.tool_patterns.clone(),
            version: String::new(),
        };
        let mut agents: Vec<_> = self.configured(tenant).into_iter().map(describe).collect();
        let stored = tokio::time::timeout(LISTING_WAIT, self.0.agents.list_stored(tenant)).await;
        let Ok(Ok(stored)) = stored else {
            return pb::ListAgentsResponse { agents, incomplete: true };
        };
        let configured = self.0.agents.configured();
        for pb::StoredAgent { summary, current_version: version, .. } in stored {
            let pb::AgentDefinition { name, description, model, tools, .. } =
                summary.unwrap_or_default();
            if !agents.iter().any(|agent| agent.name == name) {
                let model = configured.model_name(&model).unwrap_or_default().to_owned();
                agents.push(pb::Agent { name, description, model, tools, version });
            }
        }
        pb::ListAgentsResponse { agents, incomplete: false }
    }

    /// For a new run. A configured agent goes before the tenant's own, unless `version` is given.
    pub async fn find(&self, tenant: &str, name: &str, version: &str) -> Result<Found> {
        let configured = self.0.agents.configured().agents.get(name).cloned();
        if let Some(agent) = configured.filter(|agent| agent.serves(tenant)) {
            return match version {
                "" => Ok((agent, String::new())),
                _ => Err(Reason::InvalidAgent
                    .because(format!("{name:?} is a configured agent, and has no versions"))),
            };
        }
        match retry::briefly(|| self.0.agents.stored(tenant, name, version)).await {
            Ok(agent) => Ok((agent.clone(), agent.config_digest.clone())),
            Err(error) if error == no_such_agent(name) => Err(error
                .reason
                .because(format!("{error}; {}", choice(&self.list(tenant).await.agents)))),
            Err(error) => Err(error),
        }
    }

    /// For a new session that names none. A tenant's own agents do not take the place of the only
    /// configured one.
    pub(super) async fn only_one(&self, tenant: &str, version: &str) -> Result<Found> {
        let listed = match &self.configured(tenant)[..] {
            [only] => return self.find(tenant, &only.name, version).await,
            _ => self.list(tenant).await,
        };
        match &listed.agents[..] {
            [only] => self.find(tenant, &only.name, version).await,
            [] if listed.incomplete => {
                Err(Reason::StoreUnavailable.because("the store is out of reach"))
            }
            agents => {
                Err(Error::invalid(format!("a new session needs an agent; {}", choice(agents))))
            }
        }
    }

    /// What the session's current run goes by.
    pub(super) async fn of_run(&self, tenant: &str, state: &State) -> Result<Arc<Agent>> {
        let own = match &state.agent_version {
            Some(version) => {
                retry::briefly(|| self.0.stored_agent(tenant, &state.agent, version)).await?
            }
            None if let Some(own) = self.0.agents.configured().get(&state.agent) => own.clone(),
            None => self.find(tenant, &state.agent, "").await?.0,
        };
        retry::briefly(|| bind_to_ancestors(&self.0, tenant, state.ancestors(), own.clone())).await
    }
}

fn choice(agents: &[pb::Agent]) -> String {
    let names: Vec<_> = agents.iter().map(|agent| agent.name.as_str()).collect();
    if names.is_empty() {
        "this runner has none for the tenant".to_owned()
    } else {
        format!("this runner has: {}", names.join(", "))
    }
}
