//! The approvals page: its embedded files, and the routes that they call. The routes change with
//! the page, and are no public API.

mod api;
mod guard;

use std::{net::IpAddr, sync::Arc};

use axum::{Router, middleware, routing::get};
use fermata_common::auth::Auth;
use http::header::CONTENT_TYPE;

pub use guard::host_name;

use crate::api::Runner;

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
    let mut router = api::router(runner, auth);
    for (path, text) in assets.into_iter().chain([("/", include_str!("assets/index.html"))]) {
        router = router.route(path, get(([(CONTENT_TYPE, media_type(path))], text)));
    }
    let hosts = Arc::new(guard::Hosts { address, names });
    router.layer(middleware::from_fn_with_state(hosts, guard::protect))
}

fn media_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/html; charset=utf-8",
    }
}
