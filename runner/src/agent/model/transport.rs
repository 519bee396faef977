//! The connection to a provider.

use std::{collections::BTreeMap, error::Error, net::IpAddr, time::Duration};

use http::{HeaderMap, Method};
use parking_lot::Mutex;
use reqwest::{Client, Request, Response, Url, redirect};
use tokio::sync::OnceCell;

use super::ModelError;

/// Shared between models, since loading the system's root certificates is slow.
static CLIENTS: Mutex<BTreeMap<ClientKind, Client>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ClientKind {
    tls: bool,
    loopback: bool,
    connect_timeout: Duration,
}

pub(super) struct Transport {
    url: Url,
    headers: HeaderMap,
    kind: ClientKind,
    client: OnceCell<Client>,
}

impl Transport {
    pub fn new(url: Url, headers: HeaderMap, connect_timeout: Duration) -> Self {
        let tls = url.scheme() == "https";
        let kind = ClientKind { tls, loopback: is_loopback(&url), connect_timeout };
        Self { url, headers, kind, client: OnceCell::new() }
    }

    /// The URL without its query, which is no business of a log.
    pub fn address(&self) -> String {
        format!("{}{}", self.url.origin().ascii_serialization(), self.url.path())
    }

    pub async fn post(&self, body: Vec<u8>) -> Result<Response, ModelError> {
        let client = self.client.get_or_try_init(|| self.shared_client()).await?;
        let mut request = Request::new(Method::POST, self.url.clone());
        *request.headers_mut() = self.headers.clone();
        *request.body_mut() = Some(body.into());
        client.execute(request).await.map_err(|error| {
            let cause = causes(error);
            let message = format!("no answer from {}: {cause}", self.address());
            if cause.contains("invalid peer certificate") {
                ModelError::permanent(message)
            } else {
                ModelError::transient(message)
            }
        })
    }

    async fn shared_client(&self) -> Result<Client, ModelError> {
        let kind = self.kind;
        let get = move || {
            let mut clients = CLIENTS.lock();
            if let Some(client) = clients.get(&kind) {
                return Ok(client.clone());
            }
            let client = kind.build().map_err(causes)?;
            clients.insert(kind, client.clone());
            Ok(client)
        };
        let client = tokio::task::spawn_blocking(get).await;
        client.unwrap_or_else(|error| Err(error.to_string())).map_err(|cause| {
            ModelError::permanent(format!("cannot set up a client for {}: {cause}", self.address()))
        })
    }
}

impl ClientKind {
    fn build(self) -> reqwest::Result<Client> {
        fermata_common::tls::install_provider();
        let mut builder = Client::builder()
            // A redirect would carry the key and the prompt to a host that nobody configured.
            .redirect(redirect::Policy::none())
            .connect_timeout(self.connect_timeout)
            .tcp_nodelay(true)
            // Without pings, a dead HTTP/2 connection would take every retry down with it.
            .http2_keep_alive_interval(Duration::from_secs(30));
        if self.loopback {
            builder = builder.no_proxy();
        }
        if !self.tls {
            builder = builder.tls_certs_only([]);
        }
        builder.build()
    }
}

pub(super) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

/// The chain of causes; reqwest's own message names none of them.
pub(super) fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let first: &dyn Error = error.source().unwrap_or(&error);
    let chain = std::iter::successors(Some(first), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
