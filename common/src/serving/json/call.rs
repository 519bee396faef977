//! One call: JSON in, a gRPC request to the service, and its answer back as JSON or as events.

use std::{future::poll_fn, pin::Pin};

use axum::{
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::{Buf, BytesMut};
use http::{HeaderMap, HeaderValue, header::CONTENT_TYPE};
use http_body::Body as _;
use prost::Message;
use prost_reflect::{DynamicMessage, MessageDescriptor, MethodDescriptor, Value};
use tonic::{Code, Status, service::Routes};
use tower::ServiceExt;

use super::{Refusal, event_stream, read_body};
use crate::{Error, proto_json};

/// Before each gRPC message: a flag, and its length.
const PREFIX_BYTES: usize = 5;

pub async fn call(
    grpc: Routes,
    method: &MethodDescriptor,
    request: Request,
) -> Result<Response, Refusal> {
    let (mut head, body) = request.into_parts();
    let json = read_body(body).await?;
    let mut message =
        proto_json::parse(method.input(), if json.is_empty() { b"{}" } else { &json })?;
    resume(&mut message, &head.headers)?;
    let mut framed = [&[0][..], &(message.encoded_len() as u32).to_be_bytes()].concat();
    message.encode_raw(&mut framed);
    drop((json, message));

    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    let Ok(response) = grpc.oneshot(Request::from_parts(head, Body::from(framed))).await;
    let (head, body) = response.into_parts();
    check(&head.headers)?;
    let mut replies = Replies { body, unread: BytesMut::new(), descriptor: method.output() };
    if method.is_server_streaming() {
        return Ok(events(replies));
    }
    let mut json = Vec::new();
    while let Some(reply) = replies.next().await? {
        proto_json::print(&reply, &mut json)?;
    }
    Ok(([(CONTENT_TYPE, "application/json")], json).into_response())
}

/// A client that comes back to a stream says which event it had last.
fn resume(request: &mut DynamicMessage, headers: &HeaderMap) -> Result<(), Error> {
    let Some(last) = headers.get("last-event-id").filter(|id| !id.is_empty()) else {
        return Ok(());
    };
    if request.get_field_by_name("after_seq").is_some() {
        let seq = last.to_str().ok().and_then(|seq| seq.parse().ok());
        let seq = seq.ok_or_else(|| Error::invalid("Last-Event-ID must be an event's seq"))?;
        request.set_field_by_name("after_seq", Value::U64(seq));
    }
    Ok(())
}

fn check(headers: &HeaderMap) -> Result<(), Refusal> {
    match Status::from_header_map(headers) {
        Some(status) if status.code() != Code::Ok => Err(status.into()),
        _ => Ok(()),
    }
}

struct Replies {
    body: tonic::body::Body,
    unread: BytesMut,
    descriptor: MessageDescriptor,
}

impl Replies {
    async fn next(&mut self) -> Result<Option<DynamicMessage>, Refusal> {
        loop {
            if let Some([_, length @ ..]) = self.unread.first_chunk::<PREFIX_BYTES>()
                && let length = u32::from_be_bytes(*length) as usize
                && self.unread.len() >= PREFIX_BYTES + length
            {
                self.unread.advance(PREFIX_BYTES);
                let message =
                    DynamicMessage::decode(self.descriptor.clone(), self.unread.split_to(length));
                if self.unread.is_empty() {
                    // Or an idle stream would keep the buffer of its largest message.
                    self.unread = BytesMut::new();
                }
                return Ok(Some(message.map_err(|error| Status::internal(error.to_string()))?));
            }
            let frame = poll_fn(|context| Pin::new(&mut self.body).poll_frame(context)).await;
            let Some(frame) = frame.transpose()? else { return Ok(None) };
            match frame.into_data() {
                Ok(data) => self.unread.extend_from_slice(&data),
                Err(trailers) => trailers.trailers_ref().map_or(Ok(()), check)?,
            }
        }
    }
}

/// A failure is the last event, since the status has been sent by then.
fn events(mut replies: Replies) -> Response {
    event_stream(async_stream::stream! {
        loop {
            match replies.next().await.and_then(|reply| Ok(reply.map(event).transpose()?)) {
                Ok(Some(event)) => yield event,
                Ok(None) => break,
                Err(refusal) => {
                    yield format!("event: error\ndata: {}\n\n", refusal.body()).into_bytes();
                    break;
                }
            }
        }
    })
}

fn event(reply: DynamicMessage) -> Result<Vec<u8>, Error> {
    let event = reply.get_field_by_name("event");
    let seq =
        event.as_ref().and_then(|event| event.as_message()?.get_field_by_name("seq")?.as_u64());
    let id = seq.filter(|seq| *seq > 0).map(|seq| format!("id: {seq}\n"));
    let mut text = format!("{}data: ", id.unwrap_or_default()).into_bytes();
    proto_json::print(&reply, &mut text)?;
    text.extend(b"\n\n");
    Ok(text)
}
