//! Tells the page whom its token stands for.

use axum::{Json, extract::State};
use fermata_common::{Host, SystemHost, auth::Auth, serving::json::Refusal};
use http::HeaderMap;
use serde_json::{Value, json};

use crate::api::requests::READERS;

pub(super) async fn identify(
    State(auth): State<Auth>,
    headers: HeaderMap,
) -> Result<Json<Value>, Refusal> {
    let principal = auth.authenticate(&headers)?.principal;
    principal.require(READERS)?;
    Ok(Json(json!({
        "name": principal.name,
        "tenant": principal.tenant,
        "roles": principal.roles.iter().map(|role| role.name()).collect::<Vec<_>>(),
        "open": auth.is_open(),
        "now": SystemHost.now().millis(),
    })))
}
