//! Reading, awaiting and watching sessions.

use fermata_common::{Principal, Result, limits};
use fermata_proto::{
    self as pb, SessionState, find_approvals_request::Query, watch_session_response::Response,
};
use futures::{StreamExt, stream::BoxStream};
use prost::Message;

use super::{READERS, session_key, shutting_down};
use crate::{
    Runner, retry,
    watch::{Follower, LOOK_EVERY},
};

impl Runner {
    pub async fn get_session(
        &self,
        principal: &Principal,
        request: pb::GetSessionRequest,
    ) -> Result<pb::GetSessionResponse> {
        principal.require(READERS)?;
        Ok(pb::GetSessionResponse {
            session: self
                .stored_session(&session_key(principal, &request.session_id)?, "")
                .await?
                .session,
        })
    }

    pub async fn get_approval(
        &self,
        principal: &Principal,
        request: pb::GetApprovalRequest,
    ) -> Result<pb::GetApprovalResponse> {
        principal.require(READERS)?;
        Ok(pb::GetApprovalResponse {
            approval: Some(self.stored_approval(&principal.tenant, &request.approval_id).await?),
        })
    }

    pub async fn list_approvals(
        &self,
        principal: &Principal,
        request: pb::ListApprovalsRequest,
    ) -> Result<pb::ListApprovalsResponse> {
        principal.require(READERS)?;
        let request = pb::FindApprovalsRequest {
            tenant: principal.tenant.clone(),
            query: Some(Query::List(request)),
        };
        retry::briefly(|| self.store.find_approvals(request.clone())).await
    }

    pub async fn list_agents(
        &self,
        principal: &Principal,
        _request: pb::ListAgentsRequest,
    ) -> Result<pb::ListAgentsResponse> {
        principal.require(READERS)?;
        let agents = self.agents_of(principal).into_iter().map(|agent| pb::Agent {
            name: agent.name.clone(),
            description: agent.description.clone(),
            model: agent.model.name().to_owned(),
            tools: agent.tool_patterns.clone(),
        });
        Ok(pb::ListAgentsResponse { agents: agents.collect() })
    }

    pub async fn wait_run(
        &self,
        principal: &Principal,
        request: pb::WaitRunRequest,
    ) -> Result<pb::WaitRunResponse> {
        principal.require(READERS)?;
        let _permit = self.streams.admit(&principal.tenant)?;
        let session = session_key(principal, &request.session_id)?;
        limits::check_optional_id("run_id", &request.run_id)?;
        let mut run_id = request.run_id;
        if run_id.is_empty() {
            let checkpoint =
                self.stored_session(&session, "").await?.checkpoint.unwrap_or_default();
            run_id = checkpoint
                .run
                .map(|run| run.id)
                .or(checkpoint.last_run.map(|run| run.id))
                .unwrap_or_default();
        }
        let found = self
            .stopped
            .run_until_cancelled(self.until_settled(&session, &run_id))
            .await
            .ok_or_else(shutting_down)??;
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
        principal.require(READERS)?;
        let permit = self.streams.admit(&principal.tenant)?;
        let mut follower = Follower::new(self, &session_key(principal, &request.session_id)?);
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
        Ok(self.serve_stream(
            permit,
            responses.map(|response: Result<_>| {
                Ok(pb::WatchSessionResponse { response: Some(response?) })
            }),
        ))
    }

    /// Returns once the run has ended or its session is no longer running. Once the first look has
    /// worked, it waits out any outage of the store.
    pub(super) async fn until_settled(
        &self,
        session: &pb::SessionKey,
        run_id: &str,
    ) -> Result<pb::FindSessionResponse> {
        let topic = self.hub.topic(session);
        let mut first = true;
        loop {
            let settled = topic.settled.notified();
            match self.stored_session(session, run_id).await {
                Ok(found)
                    if found.finished.is_some()
                        || found
                            .session
                            .as_ref()
                            .is_none_or(|session| session.state() != SessionState::Running) =>
                {
                    return Ok(found);
                }
                Err(error) if first || !error.is_transient() => return Err(error),
                _ => _ = tokio::time::timeout(LOOK_EVERY, settled).await,
            }
            first = false;
        }
    }
}
