//! The connection to a provider.

use std::{collections::BTreeMap, time::Duration};

use fermata_common::tls;
use http::{HeaderMap, Method};
use reqwest::{Client, Request, Response, Url};
use tokio::sync::{Mutex, OnceCell};

use super::ModelError;
use fermata_common::http_client::{self, explain, is_loopback};

/// Shared between models, since loading the system's root certificates is slow.
static CLIENTS: Mutex<BTreeMap<ClientKind, Client>> = Mutex::const_new(BTreeMap::new());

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

    pub async fn post(&self, body: Vec<u8>, keys: &HeaderMap) -> Result<Response, ModelError> {
        let client = self.client.get_or_try_init(|| self.shared_client()).await?;
        let mut request = Request::new(Method::POST, self.url.clone());
        *request.headers_mut() = self.headers.clone();
        request.headers_mut().extend(keys.clone());
        *request.body_mut() = Some(body.into());
        client.execute(request).await.map_err(|error| {
            let is_permanent = tls::is_about_certificate(&error);
            let message = format!("no answer from {}: {}", self.address(), explain(error));
            if is_permanent {
                ModelError::permanent(message)
            } else {
                ModelError::transient(message)
            }
        })
    }

    async fn shared_client(&self) -> Result<Client, ModelError> {
        let mut clients = CLIENTS.lock().await;
        if let Some(client) = clients.get(&self.kind) {
            return Ok(client.clone());
        }
        let client = http_client::build(&self.url, |builder| {
            // Without pings, a dead HTTP/2 connection would take every retry down with it.
            (builder.http2_keep_alive_interval(Duration::from_secs(30)))
                .connect_timeout(self.kind.connect_timeout)
        });
        let client = client.await.map_err(|cause| {
            ModelError::permanent(format!("cannot set up a client for {}: {cause}", self.address()))
        })?;
        Ok(clients.entry(self.kind).or_insert(client).clone())
    }
}
