//! `fermata runner`: the runner's service.

use std::env;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use fermata_common::SystemHost;
use fermata_common::auth::Auth;
use fermata_common::client::ClientTls;
use fermata_common::serving::Listener;
use fermata_common::serving::monitoring::{self, Metrics};
use fermata_runner::grpc::{self, StoreClient};
use fermata_runner::{Capacity, Runner, Settings, json_routes, page};
use futures::future::join_all;
use tokio_util::sync::CancellationToken;

use super::server::{self, AccessArgs, ConfigFile, Door, Servers};
use crate::remote;

const LEAST_MEMORY: usize = 64 << 20;
const MIN_LEASE_TTL: Duration = Duration::from_millis(200);
const MAX_WAIT: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(clap::Args)]
#[command(after_help = "The runner's token for the store is read from FERMATA_STORE_TOKEN.")]
pub struct Args {
    /// The store. Give several that share a database, and the runner fails over among them.
    #[arg(long, env = "FERMATA_STORE", value_name = "URL[,URL]", value_delimiter = ',', default_value = super::store::DEFAULT_ADDRESS)]
    store: Vec<String>,

    /// The authority that signed the store's certificate (PEM). Default: the system's.
    #[arg(long, env = "FERMATA_STORE_CA", value_name = "FILE")]
    store_ca: Option<PathBuf>,

    /// The certificate that the runner shows to the store (PEM).
    #[arg(long, env = "FERMATA_STORE_CERT", value_name = "FILE", requires = "store_key")]
    store_cert: Option<PathBuf>,

    /// The private key of --store-cert (PEM).
    #[arg(long, env = "FERMATA_STORE_KEY", value_name = "FILE", requires = "store_cert")]
    store_key: Option<PathBuf>,

    #[command(flatten)]
    runner: RunnerArgs,

    #[command(flatten)]
    access: AccessArgs,
}

/// The flags that `dev` takes too.
#[derive(clap::Args)]
pub struct RunnerArgs {
    /// The runner's address, for gRPC and the HTTP API. Port 0 picks a free one.
    #[arg(long, env = "FERMATA_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7420")]
    listen: String,

    /// The models, tools and agents. SIGHUP reloads it.
    #[arg(long, env = "FERMATA_CONFIG", value_name = "FILE", default_value = "fermata.toml")]
    config: PathBuf,

    /// Also reload the config whenever its file changes.
    #[arg(long, env = "FERMATA_WATCH_CONFIG")]
    watch_config: bool,

    /// Serve the console, the HTTP API, /metrics, /healthz and /readyz on this address.
    #[arg(long, env = "FERMATA_HTTP", value_name = "ADDR")]
    http: Option<String>,

    /// How long a silent runner keeps its sessions. At least 200ms.
    #[arg(long, env = "FERMATA_LEASE_TTL", value_name = "TIME", default_value = "10s", value_parser = lease_ttl)]
    lease_ttl: Duration,

    /// How many runs this runner drives at once. The rest wait in the store.
    #[arg(long, env = "FERMATA_MAX_RUNS", value_name = "N", default_value = "4096")]
    max_runs: NonZeroUsize,

    /// The memory that this process may use, such as 512MiB. Default: on Linux, its cgroup's limit or the machine's; elsewhere, no limit.
    #[arg(long, env = "FERMATA_MAX_MEMORY", value_name = "SIZE", value_parser = memory_size)]
    max_memory: Option<usize>,

    /// How long calls in flight get to finish after SIGTERM.
    #[arg(long, env = "FERMATA_DRAIN_TIMEOUT", value_name = "TIME", default_value = "25s", value_parser = wait)]
    drain_timeout: Duration,
}

fn wait(text: &str) -> Result<Duration, String> {
    let wait = fermata_common::parse_duration(text)?;
    if wait > MAX_WAIT { Err("it must be at most a day".to_owned()) } else { Ok(wait) }
}

fn lease_ttl(text: &str) -> Result<Duration, String> {
    let ttl = wait(text)?;
    if ttl < MIN_LEASE_TTL { Err("it must be at least 200ms".to_owned()) } else { Ok(ttl) }
}

/// Takes the spellings of Kubernetes, Docker and systemd. The last two mean powers of 1024 by `M` and `G`.
fn memory_size(text: &str) -> Result<usize, String> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit: usize = match &*text[digits.len()..].to_lowercase() {
        "" | "b" => 1,
        "mb" => 1_000_000,
        "gb" => 1_000_000_000,
        "m" | "mi" | "mib" => 1 << 20,
        "g" | "gi" | "gib" => 1 << 30,
        _ => 0,
    };
    let bytes = digits.trim().parse().map_or(0, |count: f64| (count * unit as f64) as usize);
    match bytes {
        0 => Err("write a size such as 512MiB or 2GiB".to_owned()),
        1..LEAST_MEMORY => Err("it must be at least 64MiB".to_owned()),
        _ => Ok(bytes),
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let stop = server::stop_signal()?;
    server::raise_file_limit();
    server::hide_from_tools();
    let tls = ClientTls { ca: args.store_ca, cert: args.store_cert, key: args.store_key };
    let token = env::var("FERMATA_STORE_TOKEN").ok();
    let store = StoreClient::new(&args.store, &tls, token.as_deref())?;
    let bound = args.runner.bind(&args.access.load()?).await?;
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let seat = format!("{host}/{}", bound.grpc.address());
    let checks = args.store.iter().map(|url| stop.run_until_cancelled(check_store(url, &tls)));
    tokio::join!(bound.serve(store, seat, Metrics::default(), &stop), join_all(checks));
    Ok(ExitCode::SUCCESS)
}

/// The runner goes on all the same: a store may yet take that address.
async fn check_store(url: &str, tls: &ClientTls) {
    if let Some(failure) = remote::wrong_store(url, tls).await {
        tracing::error!("check --store: {failure}");
    }
}

/// A runner with its config and its ports, which nothing can keep from starting.
pub struct Bound {
    args: RunnerArgs,
    pub capacity: Capacity,
    /// The console is served beside gRPC too, and its address is logged.
    pub shows_console: bool,
    config: ConfigFile,
    door: Door,
    grpc: Listener,
    http: Option<Listener>,
}

impl RunnerArgs {
    pub async fn bind(self, door: &Door) -> anyhow::Result<Bound> {
        let config = ConfigFile::load(&self.config, self.watch_config, !door.auth.is_open())?;
        let grpc = door.bind(&self.listen).await?;
        let http = door.bind_optional(self.http.as_deref()).await?;
        let mut capacity = Capacity::of_this_process();
        capacity.memory = self.max_memory.unwrap_or(capacity.memory);
        Ok(Bound {
            args: self,
            capacity,
            shows_console: false,
            config,
            door: door.clone(),
            grpc,
            http,
        })
    }
}

impl Bound {
    /// Serves until `stop`, and drains.
    pub async fn serve(
        self,
        store: StoreClient,
        seat: String,
        metrics: Metrics,
        stop: &CancellationToken,
    ) {
        let Self { args, capacity, shows_console, mut config, door, grpc, http } = self;
        let settings = Settings {
            lease_ttl: args.lease_ttl,
            max_runs: args.max_runs.get(),
            seat,
            notify: false,
        };
        let Capacity { memory, descriptors, processes, .. } = capacity;
        tracing::info!(memory_mib = memory >> 20, descriptors, processes, "the runner's capacity");
        let (store, host) = (Arc::new(store), Arc::new(SystemHost));
        let runner = Runner::start_with(config.current.live(), capacity, settings, store, host);
        let (mut servers, auth) = (Servers::default(), door.auth.clone());
        let console = |listener: &Listener| {
            let (address, names) = (listener.address().ip(), door.host_names.clone());
            page::router(runner.clone(), auth.clone(), address, names)
        };
        let url = door.url(http.as_ref().unwrap_or(&grpc));
        let json = match shows_console {
            true => console(&grpc),
            false => json_routes(runner.clone(), door.guard(&grpc)),
        };
        servers.grpc("runner", grpc, grpc::routes(runner.clone(), auth.clone()), json);
        if let Some(listener) = http {
            let router = monitoring_router(runner.clone(), auth.clone(), metrics);
            let router = router.merge(console(&listener));
            servers.http("runner-http", listener, router);
        }
        if shows_console {
            tracing::info!("open the console at {url}");
        }

        stop.run_until_cancelled(config.keep_reloading(&runner)).await;
        // The listeners stay open meanwhile, so that probes see a live runner that is not ready.
        runner.stop(args.drain_timeout).await;
        tokio::join!(servers.close(), config.current.catalog.shutdown());
    }
}

fn monitoring_router(runner: Runner, auth: Auth, mut metrics: Metrics) -> axum::Router {
    runner.register_metrics(&mut metrics.registry);
    monitoring::router(auth, Arc::new(move || runner.is_ready()), metrics)
}
