//! Decisions on approvals, and the results of client tools.

use fermata_common::{Error, Person, Principal, Reason, Result, Role};
use fermata_proto::{self as pb, Outcome, delete_then_continue_request::Answer};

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
        person: &Person,
        request: pb::DecideRequest,
    ) -> Result<pb::DecideResponse> {
        Ok(pb::DecideResponse {
            approval: self.accept_decision(principal, person, request).await?.approval,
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
        person: &Person,
        request: pb::DecideRequest,
    ) -> Result<pb::Accepted> {
        principal.require(roles_to_decide(&request))?;
        let admission = self.submitter.admit(principal, &request.request_id, &request)?;
        validate::decide(&request)?;
        self.check_answer(principal, &request).await?;
        let (by, via, person) = match request.on_behalf_of {
            name if name.is_empty() => (principal.name.clone(), String::new(), person.clone()),
            name => (name, principal.name.clone(), Person::default()),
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
            subject: person.subject,
            groups: person.groups,
        };
        let checked = self.check_edit(principal, &decision, &approval_id).await?;
        self.submitter
            .submit(
                admission,
                Submission::Answer(Answer::Vote(pb::Vote {
                    approval_id,
                    decision: Some(decision),
                    ..checked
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
}

/// The first may settle any approval, and a caller only a question.
pub(super) fn roles_to_decide(request: &pb::DecideRequest) -> &'static [Role] {
    match request.verdict() {
        _ if !request.on_behalf_of.is_empty() => &[Role::Delegate],
        pb::Verdict::Respond | pb::Verdict::Deny => &[Role::Approver, Role::Caller],
        _ => &[Role::Approver],
    }
}
