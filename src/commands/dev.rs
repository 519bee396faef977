//! `fermata dev`: a runner and its store in one process, still speaking gRPC to each other.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::ExitCode;

use fermata_common::Role;
use fermata_common::auth::{self, Auth, Token};
use fermata_common::client::ClientTls;
use fermata_common::serving::Listener;
use fermata_common::serving::monitoring::Metrics;
use fermata_runner::grpc::StoreClient;
use fermata_state_store::{Store, grpc};

use super::runner::RunnerArgs;
use super::server::{self, AccessArgs, Servers};
use super::store::{self, Storage};

/// The data folder has one owner, so whoever sat here before is gone, whatever its port was.
const SEAT: &str = "dev";
/// What the runner leaves to the store in its process.
const STORE_BYTES: usize = 128 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// Keep everything in this folder.
    #[arg(long, env = "FERMATA_DATA", value_name = "DIR", default_value = "./fermata-data")]
    data: PathBuf,

    /// Keep nothing: sessions live in memory and end with the process.
    #[arg(long, env = "FERMATA_EPHEMERAL", conflicts_with = "data")]
    ephemeral: bool,

    /// The store's address, for ops tools.
    #[arg(long, env = "FERMATA_STORE_LISTEN", value_name = "ADDR", default_value = store::DEFAULT_ADDRESS)]
    store_listen: String,

    /// Stop when standard input ends, so as not to outlive the program that started this.
    #[arg(long, env = "FERMATA_STOP_WITH_STDIN")]
    stop_with_stdin: bool,

    #[command(flatten)]
    retention: store::RetentionArgs,

    #[command(flatten)]
    runner: RunnerArgs,

    #[command(flatten)]
    access: AccessArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let stop = server::stop_signal()?;
    if args.stop_with_stdin {
        server::stop_with_stdin(stop.clone());
    }
    server::raise_file_limit();
    server::hide_from_tools();
    let door = args.access.load()?;
    let mut runner = args.runner.bind(&door).await?;
    runner.capacity.memory -= STORE_BYTES.min(runner.capacity.memory / 2);
    runner.shows_console = true;
    let listener = door.bind(&args.store_listen).await?;
    let storage = if args.ephemeral { Storage::Memory } else { Storage::Sled(args.data) };
    let Some(store) = stop.run_until_cancelled(storage.start()).await.transpose()? else {
        return Ok(ExitCode::SUCCESS);
    };

    args.retention.apply(&store);

    let mut servers = Servers::default();
    let routes = grpc::routes(store.clone(), door.auth.clone(), servers.closing());
    let json = grpc::json_routes(routes.clone(), door.guard(&listener));
    servers.grpc("store", listener, routes, json);
    let client = private_link(&store, &mut servers)?;
    let mut metrics = Metrics::default();
    store.register_metrics(&mut metrics);
    runner.serve(client, SEAT.to_owned(), metrics, &stop).await;

    // Only now: the runner needed its store to drain.
    store.stop();
    servers.close().await;
    Ok(ExitCode::SUCCESS)
}

/// A loopback port that takes one token, which never leaves the process. The runner thus reaches
/// its store whatever tokens and certificates the public address asks for.
fn private_link(store: &Store, servers: &mut Servers) -> anyhow::Result<StoreClient> {
    let secret = auth::mint_token();
    let auth = Auth::with_tokens(vec![Token::new(SEAT, &secret, None, vec![Role::Runner])?]);
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), None)?;
    let url = listener.address().to_string();
    servers.private_grpc(listener, grpc::routes(store.clone(), auth, servers.closing()));
    Ok(StoreClient::new(&[url], &ClientTls::default(), Some(&secret))?)
}
