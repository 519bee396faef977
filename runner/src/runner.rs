//! The runner itself: its shared state, its start and its graceful stop.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use fermata_common::{Host, StoreApi};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::{
    agent::Agents,
    driver::Roster,
    machine::Pace,
    metrics::Metrics,
    watch::{Hub, Streams},
};

/// After the drain's deadline, how long the commits that release the leases may take.
const RELEASE_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Settings {
    /// How long this runner may be silent before its sessions move.
    pub lease_ttl: Duration,
    /// The most sessions that it drives at once. The rest wait in the store.
    pub max_runs: usize,
    /// Its host and address, or empty. See `Heartbeat.seat`.
    pub seat: String,
    /// Whether new approvals leave a notice for the webhook.
    pub notify: bool,
}

/// Runs agents, and answers `RunnerService`'s requests. Clones share it.
#[derive(Clone)]
pub struct Runner(Arc<Shared>);

#[doc(hidden)]
pub struct Shared {
    pub(crate) id: String,
    pub(crate) settings: Settings,
    pub(crate) agents: Agents,
    pub(crate) store: Arc<dyn StoreApi>,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) roster: Arc<Roster>,
    pub(crate) hub: Arc<Hub>,
    pub(crate) metrics: Metrics,
    /// The store has this runner's latest heartbeat.
    pub(crate) linked: AtomicBool,
    pub(crate) streams: Streams,
    /// A permit for each byte of the mutations that wait for the store.
    pub(crate) in_flight: Arc<Semaphore>,
    pub(crate) stopped: CancellationToken,
}

impl std::ops::Deref for Runner {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Runner {
    /// Returns at once; the runner waits for its store in the background.
    pub fn start(
        settings: Settings,
        agents: Agents,
        store: Arc<dyn StoreApi>,
        host: Arc<dyn Host>,
    ) -> Self {
        let (hub, errands) = Hub::new();
        let runner = Self(Arc::new(Shared {
            id: host.mint("runner"),
            roster: Roster::new(settings.max_runs),
            metrics: Metrics::new(agents.keys()),
            settings,
            agents,
            store,
            host,
            hub,
            linked: AtomicBool::new(false),
            streams: Streams::default(),
            in_flight: Arc::new(Semaphore::new(fermata_common::limits::REQUEST_BYTES_IN_FLIGHT)),
            stopped: CancellationToken::new(),
        }));
        runner.in_background(runner.clone().stay_linked(errands.hints));
        runner.in_background(runner.clone().claim_sessions());
        runner.in_background(runner.clone().fetch_approval_changes(errands.approval_changes));
        runner
    }

    pub fn is_ready(&self) -> bool {
        self.linked.load(Ordering::Relaxed) && self.roster.pace() == Pace::Run
    }

    /// Takes no more sessions, lets calls in flight finish for up to `deadline`, releases every lease
    /// and ends every stream. Requests meanwhile are still stored, for other runners to act on.
    pub async fn stop(&self, deadline: Duration) {
        self.roster.set_pace(Pace::Drain);
        if tokio::time::timeout(deadline, self.roster.until_empty()).await.is_err() {
            tracing::warn!(
                "calls are still in flight at the deadline; their outcomes will be unknown"
            );
            self.roster.set_pace(Pace::Leave);
            if tokio::time::timeout(RELEASE_TIME, self.roster.until_empty()).await.is_err() {
                tracing::warn!("some leases could not be released; the store will free them");
            }
        }
        self.stopped.cancel();
    }

    /// Runs `task` until it ends or the runner has stopped.
    pub(crate) fn in_background(&self, task: impl Future<Output = ()> + Send + 'static) {
        let stopped = self.stopped.clone();
        self.host.spawn(Box::pin(async move {
            stopped.run_until_cancelled(task).await;
        }));
    }
}
