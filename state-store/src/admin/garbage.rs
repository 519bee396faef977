//! Removes what deleted sessions leave behind, in bounded writes that any store can resume.

use fermata_common::Result;
use fermata_proto::ApprovalState;
use futures::TryStreamExt;

use crate::{
    audit::decisions,
    engine::{Stamp, Written},
    records::{
        Writer,
        keys::{self, Path, Stage},
        open, trail,
    },
};

const RECORDS_PER_WRITE: usize = 500;

pub async fn collect_all(writer: &Writer) -> Result<()> {
    let mut markers = writer.records.walk(&keys::garbage());
    while let Some((marker, record)) = markers.try_next().await? {
        collect(writer, &Path(marker), record.stamp).await?;
    }
    Ok(())
}

pub async fn collect(writer: &Writer, marker: &Path, stamp: Stamp) -> Result<()> {
    let mut fields = keys::garbage().rest(&marker.0);
    if let (Some(session), Some(incarnation)) = (fields.session(), fields.text()) {
        decisions::keep_outcomes(writer, &session.tenant, incarnation).await?;
        purge(writer, &session.tenant, incarnation, marker, stamp).await?;
    }
    writer.records.engine.erase_deleted();
    writer.delete(marker.clone(), stamp).await.map(drop)
}

/// Removes one incarnation's log, approvals and indexes, for as long as the record `marker` has `stamp`.
pub async fn purge(
    writer: &Writer,
    tenant: &str,
    incarnation: &str,
    marker: &Path,
    stamp: Stamp,
) -> Result<()> {
    let approvals = keys::approvals_of_session(tenant, incarnation);
    let log = keys::events(tenant, incarnation);
    for range in [&approvals, &keys::ended_runs(tenant, incarnation), &log] {
        let mut after = None;
        loop {
            let page =
                writer.records.engine.scan(range.scan(after.as_deref(), RECORDS_PER_WRITE)).await?;
            let Some((last, _)) = page.last() else { break };
            after = Some(last.clone());
            let mut batch = writer.batch();
            batch.guard(marker, Some(stamp));
            for (key, record) in page {
                if *range == approvals
                    && let Some(id) = approvals.rest(&key).text()
                {
                    approval_paths(tenant, id).for_each(|path| batch.delete(path));
                }
                if *range == log
                    && let Ok(event) = open(&key, &record)
                    && let Some(run) = trail::run_path(tenant, incarnation, &event)
                {
                    batch.delete(run);
                }
                batch.delete(Path(key));
            }
            if writer.write(batch).await? == Written::Conflict {
                return Ok(());
            }
        }
    }
    Ok(())
}

/// Wherever an approval may be, published or staged by a restore.
fn approval_paths(tenant: &str, id: &str) -> impl Iterator<Item = Path> {
    let states = (1..).map_while(|number| ApprovalState::try_from(number).ok());
    let listed = states.map(|state| keys::approvals_in_state(state).text(tenant).text(id));
    listed
        .chain([keys::approvals(tenant).text(id)])
        .flat_map(|path| [keys::staged(Stage::BeforeHeads).then(&path), path])
}
