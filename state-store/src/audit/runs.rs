//! Lists the runs that have ended.

use fermata_common::{Error, Result, Time, limits};
use fermata_proto::{self as pb, RunStatus, event::Kind};
use fermata_session::SessionKey;
use futures::{StreamExt, TryStreamExt, future, stream};

use super::period;
use crate::{
    engine::{Key, Scan},
    records::{
        Head, MAX_EXAMINED, PARALLEL_READS, Page, Records,
        keys::{self, Path},
        open, read_token, skip_damaged, token,
        trail::{RunEntry, run_path},
    },
};

const TEXT_BYTES: usize = 200;
const STATUSES: [RunStatus; 4] =
    [RunStatus::Completed, RunStatus::Failed, RunStatus::Cancelled, RunStatus::LimitReached];

/// A run that may match.
struct Candidate {
    /// Its place in the listing: what follows the status in its key.
    place: Key,
    entry: RunEntry,
}

pub async fn page(
    records: &Records,
    tenant: &str,
    filter: pb::ListRunsRequest,
) -> Result<pb::ListRunsResponse> {
    RunStatus::try_from(filter.status).map_err(|_| Error::invalid("status is no RunStatus"))?;
    let (size, nothing) = (limits::page_size(filter.page_size)?, Path(Key::new()));
    let mut after = read_token(&nothing, &filter.page_token)?;
    let (mut page, mut examined) = (Page::default(), 0);
    'pages: while examined < MAX_EXAMINED {
        let count = size.max(100) + 1;
        let found = match filter.session_id.as_str() {
            "" => of_tenant(records, tenant, &filter, after.as_deref(), count).await?,
            id => {
                of_session(records, &SessionKey::new(tenant, id)?, after.as_deref(), count).await?
            }
        };
        if found.is_empty() {
            after = None;
            break;
        }
        examined += found.len();
        let reads: Vec<_> = found.iter().map(|it| read(records, tenant, it, &filter)).collect();
        let mut runs = stream::iter(reads).buffered(PARALLEL_READS).zip(stream::iter(&found));
        while let Some((run, candidate)) = runs.next().await {
            if run?.is_some_and(|run| page.items.len() == size || !page.add(run)) {
                break 'pages;
            }
            after = Some(candidate.place.clone());
        }
    }
    let next_page_token = token(&nothing, after);
    Ok(pb::ListRunsResponse { runs: page.items, next_page_token, incomplete: false })
}

/// Each status has a range of its own, so that a failure among millions is found at once.
async fn of_tenant(
    records: &Records,
    tenant: &str,
    filter: &pb::ListRunsRequest,
    after: Option<&[u8]>,
    count: usize,
) -> Result<Vec<Candidate>> {
    let mut found = Vec::new();
    for status in STATUSES.into_iter().filter(|status| has_status(filter, *status)) {
        let range = keys::runs(tenant, status);
        let after = after.map(|place| [&range.0, place].concat());
        let (from, until) = period(&range, filter.since, filter.until, after.as_deref());
        for (key, record) in
            records.engine.scan(Scan { from, until, ..range.scan(None, count) }).await?
        {
            let entry = skip_damaged(open(&key, &record))?.unwrap_or_default();
            found.push(Candidate { place: range.rest(&key).unread().0, entry });
        }
    }
    found.sort_by(|one, other| one.place.cmp(&other.place));
    found.truncate(count);
    Ok(found)
}

async fn of_session(
    records: &Records,
    key: &SessionKey,
    after: Option<&[u8]>,
    count: usize,
) -> Result<Vec<Candidate>> {
    let head = records.existing_head(key).await?.value;
    let before = after.and_then(seq_at).unwrap_or(u64::MAX);
    let ends = records.walk(&keys::ended_runs(&key.tenant, &head.incarnation));
    let ends = ends.try_filter_map(|(key, record)| future::ok(open::<u64>(&key, &record).ok()));
    let mut ends: Vec<_> =
        ends.try_filter(|seq| future::ready(*seq < before)).try_collect().await?;
    ends.sort_unstable();
    let mut found = Vec::new();
    while let Some(seq) = ends.pop().filter(|_| found.len() < count) {
        let end = records.event(&head, seq).await?;
        let Some(path) = end.and_then(|end| run_path(&key.tenant, &head.incarnation, &end)) else {
            continue;
        };
        if let Some(entry) = skip_damaged(records.get(&path).await)?.flatten() {
            let place = keys::runs(&key.tenant, RunStatus::Unspecified).rest(&path.0).unread().0;
            found.push(Candidate { place, entry: entry.value });
        }
    }
    Ok(found)
}

fn seq_at(place: &[u8]) -> Option<u64> {
    Some(u64::MAX - u64::from_be_bytes(*place.get(8..)?.first_chunk()?))
}

fn has_status(filter: &pb::ListRunsRequest, status: RunStatus) -> bool {
    [RunStatus::Unspecified, status].contains(&filter.status())
}

/// `None` if it does not match, or is gone.
async fn read(
    records: &Records,
    tenant: &str,
    Candidate { place, entry }: &Candidate,
    filter: &pb::ListRunsRequest,
) -> Result<Option<pb::Run>> {
    let is_agents = filter.agent.is_empty() || filter.agent == entry.agent;
    let key = SessionKey::new(tenant, &entry.session_id).ok().filter(|_| is_agents);
    let Some((key, seq)) = key.zip(seq_at(place)) else { return Ok(None) };
    let is_wanted = |head: &Head| {
        place.ends_with(&Path(Key::new()).text(&head.incarnation).0)
            && head.has_labels(&filter.labels)
    };
    let Some(head) = records.readable_head(&key).await?.filter(is_wanted) else { return Ok(None) };
    let Some(pb::Event { run_id, time, kind: Some(Kind::RunFinished(end)), .. }) =
        records.event(&head, seq).await?
    else {
        return Ok(None);
    };
    if !has_status(filter, end.status())
        || !Time::from(time.unwrap_or_default()).is_within(filter.since, filter.until)
    {
        return Ok(None);
    }
    let start = records.event(&head, entry.started_seq).await?.unwrap_or_default();
    let text = match start.kind {
        Some(Kind::RunStarted(start)) => {
            start.gateway_call.and_then(|it| it.call).map_or(start.text, |call| call.tool)
        }
        _ => String::new(),
    };
    Ok(Some(pb::Run {
        session_id: entry.session_id.clone(),
        run_id,
        status: end.status,
        agent: entry.agent.clone(),
        text: limits::clip(&text, TEXT_BYTES).to_owned(),
        started_at: start.time,
        finished_at: time,
        error: end.error,
        steps: end.steps,
        usage: end.usage,
        stop_reason: end.stop_reason,
        outcome: end.outcome,
        parent_session_id: head.parent_id().unwrap_or_default().to_owned(),
        labels: head.labels,
    }))
}
