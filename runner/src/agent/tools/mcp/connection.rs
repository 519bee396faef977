//! One session with an MCP server, in a protocol version that both sides speak.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use rmcp::{
    RoleClient,
    model::{ClientConfig, ProtocolVersion},
    service::{ClientInitializeError, ClientLifecycleMode, ClientServiceExt, RunningService},
};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::time::timeout;
use tokio_util::sync::DropGuard;

use super::{
    channel::{Bridge, Channel, client_config},
    stdio::StdioWire,
    streamable::HttpWire,
    wire::{Inbox, MESSAGE_BYTES, Signals, Wire},
};
use crate::agent::tools::{
    endpoint::Endpoint, output::Failure, process::Program, secrets::Secrets, target::Fingerprint,
};

const PAGES: usize = 1000;

pub(super) enum Target {
    Stdio(Box<Program>),
    Http(Arc<Endpoint>),
}

impl Target {
    pub fn secrets(&self) -> &Secrets {
        match self {
            Self::Stdio(program) => &program.secrets,
            Self::Http(endpoint) => &endpoint.secrets,
        }
    }

    pub fn fingerprint(&self) -> &Fingerprint {
        match self {
            Self::Stdio(program) => &program.fingerprint,
            Self::Http(endpoint) => &endpoint.fingerprint,
        }
    }
}

/// Dropping it ends the session, and the server if we started it.
pub(super) struct Connection {
    pub channel: Arc<Channel>,
    checking_pulse: AtomicBool,
    /// Answers the server's own requests.
    _client: RunningService<RoleClient, ClientConfig>,
    _close: DropGuard,
}

impl Connection {
    /// Tries `initialize` first: nearly every server answers it, and older ones crash or fall
    /// silent at the `server/discover` that replaces it. The newest version is taken where there is a
    /// choice, since only there can a tool ask a question.
    pub async fn open(
        target: &Target,
        signals: impl Fn() -> (Signals, Inbox),
    ) -> Result<Self, Failure> {
        let first = match Self::handshake(target, signals(), ClientLifecycleMode::Initialize).await
        {
            Err(Refusal::MayBeNewer(failure)) => Err(failure),
            Err(Refusal::Final(failure)) => return Err(failure),
            Ok(connection) if connection.channel.may_be_newer().await => Ok(connection),
            // The question was more than it could take.
            Ok(connection) if connection.is_closed() => {
                let again =
                    Self::handshake(target, signals(), ClientLifecycleMode::Initialize).await;
                return again.map_err(|(Refusal::Final(it) | Refusal::MayBeNewer(it))| it);
            }
            Ok(connection) => return Ok(connection),
        };
        let discover =
            ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::LATEST] };
        Self::handshake(target, signals(), discover).await.or(first)
    }

    async fn handshake(
        target: &Target,
        (signals, inbox): (Signals, Inbox),
        mode: ClientLifecycleMode,
    ) -> Result<Self, Refusal> {
        let close = signals.closed.clone().drop_guard();
        let wire: Arc<dyn Wire> = match target {
            Target::Stdio(program) => {
                StdioWire::start(program, signals.clone()).map_err(Refusal::Final)?
            }
            Target::Http(endpoint) => HttpWire::new(endpoint.clone(), signals.clone()),
        };
        let channel = Channel::new(wire, signals);
        let bridge = Bridge { channel: channel.clone(), inbox };
        let client = client_config().serve_with_lifecycle(bridge, mode).await.map_err(|error| {
            match (error, target) {
                (ClientInitializeError::TransportError { error, .. }, Target::Stdio(_)) => {
                    Refusal::Final(Failure::NotSent(error.error.to_string()))
                }
                (ClientInitializeError::TransportError { error, .. }, Target::Http(_)) => {
                    Refusal::MayBeNewer(Failure::NotSent(error.error.to_string()))
                }
                (error, _) => Refusal::MayBeNewer(Failure::NotSent(error.to_string())),
            }
        })?;
        if let Some(server) = client.peer_info() {
            channel.version.get_or_init(|| server.protocol_version.clone());
            if server
                .capabilities
                .tools
                .as_ref()
                .is_some_and(|tools| tools.list_changed == Some(true))
            {
                channel.signals.spawn(channel.clone().watch_tools());
            }
        }
        Ok(Self { channel, checking_pulse: false.into(), _client: client, _close: close })
    }

    pub fn is_closed(&self) -> bool {
        self.channel.signals.closed.is_cancelled()
    }

    /// Each tool's JSON, from every page.
    pub async fn list_tools(&self) -> Result<Vec<String>, Failure> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct ToolList {
            tools: Vec<Box<RawValue>>,
            next_cursor: Option<Value>,
        }

        let unlisted = |why: String| Failure::NotSent(format!("could not list its tools: {why}"));
        let (mut tools, mut bytes, mut params) = (Vec::new(), 0, json!({}));
        let mut pages = HashSet::new();
        for _ in 0..PAGES {
            // An empty cursor is a cursor, but some servers mean "no more" by it. They then
            // refuse it, or begin again.
            let may_be_over = params["cursor"] == "";
            let page = match self.channel.ask("tools/list", params).await? {
                Ok(page) => page,
                Err(_) if may_be_over => return Ok(tools),
                Err(error) => return Err(unlisted(error.message.0)),
            };
            bytes += page.get().len();
            if bytes > MESSAGE_BYTES {
                break;
            }
            let page: ToolList =
                serde_json::from_str(page.get()).map_err(|e| unlisted(e.to_string()))?;
            let listed: Vec<_> = page.tools.iter().map(|tool| tool.get().to_owned()).collect();
            if !pages.insert((listed.clone(), page.next_cursor.clone())) {
                return Ok(tools);
            }
            tools.extend(listed);
            match page.next_cursor {
                Some(cursor) => params = json!({ "cursor": cursor }),
                None => return Ok(tools),
            }
        }
        Err(unlisted(format!("the list is over {PAGES} pages or {MESSAGE_BYTES} bytes")))
    }

    pub async fn close_if_silent(&self, patience: Duration) {
        if self.checking_pulse.swap(true, Ordering::Relaxed) {
            return;
        }
        let closed = &self.channel.signals.closed;
        // Any reply will do, and every version has this request.
        let pulse = closed.run_until_cancelled(self.channel.ask("tools/list", json!({})));
        if timeout(patience, pulse).await.is_err() {
            closed.cancel();
        }
        self.checking_pulse.store(false, Ordering::Relaxed);
    }
}

enum Refusal {
    Final(Failure),
    /// The server may speak only a version that has no `initialize`.
    MayBeNewer(Failure),
}
