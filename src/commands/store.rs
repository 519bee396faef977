//! `fermata store`: the state store's service.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use fermata_common::SystemHost;
use fermata_common::serving::Listener;
use fermata_common::serving::monitoring::{self, Metrics};
use fermata_state_store::engine::{
    Engine, MemoryEngine, PostgresEngine, PostgresOptions, SledEngine,
};
use fermata_state_store::{Store, grpc};

use super::server::{self, AccessArgs, Servers};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7421";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("storage").required(true))]
pub struct Args {
    /// The address for gRPC and the HTTP API. Port 0 picks a free one.
    #[arg(long, env = "FERMATA_LISTEN", value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,

    /// Keep everything in this folder, with sled. Only one store can use it.
    #[arg(long, env = "FERMATA_DATA", value_name = "DIR", group = "storage")]
    data: Option<PathBuf>,

    /// Keep everything in PostgreSQL. Any number of stores can share the database.
    #[arg(
        long,
        env = "FERMATA_DATABASE_URL",
        hide_env_values = true,
        value_name = "URL",
        group = "storage"
    )]
    database_url: Option<String>,

    /// If --database-url is a pooler in transaction mode: a URL of the same database that is not. One connection goes there.
    #[arg(long, env = "FERMATA_DATABASE_DIRECT_URL", hide_env_values = true, value_name = "URL")]
    #[arg(conflicts_with = "data")]
    database_direct_url: Option<String>,

    /// The most connections that this store opens to PostgreSQL. At least 2.
    #[arg(long, env = "FERMATA_DATABASE_CONNECTIONS", value_name = "N", default_value = "10")]
    #[arg(value_parser = clap::value_parser!(u16).range(2..=1000))]
    database_connections: u16,

    /// Serve the HTTP API, /metrics, /healthz and /readyz on this address.
    #[arg(long, env = "FERMATA_HTTP", value_name = "ADDR")]
    http: Option<String>,

    #[command(flatten)]
    retention: RetentionArgs,

    #[command(flatten)]
    access: AccessArgs,
}

/// The flag that `dev` takes too.
#[derive(clap::Args)]
pub struct RetentionArgs {
    /// Delete each session that has been idle for this long, such as 90d. Default: keep them all.
    #[arg(long, env = "FERMATA_RETAIN_IDLE", value_name = "TIME", value_parser = retention_period)]
    retain_idle: Option<Duration>,
}

impl RetentionArgs {
    pub fn apply(self, store: &Store) {
        if let Some(period) = self.retain_idle {
            store.retain_idle(period);
        }
    }
}

/// Zero often means "off" elsewhere, and here it would delete everything.
fn retention_period(text: &str) -> Result<Duration, String> {
    match fermata_common::parse_duration(text)? {
        period if period < Duration::from_secs(1) => {
            Err("it must be at least 1s; leave the flag out to keep every session".to_owned())
        }
        period => Ok(period),
    }
}

pub enum Storage {
    Memory,
    Sled(PathBuf),
    Postgres(String, PostgresOptions),
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let stop = server::stop_signal()?;
    server::raise_file_limit();
    let storage = match (args.data, args.database_url) {
        (Some(folder), None) => Storage::Sled(folder),
        (None, Some(url)) => {
            let mut options = PostgresOptions::default();
            options.connections = args.database_connections.into();
            options.direct_url = args.database_direct_url.filter(|url| !url.is_empty());
            Storage::Postgres(url, options)
        }
        _ => anyhow::bail!("give either --data or --database-url"),
    };
    // Bind first, so that a wrong address leaves the data untouched.
    let door = args.access.load()?;
    let listener = door.bind(&args.listen).await?;
    let http = door.bind_optional(args.http.as_deref()).await?;
    let Some(store) = stop.run_until_cancelled(storage.start()).await.transpose()? else {
        return Ok(ExitCode::SUCCESS);
    };

    args.retention.apply(&store);

    let mut servers = Servers::default();
    let routes = grpc::routes(store.clone(), door.auth.clone(), servers.closing());
    let json = |listener: &Listener| grpc::json_routes(routes.clone(), door.guard(listener));
    let beside = json(&listener);
    servers.grpc("store", listener, routes.clone(), beside);
    if let Some(listener) = http {
        let store = store.clone();
        let mut metrics = Metrics::default();
        store.register_metrics(&mut metrics);
        let router =
            monitoring::router(door.auth.clone(), Arc::new(move || store.is_ready()), metrics);
        let router = router.merge(json(&listener));
        servers.http("store-http", listener, router);
    }

    stop.cancelled().await;
    store.stop();
    servers.close().await;
    Ok(ExitCode::SUCCESS)
}

impl Storage {
    pub async fn start(self) -> anyhow::Result<Store> {
        let engine: Arc<dyn Engine> = match self {
            Self::Memory => Arc::new(MemoryEngine::new()),
            Self::Sled(folder) => {
                Arc::new(tokio::task::spawn_blocking(move || SledEngine::open(&folder)).await??)
            }
            Self::Postgres(url, options) => {
                Arc::new(PostgresEngine::connect_with(&url, &options).await?)
            }
        };
        Ok(Store::start(engine, Arc::new(SystemHost)).await?)
    }
}
