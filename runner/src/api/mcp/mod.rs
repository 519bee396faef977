//! The gateways, as MCP servers over streamable HTTP. They keep no state, so any runner serves any
//! request.

mod calls;
mod listing;
mod progress;
mod rpc;
mod words;

use axum::{
    Router,
    body::Body,
    extract::{Path, State},
    response::{IntoResponse, Response},
    routing::post,
};
use fermata_common::{
    Principal,
    auth::{Access, Auth},
    serving::json::{Refusal, read_body},
};
use http::{HeaderMap, StatusCode};
use serde_json::{Value, json};
use tokio::sync::broadcast::{self, error::RecvError};

pub use self::rpc::{REQUEST_ID_HEADER, routing_headers};
use self::{
    calls::Client,
    rpc::{Fault, Request, TASKS, VERSIONS},
};
use super::Runner;

const SESSION_HEADER: &str = "mcp-session-id";

#[derive(Clone)]
struct Server {
    runner: Runner,
    auth: Auth,
    /// The requests that their clients have given up, each as [`scoped`] names it.
    cancelled: broadcast::Sender<String>,
}

/// `/mcp/GATEWAY`, with no guard against other sites. [`super::json_routes`] adds that.
pub fn routes(runner: Runner, auth: Auth) -> Router {
    let server = Server { runner, auth, cancelled: broadcast::Sender::new(256) };
    Router::new().route("/mcp/{gateway}", post(serve).get(listen)).with_state(server)
}

impl Server {
    async fn admit(&self, name: String, headers: &HeaderMap) -> Result<(Client, Access), Refusal> {
        let access = self.auth.admit(headers).await?;
        let (runner, principal) = (self.runner.clone(), access.principal.clone());
        let gateway = runner.runs.gateway(&principal, &name)?;
        Ok((Client { runner, principal, name, gateway }, access))
    }
}

/// The stream on which a client from before 2026 hears that the tools have changed.
async fn listen(
    State(server): State<Server>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<Response, Refusal> {
    let (client, access) = server.admit(name, &headers).await?;
    // They may have changed while the client had no stream.
    let first = listing::changed(json!({}));
    Ok(listing::announce_changes(client, &access, first.clone(), Some(first)).await?)
}

async fn serve(
    State(server): State<Server>,
    Path(name): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    let (client, access) = server.admit(name, &headers).await?;
    let request = match Request::read(&read_body(body).await?, &headers) {
        Ok(request) => request,
        Err(refused) => return Ok(*refused),
    };
    let Some(id) = &request.id else {
        if let ("notifications/cancelled", Some(id)) =
            (&*request.method, &request.params.request_id)
        {
            _ = server.cancelled.send(scoped(&client.principal, &headers, id));
        }
        return Ok(StatusCode::ACCEPTED.into_response());
    };
    let own = scoped(&client.principal, &headers, id);
    let mut cancelled = server.cancelled.subscribe();
    let given_up = async {
        while cancelled.recv().await.map_or_else(|it| it != RecvError::Closed, |it| it != own) {}
    };
    tokio::select! {
        biased;
        error = access.revoked() => Err(error.into()),
        // Only the wait ends. The call goes on, and its result counts as not yet handed over.
        () = given_up => Ok(StatusCode::ACCEPTED.into_response()),
        response = answer(client, &access, &request) => {
            Ok(response.unwrap_or_else(|fault| request.refuse(fault)))
        }
    }
}

/// Clients that share a token all count their requests from 1. A session's id tells them apart, and
/// stands for nothing else.
fn scoped(Principal { tenant, name, .. }: &Principal, headers: &HeaderMap, id: &Value) -> String {
    format!("{tenant}\n{name}\n{:?}\n{id}", headers.get(SESSION_HEADER))
}

async fn answer(client: Client, access: &Access, request: &Request) -> Result<Response, Fault> {
    let Request { method, params, is_stateless, .. } = request;
    let tools = json!({ "listChanged": true });
    let result = match (method.as_str(), is_stateless) {
        ("initialize", false) => {
            let asked = VERSIONS[1..].iter().find(|it| params.protocol_version == **it);
            let result = json!({
                "protocolVersion": asked.unwrap_or(&VERSIONS[1]),
                "capabilities": { "tools": tools },
                "serverInfo": rpc::server_info(),
                "instructions": words::INSTRUCTIONS,
            });
            let session = [(SESSION_HEADER, client.runner.drivers.host.mint("mcp"))];
            return Ok((session, request.reply(result)).into_response());
        }
        ("ping", false) => json!({}),
        ("server/discover", true) => request.cacheable(json!({
            "supportedVersions": VERSIONS,
            "capabilities": { "tools": tools, "extensions": { TASKS: {} } },
            "instructions": words::INSTRUCTIONS,
        })),
        ("subscriptions/listen", true) => return listing::subscribe(client, access, request).await,
        ("tools/list", _) => return listing::list(&client, request).await,
        ("tools/call", _) => client.call(request).await?,
        ("tasks/get" | "tasks/update" | "tasks/cancel", true) if !request.takes_tasks => {
            return Err(Fault::needs_tasks());
        }
        ("tasks/get", true) => client.task(&params.task_id).await?,
        // No task asks its client for anything: that is how a client could approve its own call.
        ("tasks/update", true) => client.find_task(&params.task_id).await.map(|_| json!({}))?,
        ("tasks/cancel", true) => client.cancel(&params.task_id).await.map(|()| json!({}))?,
        _ => return Err(Fault::no_such_method(method)),
    };
    Ok(request.reply(result))
}
