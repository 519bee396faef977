//! Requests, framed as a session's protocol version wants them.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use http::{HeaderMap, HeaderValue};
use rmcp::{
    RoleClient,
    model::{
        ClientCapabilities, ClientConfig, ClientJsonRpcMessage, Implementation, ProtocolVersion,
        RequestMetaObject, ServerJsonRpcMessage,
    },
    transport::Transport,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::wire::{Inbox, Outgoing, Reply, Signals, Wire};
use crate::agent::tools::output::Failure;

/// `rmcp` numbers the requests of the handshake from zero.
const FIRST_ID: u64 = 100;
const NOTIFY_TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const INVALID_REQUEST: i32 = -32600;
const RESUBSCRIBE_AFTER: Duration = Duration::from_secs(10);

pub(super) struct Channel {
    wire: Arc<dyn Wire>,
    pub signals: Signals,
    pub version: OnceLock<ProtocolVersion>,
    next_id: AtomicU64,
}

impl Channel {
    pub fn new(wire: Arc<dyn Wire>, signals: Signals) -> Arc<Self> {
        Arc::new(Self { wire, signals, version: OnceLock::new(), next_id: FIRST_ID.into() })
    }

    /// Sends a request once. Dropping the future tells the server to stop work on it.
    pub async fn request(
        self: &Arc<Self>,
        method: &str,
        params: &(impl Serialize + Sync),
        mut headers: HeaderMap,
    ) -> Result<Reply, Failure> {
        struct Unanswered<'a>(Option<(&'a Arc<Channel>, u64)>);
        impl Drop for Unanswered<'_> {
            fn drop(&mut self) {
                if let Some((channel, id)) = self.0 {
                    channel.signals.spawn(channel.clone().cancel(id));
                }
            }
        }

        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let params = serde_json::to_string(params).map_err(|e| Failure::NotSent(e.to_string()))?;
        // In JSON, a line break can only be space between tokens.
        let params = params.replace(['\n', '\r'], " ");
        let json =
            format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#);
        headers.extend(self.headers(Some(method)));
        let mut unanswered = Unanswered(Some((self, id)));
        let reply = self.wire.request(id, Outgoing { json, headers }).await;
        unanswered.0 = None;
        reply
    }

    /// What every request's `_meta` must hold.
    pub fn meta(&self) -> RequestMetaObject {
        let stateless = self.version.get().filter(|version| !version.has_initialize());
        stateless.map_or_else(RequestMetaObject::new, meta_in)
    }

    /// Whether a server that took `initialize` may also speak the version that has none. The oldest
    /// servers crash at this request, so only those of the version before are asked.
    pub async fn may_be_newer(&self) -> bool {
        if self.version.get() != Some(&ProtocolVersion::LATEST_WITH_INITIALIZE) {
            return false;
        }
        let (id, latest) = (self.next_id.fetch_add(1, Ordering::Relaxed), ProtocolVersion::LATEST);
        let (method, params) = ("server/discover", json!({ "_meta": meta_in(&latest) }));
        let json =
            json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }).to_string();
        let headers = standard_headers(Some(latest.as_str()), Some(method));
        match timeout(PROBE_TIMEOUT, self.wire.request(id, Outgoing { json, headers })).await {
            Ok(Ok(Ok(result))) => result.get().contains(latest.as_str()),
            // The official SDKs keep one connection to one version, and say so.
            Ok(Ok(Err(error))) => error.code == INVALID_REQUEST && error.message.0.contains("2026"),
            _ => false,
        }
    }

    /// Whether the version has no sessions, so that each request describes itself.
    pub fn is_stateless(&self) -> bool {
        self.version.get().is_some_and(|version| !version.has_initialize())
    }

    pub async fn ask(self: &Arc<Self>, method: &str, mut params: Value) -> Result<Reply, Failure> {
        if self.is_stateless() {
            params["_meta"] = json!(self.meta());
        }
        self.request(method, &params, HeaderMap::new()).await
    }

    async fn cancel(self: Arc<Self>, id: u64) {
        let method = "notifications/cancelled";
        let json = json!({ "jsonrpc": "2.0", "method": method, "params": { "requestId": id } });
        let message = Outgoing { json: json.to_string(), headers: self.headers(Some(method)) };
        let _ = timeout(NOTIFY_TIMEOUT, self.wire.notify(message)).await;
    }

    pub async fn watch_tools(self: Arc<Self>) {
        if !self.is_stateless() {
            return self.wire.listen(self.headers(None)).await;
        }
        let wanted = json!({ "notifications": { "toolsListChanged": true } });
        // The request lasts as long as the subscription.
        while !matches!(self.ask("subscriptions/listen", wanted.clone()).await, Ok(Err(_))) {
            sleep(RESUBSCRIBE_AFTER).await;
        }
    }

    fn headers(&self, method: Option<&str>) -> HeaderMap {
        let version = self.version.get().map(ProtocolVersion::as_str);
        standard_headers(version, method.filter(|_| self.is_stateless()))
    }

    /// Sends one of `rmcp`'s messages, and passes the reply back to it.
    async fn relay(&self, message: ClientJsonRpcMessage) -> Result<(), Failure> {
        let message = json!(message);
        let (json, method) = (message.to_string(), message["method"].as_str());
        let Some(id) = method.and(message["id"].as_u64()) else {
            return self.wire.notify(Outgoing { json, headers: self.headers(method) }).await;
        };
        let proposed =
            message["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"].as_str();
        let headers = standard_headers(proposed, proposed.and(method));
        let reply = match self.wire.request(id, Outgoing { json, headers }).await? {
            Ok(result) => {
                let result: Value = serde_json::from_str(result.get()).unwrap_or_default();
                if let Ok(version) = ProtocolVersion::deserialize(&result["protocolVersion"]) {
                    self.version.get_or_init(|| version);
                }
                json!({ "jsonrpc": "2.0", "id": id, "result": result })
            }
            Err(error) => {
                let error = json!({ "code": error.code, "message": error.message.0 });
                json!({ "jsonrpc": "2.0", "id": id, "error": error })
            }
        };
        let reply = serde_json::from_value(reply).map_err(|e| Failure::NoReply(e.to_string()))?;
        self.signals.inbox.try_send(reply).map_err(|error| Failure::NoReply(error.to_string()))
    }
}

/// A channel, as `rmcp` sees it.
pub(super) struct Bridge {
    pub channel: Arc<Channel>,
    pub inbox: Inbox,
}

impl Transport<RoleClient> for Bridge {
    type Error = Failure;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = Result<(), Failure>> + Send + 'static {
        let channel = self.channel.clone();
        async move { channel.relay(message).await }
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        self.channel.signals.closed.run_until_cancelled(self.inbox.recv()).await.flatten()
    }

    async fn close(&mut self) -> Result<(), Failure> {
        self.channel.signals.closed.cancel();
        Ok(())
    }
}

/// Only in a version with no sessions may a server ask a person, since there the wait holds nothing open.
fn meta_in(version: &ProtocolVersion) -> RequestMetaObject {
    let capabilities = serde_json::from_value(json!({ "elicitation": { "form": {}, "url": {} } }));
    RequestMetaObject::with_client_context(
        version.clone(),
        client_config().client_info,
        capabilities.unwrap_or_default(),
    )
}

/// No capabilities: in a session, a server can ask neither the model nor a person for anything.
pub(super) fn client_config() -> ClientConfig {
    let fermata = Implementation::new("fermata", env!("CARGO_PKG_VERSION"));
    ClientConfig::new(ClientCapabilities::default(), fermata)
        .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
}

fn standard_headers(version: Option<&str>, method: Option<&str>) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, value) in [("mcp-protocol-version", version), ("mcp-method", method)] {
        if let Some(value) = value.and_then(|value| HeaderValue::try_from(value).ok()) {
            headers.insert(name, value);
        }
    }
    headers
}
