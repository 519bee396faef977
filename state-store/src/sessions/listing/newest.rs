//! Lists sessions by their last change.

use std::collections::BTreeMap;

use fermata_common::Result;
use fermata_proto as pb;
use futures::{
    StreamExt, TryStreamExt, future,
    stream::{self, BoxStream},
};

use super::{facets_of, matches, periods, view};
use crate::{
    engine::Key,
    records::{
        Head, MAX_EXAMINED, PARALLEL_READS, Page, Records, index, keys, open, read_token, token,
    },
};

/// A filter that leaves fewer sessions than this has them all read and sorted.
const FEW: usize = 1000;

/// Each with its key in the time's index. One that is damaged or has moved is `None`.
type Heads = BoxStream<'static, Result<(Key, Option<Head>)>>;

pub(super) async fn page(
    records: &Records,
    tenant: &str,
    filter: &pb::ListSessionsRequest,
    size: usize,
) -> Result<pb::ListSessionsResponse> {
    let times = keys::by_time().text(tenant);
    let mut after = read_token(&times, &filter.page_token)?;
    let first = after.as_ref().map(|key| [key, &[0][..]].concat()).unwrap_or_default();
    let mut found = match unsorted(records, tenant, filter).await? {
        Some(heads) => sorted(heads, filter, &first, size + 1).await?,
        None => {
            let walk = |(from, until): (Key, Key)| {
                records.walk_between(from.max(first.clone()).min(until.clone()), until)
            };
            let entries = stream::iter(periods(&times, filter).map(walk)).flatten();
            let heads = read(records, entries.map_ok(|(key, _)| key).boxed());
            heads.map_ok(|(key, head)| (key.clone(), head.filter(|it| place(it) == key))).boxed()
        }
    };
    let mut page = Page::default();
    for _ in 0..MAX_EXAMINED {
        let Some((key, head)) = found.try_next().await? else {
            after = None;
            break;
        };
        if let Some(head) = head.filter(|head| matches(head, filter))
            && (page.items.len() == size || !page.add(view(records, &head).await?))
        {
            break;
        }
        after = Some(key);
    }
    Ok(pb::ListSessionsResponse { sessions: page.items, next_page_token: token(&times, after) })
}

fn place(head: &Head) -> Key {
    index::at_time(head).text(&head.key.id).0
}

/// Every session that may match, if those are few or the time's index cannot be relied on.
async fn unsorted(
    records: &Records,
    tenant: &str,
    filter: &pb::ListSessionsRequest,
) -> Result<Option<Heads>> {
    if !records.is_indexed().await? {
        let heads = records.walk(&keys::heads().text(tenant));
        return Ok(Some(heads.map_ok(|(key, it)| (Key::new(), open(&key, &it).ok())).boxed()));
    }
    for facet in facets_of(tenant, filter) {
        let entries = records.engine.scan(facet.scan(None, FEW)).await?;
        if entries.len() < FEW {
            return Ok(Some(read(records, stream::iter(entries).map(|(key, _)| Ok(key)).boxed())));
        }
    }
    Ok(None)
}

fn read(records: &Records, entries: BoxStream<'static, Result<Key>>) -> Heads {
    let records = records.clone();
    let reads = entries.map_ok(move |key| {
        let records = records.clone();
        async move {
            let Some(session) = index::session_of(&key) else { return Ok((key, None)) };
            Ok((key, records.readable_head(&session).await?))
        }
    });
    reads.try_buffered(PARALLEL_READS).boxed()
}

/// The first `count` that match, from the key `first` on.
async fn sorted(
    heads: Heads,
    filter: &pb::ListSessionsRequest,
    first: &Key,
    count: usize,
) -> Result<Heads> {
    let mut kept = BTreeMap::new();
    let each = heads.try_for_each(|(_, head)| {
        let head = head.filter(|head| matches(head, filter) && place(head) >= *first);
        kept.extend(head.map(|head| (place(&head), Some(head))));
        if kept.len() > count {
            kept.pop_last();
        }
        future::ok(())
    });
    each.await?;
    Ok(stream::iter(kept).map(Ok).boxed())
}
