//! Reads a response body, as server-sent events or as one JSON document, into a turn.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, stream::BoxStream};
use humantime::format_duration;
use sse_stream::{Sse, SseByteStream};
use tokio::time::timeout;

use super::{
    ModelError, Turn,
    failure::{self, cut_short, wrong_format},
    partial::PartialTurn,
};
use fermata_common::http_client::explain;

/// Well above a turn's limit: an event may repeat the whole turn, escaped, with the tools' schemas.
pub(super) const EVENT_BYTES: usize = 16 * 1024 * 1024;
/// How long to wait for the usage and the terminator, once the model has said why it stopped.
const TRAILER_WAIT: Duration = Duration::from_secs(5);
/// How long a server gets to end the response after the terminator.
const DRAIN_WAIT: Duration = Duration::from_secs(2);

/// One API's responses. The turn is whole once the decoder has set its stop reason.
pub(super) trait Decode {
    fn event(&mut self, data: &str, partial: &mut PartialTurn<'_>) -> Result<Flow, ModelError>;

    /// Reads the answer of a server that ignored `stream`.
    fn document(&mut self, json: &str, partial: &mut PartialTurn<'_>) -> Result<(), ModelError>;

    /// Adds what could be known only at the end.
    fn finish(&mut self, _partial: &mut PartialTurn<'_>) -> Result<(), ModelError> {
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    More,
    /// That was the terminator.
    Done,
}

pub(super) struct Body {
    pub chunks: BoxStream<'static, Result<Bytes, ModelError>>,
    pub idle: Duration,
}

impl Body {
    pub fn of(response: reqwest::Response, idle: Duration) -> Self {
        let broken =
            |error| ModelError::transient(format!("the answer broke off: {}", explain(error)));
        Self { chunks: response.bytes_stream().map(move |c| c.map_err(broken)).boxed(), idle }
    }

    /// As much as can be read, up to `limit`.
    pub async fn start(mut self, limit: usize) -> Vec<u8> {
        self.idle = self.idle.min(TRAILER_WAIT);
        let mut bytes = Vec::new();
        while bytes.len() < limit
            && let Ok(Some(chunk)) = self.next().await
        {
            bytes.extend_from_slice(&chunk[..chunk.len().min(limit - bytes.len())]);
        }
        bytes
    }

    async fn next(&mut self) -> Result<Option<Bytes>, ModelError> {
        timeout(self.idle, self.chunks.next()).await.map_err(|_| stalled(self.idle))?.transpose()
    }

    /// Skips white space, which gateways send to keep a connection alive.
    async fn first(&mut self) -> Result<Bytes, ModelError> {
        while let Some(chunk) = self.next().await? {
            if let Some(start) = chunk.iter().position(|byte| !byte.is_ascii_whitespace()) {
                return Ok(chunk.slice(start..));
            }
        }
        Err(cut_short())
    }

    async fn rest(mut self, first: &[u8]) -> Result<Vec<u8>, ModelError> {
        let mut bytes = first.to_vec();
        while let Some(chunk) = self.next().await? {
            check_event_size(bytes.len() + chunk.len())?;
            bytes.extend_from_slice(&chunk);
        }
        Ok(bytes)
    }

    fn events(mut self, first: Bytes) -> BoxStream<'static, Result<Sse, ModelError>> {
        let since_event = Arc::new(AtomicUsize::new(first.len()));
        let counter = since_event.clone();
        let chunks: BoxStream<'_, Result<Bytes, ModelError>> =
            Box::pin(async_stream::try_stream! {
                yield first;
                while let Some(chunk) = self.next().await? {
                    check_event_size(counter.fetch_add(chunk.len(), Relaxed) + chunk.len())?;
                    yield chunk;
                }
                // Some servers leave out the blank line after their last event.
                yield Bytes::from_static(b"\n\n");
            });
        let events = SseByteStream::new(chunks).map(move |event| {
            since_event.store(0, Relaxed);
            event.map_err(|error| match &error {
                sse_stream::Error::Body(cause) if let Some(ours) = cause.downcast_ref() => {
                    ModelError::clone(ours)
                }
                _ => ModelError::transient(format!("the answer is garbled: {error}")),
            })
        });
        events.boxed()
    }
}

/// Goes by the first byte, since servers are careless with `Content-Type`.
pub(super) async fn read(
    mut body: Body,
    mut decoder: impl Decode,
    mut partial: PartialTurn<'_>,
) -> Result<Turn, ModelError> {
    let first = body.first().await?;
    match first.first() {
        Some(b'{') => {
            let json = body.rest(&first).await?;
            decoder.document(&String::from_utf8_lossy(&json), &mut partial)?;
        }
        Some(b'[') => {
            let json = body.rest(&first).await?;
            return Err(failure::from_event(&String::from_utf8_lossy(&json)));
        }
        Some(b'<') => return Err(wrong_format("a web page")),
        _ => read_events(body.events(first), &mut decoder, &mut partial).await?,
    }
    decoder.finish(&mut partial)?;
    partial.into_turn()
}

async fn read_events(
    mut events: BoxStream<'static, Result<Sse, ModelError>>,
    decoder: &mut impl Decode,
    partial: &mut PartialTurn<'_>,
) -> Result<(), ModelError> {
    loop {
        let event = if partial.has_stopped() {
            // The answer is whole, so a broken connection costs only the usage.
            match timeout(TRAILER_WAIT, events.next()).await {
                Ok(Some(Ok(event))) => event,
                _ => return Ok(()),
            }
        } else {
            events.next().await.ok_or_else(cut_short)??
        };
        let data = event.data.as_deref().unwrap_or_default().trim();
        match event.event.as_deref() {
            Some("error") => return Err(failure::from_event(data)),
            Some("ping" | "keepalive") => continue,
            _ if data.is_empty() => continue,
            _ => {}
        }
        if decoder.event(data, partial)? == Flow::Done {
            drain(events);
            return Ok(());
        }
    }
}

/// A connection is reused only if its response was read to the end. The run does not wait for that.
fn drain(mut rest: impl Stream<Item: Send> + Send + Unpin + 'static) {
    if !matches!(rest.next().now_or_never(), Some(None)) {
        tokio::spawn(timeout(DRAIN_WAIT, async move { while rest.next().await.is_some() {} }));
    }
}

fn check_event_size(bytes: usize) -> Result<(), ModelError> {
    if bytes > EVENT_BYTES {
        let message = format!("the provider sent more than {EVENT_BYTES} bytes in one piece");
        return Err(ModelError::permanent(message));
    }
    Ok(())
}

pub(super) fn stalled(idle: Duration) -> ModelError {
    let idle = format_duration(idle);
    ModelError::transient(format!("the provider sent nothing for {idle} (idle_timeout)"))
}
