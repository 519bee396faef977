//! The console: its embedded files, beside the JSON API that they call.

mod markdown;
mod sign_in;

use std::net::IpAddr;

use axum::{
    Json, Router,
    body::Body,
    routing::{get, post},
};
pub use fermata_common::serving::json::host_name;
use fermata_common::{
    Error, Result,
    auth::Auth,
    serving::json::{Guard, Refusal, read_body_within},
};
use http::header::CONTENT_TYPE;
use serde::de::DeserializeOwned;

use crate::api::{Runner, json_routes};

type Reply<T> = Result<Json<T>, Refusal>;

macro_rules! assets {
    ($($name:literal)*) => { [$((concat!("/assets/", $name), include_str!(concat!("assets/", $name)))),*] };
}

/// `address` is the listener's, and `names` are those under which people reach it.
pub fn router(runner: Runner, auth: Auth, address: IpAddr, names: Vec<String>) -> Router {
    let assets = assets! {
        "icon.svg" "main.js" "keys.js" "sign-in.js" "health.js" "api.js"
        "styles/theme.css" "styles/layout.css" "styles/approval.css" "styles/timeline.css" "styles/lists.css"
        "text/dom.js" "text/words.js" "text/json.js" "text/fields.js" "text/diff.js" "text/markdown.js"
        "approvals/inbox.js" "approvals/approval.js" "approvals/parts.js" "approvals/votes.js"
        "approvals/controls.js" "approvals/editor.js"
        "sessions/session.js" "sessions/feed.js" "sessions/timeline.js" "sessions/entries.js"
        "sessions/call.js" "sessions/composer.js" "sessions/scroll.js"
        "lists/list.js" "lists/history.js" "lists/agents.js" "lists/usage.js"
    };
    let mut router = Router::new()
        .route("/page/Identify", post(sign_in::identify))
        .route("/page/OfferSignIn", post(sign_in::offer))
        .route("/page/BeginSignIn", post(sign_in::begin))
        .route("/page/FinishSignIn", post(sign_in::finish))
        .route("/page/Markdown", post(markdown::parse))
        .with_state(auth.clone());
    for (path, text) in assets.into_iter().chain([("/", include_str!("assets/index.html"))]) {
        router = router.route(path, get(([(CONTENT_TYPE, media_type(path))], text)));
    }
    let guard = Guard { auth, address, names };
    guard.clone().protect(router).merge(json_routes(runner, guard))
}

async fn read_json<T: DeserializeOwned>(body: Body, bytes: usize) -> Result<T> {
    serde_json::from_slice(&read_body_within(body, bytes).await?)
        .map_err(|error| Error::invalid(format!("the request cannot be read: {error}")))
}

fn media_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    }
}
