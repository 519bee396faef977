//! Chat front ends: the AI SDK's UI message stream, and AG-UI. Both translate a session's one stream
//! of events.

mod ag_ui;
mod ai_sdk;
mod changes;
mod feed;
mod input;
mod transcript;

use std::collections::BTreeMap;

use axum::{
    Router,
    extract::{FromRequestParts, Path},
    routing::{get, post},
};
use fermata_common::{Error, auth::Auth, serving::json::Refusal, telemetry::TRACEPARENT};
use http::request::Parts;

use self::feed::Visitor;
use super::Runner;

pub fn routes(runner: Runner, auth: Auth) -> Router {
    Router::new()
        .route("/chat/{agent}/ai-sdk", post(ai_sdk::send))
        .route("/chat/{agent}/ai-sdk/{session}/stream", get(ai_sdk::resume))
        .route("/chat/{agent}/ai-sdk/{session}/messages", get(ai_sdk::messages))
        .route("/chat/{agent}/ag-ui", post(ag_ui::run))
        .with_state((runner, auth))
}

/// From the address and the headers alone, since the body is the browser's.
impl FromRequestParts<(Runner, Auth)> for Visitor {
    type Rejection = Refusal;

    async fn from_request_parts(
        parts: &mut Parts,
        (runner, auth): &(Runner, Auth),
    ) -> Result<Self, Refusal> {
        let access = auth.admit(&parts.headers).await?;
        let path = Path::<BTreeMap<String, String>>::from_request_parts(parts, &()).await;
        let Path(mut path) = path.map_err(|error| Error::invalid(error.body_text()))?;
        let header = |name: &str| {
            let value = parts.headers.get(name).map(|value| value.as_bytes().to_vec());
            String::from_utf8(value.unwrap_or_default())
                .map_err(|_| Error::invalid(format!("the {name} header is not UTF-8")))
        };
        let mut query = parts.uri.query().unwrap_or_default().split('&');
        Ok(Self {
            runner: runner.clone(),
            access,
            agent: path.remove("agent").unwrap_or_default(),
            context_json: header("fermata-context")?,
            on_behalf_of: header("fermata-on-behalf-of")?,
            traceparent: header(TRACEPARENT)?,
            waits: query.any(|pair| matches!(pair, "wait" | "wait=" | "wait=true")),
        })
    }
}
