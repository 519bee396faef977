//! A tool call's way from the model's proposal to its one outcome.

use fermata_common::{
    Time,
    checkpoint::{next_retry, standing_decisions},
    limits,
};
use fermata_proto::{
    self as pb, ApprovalKind, ApprovalState, CallState, Outcome, Verdict, event::Kind,
};

use super::{Effect, Planner, journal::CallRecord};
use crate::{
    agent::{Agent, Resume},
    cure,
    history::READ_RESULT,
    rules::{Judgement, Question},
    tools::{IfUnknown, Output, Runs, Tool, Toolset},
};

/// How often `if_unknown = "retry"` sends one call.
const MAX_ATTEMPTS: u32 = 5;
/// After this many denials of one call, with no new message from the user, nobody is asked.
const MAX_DENIALS: u32 = 3;

const SUPERSEDED: &str = "the user sent a new message first.";
const DO_NOT_REPEAT: &str = "\nDo not repeat this call. Find another way, or tell the user.";

impl Planner<'_> {
    pub(super) fn record_output(&mut self, call_id: &str, output: &Output) {
        let Some(call) = self.run().calls.iter().find(|call| call.call_id == call_id).cloned()
        else {
            return;
        };
        match output {
            // An error such as "this key is still in progress" does not tell how the earlier attempt ended.
            Output::Known { text, is_error: true, .. } if self.may_have_run_before(&call) => {
                let why = format!(
                    "it may have run before, and the repeat failed: {}",
                    limits::clip(text, limits::REASON_BYTES)
                );
                self.draft.drop_call(&call, Outcome::Unknown, &why);
            }
            Output::Known { text, attachments, is_error } => {
                if !self.run().calls.iter().any(|other| other.unsent) {
                    self.tools_are_back();
                }
                self.draft.record(Kind::ToolCallFinished(pb::ToolCallFinished {
                    call_id: call.call_id,
                    tool: call.tool,
                    outcome: if *is_error { Outcome::Error } else { Outcome::Ok }.into(),
                    text: text.clone(),
                    attachments: attachments.clone(),
                }))
            }
            Output::NotSent { why } if self.outlasts_outage(&call) => {
                self.update_call(call_id, CallState::Decided, true);
                self.wait_for_tools(&format!("{}: {why}", call.tool), self.at.now);
            }
            Output::NotSent { why } if !self.may_have_run_before(&call) => self.draft.finish_call(
                &call,
                Outcome::Error,
                format!("The tool did not run: {why}"),
            ),
            Output::NotSent { why } => self.lost.push((
                call.call_id,
                format!("it got no reply, and could not be sent again: {why}"),
            )),
            Output::Unknown { why } => self.lost.push((call.call_id, why.clone())),
        }
    }

    /// An error would make the model call again, and people would be asked twice.
    fn outlasts_outage(&self, call: &pb::OpenCall) -> bool {
        let tool = self.at.tools.and_then(|tools| tools.get(&call.tool));
        !call.approval_id.is_empty()
            && !self.run().cancelling
            && !self.may_have_run_before(call)
            && tool.is_some_and(Tool::is_remote)
    }

    /// Moves a call between its tries at an unreachable tool. The log has one start for them all.
    fn update_call(&mut self, call_id: &str, state: CallState, unsent: bool) {
        self.update_run(|run| {
            for call in run.calls.iter_mut().filter(|call| call.call_id == call_id) {
                (call.state, call.unsent) = (state.into(), unsent);
            }
        });
    }

    /// Whether there was an earlier attempt, here or in the store that a backup came from.
    fn may_have_run_before(&self, call: &pb::OpenCall) -> bool {
        call.attempt > 1
            || self.record_of(&call.call_id).approval.is_some_and(|approval| approval.may_have_run)
    }

    /// Ends the calls that people, or the clock, have settled without their running.
    pub(super) fn close_answered_calls(&mut self) {
        for call in self.run().calls.clone() {
            if self.commit_is_full() {
                return;
            }
            let overdue = call.expires_at.is_some_and(|expiry| Time::from(expiry) <= self.at.now);
            match (call.state(), overdue) {
                (CallState::AwaitingClient, true) => self.draft.drop_call(
                    &call,
                    Outcome::Unknown,
                    "the caller did not answer in time.",
                ),
                (CallState::AwaitingApproval, true) => {
                    self.draft.close_approval(
                        &self.record_of(&call.call_id).approval.unwrap_or_default(),
                        ApprovalState::Expired,
                    );
                    self.draft.drop_call(
                        &call,
                        Outcome::Expired,
                        "its approval expired before anyone answered.",
                    );
                }
                (CallState::Decided, _) => self.close_unless_approved(&call),
                _ => {}
            }
        }
    }

    fn close_unless_approved(&mut self, call: &pb::OpenCall) {
        let mut approval = self.record_of(&call.call_id).approval.unwrap_or_default();
        let last = approval.decisions.pop().unwrap_or_default();
        match approval.state() {
            ApprovalState::Approved => {}
            ApprovalState::Responded => self.draft.finish_call(call, Outcome::Ok, last.result),
            ApprovalState::Denied => {
                let (what, advice) = match may_have_run(call) {
                    true => ("chose not to send it again", ""),
                    false => ("denied it", DO_NOT_REPEAT),
                };
                let reason = if last.reason.is_empty() {
                    String::new()
                } else {
                    format!(" Reason: {}", last.reason)
                };
                self.draft.drop_call(
                    call,
                    Outcome::Denied,
                    &format!("a person ({}) {what}.{reason}{advice}", last.by),
                );
            }
            _ if self.run().cancelling => {
                self.draft.drop_call(call, Outcome::Cancelled, "the run was cancelled.")
            }
            _ => self.draft.drop_call(call, Outcome::Superseded, SUPERSEDED),
        }
    }

    /// Starts, asks about or refuses each call that is ready for it. Gives the calls that wait for
    /// their tool to come back.
    pub(super) fn advance_calls(
        &mut self,
        agent: &Agent,
        tools: &Toolset,
        reissuable: bool,
    ) -> Vec<pb::OpenCall> {
        let mut stalled = Vec::new();
        let backing_off = next_retry(self.run()).is_some_and(|retry| retry > self.at.now);
        for call in self.run().calls.clone() {
            if self.commit_is_full() {
                break;
            }
            let lost = match call.state() {
                CallState::Proposed | CallState::Decided => None,
                CallState::Started if !self.at.under_way.calls.contains(&call.call_id) => {
                    let reported = self.lost.iter().find(|(call_id, _)| *call_id == call.call_id);
                    Some(reported.map_or_else(
                        || "the runner stopped before its result was stored.".to_owned(),
                        |(_, why)| why.clone(),
                    ))
                }
                _ => continue,
            };
            let record = self.record_of(&call.call_id);
            // Also if the model's turn has ended since: that turn did not see the new message.
            if is_left_to_model(agent, &call) && self.run().unread_steering_seq != 0 {
                self.draft.drop_call(&call, Outcome::Superseded, SUPERSEDED);
                continue;
            }
            if reissuable && self.awaits_reissue(agent, &call, &record) {
                continue;
            }
            let tool = tools.get(&call.tool);
            let is_down = tool.is_none() && tools.outage(&call.tool).is_some();
            if self.run().unread_steering_seq != 0 && self.was_held_back(&call, is_down) {
                self.draft.drop_call(&call, Outcome::Superseded, SUPERSEDED);
                self.tools_are_back();
                continue;
            }
            if record.problem.is_empty() && (is_down || (call.unsent && backing_off)) {
                stalled.push(call);
                continue;
            }
            match (tool, lost) {
                _ if !record.problem.is_empty() => {
                    self.draft.drop_call(&call, Outcome::Error, &record.problem)
                }
                _ if call.tool == READ_RESULT => self.read_result(agent, &call, record),
                (None, Some(why)) => self.draft.drop_call(&call, Outcome::Unknown, &why),
                (None, None) => self.draft.drop_call(
                    &call,
                    Outcome::Error,
                    &format!("the tool {:?} is no longer configured.", call.tool),
                ),
                (Some(tool), Some(why)) => self.resolve_unknown(agent, tool, &call, record, &why),
                (Some(tool), None) => self.gate(agent, tool, &call, record),
            }
        }
        stalled
    }

    /// Whether the call has been waiting for its turn or its tool, and has never gone out.
    fn was_held_back(&self, call: &pb::OpenCall, is_down: bool) -> bool {
        let mut stored = self.at.checkpoint.run.iter().flat_map(|run| &run.calls);
        let was_proposed = call.state() == CallState::Proposed && stored.any(|it| it == call);
        was_proposed || call.unsent || (is_down && !may_have_run(call))
    }

    /// Whether an earlier call in the tool's queue is still open.
    fn is_queued(&self, tool: &Tool, call: &pb::OpenCall) -> bool {
        let mut earlier = self.run().calls.iter().take_while(|it| it.call_id != call.call_id);
        let queue_of = |call: &pb::OpenCall| self.at.tools?.get(&call.tool)?.queue();
        tool.queue().is_some() && earlier.any(|earlier| queue_of(earlier) == tool.queue())
    }

    /// Whether the call is approved, and the model has yet to have its turn at taking it up.
    pub(super) fn awaits_reissue(
        &self,
        agent: &Agent,
        call: &pb::OpenCall,
        record: &CallRecord,
    ) -> bool {
        is_left_to_model(agent, call) && self.run().responded_seq < record.approval_seq
    }

    /// Holds the call against today's tool and rules, whatever they were when it was approved.
    fn gate(&mut self, agent: &Agent, tool: &Tool, call: &pb::OpenCall, record: CallRecord) {
        if let Err(problem) = tool.check(&record.arguments_json) {
            return self.draft.drop_call(call, Outcome::Error, &problem);
        }
        let approved =
            record.approval.as_ref().filter(|approval| approval.state() == ApprovalState::Approved);
        let moved = approved.is_some_and(|approval| !tool.is_target(&approval.target_digest));
        let rule = match (self.judge(agent, tool, &record), approved) {
            (Judgement::Deny { rule }, _) => {
                return self.draft.drop_call(
                    call,
                    Outcome::Denied,
                    &format!("the rule {rule:?} denies it.{DO_NOT_REPEAT}"),
                );
            }
            (Judgement::Allow { rule }, None) => rule,
            (Judgement::Allow { .. }, Some(approval)) if moved => {
                return self.ask(
                    agent,
                    tool,
                    call,
                    record.arguments_json.clone(),
                    terms_of(approval),
                );
            }
            (Judgement::Allow { .. }, Some(approval)) => approval.rule.clone(),
            (Judgement::Ask(question), Some(approval))
                if !moved && satisfies(approval, &question) =>
            {
                approval.rule.clone()
            }
            (Judgement::Ask(question), _) => {
                return self.ask(agent, tool, call, record.arguments_json, question);
            }
        };
        if !self.is_queued(tool, call) {
            self.start(tool, call, record, rule);
        }
    }

    fn resolve_unknown(
        &mut self,
        agent: &Agent,
        tool: &Tool,
        call: &pb::OpenCall,
        record: CallRecord,
        why: &str,
    ) {
        match (tool.if_unknown, self.judge(agent, tool, &record)) {
            (_, Judgement::Deny { .. }) | (IfUnknown::Report, _) => {
                self.draft.drop_call(call, Outcome::Unknown, why)
            }
            (IfUnknown::Retry, _) if call.attempt >= MAX_ATTEMPTS => {
                self.draft.drop_call(call, Outcome::Unknown, why)
            }
            (IfUnknown::Retry, _) => self.gate(agent, tool, call, record),
            (IfUnknown::Ask, Judgement::Ask(question)) => {
                self.ask(agent, tool, call, record.arguments_json, question)
            }
            (IfUnknown::Ask, Judgement::Allow { .. }) => {
                self.ask(
                    agent,
                    tool,
                    call,
                    record.arguments_json,
                    Question { rule: "if_unknown".to_owned(), quorum: 1, ..Question::default() },
                );
            }
        }
    }

    fn judge(&self, agent: &Agent, tool: &Tool, record: &CallRecord) -> Judgement {
        agent.rules.judge(
            &tool.rule_name,
            &record.arguments_json,
            &self.at.journal.run.context_json,
            &self.draft.checkpoint.remembered_rules,
        )
    }

    fn ask(
        &mut self,
        agent: &Agent,
        tool: &Tool,
        call: &pb::OpenCall,
        arguments_json: String,
        question: Question,
    ) {
        if self.run().unread_steering_seq != 0 {
            return self.draft.drop_call(call, Outcome::Superseded, SUPERSEDED);
        }
        let may_have_run = may_have_run(call);
        if !may_have_run && self.at.journal.denials_of(&call.tool, &arguments_json) >= MAX_DENIALS {
            let why = format!("people have denied it {MAX_DENIALS} times.{DO_NOT_REPEAT}");
            return self.draft.drop_call(call, Outcome::Denied, &why);
        }
        let context_json = &self.at.journal.run.context_json;
        let earlier = self.record_of(&call.call_id).approval.unwrap_or_default();
        let approval = pb::Approval {
            doubt: agent.rules.doubt(&tool.rule_name, &arguments_json, context_json),
            proposed_arguments_json: earlier.proposed_arguments_json,
            id: self.at.host.mint("apr"),
            session_id: self.at.session.session_id.clone(),
            run_id: self.run().id.clone(),
            call_id: call.call_id.clone(),
            kind: if may_have_run { ApprovalKind::UnknownOutcome } else { ApprovalKind::ToolCall }
                .into(),
            tool: call.tool.clone(),
            arguments_json,
            revision: 1,
            rule: question.rule,
            state: ApprovalState::Pending.into(),
            may_have_run,
            requested_at: Some(self.at.now.into()),
            expires_at: question.expires_after.map(|after| (self.at.now + after).into()),
            decisions: Vec::new(),
            agent: self.draft.checkpoint.agent.clone(),
            tenant: self.at.session.tenant.clone(),
            approvers: question.approvers,
            quorum: question.quorum,
            rememberable: question.rememberable && !may_have_run,
            rule_digest: question.rule_digest,
            target_digest: tool.target(),
        };
        self.draft
            .record(Kind::ApprovalRequested(pb::ApprovalRequested { approval: Some(approval) }));
    }

    fn start(&mut self, tool: &Tool, call: &pb::OpenCall, record: CallRecord, rule: String) {
        let goes_on = call.unsent && record.started_under == call.approval_id;
        let mut started = started(call, record.arguments_json, rule);
        started.attempt = record.starts.saturating_add(u32::from(!goes_on));
        match tool.runs {
            Runs::AtClient { timeout } => {
                started.client = true;
                started.expires_at = timeout.map(|timeout| (self.at.now + timeout).into());
            }
            Runs::Here(_) => self.effects.push(Effect::CallTool {
                call_id: call.call_id.clone(),
                tool: call.tool.clone(),
                arguments_json: started.arguments_json.clone(),
                attempt: started.attempt,
            }),
        }
        if goes_on {
            self.update_call(&call.call_id, CallState::Started, false);
        } else {
            self.draft.record(Kind::ToolCallStarted(started));
        }
    }

    /// It only shows the model what it was sent before, so no rule is asked.
    fn read_result(&mut self, agent: &Agent, call: &pb::OpenCall, record: CallRecord) {
        let cures = super::cures(agent, self.run(), self.at.journal);
        let page_chars = cure::window(agent, &cures).result_max_chars;
        let page = self.at.transcript.read_result(&record.arguments_json, page_chars);
        self.draft.record(Kind::ToolCallStarted(started(
            call,
            record.arguments_json,
            "built-in".to_owned(),
        )));
        match page {
            Ok(text) => self.draft.finish_call(call, Outcome::Ok, text),
            Err(text) => self.draft.finish_call(call, Outcome::Error, text),
        }
    }
}

fn may_have_run(call: &pb::OpenCall) -> bool {
    call.attempt > 0 && !call.unsent
}

fn is_left_to_model(agent: &Agent, call: &pb::OpenCall) -> bool {
    agent.resume == Resume::Reissue && call.state() == CallState::Decided && call.attempt == 0
}

fn started(call: &pb::OpenCall, arguments_json: String, rule: String) -> pb::ToolCallStarted {
    pb::ToolCallStarted {
        call_id: call.call_id.clone(),
        tool: call.tool.clone(),
        arguments_json,
        attempt: call.attempt.saturating_add(1),
        rule,
        approval_id: call.approval_id.clone(),
        ..Default::default()
    }
}

/// Whether the people who approved are enough for `question`.
fn satisfies(approval: &pb::Approval, question: &Question) -> bool {
    let counts = |vote: &&pb::Decision| {
        vote.verdict() == Verdict::Approve
            && (question.approvers.is_empty() || question.approvers.contains(&vote.by))
    };
    standing_decisions(approval).filter(counts).count() >= question.quorum as usize
}

fn terms_of(approval: &pb::Approval) -> Question {
    Question {
        rule: approval.rule.clone(),
        approvers: approval.approvers.clone(),
        quorum: approval.quorum,
        ..Question::default()
    }
}
