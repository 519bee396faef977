//! One runner's link: its heartbeats in, its leases and hints out.

use std::sync::Arc;

use fermata_common::{Error, Reason, Result, limits};
use fermata_proto as pb;
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, Fuse, FusedFuture},
    stream::BoxStream,
};
use tokio_util::sync::CancellationToken;

use crate::{
    engine::Written,
    hints::{Hints, resync},
    records::{Writer, format, keys, open, skip_damaged},
};

/// Marks the link as closed when the stream is dropped, however that comes about.
struct Presence {
    hints: Arc<Hints>,
    heartbeat: pb::Heartbeat,
    /// The latest heartbeat could not be stored.
    failed: bool,
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.hints.disconnect(&self.heartbeat);
        // A live runner leaves a store that fails it, so this is no sign of death.
        if self.failed {
            self.hints.forget_closed(|runner_id| runner_id != self.heartbeat.runner_id);
        }
    }
}

pub fn serve(
    writer: Writer,
    stopping: CancellationToken,
    mut requests: BoxStream<'static, pb::LinkRequest>,
) -> BoxStream<'static, Result<pb::LinkResponse>> {
    Box::pin(async_stream::try_stream! {
        let heartbeat = checked(requests.next().await.and_then(|first| first.heartbeat))?;
        let mut inbox = writer.hints.connect(&heartbeat);
        let mut presence = Presence { hints: writer.hints.clone(), heartbeat: heartbeat.clone(), failed: false };
        // If this runner's last store died, it may have taken others' hints with it.
        if heartbeat.link_number > 1 {
            writer.hints.send(pb::Hint { from: heartbeat.runner_id.clone(), ..resync() });
        }
        // Hints go on flowing while a heartbeat is being stored.
        let mut beating: Fuse<BoxFuture<pb::HeartbeatAnswer>> = answer(&writer, &heartbeat).boxed().fuse();
        loop {
            let response = tokio::select! {
                biased;
                () = stopping.cancelled() => break,
                answer = &mut beating => {
                    presence.failed = !answer.failure.is_empty();
                    pb::LinkResponse { answer: Some(answer), hints: Vec::new() }
                }
                request = requests.next() => {
                    let Some(request) = request else { break };
                    if request.heartbeat.is_some() && beating.is_terminated() {
                        beating = answer(&writer, &heartbeat).boxed().fuse();
                    }
                    for hint in request.hints {
                        writer.hints.send(pb::Hint { from: heartbeat.runner_id.clone(), ..hint });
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

async fn answer(writer: &Writer, heartbeat: &pb::Heartbeat) -> pb::HeartbeatAnswer {
    let answer = async {
        let leases = store_heartbeat(writer, heartbeat).await?;
        let level = format::highest_level(writer).await?.0;
        Ok(pb::HeartbeatAnswer { failure: String::new(), leases, level })
    };
    let failed =
        |error: Error| pb::HeartbeatAnswer { failure: error.message, ..Default::default() };
    answer.await.unwrap_or_else(failed)
}

/// Gives the runner's record a new stamp, which is the sign of life that every store looks for.
async fn store_heartbeat(writer: &Writer, heartbeat: &pb::Heartbeat) -> Result<Vec<pb::HeldLease>> {
    let path = keys::runners().text(&heartbeat.runner_id);
    let old = writer.records.engine.get(&path.0).await?;
    let old_link = old
        .as_ref()
        .and_then(|record| open::<pb::Heartbeat>(&path.0, record).ok())
        .map(|old| old.link_number);
    if old_link > Some(heartbeat.link_number) {
        return Err(Reason::Conflict.because("the runner has a newer link"));
    }
    let mut batch = writer.batch();
    batch.guard(&path, old.map(|record| record.stamp));
    batch.put(path, heartbeat);
    if writer.write(batch).await? == Written::Conflict {
        return Err(
            Reason::Conflict.because("another store wrote the runner's record at the same moment")
        );
    }
    let held = writer.records.all(&keys::leases().text(&heartbeat.runner_id)).await?;
    held.iter().filter_map(|(key, record)| skip_damaged(open(key, record)).transpose()).collect()
}

fn checked(heartbeat: Option<pb::Heartbeat>) -> Result<pb::Heartbeat> {
    let heartbeat = heartbeat.ok_or_else(|| Error::missing("a heartbeat in the first message"))?;
    limits::check_id("runner_id", &heartbeat.runner_id)?;
    limits::check_size("seat", heartbeat.seat.len(), 4 * limits::ID_BYTES)?;
    heartbeat.lease_ttl.ok_or_else(|| Error::missing("lease_ttl"))?;
    Ok(heartbeat)
}
