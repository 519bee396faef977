//! An MCP server behind a URL: the streamable HTTP transport.

use std::{
    io,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use fermata_common::limits::{self, clip};
use futures::StreamExt;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use reqwest::{RequestBuilder, Response};
use sse_stream::SseByteStream;
use tokio::time::sleep;

use super::{
    shrink::Shrink,
    wire::{MESSAGE_BYTES, Outgoing, Reply, Signals, Wire},
};
use crate::agent::tools::{
    endpoint::{Endpoint, check_gateway, json_body},
    output::Failure,
};

const SESSION_HEADER: &str = "mcp-session-id";
const EVENT_STREAM: &str = "text/event-stream";
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);
/// Before opening a stream again, unless the server names a time.
const REOPEN_AFTER: Duration = Duration::from_secs(1);
const REOPEN_AFTER_AT_MOST: Duration = Duration::from_secs(60);

pub(super) struct HttpWire {
    endpoint: Arc<Endpoint>,
    session: OnceLock<HeaderValue>,
    signals: Signals,
}

/// How far a stream of events has been read.
#[derive(Default)]
struct Position {
    last_event_id: Option<String>,
    retry: Option<Duration>,
}

impl HttpWire {
    pub fn new(endpoint: Arc<Endpoint>, signals: Signals) -> Arc<Self> {
        let wire = Arc::new(Self { endpoint, session: OnceLock::new(), signals });
        wire.signals.tasks.spawn(wire.clone().end_session_when_closed());
        wire
    }

    async fn end_session_when_closed(self: Arc<Self>) {
        self.signals.closed.cancelled().await;
        if self.session.get().is_some()
            && let Ok(request) = self.prepare(Method::DELETE, HeaderMap::new()).await
        {
            let _ = request.timeout(GOODBYE_TIMEOUT).send().await;
        }
    }

    async fn prepare(
        &self,
        method: Method,
        mut headers: HeaderMap,
    ) -> Result<RequestBuilder, Failure> {
        headers.insert(
            header::ACCEPT,
            HeaderValue::from_static("application/json, text/event-stream"),
        );
        if let Some(session) = self.session.get() {
            headers.insert(SESSION_HEADER, session.clone());
        }
        Ok(self.endpoint.request(method).await?.headers(headers))
    }

    async fn post(&self, message: Outgoing) -> Result<Response, Failure> {
        if self.signals.closed.is_cancelled() {
            return Err(Failure::NotSent("the session has ended".into()));
        }
        let request = self.prepare(Method::POST, message.headers).await?;
        let response = json_body(request, message.json).send().await?;
        check_gateway(response.status())?;
        if let Some(session) = response.headers().get(SESSION_HEADER)
            && response.status().is_success()
        {
            self.session.get_or_init(|| session.clone());
        }
        Ok(response)
    }

    /// Opens a stream of events. This asks for messages; it repeats no request.
    async fn get(&self, headers: HeaderMap, from: &Position) -> Result<Response, Failure> {
        let mut request = self.prepare(Method::GET, headers).await?;
        if let Some(id) = &from.last_event_id {
            request = request.header("last-event-id", id);
        }
        Ok(request.send().await?)
    }

    async fn read_body(&self, id: u64, mut response: Response) -> Result<Reply, Failure> {
        let status = response.status();
        let (mut body, mut shrink) = (Vec::new(), Shrink::default());
        while let Some(chunk) = response.chunk().await? {
            shrink.push(&chunk, &mut body);
            if body.len() > MESSAGE_BYTES {
                return Err(Failure::NoReply(format!("the reply is over {MESSAGE_BYTES} bytes")));
            }
        }
        let body = String::from_utf8_lossy(&body).into_owned();
        let reply = self.signals.receive(&body).filter(|(to, _)| *to == id);
        let reply = reply.map(|(_, reply)| reply);
        if self.session.get().is_some() && session_is_gone(status, &body, reply.as_ref()) {
            self.signals.closed.cancel();
            return Err(Failure::NotSent(format!(
                "the server has ended the session (HTTP {status})"
            )));
        }
        if let Some(reply) = reply {
            return Ok(reply);
        }
        let body = self.endpoint.secrets.scrub(body);
        let said = format!("HTTP {status} {}", clip(body.trim(), limits::ERROR_MESSAGE_BYTES / 2));
        Err(if status.is_client_error() || status.is_redirection() {
            Failure::Refused(format!("the server refused the request: {}", said.trim()))
        } else {
            Failure::NoReply(format!("the server sent no MCP reply, but {}", said.trim()))
        })
    }

    /// Reads events until one is the reply to `id`, or the stream ends.
    async fn read_events(
        &self,
        id: Option<u64>,
        response: Response,
        at: &mut Position,
    ) -> Option<Reply> {
        let event_bytes = AtomicUsize::new(0);
        let mut shrink = Shrink::default();
        let chunks = response.bytes_stream().map(|chunk| {
            let mut kept = Vec::new();
            shrink.push(&chunk.map_err(io::Error::other)?, &mut kept);
            if event_bytes.fetch_add(kept.len(), Ordering::Relaxed) > MESSAGE_BYTES {
                return Err(io::Error::other("an event is too large"));
            }
            Ok(Bytes::from(kept))
        });
        let mut events = std::pin::pin!(SseByteStream::new(chunks));
        while let Some(Ok(event)) = events.next().await {
            event_bytes.store(0, Ordering::Relaxed);
            at.last_event_id = event.id.or(at.last_event_id.take());
            at.retry = event.retry.map(Duration::from_millis).or(at.retry);
            match event.data.and_then(|data| self.signals.receive(&data)) {
                Some((to, reply)) if Some(to) == id => return Some(reply),
                _ => {}
            }
        }
        None
    }
}

#[async_trait]
impl Wire for HttpWire {
    async fn request(&self, id: u64, message: Outgoing) -> Result<Reply, Failure> {
        let headers = message.headers.clone();
        let mut response = self.post(message).await?;
        if !is_event_stream(&response) {
            return self.read_body(id, response).await;
        }
        let broke_off = || Failure::NoReply("the server's stream ended before its reply".into());
        let mut position = Position::default();
        loop {
            if let Some(reply) = self.read_events(Some(id), response, &mut position).await {
                return Ok(reply);
            }
            // A server that numbers its events may close the stream, and go on in another.
            position.last_event_id.as_ref().ok_or_else(broke_off)?;
            sleep(position.pause()).await;
            let resumed = self.get(headers.clone(), &position).await;
            response = resumed.ok().filter(is_event_stream).ok_or_else(broke_off)?;
        }
    }

    async fn notify(&self, message: Outgoing) -> Result<(), Failure> {
        match self.post(message).await?.status() {
            status if status.is_success() => Ok(()),
            status => Err(Failure::NotSent(format!("the server answered HTTP {status}"))),
        }
    }

    async fn listen(&self, headers: HeaderMap) {
        let mut position = Position::default();
        let mut backoff = Duration::ZERO;
        let mut was_open = false;
        loop {
            match self.get(headers.clone(), &position).await {
                Ok(response) if is_event_stream(&response) => {
                    (was_open, backoff) = (true, Duration::ZERO);
                    self.read_events(None, response, &mut position).await;
                }
                // It has no such stream; or it had, and has restarted, maybe with other tools.
                Ok(response) if !response.status().is_server_error() => {
                    self.signals.tools_changed.fetch_or(was_open, Ordering::Relaxed);
                    return;
                }
                _ => backoff = (backoff * 2 + REOPEN_AFTER).min(REOPEN_AFTER_AT_MOST),
            }
            sleep(position.pause() + backoff).await;
        }
    }
}

impl Position {
    fn pause(&self) -> Duration {
        self.retry.unwrap_or(REOPEN_AFTER).clamp(Duration::from_millis(50), REOPEN_AFTER_AT_MOST)
    }
}

/// Whether the server turned a request away, unread, because it does not know our session. The
/// protocol says 404, but the SDKs' servers and examples also use the statuses and words here.
fn session_is_gone(status: StatusCode, body: &str, reply: Option<&Reply>) -> bool {
    const GONE: [&str; 3] = ["server not initialized", "no valid session id", "mcp-session-id"];
    const GONE_IF_UNANSWERED: [&str; 5] = [
        "session id",
        "session not found",
        "invalid session",
        "unknown session",
        "session expired",
    ];
    let has = |text: &str, words: &[&str]| {
        let text = text.to_lowercase();
        words.iter().any(|word| text.contains(word))
    };
    match (status.as_u16(), reply) {
        (404, None | Some(Err(_))) => true,
        // An error may be the tool's own, about some other session. The call would then run twice,
        // so only the transports' own wording counts, and less of it in an answer to the request.
        (400 | 401 | 410, None) => has(body, &GONE) || has(body, &GONE_IF_UNANSWERED),
        (400, Some(Err(error))) => has(&error.message.0, &GONE),
        _ => false,
    }
}

fn is_event_stream(response: &Response) -> bool {
    let kind = response.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    response.status().is_success()
        && kind.is_some_and(|kind| kind.to_ascii_lowercase().starts_with(EVENT_STREAM))
}
