//! Deleting a session. One write removes its head and leaves a garbage marker; the bulk follows.

use fermata_common::{Principal, Reason, Result, Role, Time, digest, limits};
use fermata_proto as pb;
use futures::TryStreamExt;

use crate::{
    Store,
    batch::Batch,
    engine::Written,
    head::Head,
    keys::{self, Path},
    queries::{read_token, token},
    receipts::Ticket,
    records::{Stamped, no_such_session, open, skip_damaged},
    rules::input::checked_key,
};

/// A deletion that is ready to be written.
pub(crate) struct Removal {
    batch: Batch,
    session: pb::SessionKey,
    /// `None` if damage hides where the log is.
    incarnation: Option<String>,
    /// Zero if the head is damaged.
    events: u64,
}

impl Store {
    pub async fn delete_session(
        &self,
        principal: &Principal,
        request: pb::DeleteSessionRequest,
    ) -> Result<pb::DeleteSessionResponse> {
        principal.require(&[Role::Operator])?;
        let tenant = principal.tenant.clone();
        let key = checked_key(Some(pb::SessionKey { tenant, session_id: request.session_id }))?;
        let origin = pb::Origin {
            tenant: key.tenant.clone(),
            actor: principal.name.clone(),
            request_id: request.request_id,
            request_digest: digest(key.session_id.as_bytes()).into_bytes(),
            ..Default::default()
        };
        let ticket = Ticket::new(&origin, "DeleteSession")?;
        let mut race = self.race(&key);
        loop {
            let removal = self.prepare_removal(&key).await;
            // After the read, since a repeat may be refused for what it did the first time.
            if self.first_reply(&ticket).await?.is_some() {
                return Ok(pb::DeleteSessionResponse {});
            }
            let mut removal = removal?;
            let reply = pb::Accepted {
                session_id: key.session_id.clone(),
                // No log reaches this far, so a backup that still holds the session omits the receipt.
                last_seq: u64::MAX,
                ..Default::default()
            };
            ticket.record(&mut removal.batch, &reply, self.host.now());
            if self.remove(removal, &principal.name).await? {
                return Ok(pb::DeleteSessionResponse {});
            }
            race.lost().await?;
        }
    }

    pub async fn list_deletions(
        &self,
        principal: &Principal,
        request: pb::ListDeletionsRequest,
    ) -> Result<pb::ListDeletionsResponse> {
        principal.require(&[Role::Operator])?;
        let size = limits::page_size(request.page_size)?;
        let range = keys::deletions().text(&principal.tenant);
        let after = read_token(&range, &request.page_token)?;
        let mut records = self.records.engine.scan(range.scan(after.as_deref(), size + 1)).await?;
        let more = records.len() > size;
        records.truncate(size);
        let deletions =
            records.iter().filter_map(|(key, record)| skip_damaged(open(key, record)).transpose());
        Ok(pb::ListDeletionsResponse {
            deletions: deletions.collect::<Result<_>>()?,
            next_page_token: token(&range, records.pop().filter(|_| more).map(|(key, _)| key)),
        })
    }

    async fn prepare_removal(&self, key: &pb::SessionKey) -> Result<Removal> {
        match self.records.head(key).await {
            Ok(Some(head)) => self.removal_of(head),
            Ok(None) => Err(no_such_session(key)),
            Err(error) if error.reason == Reason::DamagedRecord => {
                self.removal_of_damaged(key).await
            }
            Err(error) => Err(error),
        }
    }

    pub(crate) fn removal_of(
        &self,
        Stamped { value: head, stamp }: Stamped<Head>,
    ) -> Result<Removal> {
        if head.state() != pb::SessionState::Idle {
            let message =
                format!("the session {:?} is busy: cancel its run first", head.key.session_id);
            return Err(Reason::SessionBusy.because(message));
        }
        let mut batch = self.batch();
        batch.guard(&keys::heads().session(&head.key), Some(stamp));
        if let Some((entry, _)) = crate::batch::index_entry(&head) {
            batch.delete(entry);
        }
        let Head { key: session, incarnation, checkpoint, .. } = head;
        Ok(Removal { batch, session, incarnation: Some(incarnation), events: checkpoint.seq })
    }

    /// Nothing can run a session whose head is damaged, so it counts as idle.
    async fn removal_of_damaged(&self, key: &pb::SessionKey) -> Result<Removal> {
        let mut batch = self.batch();
        let spare = keys::incarnations().session(key);
        let record = self.records.engine.get(&spare.0).await?;
        batch.guard(&spare, record.as_ref().map(|record| record.stamp));
        let incarnation = record.and_then(|record| open(&spare.0, &record).ok());

        for (index, has_time) in [(keys::leases(), false), (keys::run_queues(), true)] {
            let mut entries = self.records.walk(&index);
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
        // The head may have been deleted and made anew before the spare was read.
        if self.records.head(key).await.is_ok() {
            return Err(no_such_session(key));
        }
        Ok(Removal { batch, session: key.clone(), incarnation, events: 0 })
    }

    /// False if the session changed meanwhile.
    pub(crate) async fn remove(&self, removal: Removal, by: &str) -> Result<bool> {
        let Removal { mut batch, session, incarnation, events } = removal;
        let deletion = pb::Deletion {
            tenant: session.tenant.clone(),
            session_id: session.session_id.clone(),
            by: by.to_owned(),
            time: Some(self.host.now().into()),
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
        if self.write(batch).await? == Written::Conflict {
            return Ok(false);
        }

        self.held_heads.lock().remove(&session);
        tracing::info!(
            tenant = session.tenant,
            session = session.session_id,
            by,
            "session deleted"
        );
        let changed = pb::SessionChanged { settled: true, ..Default::default() };
        self.switchboard.send(pb::Hint {
            session: Some(session),
            kind: Some(pb::hint::Kind::Changed(changed)),
            ..Default::default()
        });
        if let Some(marker) = marker
            && let Err(error) = self.collect(&marker, stamp).await
        {
            tracing::warn!(%error, "the deleted session's log will be removed later");
        }
        Ok(true)
    }
}

/// `unique` tells apart deletions within one millisecond.
pub(crate) fn path_of(deletion: &pb::Deletion, unique: u64) -> Path {
    let time = Time::from(deletion.time.unwrap_or_default());
    keys::deletions().text(&deletion.tenant).number(time.millis()).text(&format!("{unique:016x}"))
}
