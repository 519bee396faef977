//! A holder's reads and writes.

use fermata_common::{Error, Reason, Result};
use fermata_proto as pb;

use crate::{
    Store,
    head::{Change, Head},
    records::Stamped,
    rules::{
        commit::{Commit, admit},
        input::checked_key,
        lease,
    },
};

/// The most events in one page.
pub(crate) const PAGE_EVENTS: usize = 1000;

impl Store {
    pub(crate) async fn save(&self, mut commit: Commit) -> Result<()> {
        // The usual commit follows the holder's last one, and needs no read. Anything but success may
        // be the guess's fault, and is decided again on what is stored.
        let guess = self.held_heads.lock().remove(&commit.session);
        if let Some(old) = guess
            && let Ok(Some(head)) = admit(&old.value, &commit, self.host.now())
            && self.store_commit(&old, head, &mut commit).await?
        {
            return Ok(());
        }
        let mut race = self.race(&commit.session);
        loop {
            let old = self.leased_head(&commit.session).await?;
            let Some(head) = admit(&old.value, &commit, self.host.now())? else { return Ok(()) };
            if self.store_commit(&old, head, &mut commit).await? {
                return Ok(());
            }
            race.lost().await?;
        }
    }

    async fn store_commit(
        &self,
        old: &Stamped<Head>,
        head: Head,
        commit: &mut Commit,
    ) -> Result<bool> {
        let mut batch = self.batch();
        if commit.notify {
            batch.put_notices(&head, &commit.events, self.host.now());
        }
        let mut change = Change { head, events: std::mem::take(&mut commit.events) };
        let stored = self.commit(batch, Some(old), &mut change, &old.value.holder).await;
        commit.events = change.events;
        stored
    }

    pub(crate) async fn load(
        &self,
        request: pb::LoadCheckpointRequest,
    ) -> Result<pb::LoadCheckpointResponse> {
        let head = self.records.existing_head(&checked_key(request.session)?).await?.value;
        let max_events = if request.max_events == 0 {
            PAGE_EVENTS
        } else {
            PAGE_EVENTS.min(request.max_events as usize)
        };
        let events = self.records.events(&head, request.after_seq, max_events).await?;
        Ok(pb::LoadCheckpointResponse {
            events,
            lease: Some(head.lease()),
            checkpoint: Some(head.checkpoint),
            holder: head.holder,
        })
    }

    pub(crate) async fn abandon(&self, request: pb::AbandonRunRequest) -> Result<()> {
        let lease = request.lease.ok_or_else(|| Error::missing("lease"))?;
        let error = request.error.ok_or_else(|| Error::missing("error"))?;
        let key = checked_key(lease.session.clone())?;
        let mut race = self.race(&key);
        loop {
            let old = self.leased_head(&key).await?;
            old.value.check_lease(&lease)?;
            let pending = self.records.pending_approvals(&old.value).await?;
            let mut change = lease::abandon(&old.value, &pending, error.clone(), self.host.now());
            if self.commit(self.batch(), Some(&old), &mut change, "").await? {
                return Ok(());
            }
            race.lost().await?;
        }
    }

    async fn leased_head(&self, key: &pb::SessionKey) -> Result<Stamped<Head>> {
        self.records
            .head(key)
            .await?
            .ok_or_else(|| Reason::StaleEpoch.because("the lease is over: the session was deleted"))
    }
}
