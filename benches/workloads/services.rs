//! A fresh store and runner for one workload, and what they use of the machine.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fermata_proto::{self as pb, state_store_service_client::StateStoreServiceClient};
use tempfile::TempDir;
use tonic::transport::Channel;

use crate::client::{Client, PATIENCE};
use crate::machine;
use crate::service::Service;
use crate::settings::Settings;
use crate::world::World;

pub struct Services {
    pub world: World,
    store: Service,
    runner: Service,
    /// A name of its own, so that the runner takes no session that was left in a database.
    pub agent: String,
    /// `None` on PostgreSQL.
    pub data: Option<PathBuf>,
    /// Last, so that it is removed after the processes have ended.
    _folder: TempDir,
}

/// How the services are set up.
pub struct Setup {
    pub window_chars: usize,
    /// `FERMATA_*` variables. Each service ignores the other's.
    pub variables: &'static [(&'static str, &'static str)],
}

impl Setup {
    /// Every model call carries the whole history.
    const WHOLE_HISTORY: Self = Self { window_chars: 2_000_000, variables: &[] };
    pub const USUAL: Self = Self { window_chars: 100_000, variables: &[] };
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Restart {
    Runner,
    Both,
}

/// A figure for each service.
#[derive(Clone, Copy)]
pub struct Each<T> {
    pub store: T,
    pub runner: T,
}

impl<T: Copy + std::ops::Add<Output = T>> Each<T> {
    pub fn both(&self) -> T {
        self.store + self.runner
    }
}

/// CPU time over a stretch of time.
pub struct Cost {
    pub elapsed: Duration,
    pub services: Each<Duration>,
    /// This program: the model, the tools and the callers.
    pub generator: Duration,
}

impl Cost {
    pub fn cores(&self, cpu_time: Duration) -> f64 {
        cpu_time.div_duration_f64(self.elapsed)
    }
}

impl Services {
    /// Runs `workload`, and then checks that every run made exactly its calls.
    pub async fn with<T>(
        settings: &Settings,
        workload: impl AsyncFnOnce(&mut Self, Client) -> Result<T>,
    ) -> Result<T> {
        Self::set_up(settings, Setup::WHOLE_HISTORY, workload).await
    }

    pub async fn set_up<T>(
        settings: &Settings,
        setup: Setup,
        workload: impl AsyncFnOnce(&mut Self, Client) -> Result<T>,
    ) -> Result<T> {
        let mut services = Self::new(settings, setup)?;
        let outcome = async {
            let client = services.start().await?;
            let figures = workload(&mut services, client).await?;
            services.world.verify().map(|()| figures)
        };
        outcome.await.inspect_err(|_| {
            services.store.show_log();
            services.runner.show_log();
        })
    }

    fn new(settings: &Settings, setup: Setup) -> Result<Self> {
        let folder = settings.new_folder()?;
        let world = World::start(setup.window_chars)?;
        let agent = format!("bench-{:08x}", fastrand::u32(..));
        let (config, data) = (folder.path().join("fermata.toml"), folder.path().join("data"));
        let text = include_str!("fermata.toml").replace("WORLD", &world.address.to_string());
        std::fs::write(
            &config,
            text.replace("AGENT", &agent).replace("WINDOW", &setup.window_chars.to_string()),
        )?;

        let (storage, data) = match &settings.database_url {
            Some(url) => (("FERMATA_DATABASE_URL", url.into()), None),
            None => (("FERMATA_DATA", data.clone().into()), Some(data)),
        };
        let shared: Vec<_> =
            setup.variables.iter().map(|(name, value)| (*name, value.into())).collect();
        let store = Service::new(
            &settings.bin,
            "store",
            folder.path(),
            &[&[storage], &shared[..]].concat(),
        )?;
        let variables = [
            ("FERMATA_STORE", store.address.to_string().into()),
            ("FERMATA_CONFIG", config.into()),
        ];
        let runner = Service::new(
            &settings.bin,
            "runner",
            folder.path(),
            &[&variables, &shared[..]].concat(),
        )?;
        Ok(Self { world, store, runner, agent, data, _folder: folder })
    }

    pub fn runner_address(&self) -> SocketAddr {
        self.runner.address
    }

    pub async fn store_client(&self) -> Result<StateStoreServiceClient<Channel>> {
        Ok(StateStoreServiceClient::connect(format!("http://{}", self.store.address)).await?)
    }

    async fn store_answers(&self) -> bool {
        let Ok(mut store) = self.store_client().await else { return false };
        store.list_approvals(pb::ListApprovalsRequest::default()).await.is_ok()
    }

    /// Starts the store, then the runner, and returns when that has answered the first page of approvals.
    /// Started together, the runner's pauses between tries would be measured instead.
    async fn start(&mut self) -> Result<Client> {
        self.store.start()?;
        let deadline = Instant::now() + PATIENCE;
        while !self.store_answers().await && Instant::now() < deadline {
            self.store.check_alive()?;
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        self.start_runner().await
    }

    async fn start_runner(&mut self) -> Result<Client> {
        self.runner.start()?;
        let deadline = Instant::now() + PATIENCE;
        loop {
            let attempt = async {
                let client = self.connect().await?;
                client.approvals("").await.map(|_| client)
            };
            match attempt.await {
                Err(_) if Instant::now() < deadline => {}
                outcome => return outcome.context("the services did not start"),
            }
            self.store.check_alive()?;
            self.runner.check_alive()?;
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }

    /// Kills the runner, and perhaps the store. Gives a new client, and the time that the start took.
    pub async fn restart(&mut self, which: Restart) -> Result<(Client, Duration)> {
        self.runner.kill();
        if which == Restart::Both {
            self.store.kill();
        }
        let began = Instant::now();
        let client = match which {
            Restart::Runner => self.start_runner().await?,
            Restart::Both => self.start().await?,
        };
        Ok((client, began.elapsed()))
    }

    /// A client on a connection of its own.
    pub async fn connect(&self) -> Result<Client> {
        Client::connect(self.runner.address, &self.agent, &self.world).await
    }

    pub async fn stats(&self) -> Result<pb::GetStatsResponse> {
        Ok(self.store_client().await?.get_stats(pb::GetStatsRequest {}).await?.into_inner())
    }

    pub fn memory(&self) -> Result<Each<u64>> {
        self.each(machine::memory)
    }

    pub async fn cost_of<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(T, Cost)> {
        let generator = || machine::cpu_time(std::process::id());
        let (before, generator_before) = (self.each(machine::cpu_time)?, generator()?);
        let start = Instant::now();
        let output = work.await?;
        let elapsed = start.elapsed();
        let after = self.each(machine::cpu_time)?;
        let services =
            Each { store: after.store - before.store, runner: after.runner - before.runner };
        Ok((output, Cost { elapsed, services, generator: generator()? - generator_before }))
    }

    /// The sled folder as `du` counts it, or the size of the table.
    pub async fn disk_bytes(&self) -> Result<u64> {
        match &self.data {
            Some(folder) => machine::allocated_bytes(folder),
            None => Ok(self.stats().await?.stored_bytes),
        }
    }

    /// The size of a backup, which holds the live data and nothing else.
    pub async fn live_bytes(&self) -> Result<u64> {
        let mut pieces =
            self.store_client().await?.backup(pb::BackupRequest {}).await?.into_inner();
        let mut bytes = 0;
        while let Some(piece) = pieces.message().await? {
            bytes += piece.data.len() as u64;
        }
        Ok(bytes)
    }

    pub fn each<T>(&self, read: impl Fn(u32) -> Result<T>) -> Result<Each<T>> {
        Ok(Each { store: read(self.store.pid()?)?, runner: read(self.runner.pid()?)? })
    }
}
