//! Many runs' commits over one `SaveCheckpoints` stream.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use fermata_common::{Reason, Result, client::Credentials};
use fermata_proto::{self as pb, state_store_service_client::StateStoreServiceClient};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Status, service::interceptor::InterceptedService, transport::Channel};

pub(super) type Client = StateStoreServiceClient<InterceptedService<Channel, Credentials>>;

/// A message takes no further commit once it holds this much. A larger commit should go by itself.
pub(super) const BATCH_BYTES: usize = 1 << 20;
const QUEUED_COMMITS: usize = 4096;

/// One stream. Dropping it closes the stream.
pub(super) struct Commits {
    queue: mpsc::Sender<Queued>,
    waiters: Arc<Mutex<Waiters>>,
    _reader: AbortOnDropHandle<()>,
}

struct Queued {
    tag: u64,
    bytes: usize,
    commit: pb::SaveCheckpointRequest,
}

#[derive(Default)]
struct Waiters {
    last_tag: u64,
    by_tag: HashMap<u64, oneshot::Sender<pb::CommitResult>>,
    ended: Option<Status>,
}

impl Commits {
    pub fn open(client: Client) -> Self {
        let (queue, queued) = mpsc::channel(QUEUED_COMMITS);
        let waiters = Arc::<Mutex<Waiters>>::default();
        let shared = waiters.clone();
        let reader = tokio::spawn(async move {
            let ended = exchange(client, queued, &shared).await.err();
            let mut waiters = shared.lock();
            waiters.ended = Some(ended.unwrap_or_else(closed));
            waiters.by_tag.clear();
        });
        Self { queue, waiters, _reader: AbortOnDropHandle::new(reader) }
    }

    pub fn is_open(&self) -> bool {
        self.waiters.lock().ended.is_none()
    }

    /// Fails as the unary call would have. `bytes` is the commit's encoded size.
    pub async fn save(
        &self,
        commit: pb::SaveCheckpointRequest,
        bytes: usize,
    ) -> Result<(), Status> {
        // Without a slot the stream is ending, and the reader is about to learn why.
        let slot = self.queue.reserve().await.ok();
        let (answer, result) = oneshot::channel();
        let tag = self.waiters.lock().add(answer)?;
        if let Some(slot) = slot {
            slot.send(Queued { tag, bytes, commit });
        }
        match result.await {
            Ok(result) => Ok(outcome_of(result)?),
            Err(_) => Err(self.waiters.lock().ended.clone().unwrap_or_else(closed)),
        }
    }
}

impl Waiters {
    fn add(&mut self, answer: oneshot::Sender<pb::CommitResult>) -> Result<u64, Status> {
        if let Some(status) = &self.ended {
            return Err(status.clone());
        }
        self.last_tag += 1;
        self.by_tag.insert(self.last_tag, answer);
        Ok(self.last_tag)
    }
}

/// A result that this release cannot read is a reason to try again.
fn outcome_of(result: pb::CommitResult) -> Result<()> {
    if result.stored {
        return Ok(());
    }
    let reason = Reason::from_name(&result.reason).unwrap_or(Reason::StoreUnavailable);
    Err(reason.because(result.message))
}

fn closed() -> Status {
    Status::unavailable("it closed the commit stream")
}

async fn exchange(
    mut client: Client,
    mut queued: mpsc::Receiver<Queued>,
    waiters: &Mutex<Waiters>,
) -> Result<(), Status> {
    // The transport polls the queue itself: no task and no timer stand between a run and the socket.
    let batches = futures::stream::poll_fn(move |context| poll_batch(&mut queued, context));
    let mut responses = client.save_checkpoints(batches).await?.into_inner();
    while let Some(response) = responses.message().await? {
        let mut waiters = waiters.lock();
        for (tag, result) in response.results {
            if let Some(answer) = waiters.by_tag.remove(&tag) {
                // The run may have stopped waiting.
                let _ = answer.send(result);
            }
        }
    }
    Ok(())
}

/// Whatever is waiting, as one message.
fn poll_batch(
    queued: &mut mpsc::Receiver<Queued>,
    context: &mut Context<'_>,
) -> Poll<Option<pb::SaveCheckpointsRequest>> {
    let mut next = ready!(queued.poll_recv(context));
    let (mut commits, mut total) = (BTreeMap::new(), 0);
    while let Some(Queued { tag, bytes, commit }) = next {
        commits.insert(tag, commit);
        total += bytes;
        next = if total < BATCH_BYTES { queued.try_recv().ok() } else { None };
    }
    Poll::Ready((!commits.is_empty()).then_some(pb::SaveCheckpointsRequest { commits }))
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    #[test]
    fn a_result_that_says_nothing_is_no_acknowledgement() {
        assert!(outcome_of(pb::CommitResult::default()).unwrap_err().is_transient());
    }

    #[test]
    fn a_message_takes_what_is_waiting_up_to_its_size() {
        let (queue, mut queued) = mpsc::channel(8);
        for tag in 1..=5 {
            let commit = pb::SaveCheckpointRequest::default();
            assert!(queue.try_send(Queued { tag, bytes: BATCH_BYTES / 3 + 1, commit }).is_ok());
        }
        let mut next = || {
            poll_batch(&mut queued, &mut Context::from_waker(Waker::noop()))
                .map(|batch| batch.map(|batch| batch.commits.into_keys().collect::<Vec<_>>()))
        };
        assert_eq!(next(), Poll::Ready(Some(vec![1, 2, 3])));
        assert_eq!(next(), Poll::Ready(Some(vec![4, 5])));
        assert_eq!(next(), Poll::Pending);
        drop(queue);
        assert_eq!(next(), Poll::Ready(None));
    }
}
