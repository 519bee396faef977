//! Reading, awaiting and watching sessions.

use fermata_common::{Principal, Result, Role, limits};
use fermata_proto::{self as pb, find_approvals_request::Query, watch_session_response::Response};
use fermata_session::SessionKey;
use futures::{Stream, StreamExt, TryStreamExt, stream::BoxStream};
use prost::Message;
use tokio_util::sync::CancellationToken;

use super::{READERS, require_or_own, shutting_down};
use crate::{
    live::{Follower, Live, Streams, approvals, until_settled},
    store::{Reader, retry},
};

pub struct Reads {
    pub store: Reader,
    pub live: Live,
    pub streams: Streams,
    pub stopped: CancellationToken,
}

impl Reads {
    pub async fn get_session(
        &self,
        principal: &Principal,
        request: pb::GetSessionRequest,
    ) -> Result<pb::GetSessionResponse> {
        require_or_own(principal, READERS, &self.store, &request.session_id).await?;
        Ok(pb::GetSessionResponse {
            session: self
                .store
                .session(&principal.session(&request.session_id)?, "")
                .await?
                .session,
        })
    }

    pub async fn get_approval(
        &self,
        principal: &Principal,
        request: pb::GetApprovalRequest,
    ) -> Result<pb::GetApprovalResponse> {
        if !principal.roles.contains(&Role::Gateway) {
            principal.require(READERS)?;
        }
        let approval = match self.store.approval(&principal.tenant, &request.approval_id).await {
            Err(error) if !error.is_transient() => principal.require(READERS).and(Err(error))?,
            found => found?,
        };
        let root = approval.ancestor_session_ids.first().unwrap_or(&approval.session_id);
        require_or_own(principal, READERS, &self.store, root).await?;
        Ok(pb::GetApprovalResponse { approval: Some(approval), ..Default::default() })
    }

    pub async fn list_approvals(
        &self,
        principal: &Principal,
        request: pb::ListApprovalsRequest,
    ) -> Result<pb::ListApprovalsResponse> {
        principal.require(READERS)?;
        retry::briefly(|| self.store.approvals(&principal.tenant, Query::List(request.clone())))
            .await
    }

    pub async fn wait_run(
        &self,
        principal: &Principal,
        request: pb::WaitRunRequest,
    ) -> Result<pb::WaitRunResponse> {
        require_or_own(principal, READERS, &self.store, &request.session_id).await?;
        let _permit = self.streams.admit(&principal.tenant)?;
        let session = principal.session(&request.session_id)?;
        limits::check_optional_id("run_id", &request.run_id)?;
        let mut run_id = request.run_id;
        if run_id.is_empty() {
            let state = self.store.state(&session).await?;
            let latest = state.run.map(|run| run.id).or(state.last_run.map(|run| run.id));
            run_id.extend(latest.as_deref());
        }
        let settled = until_settled(&self.store, &self.live.topics, &session, &run_id);
        let found = self.stopped.run_until_cancelled(settled).await.ok_or_else(shutting_down)??;
        let mut response = pb::WaitRunResponse { finished: found.finished, session: found.session };
        // A long answer and a later run's large approvals may not fit one message together.
        if response.encoded_len() > limits::EVENT_BYTES && response.finished.is_some() {
            response.session.iter_mut().for_each(|session| session.pending_approvals.clear());
        }
        Ok(response)
    }

    pub async fn watch_session(
        &self,
        principal: &Principal,
        request: pb::WatchSessionRequest,
    ) -> Result<BoxStream<'static, Result<pb::WatchSessionResponse>>> {
        require_or_own(principal, READERS, &self.store, &request.session_id).await?;
        let permit = self.streams.admit(&principal.tenant)?;
        let mut follower = self.follower(&principal.session(&request.session_id)?);
        let stored_end = if request.follow {
            follower.start_following(request.after_seq).await?
        } else {
            follower.start_in_log(request.after_seq).await?
        };
        let responses = async_stream::try_stream! {
            if request.follow {
                while let Some(item) = follower.next(false).await? {
                    yield item;
                }
            } else {
                for _ in request.after_seq..stored_end {
                    let Some(event) = follower.next_stored().await? else { break };
                    yield Response::Event(event);
                }
            }
        };
        Ok(self
            .serve(permit, responses.map_ok(|it| pb::WatchSessionResponse { response: Some(it) })))
    }

    pub async fn watch_approvals(
        &self,
        principal: &Principal,
        request: pb::WatchApprovalsRequest,
    ) -> Result<BoxStream<'static, Result<pb::WatchApprovalsResponse>>> {
        principal.require(READERS)?;
        let permit = self.streams.admit(&principal.tenant)?;
        let (store, tenant) = (self.store.clone(), principal.tenant.clone());
        let changes = approvals::watch(store, &self.live, tenant, request).await?;
        Ok(self
            .serve(permit, changes.map_ok(|it| pb::WatchApprovalsResponse { response: Some(it) })))
    }

    pub fn follower(&self, session: &SessionKey) -> Follower {
        Follower::new(&self.store, &self.live.topics, &self.live.backlog, session)
    }

    /// Holds the permit for as long as the stream lives, and ends the stream when the runner stops.
    pub fn serve<T: Send + 'static>(
        &self,
        permit: impl Send + 'static,
        items: impl Stream<Item = Result<T>> + Send + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let stopped = self.stopped.clone();
        Box::pin(async_stream::try_stream! {
            let _permit = permit;
            let mut items = std::pin::pin!(items.take_until(stopped.cancelled()));
            while let Some(item) = items.next().await {
                yield item?;
            }
            if stopped.is_cancelled() {
                Err(shutting_down())?;
            }
        })
    }
}
