//! Moves what a restore has staged into place, or removes it. Each write takes its records off the
//! stage, so the work resumes after a crash, and several stores may share it.

use fermata_common::Result;
use fermata_proto as pb;

use crate::{
    admin::garbage,
    engine::{Key, Record, Stamp, Written},
    records::{
        Batch, Head, Writer,
        keys::{self, Path, Stage},
        open,
    },
};

const RECORDS_PER_WRITE: usize = 500;
const BYTES_PER_WRITE: usize = 4 << 20;

/// Ends early if the marker no longer has the stamp `marker`: another store has finished.
pub(super) async fn empty_stages(writer: &Writer, marker: Stamp, publish: bool) -> Result<()> {
    for stage in [Stage::BeforeHeads, Stage::Heads, Stage::WithHeads, Stage::AfterHeads] {
        loop {
            let page = writer
                .records
                .engine
                .scan(keys::staged(stage).scan(None, RECORDS_PER_WRITE))
                .await?;
            if page.is_empty() {
                break;
            }
            let mut batch = writer.batch();
            batch.guard(&keys::restore(), Some(marker));
            for (key, record) in page {
                unstage(writer, &mut batch, stage, (key, record), marker, publish).await?;
                if batch.bytes >= BYTES_PER_WRITE {
                    break;
                }
            }
            if writer.write(batch).await? == Written::Conflict {
                let now = writer.records.engine.get(&keys::restore().0).await?;
                if now.is_none_or(|record| record.stamp != marker) {
                    return Ok(());
                }
            }
        }
    }
    Ok(())
}

async fn unstage(
    writer: &Writer,
    batch: &mut Batch,
    stage: Stage,
    (key, record): (Key, Record),
    marker: Stamp,
    publish: bool,
) -> Result<()> {
    match (stage, publish) {
        (Stage::Heads, true) => publish_head(writer, batch, &open(&key, &record)?).await?,
        (Stage::Heads, false) => {
            if let Ok(head) = open::<Head>(&key, &record) {
                garbage::purge(
                    writer,
                    &head.key.tenant,
                    &head.incarnation,
                    &keys::restore(),
                    marker,
                )
                .await?;
            }
        }
        (Stage::BeforeHeads | Stage::AfterHeads, true) => {
            let place = Path(key[keys::staged(stage).0.len()..].to_vec());
            batch.put_encoded(place, open(&key, &record)?);
        }
        (Stage::WithHeads, _) | (_, false) => {}
    }
    let path = Path(key);
    batch.guard(&path, Some(record.stamp));
    batch.delete(path);
    Ok(())
}

/// A session appears at once with its pending approvals, so each that is listed can be decided.
async fn publish_head(writer: &Writer, batch: &mut Batch, head: &Head) -> Result<()> {
    for id in head.pending_approval_ids() {
        let staged = keys::staged(Stage::WithHeads).text(&head.key.tenant).text(&id);
        if let Some(approval) = writer.records.get::<pb::Approval>(&staged).await? {
            batch.put_approval(head, &approval.value);
        }
    }
    batch.put_head(None, head);
    Ok(())
}
