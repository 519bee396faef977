//! A call that was sent and got no reply: its tool's `reconcile` is asked, and then `if_unknown`.

use fermata_proto::{self as pb, Finding, Outcome, event::Kind};

use super::{Effect, Found, IfUnknown, Planner, Policy, Proposer, Tool};
use crate::{
    approval::{Judgement, Terms},
    call::OpenCall,
    error::Result,
    level,
    limits::{REASON_BYTES, clip},
    log_index::CallRecord,
};

/// How often one call is sent with nobody asked.
const MAX_ATTEMPTS: u32 = 5;

impl<C: Policy, P: Proposer> Planner<'_, C, P> {
    pub(super) fn recover(
        &mut self,
        policy: &C,
        tool: &C::Tool,
        call: &OpenCall,
        record: &CallRecord,
        why: &str,
    ) -> Result<()> {
        if tool.has_reconcile() && record.finding.is_none() && self.at.level >= level::SECOND {
            if self.take_room(tool) {
                let (call, why_lost) = (call.id.clone(), why.to_owned());
                self.effects.push(Effect::Reconcile { call, why_lost });
            }
            return Ok(());
        }
        let is_safe =
            record.finding == Some(Finding::NotDone) || tool.if_unknown() == IfUnknown::Retry;
        match (tool.if_unknown(), self.judge(tool, record)?) {
            (_, Judgement::Allow { .. } | Judgement::Ask(_))
                if is_safe && call.sends.attempt() < MAX_ATTEMPTS + record.questions =>
            {
                self.gate(policy, tool, call, record)
            }
            (IfUnknown::Ask, Judgement::Ask(terms)) => self.ask(policy, tool, call, record, terms),
            (IfUnknown::Ask, Judgement::Allow { .. }) => {
                let terms = Terms { rule: "if_unknown".to_owned(), quorum: 1, ..Terms::default() };
                self.ask(policy, tool, call, record, terms)
            }
            (IfUnknown::Report | IfUnknown::Retry, _) | (_, Judgement::Deny { .. }) => {
                self.draft().drop_call(call, Outcome::Unknown, why)
            }
        }
    }

    pub(super) fn reconciled(&mut self, call: &OpenCall, why: &str, found: &Found) -> Result<()> {
        let (finding, detail) = match found {
            Found::Done(_) => (Finding::Done, why.to_owned()),
            Found::NotDone => (Finding::NotDone, format!("{why}\nA check then found no effect.")),
            Found::Unknown(cause) => (Finding::Unknown, format!("{why}\n{cause}")),
        };
        let detail = clip(&detail, REASON_BYTES).to_owned();
        self.lost.insert(call.id.clone(), detail.clone());
        self.draft().record(Kind::ToolCallReconciled(pb::ToolCallReconciled {
            call_id: call.id.to_string(),
            tool: call.tool.clone(),
            finding: finding.into(),
            detail,
        }))?;
        match found {
            Found::Done(result) => self.draft().finish_call(call, Outcome::Ok, result.clone()),
            Found::NotDone | Found::Unknown(_) => Ok(()),
        }
    }
}
