//! A client's stream for code that knows nothing of transport errors.

use std::task::{Poll, ready};

use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt, future};
use tokio::sync::oneshot;
use tonic::{Status, Streaming};

use super::gate::blame_request;
use crate::{Error, Result};

/// The client's messages up to the first that cannot be read, and what went wrong with that one.
pub fn inbound<T: Send + 'static>(requests: Streaming<T>) -> (BoxStream<'static, T>, Failure) {
    let (report, failure) = oneshot::channel();
    let messages = requests.scan(Some(report), |report, message| {
        let message = message.map_err(|status| report.take().map(|report| report.send(status)));
        future::ready(message.ok())
    });
    (messages.fuse().boxed(), Failure(failure))
}

pub struct Failure(oneshot::Receiver<Status>);

impl Failure {
    /// The status for a handler that gave up before it had a stream, perhaps for want of a message.
    pub fn or(mut self, error: Error) -> Status {
        self.0.try_recv().map_or_else(|_| error.into(), blame_request)
    }

    /// Ends `responses` with the failure, so that the client does not take it for a clean end.
    pub fn ends<U: Send + 'static>(
        self,
        responses: impl Stream<Item = Result<U>> + Send + 'static,
    ) -> BoxStream<'static, Result<U, Status>> {
        let mut failure = self.0.fuse();
        let mut responses = Some(responses.boxed());
        let merged = stream::poll_fn(move |context| {
            let Some(open) = &mut responses else { return Poll::Ready(None) };
            // The responses first: polling them may be what reads the bad request.
            let next = open.poll_next_unpin(context);
            if let Poll::Ready(Some(Ok(response))) = next {
                return Poll::Ready(Some(Ok(response)));
            }
            if let Poll::Ready(Ok(status)) = failure.poll_unpin(context) {
                responses = None;
                return Poll::Ready(Some(Err(blame_request(status))));
            }
            Poll::Ready(ready!(next).map(|result| result.map_err(Status::from)))
        });
        merged.boxed()
    }
}
