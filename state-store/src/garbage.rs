//! Removes what deleted sessions leave behind, in bounded writes that any store can resume.

use fermata_common::Result;
use fermata_proto::{self as pb, ApprovalState};
use futures::TryStreamExt;

use crate::{
    Store,
    engine::{Stamp, Written},
    keys::{self, Path, Stage},
    records::Records,
};

const RECORDS_PER_WRITE: usize = 500;

impl Store {
    pub(crate) async fn collect_garbage(&self) -> Result<()> {
        let mut markers = self.records.walk(&keys::garbage());
        while let Some((marker, record)) = markers.try_next().await? {
            self.collect(&Path(marker), record.stamp).await?;
        }
        Ok(())
    }

    pub(crate) async fn collect(&self, marker: &Path, stamp: Stamp) -> Result<()> {
        let mut fields = keys::garbage().rest(&marker.0);
        if let (Some(session), Some(incarnation)) = (fields.session(), fields.text()) {
            self.purge(&session.tenant, incarnation, marker, stamp).await?;
        }
        self.drop_index_entry(marker.clone(), stamp).await
    }

    /// Removes one incarnation's log, approvals and indexes, for as long as `warrant` has `stamp`.
    pub(crate) async fn purge(
        &self,
        tenant: &str,
        incarnation: &str,
        warrant: &Path,
        stamp: Stamp,
    ) -> Result<()> {
        let approvals = keys::approvals_of_session(tenant, incarnation);
        for range in
            [&approvals, &keys::ended_runs(tenant, incarnation), &keys::events(tenant, incarnation)]
        {
            let mut after = None;
            loop {
                let page = self
                    .records
                    .engine
                    .scan(range.scan(after.as_deref(), RECORDS_PER_WRITE))
                    .await?;
                let Some((last, _)) = page.last() else { break };
                after = Some(last.clone());
                let mut batch = self.batch();
                batch.guard(warrant, Some(stamp));
                for (key, _) in page {
                    if *range == approvals
                        && let Some(id) = approvals.rest(&key).text()
                    {
                        approval_paths(tenant, id).for_each(|path| batch.delete(path));
                    }
                    batch.delete(Path(key));
                }
                if self.write(batch).await? == Written::Conflict {
                    return Ok(());
                }
            }
        }
        Ok(())
    }
}

/// Wherever an approval may be, published or staged by a restore.
fn approval_paths(tenant: &str, id: &str) -> impl Iterator<Item = Path> {
    let states = (1..).map_while(|number| ApprovalState::try_from(number).ok());
    let listed = states.map(|state| keys::approvals_in_state(state).text(tenant).text(id));
    listed
        .chain([keys::approvals(tenant).text(id)])
        .flat_map(|path| [keys::staged(Stage::BeforeHeads).then(&path), path])
}

/// Deleted sessions whose approvals may still be stored. Usually there are none.
pub(crate) struct Remains(Vec<(pb::SessionKey, String)>);

impl Records {
    /// `within` is `keys::garbage()`, narrowed to a tenant or a session.
    pub async fn remains(&self, within: &Path) -> Result<Remains> {
        let markers = self.all(within).await?;
        let sessions = markers.iter().filter_map(|(key, _)| {
            let mut fields = keys::garbage().rest(key);
            Some((fields.session()?, fields.text()?.to_owned()))
        });
        Ok(Remains(sessions.collect()))
    }

    pub async fn is_among(&self, remains: &Remains, approval: &pb::Approval) -> Result<bool> {
        for (session, incarnation) in &remains.0 {
            if session.session_id != approval.session_id {
                continue;
            }
            // A new session may have the old one's id. Its approvals are not in the old index.
            let entry = keys::approvals_of_session(&session.tenant, incarnation).text(&approval.id);
            if self.engine.get(&entry.0).await?.is_some()
                || self.approval(&session.tenant, &approval.id).await?.is_none()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
