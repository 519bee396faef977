//! Streams from a server, opened again where that loses nothing.

use std::cell::Cell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use async_stream::try_stream;
use fermata_proto as pb;
use futures::stream::{LocalBoxStream, StreamExt};
use tonic::{Response, Status, Streaming};

use super::{Fault, Patience, Remote, Runner};
use crate::exit::Exit;

/// A stream that lasted this long was working, even if it had nothing to say.
const STEADY: Duration = Duration::from_secs(5);

pub enum Update<T> {
    Item(T),
    /// The stream broke, and is being opened again. Sent once for each outage.
    Lost,
}

/// Ends only with an error.
type Updates<'a, T> = LocalBoxStream<'a, anyhow::Result<Update<T>>>;

impl<C> Remote<C> {
    /// A stream that cannot be taken up again where it broke.
    pub fn download<'a, T: 'a>(
        &'a self,
        open: impl AsyncFn(C) -> Result<Response<Streaming<T>>, Status> + 'a,
    ) -> LocalBoxStream<'a, anyhow::Result<T>> {
        Box::pin(try_stream! {
            for await item in self.read(open).await? {
                yield item.map_err(|status| self.failure(&status.into()))?;
            }
        })
    }

    fn reopening<'a, T: 'a>(
        &'a self,
        open: impl AsyncFn(C) -> Result<Response<Streaming<T>>, Status> + 'a,
    ) -> Updates<'a, T> {
        Box::pin(try_stream! {
            let mut outage: Option<Patience> = None;
            loop {
                let mut stream = self.read(&open).await?;
                let opened = Instant::now();
                let fault = loop {
                    match stream.message().await {
                        Ok(Some(item)) => {
                            outage = None;
                            yield Update::Item(item);
                        }
                        Ok(None) => break Fault::Broken("it ended the stream".into()),
                        Err(status) => break Fault::from(status),
                    }
                };
                self.channel.take();
                if opened.elapsed() > STEADY {
                    outage = None;
                }
                if fault.may_pass() && outage.is_none() {
                    yield Update::Lost;
                }
                let patience = outage.get_or_insert_with(|| Patience::new(self.timeout));
                if !fault.may_pass() || !patience.wait().await {
                    Err(self.failure(&fault))?;
                }
            }
        })
    }
}

impl Runner {
    /// Each event after `after_seq` once and in order, with deltas between.
    pub fn watch_session(
        &self,
        session_id: String,
        after_seq: u64,
    ) -> Updates<'_, pb::watch_session_response::Response> {
        Box::pin(try_stream! {
            let seen = Cell::new(after_seq);
            let mut updates = self.reopening(async |mut client| {
                let request = pb::WatchSessionRequest {
                    session_id: session_id.clone(),
                    after_seq: seen.get(),
                    follow: true,
                    request_id: String::new(),
                };
                client.watch_session(request).await
            });
            while let Some(update) = updates.next().await {
                match update? {
                    Update::Item(pb::WatchSessionResponse { response: Some(item) }) => {
                        if let pb::watch_session_response::Response::Event(event) = &item {
                            seen.set(event.seq);
                        }
                        yield Update::Item(item);
                    }
                    Update::Item(_) => {}
                    Update::Lost => yield Update::Lost,
                }
            }
        })
    }

    /// The pending approvals, then each change once, also if it happened during an outage.
    pub fn watch_approvals(&self, filter: pb::WatchApprovalsRequest) -> Updates<'_, pb::Approval> {
        use pb::watch_approvals_response::Response::{Approval, CaughtUp};

        Box::pin(try_stream! {
            let mut pending = HashMap::<String, pb::Approval>::new();
            // Pending before the outage, and not heard of since.
            let mut doubtful = Vec::new();
            let mut updates =
                self.reopening(async |mut client| client.watch_approvals(filter.clone()).await);
            while let Some(update) = updates.next().await {
                let mut news = Vec::new();
                match update? {
                    Update::Lost => {
                        doubtful = pending.keys().cloned().collect();
                        yield Update::Lost;
                    }
                    Update::Item(item) => match item.response {
                        Some(Approval(approval)) => {
                            doubtful.retain(|id| *id != approval.id);
                            news.push(approval);
                        }
                        Some(CaughtUp(_)) => {
                            for id in std::mem::take(&mut doubtful) {
                                match self.approval(&id).await {
                                    // Its session was deleted.
                                    Err(error) if Exit::of(&error) == Exit::NotFound => {
                                        pending.remove(&id);
                                    }
                                    found => news.push(found?),
                                }
                            }
                        }
                        None => {}
                    },
                }
                for approval in news {
                    let known = match approval.state() {
                        pb::ApprovalState::Pending => {
                            pending.insert(approval.id.clone(), approval.clone())
                        }
                        _ => pending.remove(&approval.id),
                    };
                    if known.as_ref() != Some(&approval) {
                        yield Update::Item(approval);
                    }
                }
            }
        })
    }
}
