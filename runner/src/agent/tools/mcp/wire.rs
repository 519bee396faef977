//! JSON-RPC with an MCP server, as text.
//!
//! `rmcp` holds JSON as `serde_json::Value`, which rounds long numbers, and its transports do not
//! tell a request that never left from one whose reply was lost. So it speaks through these
//! transports of ours, and calls pass through them as text.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use async_trait::async_trait;
use http::HeaderMap;
use rmcp::model::ServerJsonRpcMessage;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::text::Text;
use crate::agent::tools::output::Failure;

/// One message from a server, after its longest strings have been cut.
pub(super) const MESSAGE_BYTES: usize = 32 * 1024 * 1024;

#[async_trait]
pub(super) trait Wire: Send + Sync {
    /// Sends a request once, and waits for the reply with its id.
    async fn request(&self, id: u64, message: Outgoing) -> Result<Reply, Failure>;

    /// Sends a notification or a response.
    async fn notify(&self, message: Outgoing) -> Result<(), Failure>;

    /// Opens the server's way to speak first, where the protocol has a separate one.
    async fn listen(&self, _headers: HeaderMap) {}
}

pub(super) struct Outgoing {
    /// One line.
    pub json: String,
    /// Only HTTP uses these.
    pub headers: HeaderMap,
}

pub(super) type Reply = Result<Box<RawValue>, RpcError>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RpcError {
    pub code: i32,
    pub message: Text,
    pub data: Option<Box<RawValue>>,
}

/// What passes between one connection and its owner.
#[derive(Clone)]
pub(super) struct Signals {
    /// Either side cancels it when the connection is of no more use.
    pub closed: CancellationToken,
    pub tasks: TaskTracker,
    pub tools_changed: Arc<AtomicBool>,
    /// Messages for `rmcp`.
    pub inbox: mpsc::Sender<ServerJsonRpcMessage>,
}

pub(super) type Inbox = mpsc::Receiver<ServerJsonRpcMessage>;

impl Signals {
    pub fn new(
        stop: &CancellationToken,
        tools_changed: &Arc<AtomicBool>,
        tasks: &TaskTracker,
    ) -> (Self, Inbox) {
        let (inbox, receiver) = mpsc::channel(64);
        let (tasks, tools_changed) = (tasks.clone(), tools_changed.clone());
        (Self { closed: stop.child_token(), tasks, tools_changed, inbox }, receiver)
    }

    /// Runs `work` in the background until the connection closes.
    pub fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        if tokio::runtime::Handle::try_current().is_ok() {
            self.tasks.spawn(self.closed.clone().run_until_cancelled_owned(work));
        }
    }

    /// Takes one message from the server, and returns it if it is a reply. What is not JSON-RPC is
    /// skipped, since servers do print banners.
    pub fn receive(&self, message: &str) -> Option<(u64, Reply)> {
        #[derive(Deserialize)]
        struct Envelope {
            id: Option<Value>,
            method: Option<String>,
            result: Option<Box<RawValue>>,
            error: Option<RpcError>,
        }
        let Envelope { id, method, result, error } = serde_json::from_str(message).ok()?;
        match (method.as_deref(), id) {
            (None, Some(id)) => {
                let id = id.as_u64().or_else(|| id.as_str()?.parse().ok())?;
                return Some((id, error.map(Err).or(result.map(Ok))?));
            }
            (Some("notifications/tools/list_changed"), _) => {
                self.tools_changed.store(true, Ordering::Relaxed);
            }
            // A server that floods us with requests gets no answer to some.
            (Some(_), Some(_)) => drop(self.inbox.try_send(serde_json::from_str(message).ok()?)),
            _ => {}
        }
        None
    }
}
