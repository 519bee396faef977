//! Receipts: the first reply to each `request_id`, stored with the change that it made.

use std::time::Duration;

use fermata_common::{Reason, Result, Time, limits};
use fermata_proto as pb;
use fermata_session::{SessionKey, event::approval_in};
use futures::TryStreamExt;

use crate::{
    engine::Key,
    records::{
        Batch, Records, Writer,
        keys::{self, Path},
        open,
    },
};

/// A day, and an hour for clocks that differ between stores.
const KEPT_FOR: Duration = Duration::from_secs(25 * 3600);
/// For an id that a runner minted for its own retries, which end within about a minute.
const MINTED_KEPT_FOR: Duration = Duration::from_secs(600);
/// The pause before a sweep grows with the receipts that the last one read, which bounds their share
/// of the store's time.
const SWEEP_PAUSE: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(1800));
const PAUSE_PER_RECEIPT: Duration = Duration::from_millis(1);

/// Part of the stored format.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Receipt {
    #[prost(bytes = "vec", tag = "1")]
    pub request_digest: Vec<u8>,
    #[prost(message, required, tag = "2")]
    pub reply: pb::Accepted,
    #[prost(uint64, tag = "3")]
    pub expires_millis: u64,
}

impl Receipt {
    /// Whether it was issued before `time`. One for a minted id may pass for older than it is.
    pub fn predates(&self, time: Time) -> bool {
        self.expires_millis < (time + KEPT_FOR).millis()
    }
}

/// One request's claim to a receipt. A request with no id has none.
pub struct Ticket<'a> {
    path: Option<Path>,
    origin: &'a pb::Origin,
}

impl<'a> Ticket<'a> {
    pub fn new(origin: &'a pb::Origin, rpc: &str) -> Result<Self> {
        limits::check_optional_id("request_id", &origin.request_id)?;
        limits::check_size("request_digest", origin.request_digest.len(), limits::ID_BYTES)?;
        let path = || {
            keys::receipts()
                .text(&origin.tenant)
                .text(&origin.actor)
                .text(rpc)
                .text(&origin.request_id)
        };
        Ok(Self { path: (!origin.request_id.is_empty()).then(path), origin })
    }

    /// Makes the write conflict if this request has been answered before.
    pub fn record(&self, batch: &mut Batch, reply: &pb::Accepted, now: Time) {
        let Some(path) = &self.path else { return };
        let expires = now + if self.origin.minted { MINTED_KEPT_FOR } else { KEPT_FOR };
        let receipt = Receipt {
            request_digest: self.origin.request_digest.clone(),
            reply: reply.clone(),
            expires_millis: expires.millis(),
        };
        batch.guard(path, None);
        batch.put(path.clone(), &receipt);
    }

    pub async fn first_reply(&self, records: &Records) -> Result<Option<pb::Accepted>> {
        let Some(path) = &self.path else { return Ok(None) };
        let Some(receipt) = records.get::<Receipt>(path).await? else { return Ok(None) };
        if receipt.value.request_digest != self.origin.request_digest {
            let message = format!(
                "the request_id {:?} was used before, for a different request",
                self.origin.request_id
            );
            return Err(Reason::RequestIdReused.because(message));
        }
        let mut reply = receipt.value.reply;
        if let Some(bare) = reply.approval.as_ref().filter(|it| it.arguments_json.is_empty()) {
            let whole = whole_approval(records, &self.origin.tenant, &reply, &bare.id).await?;
            reply.approval = whole.or(reply.approval);
        }
        Ok(Some(reply))
    }
}

/// The reply as the receipt of a minted id keeps it. No caller can ask for it again, so its texts
/// need not outlive their session.
pub fn without_texts(reply: &pb::Accepted) -> pb::Accepted {
    let bare = |approval: pb::Approval| {
        let pb::Approval { id, tenant, session_id, run_id, call_id, kind, state, revision, .. } =
            approval;
        pb::Approval {
            id,
            tenant,
            session_id,
            run_id,
            call_id,
            kind,
            state,
            revision,
            ..Default::default()
        }
    };
    pb::Accepted { approval: reply.approval.clone().map(bare), ..reply.clone() }
}

/// Takes the texts out of the stored replies to decisions in these sessions and their descendants.
pub async fn drop_texts(writer: &Writer, tenant: &str, session_ids: &[String]) -> Result<()> {
    let is_theirs = |approval: &pb::Approval| {
        let root = approval.ancestor_session_ids.first().unwrap_or(&approval.session_id);
        !approval.arguments_json.is_empty() && session_ids.contains(root)
    };
    let mut pages = writer.records.walk(&keys::receipts().text(tenant)).try_chunks(500);
    while let Some(page) = pages.try_next().await.map_err(|failed| failed.1)? {
        let mut batch = writer.batch();
        for (key, record) in page {
            if let Ok(receipt) = open::<Receipt>(&key, &record)
                && receipt.reply.approval.as_ref().is_some_and(is_theirs)
            {
                batch.put(Path(key), &Receipt { reply: without_texts(&receipt.reply), ..receipt });
            }
        }
        if batch.bytes > 0 {
            writer.write(batch).await?;
        }
    }
    Ok(())
}

/// As the reply had it. `None` once its session is deleted.
async fn whole_approval(
    records: &Records,
    tenant: &str,
    reply: &pb::Accepted,
    id: &str,
) -> Result<Option<pb::Approval>> {
    let Some(head) = records.head(&SessionKey::new(tenant, &reply.session_id)?).await? else {
        return Ok(None);
    };
    let events = records.events(&head.value, reply.after_seq, 1).await?;
    let decided = events.iter().filter(|event| event.seq <= reply.last_seq).find_map(approval_in);
    match decided.filter(|approval| approval.id == id) {
        Some(approval) => Ok(Some(approval.clone())),
        // The vote changed nothing, and so left no event.
        None => records.approval(tenant, id).await,
    }
}

pub async fn keep_sweeping(writer: Writer) {
    let mut read = 0;
    loop {
        tokio::time::sleep((PAUSE_PER_RECEIPT * read).clamp(SWEEP_PAUSE.0, SWEEP_PAUSE.1)).await;
        match delete_expired_receipts(&writer).await {
            Ok(count) => read = count,
            Err(error) => tracing::warn!(%error, "could not delete old receipts"),
        }
    }
}

/// Gives how many it read.
async fn delete_expired_receipts(writer: &Writer) -> Result<u32> {
    let (mut after, mut read): (Option<Key>, u32) = (None, 0);
    loop {
        let page = writer.records.engine.scan(keys::receipts().scan(after.as_deref(), 500)).await?;
        let Some((last, _)) = page.last() else { return Ok(read) };
        read = read.saturating_add(page.len() as u32);
        after = Some(last.clone());
        let now = writer.now().millis();
        let mut expired = page
            .into_iter()
            .filter_map(|(key, record)| {
                let receipt = open::<Receipt>(&key, &record).ok()?;
                (receipt.expires_millis < now).then_some((key, record, receipt))
            })
            .peekable();
        if expired.peek().is_some() {
            let (mut batch, mut had_texts) = (writer.batch(), false);
            for (key, record, receipt) in expired {
                had_texts |= receipt.reply.approval.is_some_and(|it| !it.arguments_json.is_empty());
                let path = Path(key);
                batch.guard(&path, Some(record.stamp));
                batch.delete(path);
            }
            writer.write(batch).await?;
            if had_texts {
                writer.records.engine.erase_deleted();
            }
        }
        tokio::task::yield_now().await;
    }
}
