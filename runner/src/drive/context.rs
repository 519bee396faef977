//! What all of a runner's drivers share.

use std::{sync::Arc, time::Duration};

use fermata_common::{Host, StoreApi, Tasks};
use fermata_session::plan::Entropy;

use super::{CallRoom, Roster, metrics::Metrics};
use crate::{agent::Agents, live::Live, store::Saver};

pub struct Context {
    pub runner_id: String,
    pub agents: Arc<Agents>,
    pub store: Arc<dyn StoreApi>,
    pub saver: Saver,
    pub host: Arc<dyn Host>,
    pub tasks: Tasks,
    pub roster: Arc<Roster>,
    pub call_room: CallRoom,
    pub live: Live,
    pub metrics: Arc<Metrics>,
    pub lease_ttl: Duration,
    /// Whether new approvals leave a notice for the webhook.
    pub notify: bool,
}

impl Entropy for Context {
    fn mint(&self, prefix: &str) -> String {
        self.host.mint(prefix)
    }

    fn random(&self) -> u64 {
        self.host.random()
    }
}
