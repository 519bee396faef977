//! The approvals page: its embedded files, beside the JSON API that they call.

mod identify;

use std::net::IpAddr;

use axum::{
    Router,
    routing::{get, post},
};
pub use fermata_common::serving::json::host_name;
use fermata_common::{auth::Auth, serving::json::Guard};
use http::header::CONTENT_TYPE;

use crate::api::{Runner, json_routes};

macro_rules! assets {
    ($($name:literal),*) => { [$((concat!("/assets/", $name), include_str!(concat!("assets/", $name)))),*] };
}

/// `address` is the listener's, and `names` are those under which people reach it.
pub fn router(runner: Runner, auth: Auth, address: IpAddr, names: Vec<String>) -> Router {
    let assets = assets![
        "api.js",
        "approval.js",
        "arguments.js",
        "decision.js",
        "dom.js",
        "entries.js",
        "icon.svg",
        "inbox.js",
        "keys.js",
        "layout.css",
        "main.js",
        "session.js",
        "theme.css",
        "timeline.js",
        "views.css",
        "words.js"
    ];
    let mut router =
        Router::new().route("/page/Identify", post(identify::identify).with_state(auth.clone()));
    for (path, text) in assets.into_iter().chain([("/", include_str!("assets/index.html"))]) {
        router = router.route(path, get(([(CONTENT_TYPE, media_type(path))], text)));
    }
    let guard = Guard { auth, address, names };
    guard.clone().protect(router).merge(json_routes(runner, guard))
}

fn media_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    }
}
