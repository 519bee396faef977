//! The webhook's outbox. A notice is written with the event that it tells of, and stays until a
//! runner has delivered it.

use std::time::Duration;

use fermata_common::{Error, Reason, Result};
use fermata_proto as pb;
use fermata_session::SessionKey;

use crate::{
    engine::{Scan, Written},
    records::{
        Page, Records, Writer,
        keys::{self, Fields, Path},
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
    // New approvals go first, since people wait for those.
    let outboxes = [keys::notices(), keys::event_notices()];
    if !request.delivered.is_empty() {
        let mut batch = writer.batch();
        for token in request.delivered {
            if !outboxes.iter().any(|outbox| token.starts_with(&outbox.0)) || token.len() > 1024 {
                return Err(Error::invalid("a delivered token is not a notice's"));
            }
            batch.delete(Path(token));
        }
        writer.write(batch).await?;
    }

    let (now, mut due) = (writer.now(), Vec::new());
    for outbox in &outboxes {
        let room = MOST_AT_ONCE.min(request.limit as usize) - due.len();
        if room > 0 {
            let until = outbox.clone().number(now.millis()).end();
            let found =
                writer.records.engine.scan(Scan { until, ..outbox.scan(None, room) }).await?;
            due.extend(found.into_iter().map(|(key, record)| (outbox, key, record)));
        }
    }
    if due.is_empty() {
        return Ok(pb::TakeNoticesResponse::default());
    }
    let (mut batch, mut page) = (writer.batch(), Page::default());
    for (outbox, key, record) in due {
        let mut fields = outbox.rest(&key);
        let (_, subject) = (fields.number(), fields.unread());
        let attempt = open::<u32>(&key, &record).unwrap_or_default().saturating_add(1);
        let notice = match *outbox == keys::notices() {
            true => of_approval(&writer.records, fields).await,
            false => of_event(&writer.records, fields).await,
        };
        match skip_damaged(notice)?.flatten() {
            Some(pb::Notice { approval, event, .. }) if attempt > MAX_ATTEMPTS => tracing::error!(
                approval = approval.map(|it| it.id),
                session = event.map(|it| it.session_id),
                "giving up on the webhook after {MAX_ATTEMPTS} attempts"
            ),
            Some(notice) => {
                let wait = FIRST_WAIT.saturating_mul(1 << (attempt - 1).min(16)).min(LONGEST_WAIT);
                let next = outbox.clone().number((now + wait).millis()).then(&subject);
                if !page.add(pb::Notice { token: next.0.clone(), attempt, ..notice }) {
                    break;
                }
                batch.put(next, &attempt);
            }
            None => {}
        }
        let path = Path(key);
        batch.guard(&path, Some(record.stamp));
        batch.delete(path);
    }
    let notices =
        if writer.write(batch).await? == Written::Synced { page.items } else { Vec::new() };
    Ok(pb::TakeNoticesResponse { notices })
}

/// `None` once its session is deleted.
async fn of_approval(records: &Records, mut key: Fields<'_>) -> Result<Option<pb::Notice>> {
    let Some((tenant, id)) = key.text().zip(key.text()) else { return Ok(None) };
    let Some(approval) = records.approval(tenant, id).await? else { return Ok(None) };
    let head = match SessionKey::new(tenant, &approval.session_id) {
        Ok(session) => skip_damaged(records.head(&session).await)?.flatten(),
        Err(_) => None,
    };
    let (tenant, labels) = (tenant.to_owned(), head.map(|it| it.value.labels).unwrap_or_default());
    Ok(Some(pb::Notice { approval: Some(approval), tenant, labels, ..Default::default() }))
}

/// `None` once its session is deleted, even if another has taken its id.
async fn of_event(records: &Records, mut key: Fields<'_>) -> Result<Option<pb::Notice>> {
    let (Some(session), Some(run_id), Some(seq @ 1..)) = (key.session(), key.text(), key.number())
    else {
        return Ok(None);
    };
    let Some(head) = records.head(&session).await? else { return Ok(None) };
    let event = match records.events(&head.value, seq - 1, 1).await {
        Err(error) if error.reason == Reason::SessionNotFound => None,
        events => events?.pop().filter(|event| event.run_id == run_id),
    };
    let (tenant, labels) = (session.tenant.to_string(), head.value.labels);
    Ok(event.map(|event| pb::Notice { event: Some(event), tenant, labels, ..Default::default() }))
}
