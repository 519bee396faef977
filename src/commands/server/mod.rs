//! What the three server commands share: who may connect, and running listeners to a bounded end.

mod config_file;
mod signals;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use fermata_common::auth::Auth;
use fermata_common::serving::json::{Guard, host_name};
use fermata_common::serving::{self, Listener};
use fermata_common::tls::{Acceptor, ServerTls};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

pub use config_file::ConfigFile;
pub use signals::{stop_signal, stop_with_stdin};

/// How long open requests get to end, once the work behind them has stopped.
const CLOSING_TIME: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(next_help_heading = "Access")]
pub struct AccessArgs {
    /// Require the bearer tokens in this file, which is reloaded when it changes.
    #[arg(long, env = "FERMATA_AUTH", value_name = "FILE")]
    auth: Option<PathBuf>,

    /// Listen beyond loopback without --auth. Whoever can connect can then do anything.
    #[arg(long, env = "FERMATA_INSECURE")]
    insecure: bool,

    /// A name under which the console, or HTTP with no token, is served, besides localhost and the IP address. Repeatable.
    #[arg(long, env = "FERMATA_HTTP_HOST", value_name = "NAME", value_delimiter = ',', value_parser = host_name)]
    http_host: Vec<String>,

    /// Serve gRPC and HTTP over TLS with this certificate chain (PEM).
    #[arg(long, env = "FERMATA_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The private key of --tls-cert (PEM).
    #[arg(long, env = "FERMATA_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Require a client certificate that this authority signed (PEM).
    #[arg(long, env = "FERMATA_TLS_CLIENT_CA", value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
}

/// The access flags, loaded.
#[derive(Clone)]
pub struct Door {
    pub auth: Auth,
    pub host_names: Vec<String>,
    tls: Option<Acceptor>,
    insecure: bool,
}

impl AccessArgs {
    pub fn load(self) -> anyhow::Result<Door> {
        let auth = self.auth.as_deref().map_or_else(|| Ok(Auth::open()), Auth::from_file)?;
        let tls = self.tls_cert.zip(self.tls_key).map(|(cert, key)| {
            Acceptor::start(ServerTls { cert, key, client_ca: self.tls_client_ca })
        });
        Ok(Door {
            auth,
            host_names: self.http_host,
            tls: tls.transpose()?,
            insecure: self.insecure,
        })
    }
}

impl Door {
    pub async fn bind(&self, address: &str) -> anyhow::Result<Listener> {
        let address = serving::resolve(address).await?;
        if !address.ip().to_canonical().is_loopback() {
            if self.auth.is_open() {
                ensure!(
                    self.insecure,
                    "refusing to listen on {address} without --auth, since anybody who can connect \
                     could approve calls; give --auth FILE, a loopback address, or --insecure"
                );
                tracing::warn!(%address, "no --auth: whoever can connect can do anything");
            } else if self.tls.is_none() {
                tracing::warn!(%address, "no --tls-cert: tokens reach this address unencrypted");
            }
        }
        Ok(Listener::bind(address, self.tls.clone())?)
    }

    pub fn guard(&self, listener: &Listener) -> Guard {
        Guard {
            auth: self.auth.clone(),
            address: listener.address().ip(),
            names: self.host_names.clone(),
        }
    }

    /// Where a browser on this machine finds the listener.
    pub fn url(&self, listener: &Listener) -> String {
        let (scheme, address) =
            (if self.tls.is_some() { "https" } else { "http" }, listener.address());
        match address.ip().is_unspecified() {
            true => format!("{scheme}://localhost:{}/", address.port()),
            false => format!("{scheme}://{address}/"),
        }
    }

    pub async fn bind_optional(&self, address: Option<&str>) -> anyhow::Result<Option<Listener>> {
        match address {
            Some(address) => self.bind(address).await.map(Some),
            None => Ok(None),
        }
    }
}

/// Listeners that are being served, and that close together.
#[derive(Default)]
pub struct Servers {
    tasks: JoinSet<()>,
    stop: CancellationToken,
}

impl Servers {
    /// Cancelled when closing begins.
    pub fn closing(&self) -> CancellationToken {
        self.stop.clone()
    }

    pub fn grpc(&mut self, service: &str, listener: Listener, routes: Routes, json: axum::Router) {
        announce(service, &listener);
        self.tasks.spawn(serving::serve_grpc_beside(listener, routes, json, self.closing()));
    }

    /// Serves an address that is of no use to anybody else, and so is not logged.
    pub fn private_grpc(&mut self, listener: Listener, routes: Routes) {
        self.tasks.spawn(serving::serve_grpc(listener, routes, self.closing()));
    }

    pub fn http(&mut self, service: &str, listener: Listener, router: axum::Router) {
        announce(service, &listener);
        self.tasks.spawn(serving::serve_http(listener, router, self.closing()));
    }

    pub async fn close(self) {
        self.stop.cancel();
        if tokio::time::timeout(CLOSING_TIME, self.tasks.join_all()).await.is_err() {
            tracing::info!("cutting off the connections that are still open");
        }
    }
}

/// Scripts read this line to learn the port.
fn announce(service: &str, listener: &Listener) {
    tracing::info!(service, address = %listener.address(), "listening");
}

/// Tools run as the runner's user, and could otherwise read its keys from `/proc/PID/environ` or
/// from its memory.
pub fn hide_from_tools() {
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{DumpableBehavior, set_dumpable_behavior};
        if let Err(error) = set_dumpable_behavior(DumpableBehavior::NotDumpable) {
            tracing::warn!(%error, "cannot hide the runner's environment and memory from its tools");
        }
    }
}

/// Each watcher, model call and tool call holds a descriptor, and the usual soft limit is 1,024.
pub fn raise_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS refuses more than its own cap, whatever the hard limit says.
    for wanted in [1 << 20, 10_240] {
        let wanted = maximum.map_or(wanted, |maximum| maximum.min(wanted));
        if current.is_none_or(|current| current >= wanted)
            || setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum }).is_ok()
        {
            return;
        }
    }
}
