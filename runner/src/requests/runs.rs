//! Starting, cancelling and retrying runs.

use std::time::Duration;

use fermata_common::{Error, Principal, Reason, Result, Role, limits};
use fermata_proto::{self as pb, submit_input_request::Input};

use super::{Submission, session_key, validate};
use crate::{Runner, agent::Agent, history};

/// How long `CancelRun` waits for the run's end, so that the session is usually free when it returns.
const CANCEL_WAIT: Duration = Duration::from_secs(2);
/// The length of a W3C `traceparent`.
const TRACEPARENT_BYTES: usize = 55;

impl Runner {
    pub async fn start_run(
        &self,
        principal: &Principal,
        request: pb::StartRunRequest,
        traceparent: &str,
    ) -> Result<pb::StartRunResponse> {
        let session_id = self.session_for(&request);
        let accepted = self.accept_message(principal, request, session_id, traceparent).await?;
        Ok(pb::StartRunResponse { session_id: accepted.session_id, run_id: accepted.run_id })
    }

    pub async fn cancel_run(
        &self,
        principal: &Principal,
        request: pb::CancelRunRequest,
    ) -> Result<pb::CancelRunResponse> {
        self.accept_cancel(principal, request).await.map(|_| pb::CancelRunResponse {})
    }

    pub async fn retry_run(
        &self,
        principal: &Principal,
        request: pb::RetryRunRequest,
        traceparent: &str,
    ) -> Result<pb::RetryRunResponse> {
        principal.require(&[Role::Caller, Role::Operator])?;
        let admission = self.admit(principal, &request.request_id, &request)?;
        let session = session_key(principal, &request.session_id)?;
        // With no run to go on from, the store still has the word: this may be a repeat.
        let mut retry = pb::RetryInput { run_id: self.host.mint("run"), run: None };
        let checkpoint = match self.stored_session(&session, "").await {
            Err(error) if error.reason == Reason::SessionNotFound => None,
            found => found?.checkpoint,
        };
        if let Some(last) = checkpoint.and_then(|checkpoint| checkpoint.last_run) {
            let earlier = self.stored_start(&session, last.started_seq).await?;
            let fresh = match self.agent_for(principal, &earlier.agent) {
                Ok(agent) => start_of(agent, traceparent),
                Err(refusal) => {
                    let first = self
                        .unless_repeat(admission, session.session_id, Input::Retry(retry), refusal)
                        .await?;
                    return Ok(pb::RetryRunResponse { run_id: first.run_id });
                }
            };
            let pb::RunStarted { instructions, client_tools, context_json, .. } = earlier;
            retry.run = Some(pb::RunStarted {
                instructions,
                client_tools,
                context_json,
                retry_of: last.id,
                ..fresh
            });
        }
        let accepted = self
            .submit(admission, Submission::Input(session.session_id, Input::Retry(retry)))
            .await?;
        Ok(pb::RetryRunResponse { run_id: accepted.run_id })
    }

    pub(super) fn session_for(&self, request: &pb::StartRunRequest) -> String {
        if request.session_id.is_empty() {
            self.host.mint("ses")
        } else {
            request.session_id.clone()
        }
    }

    pub(super) async fn accept_message(
        &self,
        principal: &Principal,
        request: pb::StartRunRequest,
        session_id: String,
        traceparent: &str,
    ) -> Result<pb::Accepted> {
        principal.require(&[Role::Caller])?;
        let admission = self.admit(principal, &request.request_id, &request)?;
        validate::start_run(&request)?;
        let agent = match self.agent_to_start(principal, &request, &session_id).await {
            Ok(agent) => agent,
            Err(refusal) => {
                return self
                    .unless_repeat(
                        admission,
                        session_id,
                        Input::Message(Default::default()),
                        refusal,
                    )
                    .await;
            }
        };
        let instructions = [agent.instructions.as_str(), &request.instructions]
            .into_iter()
            .filter(|part| !part.is_empty());
        let run = pb::RunStarted {
            text: request.text,
            attachments: request.attachments,
            instructions: instructions.collect::<Vec<_>>().join("\n\n"),
            client_tools: request.client_tools,
            context_json: request.context_json,
            ..start_of(agent, traceparent)
        };
        let message = pb::MessageInput {
            run_id: self.host.mint("run"),
            run: Some(run),
            if_busy: request.if_busy,
            history: history::import(request.history, &mut || self.host.mint("call"))?,
            labels: request.labels,
        };
        self.submit(admission, Submission::Input(session_id, Input::Message(message))).await
    }

    async fn agent_to_start(
        &self,
        principal: &Principal,
        request: &pb::StartRunRequest,
        session_id: &str,
    ) -> Result<&Agent> {
        let agent = match request.agent.as_str() {
            "" => self.default_agent(principal, &session_key(principal, session_id)?).await?,
            name => self.agent_for(principal, name)?,
        };
        validate::client_tools(agent, &request.client_tools).map(|()| agent)
    }

    /// A runner with another config may have accepted what this one refuses. The store refuses an input
    /// that has no run, but still answers a repeat from its receipt.
    async fn unless_repeat(
        &self,
        admission: super::Admission,
        session_id: String,
        runless: Input,
        refusal: Error,
    ) -> Result<pb::Accepted> {
        if admission.origin.minted || refusal.is_transient() {
            return Err(refusal);
        }
        let first = self.submit(admission, Submission::Input(session_id, runless)).await;
        first.map_err(|error| if error.is_transient() { error } else { refusal })
    }

    pub(super) async fn accept_cancel(
        &self,
        principal: &Principal,
        request: pb::CancelRunRequest,
    ) -> Result<pb::Accepted> {
        principal.require(&[Role::Caller, Role::Operator])?;
        let admission = self.admit(principal, &request.request_id, &request)?;
        let session = session_key(principal, &request.session_id)?;
        limits::check_optional_id("run_id", &request.run_id)?;
        let cancel = pb::CancelInput { run_id: request.run_id, clear_queue: request.clear_queue };
        let accepted = self
            .submit(admission, Submission::Input(request.session_id, Input::Cancel(cancel)))
            .await?;
        if !accepted.run_id.is_empty() {
            // The cancel is stored, whatever comes of the wait.
            _ = tokio::time::timeout(CANCEL_WAIT, self.until_settled(&session, &accepted.run_id))
                .await;
        }
        Ok(accepted)
    }

    pub(super) fn agents_of<'a>(&'a self, principal: &Principal) -> Vec<&'a Agent> {
        self.agents
            .values()
            .map(|agent| agent.as_ref())
            .filter(|agent| agent.serves(&principal.tenant))
            .collect()
    }

    pub(super) fn agent_for(&self, principal: &Principal, name: &str) -> Result<&Agent> {
        let agent = self.agents.get(name).filter(|agent| agent.serves(&principal.tenant));
        agent.map(|agent| agent.as_ref()).ok_or_else(|| {
            Reason::AgentNotFound.because(format!(
                "there is no agent {name:?}; {}",
                self.choice_of_agents(principal)
            ))
        })
    }

    async fn default_agent(
        &self,
        principal: &Principal,
        session: &pb::SessionKey,
    ) -> Result<&Agent> {
        match (self.stored_session(session, "").await, self.agents_of(principal).as_slice()) {
            (Ok(found), _) => self.agent_for(principal, &found.session.unwrap_or_default().agent),
            (Err(error), _) if error.reason != Reason::SessionNotFound => Err(error),
            (_, [only]) => Ok(only),
            _ => Err(Error::invalid(format!(
                "a new session needs an agent; {}",
                self.choice_of_agents(principal)
            ))),
        }
    }

    fn choice_of_agents(&self, principal: &Principal) -> String {
        let names: Vec<_> =
            self.agents_of(principal).iter().map(|agent| agent.name.as_str()).collect();
        if names.is_empty() {
            "this runner has none for the tenant".to_owned()
        } else {
            format!("this runner has: {}", names.join(", "))
        }
    }
}

/// What a new run takes from the config.
fn start_of(agent: &Agent, traceparent: &str) -> pb::RunStarted {
    pb::RunStarted {
        agent: agent.name.clone(),
        model: agent.model.name().to_owned(),
        config_digest: agent.config_digest.clone(),
        budget: Some(agent.budget),
        traceparent: if traceparent.len() == TRACEPARENT_BYTES {
            traceparent.to_owned()
        } else {
            String::new()
        },
        ..Default::default()
    }
}
