//! Records what came of earlier effects: proposals, tools' outputs, and tools that are down.

use fermata_proto::{self as pb, Outcome, event::Kind};

use super::{Fact, Lookup, Outage, Output, Planner, Policy, Proposer, Route, Tool};
use crate::{
    call::{CallPhase, OpenCall, Sends},
    error::Result,
    failure::Cause,
    level,
    time::Time,
};

impl<C: Policy, P: Proposer> Planner<'_, C, P> {
    pub(super) fn record_facts(&mut self) -> Result<()> {
        for fact in self.at.facts {
            match fact {
                Fact::ToolsLoaded { .. } => self.planning.end_tool_outage()?,
                Fact::ToolsFailed { tools, why, began } => self.tools_failed(tools, why, *began)?,
                Fact::Proposed(outcome) => self.at.proposer.record(&mut self.planning, outcome)?,
                Fact::CallEnded { call, output } => {
                    if let Some(call) = self.run()?.call(call).cloned() {
                        self.record_output(&call, output)?;
                    }
                }
                Fact::CallAsked { call, question } => {
                    if let Some(call) = self.run()?.call(call).cloned() {
                        self.tool_asks(&call, question)?;
                    }
                }
                Fact::Previewed { call, preview, is_outage } => {
                    if let Some(call) = self.run()?.call(call).cloned().filter(|_| *is_outage) {
                        self.preview_unreached(&call, &preview.text)?;
                    }
                }
                Fact::Reconciled { call, why_lost, found } => {
                    if let Some(call) = self.run()?.call(call).cloned() {
                        self.reconciled(&call, why_lost, found)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn record_output(&mut self, call: &OpenCall, output: &Output) -> Result<()> {
        // There was an earlier attempt, here or in the store that a backup came from.
        let record = self.index().call(&call.id)?;
        let is_repeat = call.sends.attempt() > 1 + record.questions
            || record.approval().is_some_and(|it| it.may_have_run);
        let why_lost = match output {
            // A built-in call's start is not stored yet, and none may be after a cancel.
            _ if call.phase == CallPhase::Proposed && self.run()?.is_cancelling() => return Ok(()),
            Output::Known { text, is_error, .. } if call.phase == CallPhase::Proposed => {
                let outcome = if *is_error { Outcome::Error } else { Outcome::Ok };
                return self.finish_builtin(call, outcome, text.clone());
            }
            Output::Known { text, is_error: true, .. } if is_repeat => {
                return self.draft().fail_repeat(call, text);
            }
            Output::Known { text, attachments, is_error } => {
                if !self.run()?.calls.iter().any(OpenCall::is_unreached) {
                    self.planning.end_tool_outage()?;
                }
                return self.draft().record(Kind::ToolCallFinished(pb::ToolCallFinished {
                    call_id: call.id.to_string(),
                    tool: call.tool.clone(),
                    outcome: if *is_error { Outcome::Error } else { Outcome::Ok }.into(),
                    text: text.clone(),
                    attachments: attachments.clone(),
                    ..Default::default()
                }));
            }
            Output::NotSent { why } if !is_repeat => return self.not_sent(call, why),
            Output::NotSent { why } => {
                format!("it got no reply, and could not be sent again: {why}")
            }
            Output::Unknown { why } => why.clone(),
        };
        self.lost.insert(call.id.clone(), why_lost);
        Ok(())
    }

    /// An approved call waits for its server. An error would make the model call again, and people
    /// would be asked twice. Any call waits for a runner that ran short.
    fn not_sent(&mut self, call: &OpenCall, why: &str) -> Result<()> {
        let tool = self.at.policy.map(|policy| policy.find(&call.tool));
        let is_remote = matches!(tool, Some(Lookup::Found(tool)) if tool.route() == Route::Server);
        let approval = call.approval().cloned();
        let waits = why.starts_with(Output::SHORT_OF_ROOM) || (is_remote && approval.is_some());
        if !waits || self.at.level < level::SECOND || self.run()?.is_cancelling() {
            let text = format!("The tool did not run: {why}");
            return self.draft().finish_call(call, Outcome::Error, text);
        }
        let held = self.draft().run_mut()?.call_mut(&call.id)?;
        held.phase = approval.map_or(CallPhase::Proposed, CallPhase::Decided);
        held.sends = Sends::Unreached(call.sends.attempt());
        self.wait_for_tools(&format!("{}: {why}", call.tool), self.at.now)
    }

    fn tools_failed(&mut self, tools: &[String], why: &str, began: Time) -> Result<()> {
        for call in self.run()?.calls.clone() {
            if call.phase == CallPhase::Proposed && tools.contains(&call.tool) {
                self.draft().drop_call(&call, Outcome::Error, why)?;
            }
        }
        if tools.is_empty() || self.run()?.calls.iter().any(|call| tools.contains(&call.tool)) {
            self.wait_for_tools(why, began)?;
        }
        Ok(())
    }

    pub(super) fn wait_for_tools(&mut self, why: &str, began: Time) -> Result<()> {
        // Giving up would throw an approval away.
        let approval_at_stake = self
            .run()?
            .calls
            .iter()
            .any(|call| call.approval().is_some() || call.child().is_some());
        let patience = self.at.policy.filter(|_| !approval_at_stake).map(C::retry_for);
        let failure = Cause::ToolsUnavailable.because(why);
        self.planning.retry_later(Outage { failure, began, retry_after: None, patience })
    }
}
