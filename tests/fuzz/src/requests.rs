//! Sends chat and MCP requests to a runner.

use std::{
    net::Ipv4Addr,
    sync::{Arc, LazyLock},
    time::Duration,
};

use axum::{body::Body, http::Request};
use fermata_common::{
    DEFAULT_TENANT, Principal, SystemHost, auth::Auth, serving::json::Guard, toml_file::TomlFile,
};
use fermata_runner::{Capacity, Runner, Settings, config::Config, json_routes};
use tower::ServiceExt;

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let file = TomlFile::from_text("fermata.toml", include_str!("fermata.toml"));
    Config::from_file(&file, ".".as_ref(), &|_| None).unwrap()
});
const MOST_REQUESTS: usize = 4;

/// Each line is a path, a space and a body, in which `APPROVAL` and `CALL` stand for the ids of what
/// waits. No request may fail as the server's own fault.
pub async fn send(input: &[u8]) {
    let (store, lease_ttl) = (crate::empty_store().await, Duration::from_secs(10));
    let settings = Settings { lease_ttl, max_runs: 8, seat: String::new(), notify: false };
    let (link, host) = (Arc::new(store.clone()), Arc::new(SystemHost));
    let runner = Runner::start_with(CONFIG.live(), Capacity::default(), settings, link, host);
    let guard = Guard { auth: Auth::open(), address: Ipv4Addr::LOCALHOST.into(), names: vec![] };
    let (routes, reader) = (json_routes(runner, guard), Principal::anonymous(DEFAULT_TENANT));
    for line in String::from_utf8_lossy(input).lines().take(MOST_REQUESTS) {
        let (path, body) = line.split_once(' ').unwrap_or((line, ""));
        let pending = store.list_approvals(&reader, Default::default()).await.unwrap().approvals;
        let waiting = pending.into_iter().next().unwrap_or_default();
        let body = body.replace("APPROVAL", &waiting.id).replace("CALL", &waiting.call_id);
        let request = if body.is_empty() { Request::get(path) } else { Request::post(path) };
        let request =
            request.header("host", "localhost").header("content-type", "application/json");
        let Ok(request) = request.body(Body::from(body)) else { continue };
        let exchange = async {
            let Ok(response) = routes.clone().oneshot(request).await;
            assert_ne!(response.status(), 500, "{line}");
            _ = axum::body::to_bytes(response.into_body(), usize::MAX).await;
        };
        // Some streams stay open.
        _ = tokio::time::timeout(Duration::from_secs(1), exchange).await;
    }
}
