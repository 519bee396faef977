//! `Converse`: one session's requests, replies, events and deltas on one stream.

use std::sync::Arc;

use fermata_common::{Error, Person, Principal, Reason, Result, Role, limits};
use fermata_proto::{self as pb, converse_request::Request, converse_response::Response, reply};
use futures::{StreamExt, TryStreamExt, stream::BoxStream};

use super::{Answers, OVERSEERS, READERS, Reads, Runs, answers::roles_to_decide};
use crate::live::{Follower, Item};

pub struct Converse {
    runs: Arc<Runs>,
    answers: Arc<Answers>,
    reads: Arc<Reads>,
    principal: Principal,
    person: Person,
    traceparent: String,
    /// Set by the first request that is accepted.
    session_id: Option<String>,
    /// Only for a principal that may read the session.
    follower: Option<Follower>,
}

impl Converse {
    pub fn new(
        runs: Arc<Runs>,
        answers: Arc<Answers>,
        reads: Arc<Reads>,
        principal: &Principal,
        person: Person,
        traceparent: &str,
    ) -> Self {
        let (principal, traceparent) = (principal.clone(), traceparent.to_owned());
        Self {
            runs,
            answers,
            reads,
            principal,
            person,
            traceparent,
            session_id: None,
            follower: None,
        }
    }

    pub fn serve(
        mut self,
        requests: BoxStream<'static, pb::ConverseRequest>,
    ) -> Result<BoxStream<'static, Result<pb::ConverseResponse>>> {
        self.principal.require(&[OVERSEERS, &[Role::Delegate]].concat())?;
        let (permit, reads) =
            (self.reads.streams.admit(&self.principal.tenant)?, self.reads.clone());
        let mut requests = requests.fuse();
        let responses = async_stream::try_stream! {
            loop {
                let closed = requests.is_done();
                let item = tokio::select! {
                    biased;
                    request = requests.next(), if !closed => {
                        if let Some(request) = request {
                            yield Response::Reply(self.answer(request).await);
                        }
                        continue;
                    }
                    item = self.next_item(closed) => item,
                };
                match item? {
                    Some(Item::Event(event)) => yield Response::Event(event),
                    Some(Item::Delta(delta)) => yield Response::Delta(delta),
                    None => break,
                }
            }
        };
        Ok(reads.serve(permit, responses.map_ok(|it| pb::ConverseResponse { response: Some(it) })))
    }

    async fn next_item(&mut self, closed: bool) -> Result<Option<Item>> {
        match &mut self.follower {
            Some(follower) => follower.next(closed).await,
            None if closed => Ok(None),
            None => std::future::pending().await,
        }
    }

    async fn answer(&mut self, request: pb::ConverseRequest) -> pb::Reply {
        let request_id = match &request.request {
            Some(Request::Start(request)) => &request.request_id,
            Some(Request::Attach(request)) => &request.request_id,
            Some(Request::Decide(request)) => &request.request_id,
            Some(Request::ToolResult(request)) => &request.request_id,
            Some(Request::Cancel(request)) => &request.request_id,
            None => "",
        };
        let request_id = limits::clip(request_id, 4 * limits::ID_BYTES).to_owned();
        let result = self.handle(request.request).await.unwrap_or_else(|error| {
            let message = limits::clip(&error.message, limits::ERROR_MESSAGE_BYTES).to_owned();
            reply::Result::Error(pb::ReplyError {
                code: error.reason.code().into(),
                reason: error.reason.name().to_owned(),
                message,
            })
        });
        pb::Reply { request_id, result: Some(result) }
    }

    async fn handle(&mut self, request: Option<Request>) -> Result<reply::Result> {
        let (runs, answers, reads) = (self.runs.clone(), self.answers.clone(), self.reads.clone());
        let (principal, person) = (self.principal.clone(), self.person.clone());
        match request
            .ok_or_else(|| Error::missing("one of start, attach, decide, tool_result and cancel"))?
        {
            Request::Start(request) => {
                let session_id = match &self.session_id {
                    Some(_) => self.own_session(&request.session_id)?,
                    None => runs.session_for(&request),
                };
                let traceparent = self.traceparent.clone();
                let accepted = self
                    .following(
                        &session_id,
                        runs.accept_message(&principal, request, session_id.clone(), &traceparent),
                    )
                    .await?;
                Ok(reply::Result::Start(super::runs::started(accepted)))
            }
            Request::Attach(request) => {
                principal.require(READERS)?;
                let session_id = self.own_session(&request.session_id)?;
                let session = reads
                    .get_session(
                        &principal,
                        pb::GetSessionRequest { session_id: session_id.clone() },
                    )
                    .await?;
                let mut follower = reads.follower(&principal.session(&session_id)?);
                follower.start_following(request.after_seq).await?;
                (self.session_id, self.follower) = (Some(session_id), Some(follower));
                Ok(reply::Result::Attach(session))
            }
            Request::Decide(request) => {
                principal.require(roles_to_decide(&request))?;
                let found = reads.store.approval(&principal.tenant, &request.approval_id).await;
                let deciding = answers.accept_decision(&principal, &person, request);
                let accepted = match found {
                    // Only a repeat can succeed, and its session is gone.
                    Err(error) if error.reason == Reason::ApprovalNotFound => deciding.await?,
                    Ok(found)
                        if self
                            .session_id
                            .iter()
                            .any(|own| found.ancestor_session_ids.contains(own)) =>
                    {
                        let accepted = deciding.await?;
                        self.follower.iter_mut().for_each(Follower::invalidate);
                        accepted
                    }
                    found => {
                        let session_id = self.own_session(&found?.session_id)?;
                        self.following(&session_id, deciding).await?
                    }
                };
                Ok(reply::Result::Decide(pb::DecideResponse { approval: accepted.approval }))
            }
            Request::ToolResult(request) => {
                let session_id = self.own_session(&request.session_id)?;
                let request =
                    pb::SubmitToolResultRequest { session_id: session_id.clone(), ..request };
                self.following(&session_id, answers.accept_tool_result(&principal, request))
                    .await?;
                Ok(reply::Result::ToolResult(pb::SubmitToolResultResponse {}))
            }
            Request::Cancel(request) => {
                let session_id = self.own_session(&request.session_id)?;
                let request = pb::CancelRunRequest { session_id: session_id.clone(), ..request };
                self.following(&session_id, runs.accept_cancel(&principal, request)).await?;
                Ok(reply::Result::Cancel(pb::CancelRunResponse {}))
            }
        }
    }

    fn own_session(&self, named: &str) -> Result<String> {
        match &self.session_id {
            Some(own) if named.is_empty() || named == own => Ok(own.clone()),
            Some(own) => Err(Error::invalid(format!(
                "this stream serves the session {own:?}; open another for a different one"
            ))),
            None => Ok(named.to_owned()),
        }
    }

    /// Submits an input, and sees to it that the stream shows all that follows from it.
    async fn following(
        &mut self,
        session_id: &str,
        input: impl Future<Output = Result<pb::Accepted>>,
    ) -> Result<pb::Accepted> {
        let needs_follower = self.follower.is_none() && self.principal.require(READERS).is_ok();
        // Made first, or a quick model's deltas would be gone before anyone followed.
        let early = self
            .principal
            .session(session_id)
            .ok()
            .filter(|_| needs_follower)
            .map(|session| self.reads.follower(&session));
        let accepted = input.await?;
        let own = self.session_id.get_or_insert_with(|| accepted.session_id.clone());
        if *own != accepted.session_id {
            return Err(Reason::RequestIdReused
                .because("the request_id was used before, for another session"));
        }
        if needs_follower {
            // A repeated start is answered with the session that was minted the first time.
            let session = self.principal.session(own)?;
            let mut follower = early
                .filter(|early| *early.session() == session)
                .unwrap_or_else(|| self.reads.follower(&session));
            follower.start_at_input(accepted.after_seq);
            self.follower = Some(follower);
        }
        self.follower.iter_mut().for_each(Follower::invalidate);
        Ok(accepted)
    }
}
