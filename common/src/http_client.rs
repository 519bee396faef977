//! What every HTTP client has in common: to models, tools, the webhook and the sign-on provider.

use std::net::IpAddr;

use reqwest::{Client, ClientBuilder, Url, redirect};
use rustix::process::{Resource, getrlimit};

use crate::client::causes;

/// A client for `url`'s scheme and host, with whatever `adjust` adds.
pub async fn build(
    url: &Url,
    adjust: impl FnOnce(ClientBuilder) -> ClientBuilder,
) -> Result<Client, String> {
    crate::tls::install_provider();
    let descriptors = getrlimit(Resource::Nofile).current;
    let mut builder = Client::builder()
        // A redirect would carry secrets to a host that nobody configured.
        .redirect(redirect::Policy::none())
        .user_agent(concat!("fermata/", env!("CARGO_PKG_VERSION")))
        // Idle connections hold descriptors too, and each model and tool has a pool of its own.
        .pool_max_idle_per_host(descriptors.map_or(usize::MAX, |limit| (limit / 64) as usize))
        .tcp_nodelay(true);
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    let builder = adjust(builder);
    if url.scheme() == "http" {
        return builder.tls_certs_only([]).build().map_err(explain);
    }
    // This reads the system's root certificates.
    let built = tokio::task::spawn_blocking(|| builder.build()).await;
    built.map_err(|error| error.to_string())?.map_err(explain)
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    match host.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

/// Without the URL, which may hold a secret.
pub fn explain(error: reqwest::Error) -> String {
    causes(&error.without_url())
}
