//! Finds ended runs and people's decisions, newest first.

pub mod decisions;
mod runs;

use std::sync::atomic::Ordering;

use fermata_common::{Error, Result, Time, limits};
use fermata_proto::{self as pb, find_records_request::Query};

use crate::{
    engine::Key,
    records::{Writer, keys::Path},
    sessions::listing,
};

pub async fn find(
    writer: &Writer,
    request: pb::FindRecordsRequest,
) -> Result<pb::FindRecordsResponse> {
    let (records, tenant) = (&writer.records, &request.tenant);
    limits::check_id("tenant", tenant)?;
    let incomplete = !writer.has_indexed.load(Ordering::Relaxed) && !records.is_indexed().await?;
    let mut found = pb::FindRecordsResponse::default();
    match request.query.ok_or_else(|| Error::missing("query"))? {
        Query::Sessions(query) => {
            found.sessions = Some(listing::page(records, tenant, query).await?)
        }
        Query::Runs(query) => {
            let page = runs::page(records, tenant, query).await?;
            found.runs = Some(pb::ListRunsResponse { incomplete, ..page });
        }
        Query::Decisions(query) => {
            let page = decisions::page(records, tenant, query).await?;
            found.decisions = Some(pb::ListDecisionsResponse { incomplete, ..page });
        }
    }
    Ok(found)
}

/// The keys of a period in `range`, which goes by falling time. They begin after `after`.
fn period(
    range: &Path,
    since: Option<pb::Timestamp>,
    until: Option<pb::Timestamp>,
    after: Option<&[u8]>,
) -> (Key, Key) {
    let before = |time: pb::Timestamp| range.clone().falling(Time::from(time).millis()).end();
    let from = until.map_or_else(|| range.0.clone(), before);
    let from = from.max(after.map(|key| [key, &[0]].concat()).unwrap_or_default());
    let until = since.map_or_else(|| range.end(), before);
    (from.min(until.clone()), until)
}
