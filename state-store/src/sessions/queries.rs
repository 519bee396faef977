//! Reads of sessions, events and approvals, for runners and for ops tools.

use fermata_common::{Error, Principal, Reason, Result, Role, Time, limits};
use fermata_proto::{self as pb, ApprovalState, event::Kind, find_approvals_request::Query};
use fermata_session::SessionKey;
use futures::TryStreamExt;

use crate::records::{
    Head, MAX_EXAMINED, PAGE_EVENTS, Page, Records, keys, read_token, skip_damaged, token,
};

pub async fn get_session(
    records: &Records,
    principal: &Principal,
    request: pb::GetSessionRequest,
) -> Result<pb::GetSessionResponse> {
    let head = operators_head(records, principal, request.session_id).await?;
    Ok(pb::GetSessionResponse { session: Some(view(records, &head).await?) })
}

pub async fn list_events(
    records: &Records,
    principal: &Principal,
    request: pb::ListEventsRequest,
) -> Result<pb::ListEventsResponse> {
    let head = operators_head(records, principal, request.session_id).await?;
    let max_events =
        if request.page_size == 0 { PAGE_EVENTS } else { limits::page_size(request.page_size)? };
    Ok(pb::ListEventsResponse {
        events: records.events(&head, request.after_seq, max_events).await?,
        last_seq: head.state.seq.0,
    })
}

pub async fn list_approvals(
    records: &Records,
    principal: &Principal,
    request: pb::ListApprovalsRequest,
) -> Result<pb::ListApprovalsResponse> {
    principal.require(&[Role::Operator])?;
    page_of_approvals(records, &principal.tenant, request).await
}

pub async fn session_and_run(
    records: &Records,
    request: pb::FindSessionRequest,
) -> Result<pb::FindSessionResponse> {
    let head = records.existing_head(&request.session.try_into()?).await?.value;
    let end = if request.run_id.is_empty() {
        None
    } else {
        end_of_run(records, &head, &request.run_id).await?
    };
    let finished = match end {
        Some(seq) => match records
            .events(&head, seq.saturating_sub(1), 1)
            .await?
            .pop()
            .and_then(|event| event.kind)
        {
            Some(Kind::RunFinished(finished)) => Some(finished),
            // It ended after `head` was read.
            _ => None,
        },
        None => None,
    };
    Ok(pb::FindSessionResponse {
        session: Some(view(records, &head).await?),
        finished,
        checkpoint: Some(head.state.as_ref().into()),
    })
}

/// The `seq` of a run's `run_finished`, or `None` while it is current or queued.
pub async fn end_of_run(records: &Records, head: &Head, run_id: &str) -> Result<Option<u64>> {
    limits::check_id("run_id", run_id)?;
    let (current, queue) = (head.state.run.iter().map(|run| &run.id), &head.state.queue);
    if current.chain(queue.iter().map(|queued| &queued.id)).any(|id| **id == *run_id) {
        return Ok(None);
    }
    match records
        .get::<u64>(&keys::ended_runs(&head.key.tenant, &head.incarnation).text(run_id))
        .await?
    {
        Some(end) => Ok(Some(end.value)),
        None => Err(Reason::RunNotFound
            .because(format!("the session {:?} has no run {run_id:?}", head.key.id))),
    }
}

pub async fn approvals_by_query(
    records: &Records,
    request: pb::FindApprovalsRequest,
) -> Result<pb::ListApprovalsResponse> {
    limits::check_id("tenant", &request.tenant)?;
    match request.query.ok_or_else(|| Error::missing("query"))? {
        Query::List(list) => page_of_approvals(records, &request.tenant, list).await,
        Query::ApprovalId(id) => {
            let approvals = vec![records.existing_approval(&request.tenant, &id).await?];
            Ok(pb::ListApprovalsResponse { approvals, next_page_token: String::new() })
        }
    }
}

async fn page_of_approvals(
    records: &Records,
    tenant: &str,
    request: pb::ListApprovalsRequest,
) -> Result<pb::ListApprovalsResponse> {
    let state = match ApprovalState::try_from(request.state)
        .map_err(|_| Error::invalid("state is no ApprovalState"))?
    {
        ApprovalState::Unspecified => ApprovalState::Pending,
        state => state,
    };
    let size = limits::page_size(request.page_size)?;
    let index = if request.session_id.is_empty() {
        keys::approvals_in_state(state).text(tenant)
    } else {
        let key = SessionKey::new(tenant, &request.session_id)?;
        keys::approvals_of_session(tenant, &records.existing_head(&key).await?.value.incarnation)
    };
    let remains = records.remains(&keys::garbage().text(tenant)).await?;
    let mut after = read_token(&index, &request.page_token)?;
    let (mut page, mut examined) = (Page::default(), 0);
    'pages: while examined < MAX_EXAMINED {
        let entries = records.engine.scan(index.scan(after.as_deref(), size.max(100) + 1)).await?;
        let Some((last, _)) = entries.last() else {
            after = None;
            break;
        };
        examined += entries.len();
        let ids = entries
            .iter()
            .filter_map(|(key, _)| index.rest(key).text().map(str::to_owned))
            .collect();
        let mut approvals = records.readable_approvals(tenant, ids);
        while let Some(approval) = approvals.try_next().await? {
            let key = index.clone().text(&approval.id).0;
            let wanted = approval.state() == state
                && (request.agent.is_empty() || approval.agent == request.agent)
                && Time::from(approval.requested_at.unwrap_or_default())
                    .is_within(request.since, request.until)
                && !records.is_among(&remains, &approval).await?;
            if wanted && (page.items.len() == size || !page.add(approval)) {
                break 'pages;
            }
            after = Some(key);
        }
        after = Some(last.clone());
    }
    Ok(pb::ListApprovalsResponse { approvals: page.items, next_page_token: token(&index, after) })
}

async fn operators_head(
    records: &Records,
    principal: &Principal,
    session_id: String,
) -> Result<Head> {
    principal.require(&[Role::Operator])?;
    Ok(records.existing_head(&principal.session(&session_id)?).await?.value)
}

pub(super) async fn view(records: &Records, head: &Head) -> Result<pb::Session> {
    let (mut ids, mut below) = (head.pending_approval_ids(), head.child_keys());
    for _ in 0..limits::TREE_DEPTH {
        for key in std::mem::take(&mut below) {
            if let Some(child) = skip_damaged(records.head(&key).await)?.flatten() {
                ids.extend(child.value.pending_approval_ids());
                below.extend(child.value.child_keys());
            }
        }
    }
    let mut pending = records.readable_approvals(&head.key.tenant, ids);
    let mut page = Page::default();
    while let Some(approval) = pending.try_next().await? {
        if approval.state() == ApprovalState::Pending && !page.add(approval) {
            break;
        }
    }
    Ok(head.view(page.items))
}
