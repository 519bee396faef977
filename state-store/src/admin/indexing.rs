//! Brings the indexes of `records/index.rs` and `records/trail.rs` up to date for sessions that an
//! older store wrote.

use std::{sync::atomic::Ordering, time::Duration};

use fermata_common::Result;
use futures::{StreamExt, TryStreamExt};

use crate::records::{
    Batch, Head, PAGE_EVENTS, PARALLEL_READS, Writer, format, index,
    keys::{self, Path},
    open, skip_damaged,
    trail::Trail,
};

const TICK: Duration = Duration::from_secs(1);
/// After a pass has failed, as on a full disk.
const RETRY: Duration = Duration::from_secs(10);
const HEADS_PER_WRITE: usize = 32;
const BYTES_PER_WRITE: usize = 1 << 20;

/// At the store's start.
pub async fn check(writer: &Writer) -> Result<()> {
    let heads = skip_damaged(
        writer.records.engine.scan(keys::heads().scan(None, 1)).await.map_err(Into::into),
    )?;
    writer.has_indexed.store(heads.is_some_and(|heads| heads.is_empty()), Ordering::Relaxed);
    Ok(())
}

pub async fn keep_complete(writer: Writer) {
    loop {
        if let Ok(Some(is_final)) = due_pass(&writer).await
            && let Err(error) = complete(&writer, is_final).await
        {
            tracing::warn!(%error, "could not index the sessions; listings scan them meanwhile");
            tokio::time::sleep(RETRY).await;
        }
        tokio::time::sleep(TICK).await;
    }
}

/// Whether a pass is due and, if so, whether it is the last. It is not while an older store could
/// still change a session behind the indexes' back, and until then each start makes one.
async fn due_pass(writer: &Writer) -> Result<Option<bool>> {
    if writer.records.is_indexed().await? {
        return Ok(None);
    }
    let is_final = format::is_raised(writer).await?;
    Ok((is_final || !writer.has_indexed.load(Ordering::Relaxed)).then_some(is_final))
}

async fn complete(writer: &Writer, is_final: bool) -> Result<()> {
    let mut pages = writer.records.walk(&keys::heads()).chunks(HEADS_PER_WRITE);
    while let Some(page) = pages.next().await {
        let page = page.into_iter().collect::<Result<Vec<_>>>()?;
        let heads: Vec<Head> = page.iter().filter_map(|(key, it)| open(key, it).ok()).collect();
        let trails = heads.iter().map(|head| put_trail(writer, head)).collect::<Vec<_>>();
        futures::stream::iter(trails).buffer_unordered(PARALLEL_READS).try_collect::<()>().await?;
        if is_final {
            let mut batch = writer.batch();
            heads.iter().flat_map(index::entries).for_each(|entry| batch.put(entry, &()));
            writer.write(batch).await?;
        }
    }
    writer.has_indexed.store(true, Ordering::Relaxed);
    if is_final { finish(writer).await } else { Ok(()) }
}

/// Writes nothing once the session is deleted.
async fn put_trail(writer: &Writer, head: &Head) -> Result<()> {
    let (records, spare) = (&writer.records, keys::incarnations().session(&head.key));
    let found = skip_damaged(records.get::<String>(&spare).await)?.flatten();
    let Some(found) = found.filter(|it| it.value == head.incarnation) else { return Ok(()) };
    let write = async |mut batch: Batch| {
        batch.guard(&spare, Some(found.stamp));
        if batch.bytes == 0 { Ok(()) } else { writer.write(batch).await.map(drop) }
    };
    let (mut trail, mut batch) = (Trail::default(), writer.batch());
    let mut log = records.log(&head.key.tenant, &head.incarnation, 1, PAGE_EVENTS);
    while let Some(event) = log.try_next().await? {
        if let Some((path, entry)) = trail.entry(head, &event)
            && records.engine.get(&path.0).await?.is_none()
        {
            batch.put_encoded(path, entry);
        }
        if batch.bytes >= BYTES_PER_WRITE {
            write(std::mem::replace(&mut batch, writer.batch())).await?;
        }
    }
    write(batch).await
}

/// A commit beside the pass can leave an entry too many, and never one too few.
async fn finish(writer: &Writer) -> Result<()> {
    for range in [keys::facets(), keys::by_time(), keys::tenant_queues()] {
        let mut entries = writer.records.walk(&range);
        while let Some((key, record)) = entries.try_next().await? {
            let (session, entry) = (index::session_of(&key), Path(key));
            let Some(session) = session else { continue };
            let head = writer.records.readable_head(&session).await?;
            if head.is_none_or(|head| !index::entries(&head).contains(&entry)) {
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
