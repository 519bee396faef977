//! Changes to approvals, for every watcher on this runner and for the webhook.

use std::sync::Arc;

use fermata_proto as pb;
use fermata_session::{Seq, SessionKey, event::approval_in};
use futures::{StreamExt, stream};
use prost::Message;
use tokio::sync::{Notify, broadcast, mpsc};
use tokio_stream::wrappers::ReceiverStream;

use crate::store::Reader;

const BACKLOG: usize = 4096;
/// Larger approvals are not queued for watchers, who read them from the store.
const QUEUED_APPROVAL_BYTES: usize = 8 * 1024;
const PARALLEL_FETCHES: usize = 16;

#[derive(Clone)]
pub enum News {
    Changed(Arc<pb::Approval>),
    Large {
        tenant: String,
        id: String,
    },
    /// News may have been lost.
    Gap,
}

pub struct ApprovalNews {
    news: broadcast::Sender<News>,
    to_fetch: mpsc::Sender<(SessionKey, Vec<u64>)>,
    /// Wakes the webhook.
    pub requested: Notify,
}

impl ApprovalNews {
    /// Also gives the task that reads what [`Self::fetch_later`] names, and publishes it in order.
    pub fn new(store: Reader) -> (Arc<Self>, impl Future<Output = ()>) {
        let (to_fetch, wanted) = mpsc::channel::<(SessionKey, Vec<u64>)>(BACKLOG);
        let news = broadcast::Sender::new(BACKLOG);
        let this = Arc::new(Self { news, to_fetch, requested: Notify::new() });
        let mut fetched = ReceiverStream::new(wanted)
            .flat_map(|(session, seqs)| stream::iter(seqs).map(move |seq| (session.clone(), seq)))
            .map(move |(session, seq)| {
                let store = store.clone();
                async move { store.event(&session, Seq(seq)).await }
            })
            .buffered(PARALLEL_FETCHES)
            .boxed();
        (this.clone(), async move {
            while let Some(event) = fetched.next().await {
                match event {
                    Ok(event) => this.publish_events(event.as_slice()),
                    Err(_) => this.report_gap(),
                }
            }
        })
    }

    pub(super) fn subscribe(&self) -> broadcast::Receiver<News> {
        self.news.subscribe()
    }

    pub fn publish_events(&self, events: &[pb::Event]) {
        events.iter().filter_map(approval_in).for_each(|approval| self.publish(approval));
    }

    pub fn publish(&self, approval: &pb::Approval) {
        if approval.state() == pb::ApprovalState::Pending && approval.decisions.is_empty() {
            self.requested.notify_one();
        }
        if self.news.receiver_count() > 0 {
            _ = self.news.send(match approval.encoded_len() <= QUEUED_APPROVAL_BYTES {
                true => News::Changed(Arc::new(approval.clone())),
                false => News::Large { tenant: approval.tenant.clone(), id: approval.id.clone() },
            });
        }
    }

    pub(super) fn fetch_later(&self, session: &SessionKey, seqs: Vec<u64>) {
        let wanted = !seqs.is_empty() && self.news.receiver_count() > 0;
        if wanted && self.to_fetch.try_send((session.clone(), seqs)).is_err() {
            self.report_gap();
        }
    }

    pub fn report_gap(&self) {
        _ = self.news.send(News::Gap);
    }
}
