//! Decisions on approvals, and the results of client tools.

use fermata_common::{Principal, Reason, Result, Role};
use fermata_proto::{self as pb, ApprovalState, Outcome, delete_then_continue_request::Answer};
use fermata_session::approval::Judgement;

use super::{
    directory::Directory,
    submit::{Submission, Submitter},
    validate,
};
use crate::store::Reader;

pub struct Answers {
    pub submitter: Submitter,
    pub store: Reader,
    pub agents: Directory,
}

impl Answers {
    pub async fn decide(
        &self,
        principal: &Principal,
        request: pb::DecideRequest,
    ) -> Result<pb::DecideResponse> {
        Ok(pb::DecideResponse {
            approval: self.accept_decision(principal, request).await?.approval,
        })
    }

    pub async fn submit_tool_result(
        &self,
        principal: &Principal,
        request: pb::SubmitToolResultRequest,
    ) -> Result<pb::SubmitToolResultResponse> {
        self.accept_tool_result(principal, request).await.map(|_| pb::SubmitToolResultResponse {})
    }

    pub(super) async fn accept_decision(
        &self,
        principal: &Principal,
        request: pb::DecideRequest,
    ) -> Result<pb::Accepted> {
        principal.require(&[role_to_decide(&request)])?;
        let admission = self.submitter.admit(principal, &request.request_id, &request)?;
        validate::decide(&request)?;
        let checked_revision = if request.arguments_json.is_empty() {
            0
        } else {
            self.check_edit(principal, &request).await?
        };
        let (by, via) = match request.on_behalf_of {
            person if person.is_empty() => (principal.name.clone(), String::new()),
            person => (person, principal.name.clone()),
        };
        let pb::DecideRequest {
            approval_id,
            verdict,
            reason,
            arguments_json,
            result,
            revision,
            remember,
            ..
        } = request;
        let decision = pb::Decision {
            verdict,
            by,
            via,
            reason,
            arguments_json,
            time: None,
            revision,
            result,
            remember,
        };
        self.submitter
            .submit(
                admission,
                Submission::Answer(Answer::Vote(pb::Vote {
                    approval_id,
                    decision: Some(decision),
                    checked_revision,
                })),
            )
            .await
    }

    pub(super) async fn accept_tool_result(
        &self,
        principal: &Principal,
        request: pb::SubmitToolResultRequest,
    ) -> Result<pb::Accepted> {
        principal.require(&[Role::Caller])?;
        let admission = self.submitter.admit(principal, &request.request_id, &request)?;
        validate::tool_result(&request)?;
        let result = pb::ToolCallFinished {
            call_id: request.call_id,
            tool: String::new(),
            outcome: if request.is_error { Outcome::Error } else { Outcome::Ok }.into(),
            text: request.text,
            attachments: request.attachments,
        };
        self.submitter
            .submit(
                admission,
                Submission::Answer(Answer::ClientResult(pb::ClientResult {
                    session_id: request.session_id,
                    result: Some(result),
                })),
            )
            .await
    }

    /// Holds edited arguments against the tool's schema and every rule. Gives the revision that they
    /// were checked for, or zero where the store will not take them as an edit anyway.
    async fn check_edit(&self, principal: &Principal, request: &pb::DecideRequest) -> Result<u32> {
        let approval = match self.store.approval(&principal.tenant, &request.approval_id).await {
            // The store may still have the receipt of a repeat whose session was deleted.
            Err(error) if error.reason == Reason::ApprovalNotFound => return Ok(0),
            found => found?,
        };
        let arguments = &request.arguments_json;
        if approval.state() != ApprovalState::Pending
            || *arguments == approval.arguments_json
            || request.revision.max(1) != approval.revision
        {
            return Ok(0);
        }
        if approval.may_have_run {
            return Err(Reason::InvalidEdit.because("this call may have been sent before, and can only be sent as it was: it keeps its idempotency key"));
        }
        let session = principal.session(&approval.session_id)?;
        let state = self.store.state(&session).await?;
        let Some(run) = state.run.as_ref().filter(|run| *run.id == *approval.run_id) else {
            return Ok(0);
        };
        let started = self.store.start(&session, run.started).await?;

        let agent = self.agents.of_run(&principal.tenant, &state).await?;
        let tools = agent
            .tools
            .for_calls(std::slice::from_ref(&approval.tool))
            .await
            .and_then(|tools| tools.with_client_tools(&started.client_tools));
        let tools = tools.map_err(|why| {
            Reason::ToolsUnavailable.because(format!("the edit cannot be checked now: {why}"))
        })?;
        let tool = tools.get(&approval.tool).ok_or_else(|| {
            Reason::InvalidEdit
                .because(format!("the tool {:?} is no longer configured", approval.tool))
        })?;
        tool.check(arguments).map_err(|why| Reason::InvalidEdit.because(why))?;
        match agent.rules.judge(&tool.rule_name, arguments, &started.context_json, &state.remembered_rules) {
            Judgement::Deny { rule } => Err(Reason::StricterRule.because(format!("the rule {rule:?} denies the edited arguments"))),
            Judgement::Ask(terms) if terms.are_stricter_than(&approval) => Err(Reason::StricterRule.because(format!(
                "the edited arguments fall under the stricter rule {:?}; deny this call, and have the agent make that one",
                terms.rule
            ))),
            _ => Ok(approval.revision),
        }
    }
}

pub(super) fn role_to_decide(request: &pb::DecideRequest) -> Role {
    if request.on_behalf_of.is_empty() { Role::Approver } else { Role::Delegate }
}
