//! Decisions on approvals, and the results of client tools.

use fermata_common::{Error, Principal, Reason, Result, Role};
use fermata_proto::{self as pb, ApprovalState, Outcome, delete_then_continue_request::Answer};
use fermata_session::approval::Judgement;

use super::{
    directory::Directory,
    submit::{Submission, Submitter},
    validate,
};
use crate::{agent::tools::check_answer, blocking, store::Reader};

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
        principal.require(roles_to_decide(&request))?;
        let admission = self.submitter.admit(principal, &request.request_id, &request)?;
        validate::decide(&request)?;
        self.check_answer(principal, &request).await?;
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
        mut request: pb::SubmitToolResultRequest,
    ) -> Result<pb::Accepted> {
        principal.require(&[Role::Caller])?;
        let admission = self.submitter.admit(principal, &request.request_id, &request)?;
        validate::tool_result(&mut request)?;
        let result = pb::ToolCallFinished {
            call_id: request.call_id,
            tool: String::new(),
            outcome: if request.is_error { Outcome::Error } else { Outcome::Ok }.into(),
            text: request.text,
            attachments: request.attachments,
            ..Default::default()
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

    /// A caller may settle only a question, and a tool's question takes only what fits its form.
    async fn check_answer(&self, principal: &Principal, request: &pb::DecideRequest) -> Result<()> {
        let may_decide_any = principal.require(&roles_to_decide(request)[..1]);
        let is_answer = request.verdict() == pb::Verdict::Respond;
        if may_decide_any.is_ok() && !is_answer {
            return Ok(());
        }
        match self.store.approval(&principal.tenant, &request.approval_id).await {
            Ok(pb::Approval { question: Some(question), .. }) if is_answer => {
                blocking::run(true, || check_answer(&question, &request.result)).map_err(|why| {
                    Error::invalid(format!(
                        "the answer does not fit what the tool asked for: {why}"
                    ))
                })
            }
            Ok(pb::Approval { question: Some(_), .. }) => Ok(()),
            Ok(_) => may_decide_any,
            // The store may still have the receipt of a repeat whose session was deleted.
            Err(error) if error.reason == Reason::ApprovalNotFound && may_decide_any.is_ok() => {
                Ok(())
            }
            Err(error) => Err(error),
        }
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
        if approval.question.is_some() {
            return Err(Reason::InvalidEdit.because("this is a question: answer it with RESPOND"));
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

/// The first may settle any approval, and a caller only a question.
pub(super) fn roles_to_decide(request: &pb::DecideRequest) -> &'static [Role] {
    match request.verdict() {
        _ if !request.on_behalf_of.is_empty() => &[Role::Delegate],
        pb::Verdict::Respond | pb::Verdict::Deny => &[Role::Approver, Role::Caller],
        _ => &[Role::Approver],
    }
}
