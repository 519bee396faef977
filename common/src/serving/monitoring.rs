//! `/metrics`, `/healthz` and `/readyz` on a server's `--http` address.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::future::BoxFuture;
use http::{HeaderMap, StatusCode, header};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use super::Readiness;
use crate::auth::Auth;
use crate::{Error, Reason};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Metrics {
    /// It has no prefix: register full names, `fermata_...`.
    pub registry: Registry,
    /// Brings measured values up to date before each scrape.
    pub refresh: Option<Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::default();
        let build = Info::new([("version", env!("CARGO_PKG_VERSION"))]);
        registry.register("fermata_build", "The running version", build);
        Self { registry, refresh: None }
    }
}

pub fn router(auth: Auth, ready: Readiness, metrics: Metrics) -> Router {
    Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness).with_state(ready))
        .route("/metrics", get(scrape).with_state((auth, Arc::new(metrics))))
}

async fn readiness(State(ready): State<Readiness>) -> (StatusCode, &'static str) {
    if ready() {
        (StatusCode::OK, "ready\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "not ready\n")
    }
}

async fn scrape(
    State((auth, metrics)): State<(Auth, Arc<Metrics>)>,
    headers: HeaderMap,
) -> Response {
    let access = auth.admit(&headers).await;
    if let Err(error) = access.and_then(|access| access.require_overview()) {
        return refusal(error);
    }
    if let Some(refresh) = &metrics.refresh {
        refresh().await;
    }
    let mut text = String::new();
    match prometheus_client::encoding::text::encode(&mut text, &metrics.registry) {
        Ok(()) => ([(header::CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

fn refusal(error: Error) -> Response {
    let text = format!("{error}\n");
    match error.reason {
        Reason::Unauthenticated => {
            (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], text).into_response()
        }
        Reason::MissingRole => (StatusCode::FORBIDDEN, text).into_response(),
        _ => (StatusCode::BAD_REQUEST, text).into_response(),
    }
}
