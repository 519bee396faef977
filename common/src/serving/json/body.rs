//! A request's body, and a response's server-sent events.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Body,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures::{Stream, StreamExt};
use tokio::time::timeout;

use crate::{Error, Reason, Result};

/// JSON is larger than protobuf, whose size the service itself limits.
pub const BODY_BYTES: usize = 16 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// A comment this often keeps proxies from closing a stream, and shows its client that it lives.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

pub async fn read_body(body: Body) -> Result<Bytes> {
    read_body_within(body, BODY_BYTES).await
}

pub async fn read_body_within(body: Body, bytes: usize) -> Result<Bytes> {
    timeout(BODY_TIMEOUT, axum::body::to_bytes(body, bytes))
        .await
        .map_err(|_| Error::invalid("the request's body took too long to arrive"))?
        .map_err(|_| {
            Reason::OverLimit.because(format!("the request was cut off, or is over {bytes} bytes"))
        })
}

/// One event, which holds this value.
pub fn data_event(json: &serde_json::Value) -> Vec<u8> {
    format!("data: {json}\n\n").into_bytes()
}

/// Each item is the text of whole events.
pub fn event_stream(events: impl Stream<Item = Vec<u8>> + Send + 'static) -> Response {
    let text = async_stream::stream! {
        let mut events = std::pin::pin!(events);
        let comment = |_| Some(b":\n\n".to_vec());
        while let Some(text) = timeout(KEEP_ALIVE, events.next()).await.unwrap_or_else(comment) {
            yield Ok::<_, Infallible>(text);
        }
    };
    // The second header keeps nginx from holding events back.
    let headers = [("content-type", "text/event-stream"), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(text)).into_response()
}
