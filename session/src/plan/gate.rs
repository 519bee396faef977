//! Holds a call against today's tool and rules, and starts it, asks about it or refuses it.

use fermata_proto::{self as pb, ApprovalKind, ApprovalState, Outcome, event::Kind};

use super::{Effect, Lookup, Planner, Policy, Proposer, Route, Tool};
use crate::{
    approval::{Judgement, Terms},
    call::{CallPhase, OpenCall, Sends},
    error::Result,
    limits,
    log_index::CallRecord,
};

/// After this many denials of one call, with no new message from the user, nobody is asked.
const MAX_DENIALS: u32 = 3;

/// Stands where a rule's name would.
pub const BUILT_IN: &str = "built-in";
/// Begins the reason for a call that was not asked about, since people keep denying it.
pub const REPEATED_DENIAL: &str = "people have denied it";
pub(super) const SUPERSEDED: &str = "the user sent a new message first.";
pub(super) const DO_NOT_REPEAT: &str =
    "\nDo not repeat this call. Find another way, or tell the user.";

impl<C: Policy, P: Proposer> Planner<'_, C, P> {
    /// An approved call is checked again, since the tool and the rules may have changed.
    pub(super) fn gate(
        &mut self,
        policy: &C,
        tool: &C::Tool,
        call: &OpenCall,
        record: &CallRecord,
    ) -> Result<()> {
        if let Err(problem) = tool.check(&record.arguments_json) {
            return self.draft().drop_call(call, Outcome::Error, &problem);
        }
        // Before the rules, so that nobody is asked about what cannot be.
        let child = match tool.route() {
            Route::Pause => return self.pause(tool, call, record),
            Route::Child => match self.child_start(policy, tool, &call.id, record)? {
                Ok(start) => Some(start),
                Err(problem) => return self.draft().drop_call(call, Outcome::Error, &problem),
            },
            _ => None,
        };
        let approved = record.consent().filter(|it| it.state() == ApprovalState::Approved);
        let still_holds = approved.is_some_and(|approval| tool.is_target_of(approval));
        let (rule, terms) = match (self.judge(tool, record)?, approved) {
            (Judgement::Deny { rule }, _) => {
                let why = format!("the rule {rule:?} denies it.{DO_NOT_REPEAT}");
                return self.draft().drop_call(call, Outcome::Denied, &why);
            }
            (Judgement::Allow { rule }, None) => (rule, None),
            (Judgement::Allow { .. }, Some(approval)) if still_holds => {
                (approval.rule.clone(), Some(Terms::of(approval)))
            }
            (Judgement::Allow { .. }, Some(approval)) => {
                return self.ask(policy, tool, call, record, Terms::of(approval));
            }
            (Judgement::Ask(terms), Some(approval))
                if still_holds && terms.are_met_by(approval) =>
            {
                (approval.rule.clone(), Some(terms))
            }
            (Judgement::Ask(terms), _) => return self.ask(policy, tool, call, record, terms),
        };
        let children = self.planning.draft.state().children().count();
        if self.is_queued(policy, tool, call)?
            || (child.is_some() && children >= limits::CHILDREN_AT_ONCE)
        {
            return Ok(());
        }
        // A call that goes on after its tool's question has begun to take effect.
        let previewed =
            approved.filter(|it| it.preview_info.is_some() && record.question().is_none());
        if let Some((approval, terms)) = previewed.zip(terms).filter(|_| tool.has_preview()) {
            let Some(preview) = self.preview(tool, call) else { return Ok(()) };
            if !preview.is_shown_on(approval) {
                return self.ask(policy, tool, call, record, terms);
            }
        }
        // Before the start is stored, since a crash after that would make the outcome unknown.
        if !self.take_room(tool) {
            return Ok(());
        }
        self.start(tool, call, record, rule, child)
    }

    /// False if the call has to wait.
    pub(super) fn take_room(&mut self, tool: &C::Tool) -> bool {
        let has_room = (self.at.take_room)(tool.route());
        self.waits_for_room |= !has_room;
        has_room
    }

    pub(super) fn supersede(&mut self, call: &OpenCall) -> Result<()> {
        self.draft().drop_call(call, Outcome::Superseded, SUPERSEDED)
    }

    pub(super) fn run_builtin(
        &mut self,
        policy: &C,
        call: &OpenCall,
        record: &CallRecord,
    ) -> Result<()> {
        match policy.run_builtin(self.run()?, &record.arguments_json) {
            Some(Ok(text)) => self.finish_builtin(call, Outcome::Ok, text),
            Some(Err(text)) => self.finish_builtin(call, Outcome::Error, text),
            None => {
                let (call, arguments_json) = (call.id.clone(), record.arguments_json.clone());
                self.effects.push(Effect::ReadLog { call, arguments_json });
                Ok(())
            }
        }
    }

    /// A built-in call changes nothing, so its start is stored only with its result.
    pub(super) fn finish_builtin(
        &mut self,
        call: &OpenCall,
        outcome: Outcome,
        text: String,
    ) -> Result<()> {
        let record = self.index().call(&call.id)?;
        let started = start_of(call, record, call.sends.attempt() + 1, BUILT_IN.to_owned());
        self.draft().record(Kind::ToolCallStarted(started))?;
        self.draft().finish_call(call, outcome, text)
    }

    pub(super) fn judge(&self, tool: &C::Tool, record: &CallRecord) -> Result<Judgement> {
        let remembered = &self.planning.draft.state().remembered_rules;
        Ok(tool.judge(&record.arguments_json, &self.index().start()?.context_json, remembered))
    }

    /// Whether an earlier call in the tool's queue is still open.
    fn is_queued(&self, policy: &C, tool: &C::Tool, call: &OpenCall) -> Result<bool> {
        let shares_queue = |earlier: &OpenCall| matches!(policy.find(&earlier.tool), Lookup::Found(its) if its.queue() == tool.queue());
        let mut earlier = self.run()?.calls.iter().take_while(|it| it.id != call.id);
        Ok(tool.queue().is_some() && earlier.any(shares_queue))
    }

    pub(super) fn ask(
        &mut self,
        policy: &C,
        tool: &C::Tool,
        call: &OpenCall,
        record: &CallRecord,
        terms: Terms,
    ) -> Result<()> {
        if self.run()?.unread_steering.is_some() {
            return self.supersede(call);
        }
        let (at, may_have_run) = (self.at, call.may_have_run());
        if !may_have_run
            && at.proposer.times_denied(&call.tool, &record.arguments_json) >= MAX_DENIALS
        {
            let why = format!("{REPEATED_DENIAL} {MAX_DENIALS} times.{DO_NOT_REPEAT}");
            return self.draft().drop_call(call, Outcome::Denied, &why);
        }
        let preview = match tool.has_preview() {
            false => None,
            // What it would do may depend on the calls before it.
            true if self.is_queued(policy, tool, call)? => return Ok(()),
            true if let Some(preview) = self.preview(tool, call) => Some(preview.clone()),
            true => return Ok(()),
        };
        let kind = if may_have_run { ApprovalKind::UnknownOutcome } else { ApprovalKind::ToolCall };
        let mut approval = pb::Approval { may_have_run, ..self.new_approval(call, kind, terms)? };
        tool.describe(&mut approval, &self.index().start()?.context_json);
        preview.into_iter().for_each(|preview| preview.put_on(&mut approval));
        self.request_approval(approval)
    }

    pub(super) fn new_approval(
        &self,
        call: &OpenCall,
        kind: ApprovalKind,
        terms: Terms,
    ) -> Result<pb::Approval> {
        let (at, record) = (self.at, self.index().call(&call.id)?);
        let proposed = record.approval().map(|earlier| earlier.proposed_arguments_json.clone());
        let ancestors = at.session.state.ancestors().iter();
        Ok(pb::Approval {
            id: at.entropy.mint("apr"),
            tenant: at.key.tenant.to_string(),
            session_id: at.key.id.to_string(),
            ancestor_session_ids: ancestors.map(|it| it.session_id.clone()).collect(),
            agent: at.session.state.agent.clone(),
            labels: at.labels.clone(),
            run_id: self.run()?.id.to_string(),
            call_id: call.id.to_string(),
            kind: kind.into(),
            tool: call.tool.clone(),
            arguments_json: record.arguments_json.clone(),
            proposed_arguments_json: proposed.unwrap_or_default(),
            revision: 1,
            state: ApprovalState::Pending.into(),
            requested_at: Some(at.now.into()),
            expires_at: terms.expires_after.map(|after| (at.now + after).into()),
            rule: terms.rule,
            rule_digest: terms.rule_digest,
            approvers: terms.approvers,
            quorum: terms.quorum,
            // Each call through a gateway stands alone.
            rememberable: terms.rememberable
                && kind == ApprovalKind::ToolCall
                && at.session.state.gateway.is_none(),
            ..Default::default()
        })
    }

    pub(super) fn request_approval(&mut self, approval: pb::Approval) -> Result<()> {
        let requested = pb::ApprovalRequested { approval: Some(approval), ..Default::default() };
        self.draft().record(Kind::ApprovalRequested(requested))
    }

    fn start(
        &mut self,
        tool: &C::Tool,
        call: &OpenCall,
        record: &CallRecord,
        rule: String,
        child: Option<pb::RunStarted>,
    ) -> Result<()> {
        // The log has one start for all the tries at a tool that cannot be reached.
        let is_recorded = child.is_none()
            && call.is_unreached()
            && record.started_under.as_ref() == call.approval();
        let attempt = record.starts.saturating_add(u32::from(!is_recorded));
        let mut started = start_of(call, record, attempt, rule);
        match tool.route() {
            Route::Client { timeout } => {
                started.client = true;
                started.expires_at = timeout.map(|timeout| (self.at.now + timeout).into());
            }
            Route::Worker { tool, timeout } => {
                return self.offer(call, record, started.rule, tool, timeout);
            }
            Route::Child | Route::Pause => {
                started.child_session_id.extend(child.map(|start| self.add_child(start)));
            }
            Route::Command | Route::Server => self.effects.push(Effect::CallTool {
                call: call.id.clone(),
                tool: call.tool.clone(),
                arguments_json: record.arguments_json.clone(),
                attempt,
            }),
        }
        if !is_recorded {
            return self.draft().record(Kind::ToolCallStarted(started));
        }
        let sent = self.draft().run_mut()?.call_mut(&call.id)?;
        sent.phase = CallPhase::Sent { approval: call.approval().cloned() };
        sent.sends = Sends::MayHaveRun(call.sends.attempt());
        Ok(())
    }
}

pub(super) fn start_of(
    call: &OpenCall,
    record: &CallRecord,
    attempt: u32,
    rule: String,
) -> pb::ToolCallStarted {
    pb::ToolCallStarted {
        call_id: call.id.to_string(),
        tool: call.tool.clone(),
        arguments_json: record.arguments_json.clone(),
        attempt,
        rule,
        approval_id: record.consent().map(|approval| approval.id.clone()).unwrap_or_default(),
        ..Default::default()
    }
}
