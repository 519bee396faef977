//! Lists sessions in the order of their ids, by whichever index passes over the fewest.

mod newest;

use std::collections::BTreeSet;

use fermata_common::{Error, Principal, Result, Role, Time, limits};
use fermata_proto::{self as pb, SessionState};
use futures::{StreamExt, TryStreamExt, stream};

use super::queries::view;
use crate::{
    engine::{Key, Scan},
    records::{
        Head, MAX_EXAMINED, PARALLEL_READS, Page, Records, index,
        keys::{self, Path},
        open, read_token, skip_damaged, token,
    },
};

/// Of a filter with more labels than this, the rest are only checked.
const MOST_FACETS: usize = 6;

pub async fn list_sessions(
    records: &Records,
    principal: &Principal,
    request: pb::ListSessionsRequest,
) -> Result<pb::ListSessionsResponse> {
    principal.require(&[Role::Operator])?;
    page(records, &principal.tenant, request).await
}

pub async fn page(
    records: &Records,
    tenant: &str,
    request: pb::ListSessionsRequest,
) -> Result<pb::ListSessionsResponse> {
    SessionState::try_from(request.state)
        .map_err(|_| Error::invalid("state is no SessionState"))?;
    let size = limits::page_size(request.page_size)?;
    if request.newest_first {
        return newest::page(records, tenant, &request, size).await;
    }
    let heads = keys::heads().text(tenant);
    let mut after = read_token(&heads, &request.page_token)?;
    let is_indexed = records.is_indexed().await?;
    let facets = if is_indexed { facets_of(tenant, &request) } else { Vec::new() };
    let mut finder = Finder { records, heads, facets, in_period: None, count: size.max(100) + 1 };
    let has_period = request.updated_after.is_some() || request.updated_before.is_some();

    let (mut page, mut examined) = (Page::default(), 0);
    'pages: while examined < MAX_EXAMINED {
        let found = finder.next(after.as_deref()).await?;
        let is_first = examined == 0;
        if found.is_empty() {
            after = None;
            break;
        }
        examined += found.len();
        for (key, head) in found {
            if let Some(head) = head.filter(|head| matches(head, &request))
                && (page.items.len() == size || !page.add(view(records, &head).await?))
            {
                break 'pages;
            }
            after = Some(key);
        }
        // The time's index is not in the order of ids, so it helps only where matches are rare.
        if is_first && is_indexed && has_period {
            finder.in_period = in_period(records, tenant, &request).await?;
        }
    }
    let next_page_token = token(&finder.heads, after);
    Ok(pb::ListSessionsResponse { sessions: page.items, next_page_token })
}

struct Finder<'a> {
    records: &'a Records,
    heads: Path,
    facets: Vec<Path>,
    /// The keys of all the heads that may have changed in the filter's period.
    in_period: Option<BTreeSet<Key>>,
    count: usize,
}

impl Finder<'_> {
    /// The next heads that may match, each with its key. One that is damaged or gone is `None`.
    async fn next(&self, after: Option<&[u8]>) -> Result<Vec<(Key, Option<Head>)>> {
        let mut lists: Vec<Vec<Key>> = Vec::new();
        for facet in &self.facets {
            let swap = |key: &[u8], from: &Path, to: &Path| [&to.0, &key[from.0.len()..]].concat();
            let after = after.map(|key| swap(key, &self.heads, facet));
            let entries =
                self.records.engine.scan(facet.scan(after.as_deref(), self.count)).await?;
            lists.push(entries.iter().map(|(key, _)| swap(key, facet, &self.heads)).collect());
        }
        lists.extend(self.in_period.iter().map(|keys| {
            let later = keys.iter().filter(|key| Some(&key[..]) > after);
            later.take(self.count).cloned().collect()
        }));
        // The sparsest has ended, or else has got furthest.
        let reach = |keys: &Vec<Key>| (self.count - keys.len(), keys.last().cloned());
        let Some(keys) = lists.into_iter().max_by_key(reach) else {
            let heads = self.records.engine.scan(self.heads.scan(after, self.count)).await?;
            let opened = heads
                .into_iter()
                .map(|(key, record)| skip_damaged(open(&key, &record)).map(|head| (key, head)));
            return opened.collect();
        };
        let reads = stream::iter(keys).map(|key| {
            let (records, path) = (self.records.clone(), Path(key));
            async move {
                let head = skip_damaged(records.get::<Head>(&path).await)?.flatten();
                Ok((path.0, head.map(|head| head.value)))
            }
        });
        reads.buffered(PARALLEL_READS).try_collect().await
    }
}

fn facets_of(tenant: &str, filter: &pb::ListSessionsRequest) -> Vec<Path> {
    let (state, agent) = (filter.state(), &filter.agent);
    let state = (state != SessionState::Unspecified).then(|| index::in_state(tenant, state));
    let agent = limits::check_id("agent", agent).ok().map(|()| index::of_agent(tenant, agent));
    let labels = filter.labels.iter().map(|(name, value)| index::with_label(tenant, name, value));
    state.into_iter().chain(agent).chain(labels).take(MOST_FACETS).collect()
}

/// `None` if there are too many.
async fn in_period(
    records: &Records,
    tenant: &str,
    filter: &pb::ListSessionsRequest,
) -> Result<Option<BTreeSet<Key>>> {
    let times = keys::by_time().text(tenant);
    let mut heads = BTreeSet::new();
    for (from, until) in periods(&times, filter) {
        let entries =
            records.engine.scan(Scan { from, until, ..times.scan(None, MAX_EXAMINED) }).await?;
        if entries.len() == MAX_EXAMINED {
            return Ok(None);
        }
        let sessions = entries.iter().filter_map(|(key, _)| index::session_of(key));
        heads.extend(sessions.map(|session| keys::heads().session(&session).0));
    }
    Ok(Some(heads))
}

/// The parts of the time's index that the filter's sessions may lie in, in order.
fn periods(times: &Path, filter: &pb::ListSessionsRequest) -> [(Key, Key); 2] {
    let before = |millis: u64| times.clone().falling(millis).end();
    let millis = |time: pb::Timestamp| Time::from(time).millis();
    let from = before(filter.updated_before.map_or(index::CHANGING, millis));
    let until = filter.updated_after.map_or_else(|| times.end(), |time| before(millis(time)));
    [(times.0.clone(), before(index::CHANGING)), (from.min(until.clone()), until)]
}

fn matches(head: &Head, filter: &pb::ListSessionsRequest) -> bool {
    (filter.state() == SessionState::Unspecified || filter.state() == head.state.summary())
        && (filter.agent.is_empty() || filter.agent == head.state.agent)
        && head.has_labels(&filter.labels)
        && filter.updated_before.is_none_or(|limit| head.updated < limit.into())
        && filter.updated_after.is_none_or(|limit| head.updated > limit.into())
}

#[cfg(test)]
mod tests;
