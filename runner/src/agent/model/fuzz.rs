//! Fuzzes the providers' streams.

use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;

use super::{api::Api, client::read_answer, stream::Body};

/// Reads a response body as each API's. Where the network cuts it must not change the turn.
pub async fn stream(body: &[u8]) {
    for api in [Api::Chat, Api::Anthropic, Api::Responses] {
        let read = async |piece: usize| {
            let chunks: Vec<_> = body.chunks(piece).map(Bytes::copy_from_slice).collect();
            let chunks = futures::stream::iter(chunks).map(Ok).boxed();
            read_answer(api, Body { chunks, idle: Duration::from_secs(60) }, &|_, _| ()).await.ok()
        };
        assert_eq!(read(usize::MAX).await, read(1 + body.len() % 61).await, "{api:?}");
    }
}
