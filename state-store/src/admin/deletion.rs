//! Deleting a session. One write removes its head and leaves a garbage marker; the bulk follows.

use fermata_common::{Principal, Reason, Result, Role, Time, digest, limits};
use fermata_proto as pb;
use fermata_session::{SessionKey, tree};
use futures::TryStreamExt;

use super::garbage;
use crate::{
    engine::{Stamp, Written},
    records::{
        Batch, Head, Records, Stamped, index, index_entry,
        keys::{self, Path},
        no_such_session, open, read_token, skip_damaged, token,
    },
    sessions::{Committer, receipts::Ticket},
};

/// A deletion that is ready to be written.
pub struct Removal {
    batch: Batch,
    session: SessionKey,
    /// `None` if damage hides where the log is.
    incarnation: Option<String>,
    /// Zero if the head is damaged.
    events: u64,
    /// Of the head, unless that is damaged.
    stamp: Option<Stamp>,
}

pub async fn delete_session(
    committer: &Committer,
    principal: &Principal,
    request: pb::DeleteSessionRequest,
) -> Result<pb::DeleteSessionResponse> {
    principal.require(&[Role::Operator])?;
    let key = principal.session(&request.session_id)?;
    let origin = pb::Origin {
        tenant: key.tenant.to_string(),
        actor: principal.name.clone(),
        request_id: request.request_id,
        request_digest: digest(key.id.as_bytes()).into_bytes(),
        ..Default::default()
    };
    let ticket = Ticket::new(&origin, "DeleteSession")?;
    let mut race = committer.race(&key);
    loop {
        let found = committer.records.head(&key).await;
        if let Ok(Some(head)) = &found
            && has_parent(&committer.records, &head.value).await?
        {
            tree::require_root(&head.value.state, "is deleted only with its root")?;
        }
        let removal = prepare_removal(committer, &key, found).await;
        // After the read, since a repeat may be refused for what it did the first time.
        if ticket.first_reply(&committer.records).await?.is_some() {
            return Ok(pb::DeleteSessionResponse {});
        }
        let mut removal = removal?;
        let reply = pb::Accepted {
            session_id: key.id.to_string(),
            // No log reaches this far, so a backup that still holds the session omits the receipt.
            last_seq: u64::MAX,
            ..Default::default()
        };
        ticket.record(&mut removal.batch, &reply, committer.writer.now());
        if remove_tree(committer, removal, &principal.name).await? {
            return Ok(pb::DeleteSessionResponse {});
        }
        race.lost().await?;
    }
}

pub async fn list_deletions(
    records: &Records,
    principal: &Principal,
    request: pb::ListDeletionsRequest,
) -> Result<pb::ListDeletionsResponse> {
    principal.require(&[Role::Operator])?;
    let size = limits::page_size(request.page_size)?;
    let range = keys::deletions().text(&principal.tenant);
    let after = read_token(&range, &request.page_token)?;
    let mut records = records.engine.scan(range.scan(after.as_deref(), size + 1)).await?;
    let more = records.len() > size;
    records.truncate(size);
    let deletions =
        records.iter().filter_map(|(key, record)| skip_damaged(open(key, record)).transpose());
    Ok(pb::ListDeletionsResponse {
        deletions: deletions.collect::<Result<_>>()?,
        next_page_token: token(&range, records.pop().filter(|_| more).map(|(key, _)| key)),
    })
}

/// A backup may hold a sub-agent's session without its parent's.
pub async fn has_parent(records: &Records, head: &Head) -> Result<bool> {
    let Some(id) = head.parent_id() else { return Ok(false) };
    Ok(records.engine.get(&keys::heads().text(&head.key.tenant).text(id).0).await?.is_some())
}

async fn prepare_removal(
    committer: &Committer,
    key: &SessionKey,
    found: Result<Option<Stamped<Head>>>,
) -> Result<Removal> {
    match found {
        Ok(Some(head)) => removal_of(committer, head),
        Ok(None) => Err(no_such_session(key)),
        Err(error) if error.reason == Reason::DamagedRecord => {
            removal_of_damaged(committer, key).await
        }
        Err(error) => Err(error),
    }
}

pub fn removal_of(
    committer: &Committer,
    Stamped { value: head, stamp }: Stamped<Head>,
) -> Result<Removal> {
    if head.state.summary() != pb::SessionState::Idle {
        let message = format!("the session {:?} is busy: cancel its run first", head.key.id);
        return Err(Reason::SessionBusy.because(message));
    }
    let mut batch = committer.writer.batch();
    batch.guard(&keys::heads().session(&head.key), Some(stamp));
    if let Some((entry, _)) = index_entry(&head) {
        batch.delete(entry);
    }
    index::entries(&head)
        .into_iter()
        .chain(head.entry_under_parent())
        .for_each(|entry| batch.delete(entry));
    let Head { key: session, incarnation, state, .. } = head;
    Ok(Removal {
        batch,
        session,
        incarnation: Some(incarnation),
        events: state.seq.0,
        stamp: Some(stamp),
    })
}

/// Nothing can run a session whose head is damaged, so it counts as idle.
async fn removal_of_damaged(committer: &Committer, key: &SessionKey) -> Result<Removal> {
    let mut batch = committer.writer.batch();
    let spare = keys::incarnations().session(key);
    let record = committer.records.engine.get(&spare.0).await?;
    batch.guard(&spare, record.as_ref().map(|record| record.stamp));
    let incarnation = record.and_then(|record| open(&spare.0, &record).ok());

    for (index, has_time) in [(keys::leases(), false), (keys::run_queues(), true)] {
        let mut entries = committer.records.walk(&index);
        while let Some((entry, _)) = entries.try_next().await? {
            let mut fields = index.rest(&entry);
            fields.text();
            if has_time {
                fields.number();
            }
            if fields.session().as_ref() == Some(key) {
                batch.delete(Path(entry));
            }
        }
    }
    // Its other entries cannot be named, so the indexes are gone through again.
    batch.delete(keys::indexed());
    // The head may have been deleted and made anew before the spare was read.
    if committer.records.head(key).await.is_ok() {
        return Err(no_such_session(key));
    }
    Ok(Removal { batch, session: key.clone(), incarnation, events: 0, stamp: None })
}

/// Deletes the sessions of its sub-agents first, so that a crash leaves none without its root. False
/// if a session changed meanwhile.
pub async fn remove_tree(committer: &Committer, mut root: Removal, by: &str) -> Result<bool> {
    let index = keys::children(&root.session.tenant, &root.session.id);
    let mut entries = committer.records.walk(&index);
    while let Some((entry, _)) = entries.try_next().await? {
        let key =
            SessionKey::new(&root.session.tenant, index.rest(&entry).text().unwrap_or_default())?;
        let mut child =
            match prepare_removal(committer, &key, committer.records.head(&key).await).await {
                // It was damaged, and deleted by itself.
                Err(error) if error.reason == Reason::SessionNotFound => {
                    root.batch.delete(Path(entry));
                    continue;
                }
                child => child?,
            };
        child.batch.delete(Path(entry));
        if root.stamp.is_some() {
            child.batch.guard(&keys::heads().session(&root.session), root.stamp);
        }
        if !Box::pin(remove_tree(committer, child, by)).await? {
            return Ok(false);
        }
    }
    remove(committer, root, by).await
}

async fn remove(committer: &Committer, removal: Removal, by: &str) -> Result<bool> {
    let Removal { mut batch, session, incarnation, events, .. } = removal;
    let deletion = pb::Deletion {
        tenant: session.tenant.to_string(),
        session_id: session.id.to_string(),
        by: by.to_owned(),
        time: Some(committer.writer.now().into()),
        events,
    };
    batch.delete(keys::heads().session(&session));
    batch.delete(keys::incarnations().session(&session));
    batch.put(path_of(&deletion, batch.stamp), &deletion);
    let marker =
        incarnation.map(|incarnation| keys::garbage().session(&session).text(&incarnation));
    if let Some(marker) = &marker {
        batch.put(marker.clone(), &());
    }
    let stamp = batch.stamp;
    if committer.writer.write(batch).await? == Written::Conflict {
        return Ok(false);
    }

    committer.take_cached_head(&session);
    tracing::info!(tenant = &*session.tenant, session = &*session.id, by, "session deleted");
    let changed = pb::SessionChanged { settled: true, ..Default::default() };
    committer.writer.hints.send(pb::Hint {
        session: Some((&session).into()),
        kind: Some(pb::hint::Kind::Changed(changed)),
        ..Default::default()
    });
    if let Some(marker) = marker
        && let Err(error) = garbage::collect(&committer.writer, &marker, stamp).await
    {
        tracing::warn!(%error, "the deleted session's log will be removed later");
    }
    Ok(true)
}

/// `unique` tells apart deletions within one millisecond.
pub fn path_of(deletion: &pb::Deletion, unique: u64) -> Path {
    let time = Time::from(deletion.time.unwrap_or_default());
    keys::deletions().text(&deletion.tenant).number(time.millis()).text(&format!("{unique:016x}"))
}
