//! Reads of records.

use std::sync::Arc;

use fermata_common::{Error, Reason, Result, limits};
use fermata_proto as pb;
use fermata_session::SessionKey;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::{
    Head, Page,
    keys::{self, Path},
    seal::{Stamped, Stored, open, skip_damaged},
};
use crate::engine::{Engine, Key, Record, Scan};

/// The most events in one page.
pub const PAGE_EVENTS: usize = 1000;
/// Reads of single records that are in flight at once for one request.
pub const PARALLEL_READS: usize = 8;

/// Deleted sessions whose approvals may still be stored. Usually there are none.
pub struct Remains(Vec<(SessionKey, String)>);

#[derive(Clone)]
pub struct Records {
    pub engine: Arc<dyn Engine>,
}

impl Records {
    pub async fn get<T: Stored>(&self, path: &Path) -> Result<Option<Stamped<T>>> {
        let Some(record) = self.engine.get(&path.0).await? else { return Ok(None) };
        Ok(Some(Stamped { value: open(&path.0, &record)?, stamp: record.stamp }))
    }

    /// Every record under `path`. Only for ranges that are known to be small.
    pub async fn all(&self, path: &Path) -> Result<Vec<(Key, Record)>> {
        Ok(self
            .engine
            .scan(Scan { max_bytes: limits::STORE_MESSAGE_BYTES, ..path.scan(None, 1 << 20) })
            .await?)
    }

    /// Every record under `path`, read a page at a time.
    pub fn walk(&self, path: &Path) -> stream::BoxStream<'static, Result<(Key, Record)>> {
        self.walk_between(path.0.clone(), path.end())
    }

    pub fn walk_between(
        &self,
        from: Key,
        until: Key,
    ) -> stream::BoxStream<'static, Result<(Key, Record)>> {
        self.walk_in_pages(from, until, 500)
    }

    fn walk_in_pages(
        &self,
        mut from: Key,
        until: Key,
        max_records: usize,
    ) -> stream::BoxStream<'static, Result<(Key, Record)>> {
        let engine = self.engine.clone();
        Box::pin(async_stream::try_stream! {
            loop {
                let scan = Scan { from, until: until.clone(), max_records, max_bytes: limits::PAGE_BYTES };
                let page = engine.scan(scan).await?;
                let Some((last, _)) = page.last() else { break };
                from = [last, &[0][..]].concat();
                for record in page {
                    yield record;
                }
                // An embedded engine never waits, and a long walk must not hold up commits.
                tokio::task::yield_now().await;
            }
        })
    }

    /// What can be read of a log from `seq` on, whether or not its session still exists. It is read
    /// `at_once` events at a time.
    pub fn log(
        &self,
        tenant: &str,
        incarnation: &str,
        seq: u64,
        at_once: usize,
    ) -> stream::BoxStream<'static, Result<pb::Event>> {
        let log = keys::events(tenant, incarnation);
        let records = self.walk_in_pages(log.clone().number(seq).0, log.end(), at_once);
        records.try_filter_map(|(key, record)| future::ok(open(&key, &record).ok())).boxed()
    }

    /// `None` if it is damaged or gone.
    pub async fn event(&self, head: &Head, seq: u64) -> Result<Option<pb::Event>> {
        let path = keys::events(&head.key.tenant, &head.incarnation).number(seq);
        Ok(skip_damaged(self.get(&path).await)?.flatten().map(|stored| stored.value))
    }

    /// `None` if it is damaged or gone.
    pub async fn readable_head(&self, key: &SessionKey) -> Result<Option<Head>> {
        Ok(skip_damaged(self.head(key).await)?.flatten().map(|stored| stored.value))
    }

    pub async fn is_indexed(&self) -> Result<bool> {
        Ok(self.engine.get(&keys::indexed().0).await?.is_some())
    }

    pub async fn head(&self, key: &SessionKey) -> Result<Option<Stamped<Head>>> {
        self.get(&keys::heads().session(key)).await
    }

    pub async fn existing_head(&self, key: &SessionKey) -> Result<Stamped<Head>> {
        self.head(key).await?.ok_or_else(|| no_such_session(key))
    }

    /// A page of the events after `after_seq` that `head` covers. It stops before a damaged or missing
    /// one, which is an error only when it comes first.
    pub async fn events(
        &self,
        head: &Head,
        after_seq: u64,
        max_events: usize,
    ) -> Result<Vec<pb::Event>> {
        if after_seq >= head.state.seq.0 {
            return Ok(Vec::new());
        }
        let log = keys::events(&head.key.tenant, &head.incarnation);
        let scan = Scan {
            from: log.clone().number(after_seq + 1).0,
            until: log.number(head.state.seq.0).end(),
            max_records: max_events.min((head.state.seq.0 - after_seq) as usize),
            max_bytes: limits::PAGE_BYTES,
        };
        let mut page = Page::default();
        for ((key, record), seq) in self.engine.scan(scan).await?.iter().zip(after_seq + 1..) {
            let Some(event) = open::<pb::Event>(key, record).ok().filter(|event| event.seq == seq)
            else {
                break;
            };
            if !page.add(pb::Event { session_id: head.key.id.to_string(), ..event }) {
                break;
            }
        }
        if page.items.is_empty() {
            // The log may be gone because the session was deleted a moment ago.
            if self.existing_head(&head.key).await?.value.incarnation != head.incarnation {
                return Err(no_such_session(&head.key));
            }
            let message = format!(
                "event {} of session {:?} is damaged or missing",
                after_seq + 1,
                head.key.id
            );
            return Err(Reason::DamagedRecord.because(message));
        }
        Ok(page.items)
    }

    pub async fn approval(&self, tenant: &str, id: &str) -> Result<Option<pb::Approval>> {
        Ok(self.get(&keys::approvals(tenant).text(id)).await?.map(|stored| stored.value))
    }

    pub async fn existing_approval(&self, tenant: &str, id: &str) -> Result<pb::Approval> {
        limits::check_id("approval_id", id)?;
        let not_found = || Reason::ApprovalNotFound.because(format!("there is no approval {id:?}"));
        let approval = self.approval(tenant, id).await?.ok_or_else(not_found)?;
        // A session with a pending approval is busy, and so not deleted.
        if approval.state() != pb::ApprovalState::Pending {
            let remains =
                self.remains(&keys::garbage().text(tenant).text(&approval.session_id)).await?;
            if self.is_among(&remains, &approval).await? {
                return Err(not_found());
            }
        }
        Ok(approval)
    }

    /// Each approval that can be read, in order. A damaged one is left out, so that it blocks neither
    /// a listing nor the end of its run.
    pub fn readable_approvals(
        &self,
        tenant: &str,
        ids: Vec<String>,
    ) -> stream::BoxStream<'static, Result<pb::Approval>> {
        let (records, tenant) = (self.clone(), tenant.to_owned());
        let reads = stream::iter(ids).map(move |id| {
            let (records, tenant) = (records.clone(), tenant.clone());
            async move { skip_damaged(records.approval(&tenant, &id).await).map(Option::flatten) }
        });
        reads.buffered(PARALLEL_READS).try_filter_map(|approval| async { Ok(approval) }).boxed()
    }

    pub async fn pending_approvals(&self, head: &Head) -> Result<Vec<pb::Approval>> {
        self.readable_approvals(&head.key.tenant, head.pending_approval_ids()).try_collect().await
    }

    pub async fn count(&self, range: Scan) -> Result<u64> {
        let records = self.walk_between(range.from, range.until);
        records.try_fold(0, |count, _| future::ok(count + 1)).await
    }

    pub async fn refuse_during_restore(&self) -> Result<()> {
        match self.engine.get(&keys::restore().0).await? {
            Some(_) => Err(Reason::StoreUnavailable
                .because("a backup is being restored; try again afterwards")),
            None => Ok(()),
        }
    }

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
            if *session.id != *approval.session_id {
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

pub fn no_such_session(key: &SessionKey) -> Error {
    Reason::SessionNotFound.because(format!("there is no session {:?}", key.id))
}
