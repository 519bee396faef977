//! Typed, checksummed reads over an engine.

use std::sync::Arc;

use fermata_common::{Error, Reason, Result, limits};
use fermata_proto as pb;
use futures::{StreamExt, TryStreamExt, stream};
use prost::Message;

use crate::{
    engine::{Engine, EngineError, Key, Record, Scan, Stamp},
    head::Head,
    keys::{self, Path},
};

/// Raised when an older release could no longer read, or safely write, what this one stores.
pub(crate) const FORMAT_VERSION: u32 = 1;

/// Reads of single records that are in flight at once for one request.
const PARALLEL_READS: usize = 8;

/// A value, with the stamp by which a write can require it to be unchanged.
#[derive(Clone, Debug)]
pub(crate) struct Stamped<T> {
    pub value: T,
    pub stamp: Stamp,
}

impl From<EngineError> for Error {
    fn from(error: EngineError) -> Self {
        match error {
            EngineError::Unavailable(message) => Reason::StoreUnavailable.because(message),
            EngineError::Damaged(message) => Reason::DamagedRecord.because(message),
        }
    }
}

/// The value is the message, then a CRC-32 of the key and the message.
pub(crate) fn seal(key: &[u8], stamp: Stamp, message: &impl Message) -> Record {
    let mut value = Vec::with_capacity(message.encoded_len() + 4);
    message.encode_raw(&mut value);
    seal_encoded(key, stamp, value)
}

pub(crate) fn seal_encoded(key: &[u8], stamp: Stamp, mut value: Vec<u8>) -> Record {
    value.extend_from_slice(&checksum(key, &value));
    Record { stamp, value: value.into() }
}

pub(crate) fn open<T: Message + Default>(key: &[u8], record: &Record) -> Result<T> {
    let body = record
        .value
        .split_last_chunk()
        .filter(|(body, sum)| checksum(key, body) == **sum)
        .map(|(body, _)| body);
    body.and_then(|body| T::decode(body).ok()).ok_or_else(|| {
        Reason::DamagedRecord
            .because(format!("the stored record {} is damaged", key.escape_ascii()))
    })
}

fn checksum(key: &[u8], body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}

#[derive(Clone)]
pub(crate) struct Records {
    pub engine: Arc<dyn Engine>,
}

impl Records {
    pub async fn get<T: Message + Default>(&self, path: &Path) -> Result<Option<Stamped<T>>> {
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
        mut from: Key,
        until: Key,
    ) -> stream::BoxStream<'static, Result<(Key, Record)>> {
        let engine = self.engine.clone();
        Box::pin(async_stream::try_stream! {
            loop {
                let scan = Scan { from, until: until.clone(), max_records: 500, max_bytes: limits::PAGE_BYTES };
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

    pub async fn head(&self, key: &pb::SessionKey) -> Result<Option<Stamped<Head>>> {
        self.get(&keys::heads().session(key)).await
    }

    pub async fn existing_head(&self, key: &pb::SessionKey) -> Result<Stamped<Head>> {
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
        if after_seq >= head.checkpoint.seq {
            return Ok(Vec::new());
        }
        let log = keys::events(&head.key.tenant, &head.incarnation);
        let scan = Scan {
            from: log.clone().number(after_seq + 1).0,
            until: log.number(head.checkpoint.seq).end(),
            max_records: max_events,
            max_bytes: limits::PAGE_BYTES,
        };
        let mut page = Page::default();
        for ((key, record), seq) in self.engine.scan(scan).await?.iter().zip(after_seq + 1..) {
            let Some(event) = open::<pb::Event>(key, record).ok().filter(|event| event.seq == seq)
            else {
                break;
            };
            if !page.add(pb::Event { session_id: head.key.session_id.clone(), ..event }) {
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
                head.key.session_id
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
        self.readable_approvals(
            &head.key.tenant,
            head.pending_approval_ids().map(str::to_owned).collect(),
        )
        .try_collect()
        .await
    }
}

pub(crate) fn no_such_session(key: &pb::SessionKey) -> Error {
    Reason::SessionNotFound.because(format!("there is no session {:?}", key.session_id))
}

/// Turns damage into a logged absence, for work that must go on for other sessions.
pub(crate) fn skip_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.reason == Reason::DamagedRecord => {
            tracing::error!(%error, "skipping a damaged record");
            Ok(None)
        }
        other => other.map(Some),
    }
}

/// Items up to `limits::PAGE_BYTES`, and at least one.
pub(crate) struct Page<T> {
    pub items: Vec<T>,
    bytes: usize,
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self { items: Vec::new(), bytes: 0 }
    }
}

impl<T: Message> Page<T> {
    /// False, with nothing added, if the item does not fit.
    pub fn add(&mut self, item: T) -> bool {
        self.bytes += item.encoded_len();
        let fits = self.items.is_empty() || self.bytes <= limits::PAGE_BYTES;
        if fits {
            self.items.push(item);
        }
        fits
    }
}
