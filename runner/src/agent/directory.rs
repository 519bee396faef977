//! The agents that a runner has now: those of its config, and the tenants' own from the store.

use std::{collections::BTreeMap, sync::Arc};

use fermata_common::{Error, Reason, Result, StoreApi};
use fermata_proto as pb;
use fermata_session::STORED_AGENTS;
use parking_lot::{Mutex, RwLock};

use super::{
    Agent, Agents,
    gateway::{Gateways, Source},
    stored::{ApiAgents, Built, version_of},
};
use crate::blocking;

/// Past this, the versions that were built are forgotten, and built again as they are needed.
const BUILT_BYTES: usize = 16 << 20;

pub struct Directory {
    store: Arc<dyn StoreApi>,
    configured: RwLock<Arc<Configured>>,
}

/// What one reading of the config says of agents.
#[derive(Default)]
pub struct Configured {
    pub agents: Agents,
    pub gateways: Gateways,
    api: ApiAgents,
    /// By version, with their size together.
    built: Mutex<(BTreeMap<String, Arc<Built>>, usize)>,
}

impl Configured {
    /// An agent, or what stands in for one in a gateway's runs.
    pub fn get(&self, name: &str) -> Option<&Arc<Agent>> {
        self.agents.get(name).or_else(|| self.gateways.get(name)?.own())
    }

    /// Of all that [`Self::get`] gives.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        let own = self.gateways.values().filter_map(|gateway| gateway.own());
        self.agents.keys().chain(own.map(|agent| &agent.name))
    }

    /// A waiting call is of a tool that its gateway serves now, or of none.
    pub fn narrow(&self, start: &mut Arc<pb::RunStarted>) -> Result<(), String> {
        let Some(pb::GatewayCall { gateway, .. }) = &start.gateway_call else { return Ok(()) };
        match self.gateways.get(gateway).map(|it| &it.source) {
            Some(Source::Agent { tools, .. }) => Arc::make_mut(start).tools.clone_from(tools),
            Some(Source::Own(_)) => {}
            None => return Err(format!("the gateway {gateway} is not in the runner's config")),
        }
        Ok(())
    }

    /// The names under which the store queues sessions that this runner can take.
    pub fn queues(&self) -> impl Iterator<Item = String> {
        let stored = self.takes_stored().then(|| STORED_AGENTS.to_owned());
        self.names().cloned().chain(stored)
    }

    pub fn has_queue(&self, name: &str) -> bool {
        self.get(name).is_some() || (name == STORED_AGENTS && self.takes_stored())
    }

    pub fn takes_stored(&self) -> bool {
        !self.api.models.is_empty()
    }

    /// The provider's name for a model that tenants' agents may use.
    pub fn model_name(&self, table: &str) -> Option<&str> {
        self.api.models.get(table).map(|(model, _)| model.name())
    }

    pub fn build(&self, definition: &pb::AgentDefinition) -> Result<Arc<Built>> {
        let version = version_of(definition);
        if let Some(same) = self.built.lock().0.get(&version) {
            return Ok(same.clone());
        }
        let built = blocking::run(true, || self.api.build(definition)).map_err(|why| {
            let name = fermata_common::limits::clip(&definition.name, 100);
            Reason::InvalidAgent.because(format!("the agent {name:?}: {why}"))
        });
        let (built, mut cache) = (Arc::new(built?), self.built.lock());
        if let Some(same) = cache.0.get(&built.agent.config_digest) {
            return Ok(same.clone());
        }
        if cache.1 > BUILT_BYTES {
            *cache = Default::default();
        }
        cache.1 += built.bytes;
        cache.0.insert(built.agent.config_digest.clone(), built.clone());
        Ok(built)
    }
}

/// Each of its reads is one attempt.
impl Directory {
    pub fn new(store: Arc<dyn StoreApi>) -> Self {
        Self { store, configured: RwLock::default() }
    }

    pub fn configured(&self) -> Arc<Configured> {
        self.configured.read().clone()
    }

    pub fn replace(&self, agents: Agents, gateways: Gateways, api: ApiAgents) {
        let built = Mutex::default();
        *self.configured.write() = Arc::new(Configured { agents, gateways, api, built });
    }

    pub async fn list_stored(&self, tenant: &str) -> Result<Vec<pb::StoredAgent>> {
        Ok(self.find(tenant, "", "").await?.agents)
    }

    pub async fn record(&self, tenant: &str, name: &str) -> Result<Option<pb::StoredAgent>> {
        Ok(self.find(tenant, name, "").await?.agents.pop())
    }

    /// The version `wanted` of a tenant's own agent or, if that is empty, the current one.
    pub async fn stored(&self, tenant: &str, name: &str, wanted: &str) -> Result<Arc<Agent>> {
        let record = self.record(tenant, name).await?.ok_or_else(|| no_such_agent(name))?;
        let version = if wanted.is_empty() { &record.current_version } else { wanted };
        if !record.versions.iter().any(|kept| kept == version) {
            let message = format!("the agent {name:?} has no version {version:?}; put it again");
            return Err(Reason::AgentNotFound.because(message));
        }
        Ok(self.version(tenant, name, version).await?.agent.clone())
    }

    /// An empty `version` is the current one.
    pub async fn definition(
        &self,
        tenant: &str,
        name: &str,
        version: &str,
    ) -> Result<pb::AgentDefinition> {
        let record = self.record(tenant, name).await?.ok_or_else(|| no_such_agent(name))?;
        let version = if version.is_empty() { &record.current_version } else { version };
        let gone = || Reason::AgentNotFound.because(format!("{name:?} has no version {version:?}"));
        self.find(tenant, name, version).await?.definition.ok_or_else(gone)
    }

    /// What a run goes by. That is the current version or else, while workers of the run's own are
    /// alive, that one with the current rules beside its own.
    pub async fn for_run(
        &self,
        tenant: &str,
        name: &str,
        served: Option<&str>,
    ) -> Result<Arc<Agent>> {
        let record = self.record(tenant, name).await?.ok_or_else(|| no_such_agent(name))?;
        let current = self.version(tenant, name, &record.current_version).await?;
        let is_other = |own: &&str| {
            *own != record.current_version && record.versions.iter().any(|it| it == own)
        };
        let own = match served.filter(is_other) {
            Some(own) => self.version(tenant, name, own).await,
            None => return Ok(current.agent.clone()),
        };
        let own = match own {
            Err(error) if error.reason == Reason::InvalidAgent => return Ok(current.agent.clone()),
            own => own?,
        };
        let dropped = own.worker_tools.iter().filter(|it| !current.worker_tools.contains(it));
        let rules =
            (*own.agent.rules).clone().beside(&current.own_rules, dropped.cloned().collect());
        Ok(Arc::new(Agent { rules: rules.into(), ..Agent::clone(&own.agent) }))
    }

    async fn version(&self, tenant: &str, name: &str, version: &str) -> Result<Arc<Built>> {
        let configured = self.configured();
        if let Some(built) = configured.built.lock().0.get(version) {
            return Ok(built.clone());
        }
        let found = self.find(tenant, name, version).await?;
        match (found.definition, found.agents.first()) {
            (Some(definition), _) => configured.build(&definition),
            (None, None) => Err(no_such_agent(name)),
            (None, Some(_)) => {
                Err(Reason::StoreUnavailable.because("the agent has just been replaced"))
            }
        }
    }

    async fn find(
        &self,
        tenant: &str,
        name: &str,
        version: &str,
    ) -> Result<pb::FindAgentsResponse> {
        let (tenant, name, version) = (tenant.into(), name.into(), version.into());
        self.store.find_agents(pb::FindAgentsRequest { tenant, name, version }).await
    }
}

pub fn no_such_agent(name: &str) -> Error {
    Reason::AgentNotFound.because(format!("there is no agent {name:?}"))
}
