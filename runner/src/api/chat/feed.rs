//! One chat request's way through its session: it reads the log, sends the request's inputs as any
//! caller would, and follows what comes of them.

use axum::response::Response;
use fermata_common::{
    Reason, Result, Role,
    auth::Access,
    digest,
    serving::json::{data_event, event_stream},
};
use fermata_proto::{self as pb, IfBusy, RunStatus};
use fermata_session::{SessionKey, input::require_conversation};
use futures::StreamExt;
use prost::Message;
use serde_json::{Value, json};

use super::{
    input::{Answer, Mutation, UserMessage},
    transcript::{Call, CallState, Chat},
};
use crate::{
    api::{Runner, requests::READERS},
    live::{Follower, Item, StreamPermit},
};

/// Who chats with which agent. The site's own backend sets all of it.
pub struct Visitor {
    pub runner: Runner,
    pub access: Access,
    pub agent: String,
    pub context_json: String,
    pub on_behalf_of: String,
    pub traceparent: String,
    /// The stream stays open while the run waits for an approval.
    pub waits: bool,
}

/// Writes a chat as one protocol's events.
pub trait Protocol: Send + 'static {
    /// Adds what is new. Gives whether more can follow.
    fn update(&mut self, chat: &Chat, out: &mut Vec<Value>) -> bool;

    /// The run has ended, or waits for someone.
    fn finish(&mut self, chat: &Chat, out: &mut Vec<Value>);

    fn error(reason: &str, message: &str) -> Value;

    /// What closes the stream.
    const TRAILER: &[u8];
}

pub struct Feed {
    pub chat: Chat,
    visitor: Visitor,
    session: SessionKey,
    follower: Follower,
    _permit: StreamPermit,
}

impl Visitor {
    pub fn may_approve(&self) -> bool {
        let role = if self.on_behalf_of.is_empty() { Role::Approver } else { Role::Delegate };
        self.access.principal.roles.contains(&role)
    }

    /// Reads the session from the event `from`, or from its latest run if that began earlier. A
    /// session that does not exist yet has an empty chat.
    pub async fn open(self, session_id: &str, from: u64) -> Result<Feed> {
        let (principal, reads) = (&self.access.principal, &self.runner.reads);
        principal.require(READERS)?;
        let _permit = reads.streams.admit(&principal.tenant)?;
        let session = principal.session(session_id)?;
        let follower = reads.follower(&session);
        let state = match reads.store.state(&session).await {
            Err(error) if error.reason == Reason::SessionNotFound => None,
            state => Some(state?),
        };
        let mut feed = Feed { chat: Chat::default(), visitor: self, session, follower, _permit };
        let Some(state) = state else { return Ok(feed) };
        // A site's proxy may let people reach only one agent.
        if state.agent != feed.visitor.agent {
            return Err(Reason::SessionExists.because("this chat's id is that of another agent's"));
        }
        require_conversation(&state, "is no chat")?;
        let latest = state.run.map(|run| run.started).or(state.last_run.map(|run| run.started));
        feed.chat.seq = from.min(latest.unwrap_or_default().0).saturating_sub(1);
        feed.catch_up().await?;
        Ok(feed)
    }
}

impl Feed {
    pub fn require_session(&self) -> Result<()> {
        let missing = || Reason::SessionNotFound.because("this chat has not begun: send a message");
        if self.chat.seq == 0 { Err(missing()) } else { Ok(()) }
    }

    /// Each call takes the first answer that fits it.
    pub async fn answer(&mut self, answers: &[Answer]) -> Result<()> {
        let Visitor { runner, access: Access { principal, person, .. }, on_behalf_of, .. } =
            &self.visitor;
        let first_for = |call| answers.iter().find_map(|answer| answer.applied_to(call));
        let mutations: Vec<_> = self.chat.open_calls().filter_map(first_for).collect();
        if mutations.is_empty() {
            return Ok(());
        }
        for mutation in mutations {
            let done = match mutation {
                Mutation::Decide(vote) => {
                    let vote = pb::DecideRequest { on_behalf_of: on_behalf_of.clone(), ..vote };
                    runner.answers.decide(principal, person, vote).await.map(drop)
                }
                Mutation::ToolResult(result) => {
                    let session_id = self.session.id.to_string();
                    let result = pb::SubmitToolResultRequest { session_id, ..result };
                    runner.submit_tool_result(principal, result).await.map(drop)
                }
            };
            // Someone else was first, and the stream shows what came of that.
            let lost_race = [Reason::ApprovalSettled, Reason::StaleRevision, Reason::CallClosed];
            done.or_else(
                |error| if lost_race.contains(&error.reason) { Ok(()) } else { Err(error) },
            )?;
        }
        self.catch_up().await
    }

    /// A message for a busy session steers its run. Gives the run, and the log's end before the message.
    pub async fn send(
        &mut self,
        message: UserMessage,
        mut client_tools: Vec<pb::ClientTool>,
    ) -> Result<(String, u64)> {
        let Visitor { runner, access, agent, context_json, traceparent, .. } = &self.visitor;
        if !client_tools.is_empty() {
            // A front end also declares the client tools that the config has, and there the config counts.
            let (found, _) = runner.runs.agents.find(&access.principal.tenant, agent, "").await?;
            client_tools.retain(|tool| !found.tools.reserves(&tool.name));
        }
        let mut request = pb::StartRunRequest {
            request_id: message.id,
            session_id: self.session.id.to_string(),
            text: message.text,
            attachments: message.attachments,
            if_busy: IfBusy::Steer.into(),
            ..Default::default()
        };
        request.request_id = digest(&request.encode_to_vec());
        (request.agent, request.context_json) = (agent.clone(), context_json.clone());
        request.client_tools = client_tools;
        let started = match runner.start_run(&access.principal, request, traceparent).await {
            // The same message came before, with other tools or another context.
            Err(error) if error.reason == Reason::RequestIdReused => (String::new(), 0),
            started => started.map(|it| (it.run_id, it.after_seq))?,
        };
        self.catch_up().await.map(|()| started)
    }

    /// Goes on from a run that failed, if the latest one has, after this event.
    pub async fn retry_after(&mut self, seq: u64) -> Result<Option<(String, u64)>> {
        let last = self.chat.exchanges.back().filter(|last| last.seq > seq);
        let status = last.and_then(|last| last.end.as_ref()).map(pb::RunFinished::status);
        if !matches!(status, Some(RunStatus::Failed | RunStatus::LimitReached)) {
            return Ok(None);
        }
        let Visitor { runner, access, traceparent, .. } = &self.visitor;
        let session_id = self.session.id.to_string();
        let request = pb::RetryRunRequest { session_id, ..Default::default() };
        let started = runner.retry_run(&access.principal, request, traceparent).await?;
        self.catch_up().await.map(|()| Some((started.run_id, started.after_seq)))
    }

    async fn catch_up(&mut self) -> Result<()> {
        let end = self.follower.start_in_log(self.chat.seq).await?;
        while self.chat.seq < end
            && let Some(event) = self.follower.next_stored().await?
        {
            self.chat.push(&event);
        }
        Ok(())
    }

    /// False once nothing more comes for this request.
    async fn advance(&mut self) -> Result<bool> {
        let mut item = self.follower.next(true).await?;
        if item.is_none() && self.visitor.waits && self.waits_for_others() {
            item = self.follower.next(false).await?;
        }
        match &item {
            Some(Item::Event(event)) => self.chat.push(event),
            Some(Item::Delta(delta)) => self.chat.push_delta(delta),
            None => {}
        }
        Ok(item.is_some())
    }

    fn waits_for_others(&self) -> bool {
        self.chat.open_calls().any(|call| matches!(call.state, CallState::Waits(_)))
            && !self.chat.open_calls().any(Call::is_for_user)
    }

    pub fn stream<P: Protocol>(mut self, mut protocol: P) -> Response {
        let (reads, revoked) = (self.visitor.runner.reads.clone(), self.visitor.access.revoked());
        let batches = async_stream::try_stream! {
            let (mut revoked, mut goes_on) = (std::pin::pin!(revoked), true);
            while goes_on {
                let mut out = Vec::new();
                goes_on = protocol.update(&self.chat, &mut out);
                if !out.is_empty() {
                    yield out;
                }
                goes_on = goes_on && tokio::select! {
                    biased;
                    error = &mut revoked => Err(error),
                    more = self.advance() => more,
                }?;
            }
            let mut out = Vec::new();
            protocol.finish(&self.chat, &mut out);
            yield out;
        };
        let text = reads.serve((), batches).map(|batch| {
            let events = batch.unwrap_or_else(|it| vec![P::error(it.reason.name(), &it.message)]);
            events.iter().flat_map(data_event).collect()
        });
        event_stream(text.chain(futures::stream::iter([P::TRAILER.to_vec()])))
    }
}

/// What a front end needs to show an approval well. A browser's own JSON rounds long numbers, so the
/// arguments come as text too.
pub fn particulars(approval: &pb::Approval, may_approve: bool) -> Value {
    json!({
        "mayApprove": may_approve,
        "mayHaveRun": approval.may_have_run,
        "argumentsJson": approval.arguments_json,
        "summary": approval.summary,
        "preview": approval.preview,
        "expiresAt": approval.expires_at.map(|time| fermata_common::Time::from(time).rfc3339()),
    })
}

/// Without the cause's own message, which may quote a prompt.
pub fn failure(end: &pb::RunFinished) -> Option<(&str, String)> {
    let reason = &end.error.as_ref()?.reason;
    Some((reason, format!("The run stopped before it had an answer ({reason}).")))
}
