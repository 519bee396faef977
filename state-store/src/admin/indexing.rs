//! Brings the indexes of `records/index.rs` up to date for sessions that an older store wrote.

use std::time::Duration;

use fermata_common::Result;
use futures::{StreamExt, TryStreamExt};

use crate::records::{
    Head, Writer, format, index,
    keys::{self, Path},
    open, skip_damaged,
};

const TICK: Duration = Duration::from_secs(1);
/// After a pass has failed, as on a full disk.
const RETRY: Duration = Duration::from_secs(10);
const HEADS_PER_WRITE: usize = 32;

pub async fn keep_complete(writer: Writer) {
    loop {
        tokio::time::sleep(TICK).await;
        if is_due(&writer).await == Ok(true)
            && let Err(error) = complete(&writer).await
        {
            tracing::warn!(%error, "could not index the sessions; listings scan them meanwhile");
            tokio::time::sleep(RETRY).await;
        }
    }
}

/// Not while an older store could still change a session behind the indexes' back.
async fn is_due(writer: &Writer) -> Result<bool> {
    Ok(writer.records.engine.get(&keys::indexed().0).await?.is_none()
        && format::is_raised(writer).await?)
}

/// A commit beside this can leave an entry too many, and never one too few.
async fn complete(writer: &Writer) -> Result<()> {
    let mut pages = writer.records.walk(&keys::heads()).chunks(HEADS_PER_WRITE);
    while let Some(heads) = pages.next().await {
        let mut batch = writer.batch();
        for head in heads {
            let (key, record) = head?;
            let entries = open::<Head>(&key, &record).map(|head| index::entries(&head));
            entries.into_iter().flatten().for_each(|entry| batch.put(entry, &()));
        }
        writer.write(batch).await?;
    }
    for range in [keys::facets(), keys::by_time(), keys::tenant_queues()] {
        let mut entries = writer.records.walk(&range);
        while let Some((key, record)) = entries.try_next().await? {
            let (session, entry) = (index::session_of(&key), Path(key));
            let Some(session) = session else { continue };
            let head = skip_damaged(writer.records.head(&session).await)?.flatten();
            if head.is_none_or(|head| !index::entries(&head.value).contains(&entry)) {
                // If a commit has put it again since, its stamp has changed.
                writer.delete(entry, record.stamp).await?;
            }
        }
    }
    let mut batch = writer.batch();
    batch.put(keys::indexed(), &());
    writer.write(batch).await?;
    tracing::info!("the sessions are indexed");
    Ok(())
}
