//! An approver's edit of a call: the form that it must fit, and what the rules and the preview say of it.

use std::{sync::Arc, time::Duration};

use fermata_common::{Principal, Reason, Result};
use fermata_proto::{self as pb, ApprovalState};
use fermata_session::{
    State,
    approval::{Judgement, may_decide},
};

use super::Answers;
use crate::agent::{
    Agent,
    tools::{Call, Tool},
};

/// How long a form waits for its tool's server.
const SCHEMA_WAIT: Duration = Duration::from_secs(5);

/// What an approval's call goes by today.
struct Setting {
    state: State,
    context_json: String,
    agent: Arc<Agent>,
    tool: Tool,
}

impl Answers {
    /// The schema of a pending call's arguments. Empty if it cannot be had now.
    pub async fn parameters(&self, principal: &Principal, approval: &pb::Approval) -> String {
        if approval.state() != ApprovalState::Pending || approval.question.is_some() {
            return String::new();
        }
        match tokio::time::timeout(SCHEMA_WAIT, self.setting(principal, approval)).await {
            Ok(Ok(Some(setting))) => setting.tool.written.schema_json.clone(),
            _ => String::new(),
        }
    }

    /// Holds edited arguments against the tool's schema and every rule, and previews them. Gives those
    /// fields of the vote, which are empty where the store will not take it as an edit anyway.
    pub(super) async fn check_edit(
        &self,
        principal: &Principal,
        decision: &pb::Decision,
        approval_id: &str,
    ) -> Result<pb::Vote> {
        let (arguments, unchecked) = (&decision.arguments_json, Ok(pb::Vote::default()));
        if arguments.is_empty() {
            return unchecked;
        }
        let approval = match self.store.approval(&principal.tenant, approval_id).await {
            // The store may still have the receipt of a repeat whose session was deleted.
            Err(error) if error.reason == Reason::ApprovalNotFound => return unchecked,
            found => found?,
        };
        if approval.state() != ApprovalState::Pending
            || *arguments == approval.arguments_json
            || decision.revision.max(1) != approval.revision
            || !may_decide(&approval.approvers, decision)
        {
            return unchecked;
        }
        if approval.question.is_some() {
            return Err(Reason::InvalidEdit.because("this is a question: answer it with RESPOND"));
        }
        if approval.may_have_run {
            return Err(Reason::InvalidEdit.because("this call may have been sent before, and can only be sent as it was: it keeps its idempotency key"));
        }
        let Some(setting) = self.setting(principal, &approval).await? else { return unchecked };
        setting.judge_edit(&approval, arguments)?;

        let Setting { context_json, agent, tool, .. } = setting;
        let summary = agent.rules.summary(&tool.rule_name, arguments, &context_json);
        let mut vote =
            pb::Vote { checked_revision: approval.revision, summary, ..Default::default() };
        if let Some(companion) = &tool.companions.preview {
            let call = Call {
                tenant: approval.tenant.clone(),
                session_id: approval.session_id.clone(),
                run_id: approval.run_id.clone(),
                call_id: self.agents.0.host.mint("preview"),
                arguments_json: arguments.clone(),
                context_json,
            };
            let (preview, _) = companion.preview(&call, Some(&approval)).await;
            (vote.preview, vote.preview_info) = (preview.text, Some(preview.info));
        }
        Ok(vote)
    }

    /// `None` if the approval's run has ended.
    async fn setting(
        &self,
        principal: &Principal,
        approval: &pb::Approval,
    ) -> Result<Option<Setting>> {
        let session = principal.session(&approval.session_id)?;
        let state = self.store.state(&session).await?;
        let Some(run) = state.run.as_ref().filter(|run| *run.id == *approval.run_id) else {
            return Ok(None);
        };
        let started = self.store.start(&session, run.started).await?;
        let agent = self.agents.of_run(&principal.tenant, &state).await?;
        let tools = agent.tools.for_calls(std::slice::from_ref(&approval.tool)).await;
        let tools =
            tools.and_then(|it| it.with_client_tools(&started.client_tools)).map_err(|why| {
                Reason::ToolsUnavailable.because(format!("the edit cannot be checked now: {why}"))
            })?;
        let tool = tools.get(&approval.tool).cloned().ok_or_else(|| {
            Reason::InvalidEdit
                .because(format!("the tool {:?} is no longer configured", approval.tool))
        })?;
        Ok(Some(Setting { state, context_json: started.context_json, agent, tool }))
    }
}

impl Setting {
    fn judge_edit(&self, approval: &pb::Approval, arguments: &str) -> Result<()> {
        let Self { state, context_json, agent, tool } = self;
        tool.check(arguments).map_err(|why| Reason::InvalidEdit.because(why))?;
        let why = match agent.rules.judge(
            &tool.rule_name,
            arguments,
            context_json,
            &state.remembered_rules,
        ) {
            Judgement::Deny { rule } => format!("the rule {rule:?} denies the edited arguments"),
            Judgement::Ask(terms) if terms.are_stricter_than(approval) => format!(
                "the edited arguments fall under the stricter rule {:?}; deny this call, and have the agent make that one",
                terms.rule
            ),
            _ => return Ok(()),
        };
        Err(Reason::StricterRule.because(why))
    }
}
