//! A holder's reads and writes.

use fermata_common::{Error, Reason, Result};
use fermata_proto as pb;
use fermata_session::{Lease, SessionKey};

use super::{
    Committer,
    rules::{
        commit::{Commit, admit},
        lease,
    },
};
use crate::records::{Change, Head, PAGE_EVENTS, Records, Stamped, format};

pub async fn save(committer: &Committer, mut commit: Commit) -> Result<()> {
    format::allow(&committer.writer, commit.level).await?;
    // The usual commit follows the holder's last one, and needs no read. Anything but success may
    // be the guess's fault, and is decided again on what is stored.
    let guess = committer.take_cached_head(&commit.lease.session);
    if let Some(old) = guess
        && let Ok(Some(head)) = admit(&old.value, &commit, committer.writer.now())
        && store_commit(committer, &old, head, &mut commit).await?
    {
        return Ok(());
    }
    let mut race = committer.race(&commit.lease.session);
    loop {
        let old = leased_head(committer, &commit.lease.session).await?;
        let Some(head) = admit(&old.value, &commit, committer.writer.now())? else { return Ok(()) };
        if store_commit(committer, &old, head, &mut commit).await? {
            return Ok(());
        }
        race.lost().await?;
    }
}

async fn store_commit(
    committer: &Committer,
    old: &Stamped<Head>,
    head: Head,
    commit: &mut Commit,
) -> Result<bool> {
    let mut batch = committer.writer.batch();
    if commit.notify {
        batch.put_notices(&head, &commit.events, committer.writer.now());
    }
    let mut change = Change { head, events: std::mem::take(&mut commit.events) };
    let holder = old.value.holder.as_deref();
    let stored =
        committer.commit_starting(batch, Some(old), &mut change, holder, &commit.children).await;
    commit.events = change.events;
    stored
}

pub async fn load(
    records: &Records,
    request: pb::LoadCheckpointRequest,
) -> Result<pb::LoadCheckpointResponse> {
    let head = records.existing_head(&request.session.try_into()?).await?.value;
    let max_events = if request.max_events == 0 {
        PAGE_EVENTS
    } else {
        PAGE_EVENTS.min(request.max_events as usize)
    };
    let events = records.events(&head, request.after_seq, max_events).await?;
    Ok(pb::LoadCheckpointResponse {
        events,
        lease: Some((&head.lease()).into()),
        checkpoint: Some(head.state.as_ref().into()),
        holder: head.holder.unwrap_or_default(),
        labels: head.labels,
    })
}

pub async fn abandon(committer: &Committer, request: pb::AbandonRunRequest) -> Result<()> {
    let lease = Lease::try_from(request.lease)?;
    let error = request.error.ok_or_else(|| Error::missing("error"))?;
    let mut race = committer.race(&lease.session);
    loop {
        let old = leased_head(committer, &lease.session).await?;
        old.value.check_lease(&lease)?;
        let pending = committer.records.pending_approvals(&old.value).await?;
        let mut change =
            lease::abandon(&old.value, &pending, error.clone().into(), committer.writer.now())?;
        if committer.commit(committer.writer.batch(), Some(&old), &mut change, None).await? {
            return Ok(());
        }
        race.lost().await?;
    }
}

async fn leased_head(committer: &Committer, key: &SessionKey) -> Result<Stamped<Head>> {
    committer
        .records
        .head(key)
        .await?
        .ok_or_else(|| Reason::StaleEpoch.because("the lease is over: the session was deleted"))
}
