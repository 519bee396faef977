//! People's decisions, each with what came of it. That is read from the log and, when the log is
//! deleted, stored without its texts.

use fermata_common::{Error, Result, limits};
use fermata_proto::{self as pb, Outcome, Verdict, event::Kind};
use fermata_session::{SessionKey, event::approval_in};
use futures::{StreamExt, TryStreamExt};

use super::period;
use crate::{
    engine::Written,
    records::{
        Batch, Head, MAX_EXAMINED, PAGE_EVENTS, PARALLEL_READS, Page, Records, Writer,
        keys::{self, Path},
        open, read_token, skip_damaged, token,
        trail::DecisionEntry,
    },
};

const RESULT_BYTES: usize = 4 << 10;
/// A call usually ends within this many events of its decision.
const EVENTS_AT_ONCE: usize = 4;
const BYTES_PER_WRITE: usize = 1 << 20;

pub async fn page(
    records: &Records,
    tenant: &str,
    filter: pb::ListDecisionsRequest,
) -> Result<pb::ListDecisionsResponse> {
    Verdict::try_from(filter.verdict).map_err(|_| Error::invalid("verdict is no Verdict"))?;
    let (size, range) = (limits::page_size(filter.page_size)?, keys::decisions().text(tenant));
    let mut after = read_token(&range, &filter.page_token)?;
    let (from, until) = period(&range, filter.since, filter.until, after.as_deref());
    let filter = &filter;
    let reads = records.walk_between(from, until).map_ok(|(key, record)| async move {
        let entry = skip_damaged(open::<DecisionEntry>(&key, &record))?;
        Ok(match entry.filter(|entry| matches(&entry.record, filter)) {
            Some(entry) => (key, Some(read(records, tenant, entry).await?)),
            None => (key, None),
        })
    });
    let (mut found, mut page) = (reads.try_buffered(PARALLEL_READS).boxed(), Page::default());
    for _ in 0..MAX_EXAMINED {
        match found.try_next().await? {
            Some((_, Some(_))) if page.items.len() == size => break,
            Some((key, decision)) => match decision.is_none_or(|it| page.add(it)) {
                true => after = Some(key),
                false => break,
            },
            None => {
                after = None;
                break;
            }
        }
    }
    let next_page_token = token(&range, after);
    Ok(pb::ListDecisionsResponse { decisions: page.items, next_page_token, incomplete: false })
}

fn matches(record: &pb::DecisionRecord, filter: &pb::ListDecisionsRequest) -> bool {
    (filter.agent.is_empty() || filter.agent == record.agent)
        && (filter.by.is_empty() || filter.by == record.by)
        && [Verdict::Unspecified, record.verdict()].contains(&filter.verdict())
}

/// The head of the entry's session, unless that is deleted or damaged.
pub async fn head_of(
    records: &Records,
    tenant: &str,
    entry: &DecisionEntry,
) -> Result<Option<Head>> {
    let key = SessionKey::new(tenant, &entry.record.session_id).ok();
    let Some(key) = key.filter(|_| !entry.incarnation.is_empty()) else { return Ok(None) };
    Ok(records.readable_head(&key).await?.filter(|head| head.incarnation == entry.incarnation))
}

async fn read(records: &Records, tenant: &str, entry: DecisionEntry) -> Result<pb::DecisionRecord> {
    let head = head_of(records, tenant, &entry).await?;
    let DecisionEntry { mut record, seq, incarnation } = entry;
    let Some(head) = head else { return Ok(erased(record)) };
    let mut log = records.log(tenant, &incarnation, seq, EVENTS_AT_ONCE);
    let decided = log.try_next().await?.filter(|event| event.seq == seq);
    let Some(approval) = decided.as_ref().and_then(approval_in) else { return Ok(erased(record)) };
    record.summary.clone_from(&approval.summary);
    record.reason.extend(approval.decisions.last().map(|it| it.reason.as_str()));
    record.decided_arguments_json.clone_from(&approval.arguments_json);
    record.proposed_arguments_json = proposed(records, &head, approval, seq).await?;
    while let Some(event) = log.try_next().await? {
        if follow(&mut record, &event) {
            break;
        }
    }
    Ok(pb::DecisionRecord { labels: head.labels, ..record })
}

async fn proposed(
    records: &Records,
    head: &Head,
    approval: &pb::Approval,
    seq: u64,
) -> Result<String> {
    if !approval.proposed_arguments_json.is_empty() {
        return Ok(approval.proposed_arguments_json.clone());
    }
    // The first release did not keep them on an edited approval.
    for seq in (1..seq).rev().take(if approval.revision > 1 { PAGE_EVENTS } else { 0 }) {
        let event = records.event(head, seq).await?.unwrap_or_default();
        if let Some(first) =
            approval_in(&event).filter(|it| it.id == approval.id && it.revision == 1)
        {
            return Ok(first.arguments_json.clone());
        }
    }
    Ok(approval.arguments_json.clone())
}

/// Notes what a later event says of the decision's call. True once there is no more to learn.
fn follow(record: &mut pb::DecisionRecord, event: &pb::Event) -> bool {
    match &event.kind {
        _ if let Some(later) = approval_in(event).filter(|it| it.id == record.approval_id) => {
            record.approval_state = later.state;
        }
        _ if let Some(again) = approval_in(event)
            .filter(|it| it.call_id == record.call_id && it.question.is_none()) =>
        {
            record.asked_again = true;
            match record.sent && again.may_have_run {
                true => record.set_outcome(Outcome::Unknown),
                false => (record.sent, record.sent_arguments_json) = Default::default(),
            }
            return true;
        }
        Some(Kind::ToolCallStarted(start)) if start.approval_id == record.approval_id => {
            (record.sent, record.sent_arguments_json) = (true, start.arguments_json.clone());
        }
        Some(Kind::ToolCallFinished(end)) if end.call_id == record.call_id => {
            record.outcome = end.outcome;
            record.result = limits::clip(&end.text, RESULT_BYTES).to_owned();
            // Its start was stored, and its tool could never be reached.
            if !matches!(end.outcome(), Outcome::Ok | Outcome::Error | Outcome::Unknown) {
                (record.sent, record.sent_arguments_json) = Default::default();
            }
            return true;
        }
        _ => {}
    }
    false
}

fn erased(record: pb::DecisionRecord) -> pb::DecisionRecord {
    let (sent_arguments_json, result) = Default::default();
    pb::DecisionRecord { erased: true, sent_arguments_json, result, ..record }
}

/// Stores what came of a deleted session's decisions. Its approvals are removed after this and before
/// its log, so while the first of them is there, the log is whole.
pub async fn keep_outcomes(writer: &Writer, tenant: &str, incarnation: &str) -> Result<()> {
    let approvals = keys::approvals_of_session(tenant, incarnation).scan(None, 1);
    let Some((first, record)) = writer.records.engine.scan(approvals).await?.pop() else {
        return Ok(());
    };
    let write = async |mut batch: Batch| {
        batch.guard(&Path(first.clone()), Some(record.stamp));
        Ok::<_, Error>(batch.bytes == 0 || writer.write(batch).await? == Written::Synced)
    };
    let (mut open, mut batch) = (Vec::<DecisionEntry>::new(), writer.batch());
    let mut log = writer.records.log(tenant, incarnation, 1, PAGE_EVENTS);
    while let Some(event) = log.try_next().await? {
        for entry in open.extract_if(.., |entry| follow(&mut entry.record, &event)) {
            batch.put(entry.path(tenant), &DecisionEntry { record: erased(entry.record), ..entry });
        }
        open.extend(DecisionEntry::of(&event, ""));
        if batch.bytes >= BYTES_PER_WRITE
            && !write(std::mem::replace(&mut batch, writer.batch())).await?
        {
            return Ok(());
        }
    }
    write(batch).await.map(drop)
}
