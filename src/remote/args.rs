//! The flags that every client command shares.

use std::path::PathBuf;
use std::time::Duration;

use fermata_common::client::{ClientTls, Credentials, endpoint};
use fermata_proto::GetSessionRequest;
use fermata_proto::runner_service_client::RunnerServiceClient;
use fermata_proto::state_store_service_client::StateStoreServiceClient;
use tonic::Code;

use super::fault::{Fault, RUNNER, STORE, Service};
use super::{Remote, Runner, Store, Transport};
use crate::display::escape;
use crate::exit::{Exit, Failure};

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct RunnerArgs {
    /// The runner's address. Give several, with commas, to fail over.
    #[arg(long, env = "FERMATA_RUNNER", value_name = "URL", default_value = RUNNER.default_url)]
    runner: String,

    #[command(flatten)]
    access: Access,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct StoreArgs {
    /// The store's address. Give several, with commas, to fail over.
    #[arg(long, env = "FERMATA_STORE", value_name = "URL", default_value = STORE.default_url)]
    store: String,

    #[command(flatten)]
    access: Access,
}

/// For a runner's command that takes a session's id.
#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Lookup {
    /// A store in which to look up a part of a session's id, before the runner is asked. Default: the local one, if the runner is.
    #[arg(long, env = "FERMATA_STORE", value_name = "URL")]
    store: Option<String>,
}

impl Lookup {
    pub fn store(&self, runner: &RunnerArgs) -> Option<Store> {
        // Another runner's token must not go to whatever listens on this machine.
        let local = (runner.runner == RUNNER.default_url).then_some(STORE.default_url);
        let urls = self.store.as_deref().or(local)?;
        runner.access.remote(&STORE, urls, StateStoreServiceClient::new).ok()
    }
}

#[derive(clap::Args, Default)]
struct Access {
    /// A bearer token. The variable keeps it out of the process list.
    #[arg(long, env = "FERMATA_TOKEN", hide_env_values = true)]
    token: Option<String>,

    /// The tenant to act in, for a token that may pick one.
    #[arg(long, env = "FERMATA_TENANT")]
    tenant: Option<String>,

    /// The authority that signed the server's certificate (PEM). Default: the system's.
    #[arg(long, env = "FERMATA_CLIENT_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,

    /// This client's certificate, for mutual TLS (PEM).
    #[arg(long, env = "FERMATA_CLIENT_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// That certificate's key (PEM).
    #[arg(long, env = "FERMATA_CLIENT_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// How long to keep trying a server that has stopped answering.
    #[arg(long, env = "FERMATA_CLIENT_TIMEOUT", value_name = "TIME", default_value = "30s")]
    #[arg(value_parser = timeout)]
    timeout: Duration,
}

fn timeout(text: &str) -> anyhow::Result<Duration> {
    let timeout = fermata_common::parse_duration(text).map_err(anyhow::Error::msg)?;
    anyhow::ensure!(!timeout.is_zero(), "it must be above zero");
    Ok(timeout)
}

impl RunnerArgs {
    pub fn remote(&self) -> anyhow::Result<Runner> {
        self.access.remote(&RUNNER, &self.runner, RunnerServiceClient::new)
    }
}

impl StoreArgs {
    pub fn remote(&self) -> anyhow::Result<Store> {
        self.access.remote(&STORE, &self.store, StateStoreServiceClient::new)
    }
}

/// A runner without auth, whatever the environment says.
pub fn local_runner(url: &str) -> anyhow::Result<Runner> {
    let access = Access { timeout: Duration::from_secs(60), ..Access::default() };
    RunnerArgs { runner: url.into(), access }.remote()
}

/// Why the server at `url` is no store, if that is certain. No token is sent.
pub async fn wrong_store(url: &str, tls: &ClientTls) -> Option<Failure> {
    let ClientTls { ca: tls_ca, cert: tls_cert, key: tls_key } = tls.clone();
    let timeout = Duration::from_secs(5);
    let access = Access { tls_ca, tls_cert, tls_key, timeout, ..Access::default() };
    let store = access.remote(&STORE, url, StateStoreServiceClient::new).ok()?;
    let ask = async |mut it: StateStoreServiceClient<_>| {
        it.get_session(GetSessionRequest::default()).await
    };
    match store.attempt(ask).await.err()? {
        fault @ (Fault::Stranger(_) | Fault::Refused { code: Code::Unimplemented, .. }) => {
            Some(fault.explain(&STORE, url))
        }
        _ => None,
    }
}

impl Access {
    fn remote<C>(
        &self,
        service: &'static Service,
        urls: &str,
        client: fn(Transport) -> C,
    ) -> anyhow::Result<Remote<C>> {
        let bad_input = |error: fermata_common::Error| Exit::BadInput.because(error.message);
        let (ca, cert, key) = (self.tls_ca.clone(), self.tls_cert.clone(), self.tls_key.clone());
        let tls = ClientTls { ca, cert, key };
        let endpoints: Result<_, _> = urls.split(',').map(|url| endpoint(url, &tls)).collect();
        let credentials = Credentials::new(self.token.as_deref(), self.tenant.as_deref());
        Ok(Remote {
            service,
            urls: urls.into(),
            endpoints: endpoints.map_err(bad_input)?,
            credentials: credentials.map_err(bad_input)?,
            timeout: self.timeout,
            flags: self.flags(service, urls),
            client,
            channel: Default::default(),
            endpoint: Default::default(),
            next_endpoint: Default::default(),
            has_answered: Default::default(),
        })
    }

    fn flags(&self, service: &Service, urls: &str) -> String {
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let flags = [
            (service.name, (urls != service.default_url).then(|| urls.to_owned())),
            ("tenant", self.tenant.clone()),
            ("tls-ca", path(&self.tls_ca)),
            ("tls-cert", path(&self.tls_cert)),
            ("tls-key", path(&self.tls_key)),
        ];
        let flag = |(name, value): (_, Option<String>)| {
            Some(format!(" --{name} {}", escape::shell(&value?)))
        };
        flags.into_iter().filter_map(flag).collect()
    }
}
