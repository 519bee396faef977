//! Receipts: the first reply to each `request_id`, stored with the change that it made.

use std::time::Duration;

use fermata_common::{Reason, Result, Time, limits};
use fermata_proto as pb;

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
/// For an id that a runner minted for its own retries, which end much sooner.
const MINTED_KEPT_FOR: Duration = Duration::from_secs(3600);
/// Soon, or a store that never runs for long would keep receipts for good.
const FIRST_SWEEP: Duration = Duration::from_secs(60);
const SWEEP_EVERY: Duration = Duration::from_secs(1800);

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
        Ok(Some(receipt.value.reply))
    }
}

pub async fn keep_sweeping(writer: Writer) {
    tokio::time::sleep(FIRST_SWEEP).await;
    loop {
        if let Err(error) = delete_expired_receipts(&writer).await {
            tracing::warn!(%error, "could not delete old receipts");
        }
        tokio::time::sleep(SWEEP_EVERY).await;
    }
}

async fn delete_expired_receipts(writer: &Writer) -> Result<()> {
    let mut after: Option<Key> = None;
    loop {
        let page = writer.records.engine.scan(keys::receipts().scan(after.as_deref(), 500)).await?;
        let Some((last, _)) = page.last() else { return Ok(()) };
        after = Some(last.clone());
        let now = writer.now().millis();
        let mut expired = page
            .into_iter()
            .filter(|(key, record)| {
                open::<Receipt>(key, record).is_ok_and(|receipt| receipt.expires_millis < now)
            })
            .peekable();
        if expired.peek().is_some() {
            let mut batch = writer.batch();
            for (key, record) in expired {
                let path = Path(key);
                batch.guard(&path, Some(record.stamp));
                batch.delete(path);
            }
            writer.write(batch).await?;
        }
        tokio::task::yield_now().await;
    }
}
