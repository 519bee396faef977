//! What all of a runner's drivers share.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fermata_common::{Host, Result, StoreApi, Tasks};
use fermata_session::plan::Entropy;
use parking_lot::Mutex;

use super::{CallRoom, Roster, metrics::Metrics};
use crate::{
    agent::{Agent, directory::Directory},
    capacity::ANY_TENANT,
    live::Live,
    store::Saver,
    webhook::WebhookEvents,
    workers::{HEARD_OF_ALL, Workers},
};

pub struct Context {
    pub runner_id: String,
    pub agents: Directory,
    pub workers: Arc<Workers>,
    pub store: Arc<dyn StoreApi>,
    pub saver: Saver,
    pub host: Arc<dyn Host>,
    pub tasks: Tasks,
    pub roster: Arc<Roster>,
    pub call_room: CallRoom,
    pub live: Live,
    pub metrics: Arc<Metrics>,
    pub lease_ttl: Duration,
    pub webhook_events: Mutex<WebhookEvents>,
    /// As `LiveConfig::tenant_costs`.
    pub tenant_costs: Mutex<BTreeMap<String, u64>>,
}

impl Context {
    /// Whether a worker that was deployed with this version of an agent is alive, or this runner
    /// cannot tell yet.
    pub fn may_be_served(&self, tenant: &str, version: &str) -> bool {
        self.workers.serves(tenant, version) || self.roster.linked_for() < HEARD_OF_ALL
    }

    /// What a run goes by that started with this version of a tenant's own agent. One attempt.
    pub async fn stored_agent(
        &self,
        tenant: &str,
        name: &str,
        version: &str,
    ) -> Result<Arc<Agent>> {
        self.agents
            .for_run(tenant, name, self.may_be_served(tenant, version).then_some(version))
            .await
    }

    /// The most that a tenant's month may cost, or zero.
    pub fn monthly_cap(&self, tenant: &str) -> u64 {
        let caps = self.tenant_costs.lock();
        caps.get(tenant).or_else(|| caps.get(ANY_TENANT)).copied().unwrap_or(0)
    }

    /// Call after a write that may have left a notice other than of a new approval.
    pub fn wake_webhook(&self) {
        if self.webhook_events.lock().notices().is_some() {
            self.live.approvals.requested.notify_one();
        }
    }
}

impl Entropy for Context {
    fn mint(&self, prefix: &str) -> String {
        self.host.mint(prefix)
    }

    fn random(&self) -> u64 {
        self.host.random()
    }
}
