//! Finds the sessions that wait for a runner's workers.

use std::time::Duration;

use fermata_common::{Result, Time, limits};
use fermata_proto as pb;
use fermata_session::SessionKey;

use crate::records::{
    Head, Stamped, Writer, index,
    keys::{self, Path},
    skip_damaged,
};

const QUEUES_PER_CLAIM: usize = 64;
/// How far into one queue a claim looks.
const ENTRIES_PER_QUEUE: usize = 128;
/// After this, a session goes to a runner with any worker of its agent. A new version of the agent
/// may want another tool, and only a runner can tell.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(5);

/// At most `limit` heads, each queue's oldest first.
pub async fn waiting_heads(
    writer: &Writer,
    queues: &[pb::WorkerQueue],
    limit: usize,
) -> Result<Vec<Stamped<Head>>> {
    limits::check_count("worker queues", queues.len(), QUEUES_PER_CLAIM)?;
    let mut heads = Vec::new();
    for queue in queues {
        limits::check_id("tenant", &queue.tenant)?;
        limits::check_id("agent", &queue.agent)?;
        let range = keys::worker_queue(&queue.tenant, &queue.agent);
        let enough = limit.min(heads.len() + queue.limit as usize);
        for (key, record) in writer.records.engine.scan(range.scan(None, ENTRIES_PER_QUEUE)).await?
        {
            if heads.len() >= enough {
                break;
            }
            let Some(session) = wanted(range.rest(&key), queue, writer.now()) else { continue };
            let (head, entry) = (skip_damaged(writer.records.head(&session).await)?, Path(key));
            let lies_here = |head: &Stamped<Head>| {
                index::worker_queue(&head.value).is_some_and(|it| it.text(&session.id) == entry)
            };
            match head.flatten().filter(lies_here) {
                Some(head) => heads.push(head),
                // Left behind, it would block the queue for good.
                None => _ = writer.delete(entry, record.stamp).await?,
            }
        }
    }
    Ok(heads)
}

fn wanted(mut entry: keys::Fields, queue: &pb::WorkerQueue, now: Time) -> Option<SessionKey> {
    let (since, tool) = (Time::from_millis(entry.number()?), entry.text()?);
    let is_wanted = queue.tools.iter().any(|it| it == tool) || now.since(since) >= LOOK_AGAIN_AFTER;
    SessionKey::new(&queue.tenant, entry.text().filter(|_| is_wanted)?).ok()
}
