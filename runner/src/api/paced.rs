//! Hands large replies to the transport a slice at a time. Given a whole message, the transport would
//! keep it for as long as a stalled client stays, out of the backlog's reach.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use http_body::{Frame, SizeHint};

use crate::live::{Backlog, Parked, SMALL_BYTES};

/// How long a client may leave a large message unread while others need the room.
const PATIENCE: Duration = Duration::from_secs(2);

pub fn pace(backlog: Backlog, response: Response) -> Response {
    response.map(|body| {
        Body::new(Paced { backlog, state: State::Ready(body, Bytes::new()), largest: 0 })
    })
}

struct Paced {
    backlog: Backlog,
    state: State,
    /// The encoder keeps a buffer of this size.
    largest: usize,
}

/// The body, and the rest of its latest frame.
enum State {
    Ready(Body, Bytes),
    Parked(Parked<(Body, Bytes)>),
    Ended,
}

impl http_body::Body for Paced {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let this = &mut *self;
        if let State::Parked(_) = this.state
            && let State::Parked(parked) = std::mem::replace(&mut this.state, State::Ended)
        {
            let Some((body, rest)) = parked.take() else {
                return Poll::Ready(Some(Err(cut_off())));
            };
            this.state = State::Ready(body, rest);
        }
        let State::Ready(body, rest) = &mut this.state else { return Poll::Ready(None) };
        if rest.is_empty() {
            match ready!(Pin::new(body).poll_frame(context)).transpose()?.map(Frame::into_data) {
                Some(Ok(data)) => *rest = data,
                trailers => return Poll::Ready(trailers.and_then(Result::err).map(Ok)),
            }
        }
        this.largest = this.largest.max(rest.len());
        if this.largest <= SMALL_BYTES {
            return Poll::Ready(Some(Ok(Frame::data(std::mem::take(rest)))));
        }
        // A copy, since a view would keep the whole buffer alive.
        let slice = Bytes::copy_from_slice(&rest.split_to(rest.len().min(SMALL_BYTES)));
        if let State::Ready(body, rest) = std::mem::replace(&mut this.state, State::Ended) {
            this.state = State::Parked(this.backlog.park((body, rest), this.largest, PATIENCE));
        }
        Poll::Ready(Some(Ok(Frame::data(slice))))
    }

    /// So that a whole reply goes out with its length, in one piece.
    fn size_hint(&self) -> SizeHint {
        match &self.state {
            State::Ready(body, rest) if rest.is_empty() => body.size_hint(),
            _ => SizeHint::default(),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(&self.state, State::Ready(body, rest) if rest.is_empty() && body.is_end_stream())
    }
}

/// The stream may be in the middle of a message, where no status can be sent. gRPC clients take this
/// reset for `UNAVAILABLE`, and so open the stream again.
fn cut_off() -> axum::Error {
    tracing::warn!("a stream is cut off: it went unread while others needed its memory");
    axum::Error::new(h2::Error::from(h2::Reason::REFUSED_STREAM))
}
