//! Signs people in on the console, and tells it whom its token stands for.

use std::sync::Arc;

use axum::{Json, body::Body, extract::State};
use fermata_common::{
    Error, Host, Result, SystemHost,
    auth::{
        Access, Auth,
        oidc::{Issuer, SignedIn, Start},
    },
};
use http::HeaderMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Reply, read_json};
use crate::api::requests::READERS;

/// Anybody may send these requests.
const REQUEST_BYTES: usize = 64 << 10;

pub(super) async fn identify(State(auth): State<Auth>, headers: HeaderMap) -> Reply<Value> {
    let Access { principal, person, expires, .. } = auth.admit(&headers).await?;
    principal.require(READERS)?;
    Ok(Json(json!({
        "name": principal.name,
        "subject": person.subject,
        "groups": person.groups,
        "tenant": principal.tenant,
        "roles": principal.roles.iter().map(|role| role.name()).collect::<Vec<_>>(),
        "open": auth.is_open(),
        "now": SystemHost.now().millis(),
        "expires": expires.map(|time| time.millis()),
    })))
}

pub(super) async fn offer(State(auth): State<Auth>) -> Json<Value> {
    Json(json!({ "sign_on": auth.issuer().is_some_and(|issuer| issuer.signs_people_in()) }))
}

pub(super) async fn begin(State(auth): State<Auth>, body: Body) -> Reply<Start> {
    #[derive(Deserialize)]
    struct Request {
        redirect_uri: String,
    }
    let Request { redirect_uri } = read_json(body, REQUEST_BYTES).await?;
    Ok(Json(issuer(&auth)?.start_sign_in(&redirect_uri).await?))
}

pub(super) async fn finish(State(auth): State<Auth>, body: Body) -> Reply<SignedIn> {
    let proof = read_json(body, REQUEST_BYTES).await?;
    Ok(Json(issuer(&auth)?.finish_sign_in(&proof).await?))
}

fn issuer(auth: &Auth) -> Result<Arc<Issuer>> {
    auth.issuer().ok_or_else(|| Error::invalid("the runner's auth file has no [oidc] table"))
}
