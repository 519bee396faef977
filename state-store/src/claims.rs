//! Hands runnable sessions to runners that have room.

use fermata_common::{Result, limits};
use fermata_proto as pb;
use futures::future::join_all;

use crate::{
    Store,
    batch::index_entry,
    engine::{Scan, Stamp},
    head::Head,
    keys::{self, Path},
    records::{Stamped, skip_damaged},
    rules::lease,
};

const MOST_PER_CLAIM: usize = 64;

/// An entry of the run queue.
struct Runnable {
    due_millis: u64,
    session: pb::SessionKey,
    path: Path,
    stamp: Stamp,
}

impl Store {
    pub(crate) async fn claim(
        &self,
        request: pb::ClaimSessionsRequest,
    ) -> Result<pb::ClaimSessionsResponse> {
        limits::check_id("runner_id", &request.runner_id)?;
        let limit = MOST_PER_CLAIM.min(request.limit as usize);
        let mut queue = Vec::new();
        for agent in request.agents.iter().map(String::as_str).chain([""]) {
            limits::check_optional_id("an agent's name", agent)?;
            queue.extend(self.due_sessions(agent, limit + 1).await?);
        }
        queue.sort_by_key(|runnable| runnable.due_millis);
        let found = queue.len();
        queue.truncate(limit);

        let heads = join_all(queue.iter().map(|runnable| self.queued_head(runnable))).await;
        let mut heads: Vec<_> =
            heads.into_iter().filter_map(Result::transpose).collect::<Result<_>>()?;
        if let Some(suspect) = heads.iter().position(|head| lease::is_suspect(&head.value)) {
            heads.truncate(suspect.max(1));
        }
        let mut grants = Vec::new();
        for taken in join_all(heads.iter().map(|old| self.take(old, &request.runner_id))).await {
            match taken {
                Ok(grant) => grants.extend(grant),
                Err(error) if grants.is_empty() => return Err(error),
                // The others are leased, and their runner should hear of it.
                Err(_) => {}
            }
        }
        Ok(pb::ClaimSessionsResponse { more: found > grants.len(), grants })
    }

    pub(crate) fn grant_of(&self, head: Head) -> pb::Grant {
        let (lease, suspect) = (Some(head.lease()), lease::is_suspect(&head));
        pb::Grant {
            lease,
            suspect,
            checkpoint: Some(head.checkpoint),
            events: Vec::new(),
            time: Some(self.host.now().into()),
        }
    }

    async fn due_sessions(&self, agent: &str, limit: usize) -> Result<Vec<Runnable>> {
        let queue = keys::runnable(agent);
        let scan = Scan {
            until: queue.clone().number(self.host.now().millis()).end(),
            ..queue.scan(None, limit)
        };
        let entries =
            self.records.engine.scan(scan).await?.into_iter().filter_map(|(key, record)| {
                let mut fields = queue.rest(&key);
                Some(Runnable {
                    due_millis: fields.number()?,
                    session: fields.session()?,
                    path: Path(key),
                    stamp: record.stamp,
                })
            });
        Ok(entries.collect())
    }

    /// The entry's head, unless another runner got there first. An entry whose head is damaged or gone
    /// is removed, or it would block the queue for good.
    async fn queued_head(&self, runnable: &Runnable) -> Result<Option<Stamped<Head>>> {
        match skip_damaged(self.records.head(&runnable.session).await)?.flatten() {
            Some(head) => Ok(index_entry(&head.value)
                .is_some_and(|(path, _)| path == runnable.path)
                .then_some(head)),
            None => {
                self.drop_index_entry(runnable.path.clone(), runnable.stamp).await.map(|()| None)
            }
        }
    }

    pub(crate) async fn drop_index_entry(&self, path: Path, stamp: Stamp) -> Result<()> {
        let mut batch = self.batch();
        batch.guard(&path, Some(stamp));
        batch.delete(path);
        self.write(batch).await.map(drop)
    }

    async fn take(&self, old: &Stamped<Head>, runner_id: &str) -> Result<Option<pb::Grant>> {
        let mut change = lease::grant(&old.value, runner_id, self.host.now());
        let taken = self.commit(self.batch(), Some(old), &mut change, runner_id).await?;
        Ok(taken.then(|| self.grant_of(change.head)))
    }
}
