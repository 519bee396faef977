//! Reads of sessions, events and approvals, for runners and for ops tools.

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use fermata_common::{Error, Principal, Reason, Result, Role, Time, limits};
use fermata_proto::{self as pb, ApprovalState, event::Kind, find_approvals_request::Query};
use futures::TryStreamExt;

use crate::{
    Store,
    checkpoints::PAGE_EVENTS,
    engine::Key,
    head::Head,
    keys::{self, Path},
    records::{Page, open, skip_damaged},
    rules::input::checked_key,
};

/// The records that one page may pass over in search of matches.
const MAX_EXAMINED: usize = 10_000;

impl Store {
    pub async fn get_session(
        &self,
        principal: &Principal,
        request: pb::GetSessionRequest,
    ) -> Result<pb::GetSessionResponse> {
        let head = self.operators_head(principal, request.session_id).await?;
        Ok(pb::GetSessionResponse { session: Some(self.view(&head).await?) })
    }

    pub async fn list_events(
        &self,
        principal: &Principal,
        request: pb::ListEventsRequest,
    ) -> Result<pb::ListEventsResponse> {
        let head = self.operators_head(principal, request.session_id).await?;
        let max_events = if request.page_size == 0 {
            PAGE_EVENTS
        } else {
            limits::page_size(request.page_size)?
        };
        Ok(pb::ListEventsResponse {
            events: self.records.events(&head, request.after_seq, max_events).await?,
            last_seq: head.checkpoint.seq,
        })
    }

    pub async fn list_approvals(
        &self,
        principal: &Principal,
        request: pb::ListApprovalsRequest,
    ) -> Result<pb::ListApprovalsResponse> {
        principal.require(&[Role::Operator])?;
        self.page_of_approvals(&principal.tenant, request).await
    }

    pub async fn list_sessions(
        &self,
        principal: &Principal,
        request: pb::ListSessionsRequest,
    ) -> Result<pb::ListSessionsResponse> {
        principal.require(&[Role::Operator])?;
        pb::SessionState::try_from(request.state)
            .map_err(|_| Error::invalid("state is no SessionState"))?;
        let size = limits::page_size(request.page_size)?;
        let range = keys::heads().text(&principal.tenant);
        let mut after = read_token(&range, &request.page_token)?;
        let (mut page, mut examined) = (Page::default(), 0);
        'pages: while examined < MAX_EXAMINED {
            let records =
                self.records.engine.scan(range.scan(after.as_deref(), size.max(100) + 1)).await?;
            if records.is_empty() {
                after = None;
                break;
            }
            examined += records.len();
            for (key, record) in records {
                if let Some(head) = skip_damaged(open::<Head>(&key, &record))?
                    .filter(|head| matches(head, &request))
                    && (page.items.len() == size || !page.add(self.view(&head).await?))
                {
                    break 'pages;
                }
                after = Some(key);
            }
        }
        Ok(pb::ListSessionsResponse { sessions: page.items, next_page_token: token(&range, after) })
    }

    pub(crate) async fn session_and_run(
        &self,
        request: pb::FindSessionRequest,
    ) -> Result<pb::FindSessionResponse> {
        let head = self.records.existing_head(&checked_key(request.session)?).await?.value;
        let end = if request.run_id.is_empty() {
            None
        } else {
            self.end_of_run(&head, &request.run_id).await?
        };
        let finished = match end {
            Some(seq) => match self
                .records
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
            session: Some(self.view(&head).await?),
            finished,
            checkpoint: Some(head.checkpoint),
        })
    }

    /// The `seq` of a run's `run_finished`, or `None` while it is current or queued.
    pub(crate) async fn end_of_run(&self, head: &Head, run_id: &str) -> Result<Option<u64>> {
        limits::check_id("run_id", run_id)?;
        let checkpoint = &head.checkpoint;
        if checkpoint
            .run
            .iter()
            .map(|run| &run.id)
            .chain(checkpoint.queue.iter().map(|queued| &queued.run_id))
            .any(|id| id == run_id)
        {
            return Ok(None);
        }
        match self
            .records
            .get::<u64>(&keys::ended_runs(&head.key.tenant, &head.incarnation).text(run_id))
            .await?
        {
            Some(end) => Ok(Some(end.value)),
            None => Err(Reason::RunNotFound
                .because(format!("the session {:?} has no run {run_id:?}", head.key.session_id))),
        }
    }

    pub(crate) async fn approvals_by_query(
        &self,
        request: pb::FindApprovalsRequest,
    ) -> Result<pb::ListApprovalsResponse> {
        limits::check_id("tenant", &request.tenant)?;
        match request.query.ok_or_else(|| Error::missing("query"))? {
            Query::List(list) => self.page_of_approvals(&request.tenant, list).await,
            Query::ApprovalId(id) => {
                let approvals = vec![self.records.existing_approval(&request.tenant, &id).await?];
                Ok(pb::ListApprovalsResponse { approvals, next_page_token: String::new() })
            }
        }
    }

    async fn page_of_approvals(
        &self,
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
            let key = checked_key(Some(pb::SessionKey {
                tenant: tenant.to_owned(),
                session_id: request.session_id,
            }))?;
            keys::approvals_of_session(
                tenant,
                &self.records.existing_head(&key).await?.value.incarnation,
            )
        };
        let remains = self.records.remains(&keys::garbage().text(tenant)).await?;
        let mut after = read_token(&index, &request.page_token)?;
        let (mut page, mut examined) = (Page::default(), 0);
        'pages: while examined < MAX_EXAMINED {
            let entries =
                self.records.engine.scan(index.scan(after.as_deref(), size.max(100) + 1)).await?;
            let Some((last, _)) = entries.last() else {
                after = None;
                break;
            };
            examined += entries.len();
            let ids = entries
                .iter()
                .filter_map(|(key, _)| index.rest(key).text().map(str::to_owned))
                .collect();
            let mut approvals = self.records.readable_approvals(tenant, ids);
            while let Some(approval) = approvals.try_next().await? {
                let key = index.clone().text(&approval.id).0;
                let wanted = approval.state() == state
                    && (request.agent.is_empty() || approval.agent == request.agent)
                    && !self.records.is_among(&remains, &approval).await?;
                if wanted && (page.items.len() == size || !page.add(approval)) {
                    break 'pages;
                }
                after = Some(key);
            }
            after = Some(last.clone());
        }
        Ok(pb::ListApprovalsResponse {
            approvals: page.items,
            next_page_token: token(&index, after),
        })
    }

    async fn operators_head(&self, principal: &Principal, session_id: String) -> Result<Head> {
        principal.require(&[Role::Operator])?;
        let key =
            checked_key(Some(pb::SessionKey { tenant: principal.tenant.clone(), session_id }))?;
        Ok(self.records.existing_head(&key).await?.value)
    }

    async fn view(&self, head: &Head) -> Result<pb::Session> {
        let mut pending = self.records.readable_approvals(
            &head.key.tenant,
            head.pending_approval_ids().map(str::to_owned).collect(),
        );
        let mut page = Page::default();
        while let Some(approval) = pending.try_next().await? {
            if approval.state() == ApprovalState::Pending && !page.add(approval) {
                break;
            }
        }
        Ok(head.view(page.items))
    }
}

fn matches(head: &Head, filter: &pb::ListSessionsRequest) -> bool {
    let updated = Time::from_millis(head.updated_millis);
    (filter.state() == pb::SessionState::Unspecified || filter.state() == head.state())
        && (filter.agent.is_empty() || filter.agent == head.checkpoint.agent)
        && filter.labels.iter().all(|(name, value)| head.labels.get(name) == Some(value))
        && filter.updated_before.is_none_or(|limit| updated < limit.into())
        && filter.updated_after.is_none_or(|limit| updated > limit.into())
}

/// A token holds only the part of the last key that follows `range`, so none can lead out of it.
pub(crate) fn token(range: &Path, last: Option<Key>) -> String {
    last.map(|key| BASE64_URL_SAFE_NO_PAD.encode(key.get(range.0.len()..).unwrap_or_default()))
        .unwrap_or_default()
}

pub(crate) fn read_token(range: &Path, token: &str) -> Result<Option<Key>> {
    if token.is_empty() {
        return Ok(None);
    }
    match BASE64_URL_SAFE_NO_PAD.decode(token) {
        Ok(rest) if rest.last() == Some(&0) && rest.len() <= 2 * limits::ID_BYTES => {
            Ok(Some([&range.0[..], &rest].concat()))
        }
        _ => Err(Error::invalid("page_token is not one that this listing gave")),
    }
}
