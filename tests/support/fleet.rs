//! A world with several runners and, on PostgreSQL, several stores.

use std::{ops::Deref, sync::Arc};

use futures::future::join_all;
use parking_lot::Mutex;

use super::{Port, Run, Server, Setup, World, pb, postgres::Cluster};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Sled,
    Postgres,
}

/// Makes the tests `sled::NAME` and `postgres::NAME` of each `async fn NAME(Engine)`.
#[macro_export]
macro_rules! on_both_engines {
    ($($name:ident),* $(,)?) => {
        mod sled {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $name() {
                super::$name($crate::support::Engine::Sled).await;
            }
        )*}

        mod postgres {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = "needs PostgreSQL's initdb"]
            async fn $name() {
                super::$name($crate::support::Engine::Postgres).await;
            }
        )*}
    };
}
pub use on_both_engines;

/// Stores are known by their place. On sled there is one, and every place names it.
pub struct Fleet {
    world: World,
    ports: Vec<Port>,
    stores: Mutex<Vec<Server>>,
    database: Option<Arc<Mutex<Cluster>>>,
}

impl Fleet {
    /// Starts the stores, all at the same moment, and no runner.
    pub async fn start(setup: Setup, engine: Engine, stores: usize) -> Self {
        let database = (engine == Engine::Postgres).then(Cluster::start);
        let (setup, stores) = match &database {
            Some(cluster) => (setup.database_url(&cluster.url()), stores),
            None => (setup, 1),
        };
        let world = setup.prepare().await;
        let ports: Vec<_> = (0..stores).map(|_| Port::reserve()).collect();
        let launches = ports.iter().map(|port| world.launch("store", world.store_command(port)));
        let stores = Mutex::new(join_all(launches).await);
        Self { world, ports, stores, database: database.map(Mutex::new).map(Arc::new) }
    }

    pub fn store_count(&self) -> usize {
        self.ports.len()
    }

    pub fn store_at(&self, place: usize) -> Server {
        self.stores.lock()[place % self.store_count()].clone()
    }

    /// Starts a store in the place of one that has ended.
    pub async fn replace_store(&self, place: usize) {
        let place = place % self.store_count();
        let store = self.launch("store", self.store_command(&self.ports[place])).await;
        self.stores.lock()[place] = store;
    }

    /// Every store's URL, with the one at `place` first.
    pub fn store_urls(&self, place: usize) -> String {
        let ports = self.ports.iter().cycle().skip(place).take(self.store_count());
        ports.map(Port::url).collect::<Vec<_>>().join(",")
    }

    /// Starts a runner that prefers the store at `place`, and waits until it takes sessions.
    pub async fn runner_on(&self, place: usize) -> Server {
        let runner = self.start_runner_via(&self.store_urls(place)).await;
        runner.logged("linked to the store").await;
        runner
    }

    /// A runner with room keeps the runs that are started through it.
    pub async fn start_on(&self, runner: &Server, request: pb::StartRunRequest) -> Run<'_> {
        let started = runner.client().start_run(request).await.unwrap().into_inner();
        self.run(&started.session_id, &started.run_id)
    }

    /// The id of the runner that holds the run's session, as a store sees it. Empty if none does.
    pub async fn holder_of(&self, run: &Run<'_>) -> String {
        let request = pb::GetSessionRequest { session_id: run.session_id.clone() };
        let found = super::persist("GetSession", async || {
            self.store_client().get_session(request.clone()).await
        });
        found.await.into_inner().session.unwrap().lease_holder
    }

    /// How many sessions the stores have taken from runners that they gave up.
    pub fn takeovers(&self) -> u64 {
        let log = self.log();
        let lines = log.lines().filter(|line| line.contains("a runner is gone"));
        let records = lines.map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
        records
            .map(|record| record.get("fields").unwrap_or(&record)["sessions"].as_u64().unwrap())
            .sum()
    }

    /// Shuts the database down in good order.
    pub async fn stop_database(&self) {
        self.with_database(Cluster::stop).await;
    }

    /// Ends the database with no checkpoint.
    pub async fn crash_database(&self) {
        self.with_database(Cluster::crash).await;
    }

    pub async fn resume_database(&self) {
        self.with_database(Cluster::resume).await;
    }

    async fn with_database(&self, act: fn(&mut Cluster)) {
        let cluster = self.database.clone().expect("sled has no database server");
        tokio::task::spawn_blocking(move || act(&mut cluster.lock())).await.unwrap();
    }
}

impl Deref for Fleet {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}
