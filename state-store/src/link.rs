//! One runner's link: its heartbeats in, its leases and hints out.

use fermata_common::{Error, Reason, Result, limits};
use fermata_proto as pb;
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, Fuse, FusedFuture},
    stream::BoxStream,
};

use crate::{
    Store,
    engine::Written,
    hints::resync,
    keys,
    records::{open, skip_damaged},
};

/// Marks the link as closed when the stream is dropped, however that comes about.
struct Presence {
    store: Store,
    heartbeat: pb::Heartbeat,
    /// The latest heartbeat could not be stored.
    failed: bool,
}

impl Presence {
    fn note(&mut self, answer: &pb::HeartbeatAnswer) {
        self.failed = !answer.failure.is_empty();
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.store.switchboard.disconnect(&self.heartbeat);
        // A live runner leaves a store that fails it, so this is no sign of death.
        if self.failed {
            self.store.switchboard.forget_closed(|runner_id| runner_id != self.heartbeat.runner_id);
        }
    }
}

impl Store {
    pub(crate) fn open_link(
        &self,
        mut requests: BoxStream<'static, pb::LinkRequest>,
    ) -> BoxStream<'static, Result<pb::LinkResponse>> {
        let store = self.clone();
        Box::pin(async_stream::try_stream! {
            let heartbeat = checked(requests.next().await.and_then(|first| first.heartbeat))?;
            let mut inbox = store.switchboard.connect(&heartbeat);
            let mut presence = Presence { store: store.clone(), heartbeat: heartbeat.clone(), failed: false };
            // If this runner's last store died, it may have taken others' hints with it.
            if heartbeat.link_number > 1 {
                store.switchboard.send(pb::Hint { from: heartbeat.runner_id.clone(), ..resync() });
            }
            // Hints go on flowing while a heartbeat is being stored.
            let mut beating: Fuse<BoxFuture<pb::HeartbeatAnswer>> = store.answer(&heartbeat).boxed().fuse();
            loop {
                let response = tokio::select! {
                    biased;
                    () = store.stopping.cancelled() => break,
                    answer = &mut beating => {
                        presence.note(&answer);
                        pb::LinkResponse { answer: Some(answer), hints: Vec::new() }
                    }
                    request = requests.next() => {
                        let Some(request) = request else { break };
                        if request.heartbeat.is_some() && beating.is_terminated() {
                            beating = store.answer(&heartbeat).boxed().fuse();
                        }
                        for hint in request.hints {
                            store.switchboard.send(pb::Hint { from: heartbeat.runner_id.clone(), ..hint });
                        }
                        continue;
                    }
                    hints = inbox.next() => {
                        if hints.is_empty() {
                            break;
                        }
                        pb::LinkResponse { answer: None, hints }
                    }
                };
                yield response;
            }
        })
    }

    async fn answer(&self, heartbeat: &pb::Heartbeat) -> pb::HeartbeatAnswer {
        match self.store_heartbeat(heartbeat).await {
            Ok(leases) => pb::HeartbeatAnswer { failure: String::new(), leases },
            Err(error) => pb::HeartbeatAnswer { failure: error.message, leases: Vec::new() },
        }
    }

    /// Gives the runner's record a new stamp, which is the sign of life that every store looks for.
    async fn store_heartbeat(&self, heartbeat: &pb::Heartbeat) -> Result<Vec<pb::HeldLease>> {
        let path = keys::runners().text(&heartbeat.runner_id);
        let old = self.records.engine.get(&path.0).await?;
        let old_link = old
            .as_ref()
            .and_then(|record| open::<pb::Heartbeat>(&path.0, record).ok())
            .map(|old| old.link_number);
        if old_link > Some(heartbeat.link_number) {
            return Err(Reason::Conflict.because("the runner has a newer link"));
        }
        let mut batch = self.batch();
        batch.guard(&path, old.map(|record| record.stamp));
        batch.put(path, heartbeat);
        if self.write(batch).await? == Written::Conflict {
            return Err(Reason::Conflict
                .because("another store wrote the runner's record at the same moment"));
        }
        let held = self.records.all(&keys::leases().text(&heartbeat.runner_id)).await?;
        held.iter()
            .filter_map(|(key, record)| skip_damaged(open(key, record)).transpose())
            .collect()
    }
}

fn checked(heartbeat: Option<pb::Heartbeat>) -> Result<pb::Heartbeat> {
    let heartbeat = heartbeat.ok_or_else(|| Error::missing("a heartbeat in the first message"))?;
    limits::check_id("runner_id", &heartbeat.runner_id)?;
    limits::check_size("seat", heartbeat.seat.len(), 4 * limits::ID_BYTES)?;
    heartbeat.lease_ttl.ok_or_else(|| Error::missing("lease_ttl"))?;
    Ok(heartbeat)
}
