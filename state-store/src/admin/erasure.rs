//! Deleting every session that has a label, such as one customer's.

use fermata_common::{Error, Principal, Reason, Result, Role};
use fermata_proto as pb;
use fermata_session::level;
use futures::{StreamExt, TryStreamExt, stream};

use super::deletion::{has_parent, removal_of, remove_tree};
use crate::{
    records::format,
    sessions::{Committer, listing, receipts},
};

const SESSIONS_PER_PAGE: i32 = 200;
const PARALLEL_DELETIONS: usize = 16;

enum Fate {
    Deleted,
    Busy,
    /// It is gone, no longer has the labels, or goes with its root.
    Passed,
}

pub async fn delete_sessions(
    committer: &Committer,
    principal: &Principal,
    request: pb::DeleteSessionsRequest,
) -> Result<pb::DeleteSessionsResponse> {
    principal.require(&[Role::Operator])?;
    if request.labels.is_empty() {
        return Err(Error::missing("labels"));
    }
    let filter = pb::ListSessionsRequest {
        labels: request.labels.clone(),
        page_size: SESSIONS_PER_PAGE,
        page_token: request.page_token.clone(),
        ..Default::default()
    };
    let page = listing::page(&committer.records, &principal.tenant, filter).await?;
    let ids: Vec<_> = page.sessions.into_iter().map(|session| session.id).collect();
    if !request.dry_run && !ids.is_empty() {
        // An older store could neither read the receipts, nor back up the decisions that stay.
        format::allow(&committer.writer, level::SECOND).await?;
        // First, since after a crash nothing else would lead to them.
        receipts::drop_texts(&committer.writer, &principal.tenant, &ids).await?;
    }
    let deletions: Vec<_> =
        ids.iter().map(|id| delete(committer, principal, id, &request)).collect();
    let fates: Vec<_> = stream::iter(deletions).buffered(PARALLEL_DELETIONS).try_collect().await?;
    let mut reply = pb::DeleteSessionsResponse::default();
    for (id, fate) in ids.into_iter().zip(fates) {
        match fate {
            Fate::Deleted => reply.deleted_session_ids.push(id),
            Fate::Busy => reply.busy_session_ids.push(id),
            Fate::Passed => {}
        }
    }
    Ok(pb::DeleteSessionsResponse { next_page_token: page.next_page_token, ..reply })
}

async fn delete(
    committer: &Committer,
    principal: &Principal,
    id: &str,
    request: &pb::DeleteSessionsRequest,
) -> Result<Fate> {
    let key = principal.session(id)?;
    let mut race = committer.race(&key);
    loop {
        let head = committer.records.head(&key).await?;
        let Some(head) = head.filter(|head| head.value.has_labels(&request.labels)) else {
            return Ok(Fate::Passed);
        };
        if has_parent(&committer.records, &head.value).await? {
            return Ok(Fate::Passed);
        }
        let removed = match removal_of(committer, head) {
            Ok(removal) if !request.dry_run => {
                remove_tree(committer, removal, &principal.name).await
            }
            ready => ready.map(|_| true),
        };
        match removed {
            Ok(true) => return Ok(Fate::Deleted),
            Ok(false) => race.lost().await?,
            Err(error) if error.reason == Reason::SessionBusy => return Ok(Fate::Busy),
            Err(error) => return Err(error),
        }
    }
}
