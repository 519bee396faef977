//! The webhook's outbox. A notice is written with the approval that it tells of, and stays until a
//! runner has delivered it.

use std::time::Duration;

use fermata_common::{Error, Result};
use fermata_proto as pb;

use crate::{
    engine::{Scan, Written},
    records::{
        Page, Writer,
        keys::{self, Path},
        open, skip_damaged,
    },
};

/// The wait before a notice is handed out again: this at first, then doubled up to an hour. It
/// outlasts a delivery's default timeout, so that a second runner does not repeat a slow one.
const FIRST_WAIT: Duration = Duration::from_secs(15);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// About three days.
const MAX_ATTEMPTS: u32 = 80;
const MOST_AT_ONCE: usize = 32;

pub async fn settle_and_take_notices(
    writer: &Writer,
    request: pb::TakeNoticesRequest,
) -> Result<pb::TakeNoticesResponse> {
    let outbox = keys::notices();
    if !request.delivered.is_empty() {
        let mut batch = writer.batch();
        for token in request.delivered {
            if !token.starts_with(&outbox.0) || token.len() > 1024 {
                return Err(Error::invalid("a delivered token is not a notice's"));
            }
            batch.delete(Path(token));
        }
        writer.write(batch).await?;
    }

    let now = writer.now();
    let scan = Scan {
        until: outbox.clone().number(now.millis()).end(),
        ..outbox.scan(None, MOST_AT_ONCE.min(request.limit as usize))
    };
    let due =
        if request.limit == 0 { Vec::new() } else { writer.records.engine.scan(scan).await? };
    if due.is_empty() {
        return Ok(pb::TakeNoticesResponse::default());
    }
    let (mut batch, mut page) = (writer.batch(), Page::default());
    for (key, record) in due {
        let mut fields = outbox.rest(&key);
        let (_, tenant, id) =
            (fields.number(), fields.text().unwrap_or_default(), fields.text().unwrap_or_default());
        let attempt = open::<u32>(&key, &record).unwrap_or_default().saturating_add(1);
        let approval = skip_damaged(writer.records.approval(tenant, id).await)?.flatten();
        if attempt > MAX_ATTEMPTS {
            tracing::error!(
                approval = id,
                "giving up on the webhook after {MAX_ATTEMPTS} attempts"
            );
        } else if approval.is_some() {
            let next = keys::notice(
                now + FIRST_WAIT.saturating_mul(1 << (attempt - 1).min(16)).min(LONGEST_WAIT),
                tenant,
                id,
            );
            if !page.add(pb::Notice { token: next.0.clone(), approval, attempt }) {
                break;
            }
            batch.put(next, &attempt);
        }
        let path = Path(key);
        batch.guard(&path, Some(record.stamp));
        batch.delete(path);
    }
    let notices =
        if writer.write(batch).await? == Written::Synced { page.items } else { Vec::new() };
    Ok(pb::TakeNoticesResponse { notices })
}
