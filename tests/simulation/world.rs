//! Runners and stores on one database. Each is started again soon after it dies.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use fermata_runner::{Capacity, LiveConfig, Runner, Settings};
use fermata_state_store::{Store, engine::MemoryEngine};
use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use crate::{
    agents::config, disk::Disk, faults::LEASE, network::Network, process::Process, sim::Sim,
    watchers::Views, workers::Worker,
};

/// Longer than any model or tool call here.
const DRAIN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub stores: usize,
    pub runners: usize,
    pub max_runs: usize,
    pub squeeze: Squeeze,
    /// How far the processes' clocks may differ.
    pub skew_millis: u64,
}

/// What each runner is short of.
#[derive(Clone, Copy, Debug)]
pub enum Squeeze {
    Nothing,
    /// It has room for two runs, two calls to servers and one command.
    Descriptors,
    /// It reads one log at a time.
    Memory,
    /// It drives so many sessions of a tenant.
    Tenant(u32),
}

impl Squeeze {
    fn capacity(self) -> Capacity {
        let mut capacity = Capacity::default();
        match self {
            Self::Nothing => {}
            Self::Descriptors => capacity.descriptors = 8,
            Self::Memory => capacity.memory = 64 << 20,
            Self::Tenant(runs) => capacity.tenant_runs = [("*".to_owned(), runs)].into(),
        }
        capacity
    }
}

#[derive(Clone)]
pub struct Node<T> {
    pub process: Arc<Process>,
    pub service: T,
}

#[derive(Clone)]
pub struct Served {
    pub runner: Runner,
    pub network: Network,
    capacity: Capacity,
    /// How many tasks it had before it had any work.
    pub standing_tasks: usize,
}

/// The addresses at which processes listen.
pub struct Slots<T>(Mutex<Vec<Option<Node<T>>>>);

impl<T: Clone> Slots<T> {
    fn new(count: usize) -> Arc<Self> {
        Arc::new(Self(Mutex::new(vec![None; count])))
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub fn get(&self, slot: usize) -> Option<Node<T>> {
        self.0.lock()[slot].clone().filter(|node| !node.process.is_dead())
    }

    pub fn live(&self) -> Vec<Node<T>> {
        (0..self.count()).filter_map(|slot| self.get(slot)).collect()
    }

    pub fn any(&self, sim: &Sim) -> Option<Node<T>> {
        let live = self.live();
        (!live.is_empty()).then(|| sim.pick(&live))
    }
}

#[derive(Clone)]
pub struct World {
    pub sim: Arc<Sim>,
    pub stores: Arc<Slots<Store>>,
    pub runners: Arc<Slots<Served>>,
    /// Clients that still have something to say.
    pub clients: TaskTracker,
    pub views: Arc<Mutex<Views>>,
    pub workers: Arc<Mutex<Vec<Weak<Worker>>>>,
}

impl World {
    pub fn start(sim: &Arc<Sim>, layout: Layout) -> Self {
        let world = Self {
            sim: sim.clone(),
            stores: Slots::new(layout.stores),
            runners: Slots::new(layout.runners),
            clients: TaskTracker::new(),
            views: Arc::default(),
            workers: Arc::default(),
        };
        let database = MemoryEngine::new();
        for slot in 0..layout.stores {
            let engine = if layout.stores > 1 { database.handle() } else { database.clone() };
            tokio::spawn(world.clone().keep_store(slot, engine, layout));
        }
        for slot in 0..layout.runners {
            tokio::spawn(world.clone().keep_runner(slot, layout));
        }
        world
    }

    pub fn stop_runner(&self, node: Node<Served>) {
        self.sim.say(format_args!("{} drains", node.process.name));
        node.process.clone().serve(async move {
            node.service.runner.stop(DRAIN).await;
            node.process.kill("graceful stops of runners");
        });
    }

    pub fn stop_store(&self, node: Node<Store>) {
        node.process.clone().serve(async move {
            node.service.stop();
            node.process.sim.pause(1..=50).await;
            node.process.kill("graceful stops of stores");
        });
    }

    /// Gives a runner its config anew, which makes each of its runs load its tools again.
    pub fn reload_runner(&self, node: Node<Served>) {
        self.sim.note("configs reloaded", &node.process.name);
        node.process.clone().serve(async move {
            node.service.runner.reload(config_within(&node.process, &node.service.capacity).await);
        });
    }

    fn process(&self, name: String, layout: Layout) -> Arc<Process> {
        Process::start(&self.sim, name, self.sim.millis(0..=layout.skew_millis))
    }

    async fn keep_store(self, slot: usize, engine: MemoryEngine, layout: Layout) {
        for life in 0.. {
            let process = self.process(format!("store {slot}.{life}"), layout);
            let disk = Arc::new(Disk { engine: engine.clone(), process: process.clone() });
            match process.run(Store::start(disk, process.clone())).await {
                Some(Ok(service)) => {
                    self.stores.0.lock()[slot] = Some(Node { process: process.clone(), service });
                }
                _ => process.kill("stores that cannot start"),
            }
            process.died().await;
            self.sim.pause(self.sim.faults().restart_millis).await;
        }
    }

    async fn keep_runner(self, slot: usize, layout: Layout) {
        for life in 0.. {
            let process = self.process(format!("runner {slot}.{life}"), layout);
            let network = Network::new(&process, &self.stores, slot % layout.stores);
            let settings = Settings {
                lease_ttl: LEASE,
                max_runs: layout.max_runs,
                seat: format!("seat {slot}"),
                notify: false,
            };
            let (capacity, store) = (layout.squeeze.capacity(), Arc::new(network.clone()));
            let config = config_within(&process, &capacity).await;
            let passing_tasks = config.schedules.len();
            let runner =
                Runner::start_with(config, capacity.clone(), settings, store, process.clone());
            self.sim.say(format_args!("{} is {:?}", process.name, process.runner_id()));
            let service = Served {
                runner,
                network,
                capacity,
                standing_tasks: process.tasks() - passing_tasks,
            };
            self.runners.0.lock()[slot] = Some(Node { process: process.clone(), service });
            process.died().await;
            self.sim.pause(self.sim.faults().restart_millis).await;
        }
    }
}

async fn config_within(process: &Arc<Process>, capacity: &Capacity) -> LiveConfig {
    let mut config = config(process).await;
    config.tenant_runs.clone_from(&capacity.tenant_runs);
    config
}
