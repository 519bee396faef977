//! Starting, cancelling and retrying runs.

use std::{sync::Arc, time::Duration};

use fermata_common::{Error, Host, Principal, Reason, Result, Role, Time, limits};
use fermata_proto::{self as pb, submit_input_request::Input};
use fermata_session::{input::require_conversation, narrowed};

use super::{
    directory::{Directory, Found},
    require_or_own,
    submit::{Admission, Submission, Submitter},
    validate,
};
use crate::{
    agent::history,
    live::{Topics, until_settled},
    store::Reader,
};

/// How long `CancelRun` waits for the run's end, so that the session is usually free when it returns.
const CANCEL_WAIT: Duration = Duration::from_secs(2);
/// The length of a W3C `traceparent`.
const TRACEPARENT_BYTES: usize = 55;

pub struct Runs {
    pub submitter: Submitter,
    pub store: Reader,
    pub agents: Directory,
    pub topics: Topics,
    pub host: Arc<dyn Host>,
}

impl Runs {
    pub async fn start_run(
        &self,
        principal: &Principal,
        request: pb::StartRunRequest,
        traceparent: &str,
    ) -> Result<pb::StartRunResponse> {
        let session_id = self.session_for(&request);
        let accepted = self.accept_message(principal, request, session_id, traceparent).await?;
        Ok(started(accepted))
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
        let admission = self.submitter.admit(principal, &request.request_id, &request)?;
        let session = principal.session(&request.session_id)?;
        // With no run to go on from, the store still decides, since this may be a repeat.
        let mut retry = pb::RetryInput { run_id: self.host.mint("run"), run: None };
        let last_run = match self.store.state(&session).await {
            Err(error) if error.reason == Reason::SessionNotFound => None,
            Ok(state) if state.gateway.is_some() => None,
            found => found?.last_run,
        };
        if let Some(last) = last_run {
            let earlier = self.store.start(&session, last.started).await?;
            let fresh = match self.agents.find(&principal.tenant, &earlier.agent, "").await {
                Ok(found) => start_of(&found, "", traceparent),
                Err(refusal) => {
                    let first = self
                        .unless_repeat(admission, request.session_id, Input::Retry(retry), refusal)
                        .await?;
                    return Ok(pb::RetryRunResponse {
                        run_id: first.run_id,
                        after_seq: first.after_seq,
                    });
                }
            };
            let (instructions, retry_of) = (earlier.instructions.clone(), last.id.to_string());
            retry.run = Some(pb::RunStarted { instructions, retry_of, ..asked_as(earlier, fresh) });
        }
        let accepted = self
            .submitter
            .submit(admission, Submission::Input(request.session_id, Input::Retry(retry)))
            .await?;
        Ok(pb::RetryRunResponse { run_id: accepted.run_id, after_seq: accepted.after_seq })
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
        mut request: pb::StartRunRequest,
        session_id: String,
        traceparent: &str,
    ) -> Result<pb::Accepted> {
        principal.require(&[Role::Caller])?;
        // A repeat may come from a newer release of the caller, and is still the same request.
        let version = std::mem::take(&mut request.agent_version);
        let admission = self.submitter.admit(principal, &request.request_id, &request)?;
        request.agent_version = version;
        validate::start_run(&mut request, self.host.now())?;
        let found = match self.agent_to_start(principal, &request, &session_id).await {
            Ok(found) => found,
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
        let asked = pb::RunStarted {
            client_tools: request.client_tools,
            context_json: request.context_json,
            tools: request.tools,
            output_schema_json: request.output_schema_json,
            requested_budget: request.budget.filter(|budget| *budget != pb::Budget::default()),
            ..Default::default()
        };
        let run = pb::RunStarted {
            text: request.text,
            attachments: request.attachments,
            not_before: request.not_before.map(|time| Time::from(time).into()),
            ..asked_as(asked, start_of(&found, &request.instructions, traceparent))
        };
        let message = pb::MessageInput {
            run_id: self.host.mint("run"),
            run: Some(run),
            if_busy: request.if_busy,
            history: history::import(request.history, &mut || self.host.mint("call"))?,
            labels: request.labels,
        };
        self.submitter
            .submit(admission, Submission::Input(session_id, Input::Message(message)))
            .await
    }

    async fn agent_to_start(
        &self,
        principal: &Principal,
        request: &pb::StartRunRequest,
        session_id: &str,
    ) -> Result<Found> {
        let (tenant, version) = (&principal.tenant, &request.agent_version);
        let found = match request.agent.as_str() {
            "" => match self.store.state(&principal.session(session_id)?).await {
                Ok(state) => {
                    require_conversation(&state, "takes no message")?;
                    self.agents.find(tenant, &state.agent, version).await?
                }
                Err(error) if error.reason == Reason::SessionNotFound => {
                    self.agents.only_one(tenant, version).await?
                }
                Err(error) => return Err(error),
            },
            name => self.agents.find(tenant, name, version).await?,
        };
        if request.budget.is_some_and(|budget| budget.max_cost_micros > 0) {
            found.0.require_prices().map_err(Error::invalid)?;
        }
        validate::narrowing(&found.0, &request.tools)?;
        validate::client_tools(&found.0, &request.client_tools).map(|()| found)
    }

    /// A runner with another config may have accepted what this one refuses. The store refuses an input
    /// that has no run, but still answers a repeat from its receipt.
    pub(super) async fn unless_repeat(
        &self,
        admission: Admission,
        session_id: String,
        runless: Input,
        refusal: Error,
    ) -> Result<pb::Accepted> {
        if admission.origin.minted || refusal.is_transient() {
            return Err(refusal);
        }
        let first = self.submitter.submit(admission, Submission::Input(session_id, runless)).await;
        first.map_err(|error| if error.is_transient() { error } else { refusal })
    }

    pub(super) async fn accept_cancel(
        &self,
        principal: &Principal,
        request: pb::CancelRunRequest,
    ) -> Result<pb::Accepted> {
        let roles = [Role::Caller, Role::Operator];
        require_or_own(principal, &roles, &self.store, &request.session_id).await?;
        let admission = self.submitter.admit(principal, &request.request_id, &request)?;
        let session = principal.session(&request.session_id)?;
        limits::check_optional_id("run_id", &request.run_id)?;
        let cancel = pb::CancelInput { run_id: request.run_id, clear_queue: request.clear_queue };
        let accepted = self
            .submitter
            .submit(admission, Submission::Input(request.session_id, Input::Cancel(cancel)))
            .await?;
        if !accepted.run_id.is_empty() {
            // The cancel is stored, whatever comes of the wait.
            let settled = until_settled(&self.store, &self.topics, &session, &accepted.run_id);
            _ = tokio::time::timeout(CANCEL_WAIT, settled).await;
        }
        Ok(accepted)
    }
}

pub(super) fn started(accepted: pb::Accepted) -> pb::StartRunResponse {
    let pb::Accepted { session_id, run_id, after_seq, .. } = accepted;
    pb::StartRunResponse { session_id, run_id, after_seq }
}

/// What a new run takes from the config, with the instructions that its request adds.
pub(super) fn start_of((agent, version): &Found, added: &str, traceparent: &str) -> pb::RunStarted {
    let instructions = [agent.instructions.as_str(), added].into_iter().filter(|it| !it.is_empty());
    pb::RunStarted {
        instructions: instructions.collect::<Vec<_>>().join("\n\n"),
        traceparent: if traceparent.len() == TRACEPARENT_BYTES { traceparent } else { "" }
            .to_owned(),
        ..agent.start(version)
    }
}

/// Gives `fresh` the terms that a caller has `asked` for, which also hold for a retry or a fork.
pub(super) fn asked_as(asked: pb::RunStarted, fresh: pb::RunStarted) -> pb::RunStarted {
    let pb::RunStarted {
        client_tools,
        context_json,
        tools,
        output_schema_json,
        requested_budget,
        ..
    } = asked;
    pb::RunStarted {
        client_tools,
        context_json,
        tools,
        budget: Some(narrowed(
            fresh.budget.unwrap_or_default(),
            requested_budget.unwrap_or_default(),
        )),
        requested_budget,
        output_schema_json: if output_schema_json.is_empty() {
            fresh.output_schema_json.clone()
        } else {
            output_schema_json
        },
        ..fresh
    }
}
