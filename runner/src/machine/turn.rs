//! Records a model's turn: names its tools, repairs their arguments and mints the calls' ids.

use fermata_common::limits;
use fermata_proto::{self as pb, StopReason, event::Kind, part};

use super::{
    ModelCall, Planner,
    repair::{RAW_ARGUMENTS_BYTES, prepare},
};
use crate::{arguments, model::Turn, tools::Toolset};

impl Planner<'_> {
    pub(super) fn record_turn(&mut self, call: &ModelCall, turn: &Turn) {
        let no_tools = Toolset::default();
        let mut parts = turn.parts.clone();
        let last = parts.len().saturating_sub(1);
        for (index, part) in parts.iter_mut().enumerate() {
            if let Some(part::Kind::ToolCall(call)) = &mut part.kind {
                let maybe_cut = index == last
                    && matches!(turn.stop_reason, StopReason::OutputLimit | StopReason::Refusal);
                prepare(call, self.at.tools.unwrap_or(&no_tools), maybe_cut);
                call.call_id = self.at.host.mint("call");
            }
        }
        self.match_reissued(&mut parts);
        self.record_parts(call, parts, turn.usage, turn.stop_reason);
    }

    /// Keeps what a cancelled model call had shown.
    pub(super) fn record_shown_text(&mut self) {
        let Some(call) = &self.at.under_way.model_call else { return };
        let text = (self.at.shown_text)();
        if !text.is_empty() {
            let part =
                pb::Part { kind: Some(part::Kind::Text(text)), provider_data_json: String::new() };
            self.record_parts(call, vec![part], pb::Usage::default(), StopReason::Cancelled);
        }
    }

    fn record_parts(
        &mut self,
        call: &ModelCall,
        parts: Vec<pb::Part>,
        usage: pb::Usage,
        stop_reason: StopReason,
    ) {
        let text_fallback_reason = self
            .run()
            .attempts
            .as_ref()
            .map(|attempts| attempts.text_fallback_reason.clone())
            .unwrap_or_default();
        self.draft.record(Kind::ModelResponded(pb::ModelResponded {
            parts,
            step: call.step,
            attempt: call.attempt,
            usage: Some(usage),
            stop_reason: stop_reason.into(),
            source: self.at.agent.map(|agent| agent.model.source().to_owned()).unwrap_or_default(),
            prompt_seq: call.prompt_seq,
            text_fallback_reason,
            ..Default::default()
        }));
    }

    /// Lets new calls stand for the approved calls that they repeat, one for one.
    fn match_reissued(&self, parts: &mut [pb::Part]) {
        let Some(agent) = self.at.agent else { return };
        let open = self.run().calls.iter().map(|call| (call, self.record_of(&call.call_id)));
        let mut approved: Vec<_> =
            open.filter(|(call, record)| self.awaits_reissue(agent, call, record)).collect();
        if approved.is_empty() {
            return;
        }
        // Exact repeats go first, so that a drifted call cannot take the approval of one.
        for exact in [true, false] {
            let names: Vec<_> = approved.iter().map(|(call, _)| call.tool.as_str()).collect();
            for part in parts.iter_mut() {
                let Some(part::Kind::ToolCall(call)) = &mut part.kind else { continue };
                let found = approved.iter().position(|(open, record)| match exact {
                    _ if call.reissued || open.tool != call.tool => false,
                    true => {
                        arguments::approval_key(&call.tool, &call.arguments_json)
                            == arguments::approval_key(&open.tool, &record.arguments_json)
                    }
                    false => names.iter().filter(|name| **name == call.tool).count() == 1,
                });
                let Some((open, record)) = found.map(|index| approved.remove(index)) else {
                    continue;
                };
                let written = std::mem::replace(&mut call.arguments_json, record.arguments_json);
                if exact {
                    call.raw_arguments.clear();
                } else if call.raw_arguments.is_empty() {
                    call.raw_arguments = limits::clip(&written, RAW_ARGUMENTS_BYTES).to_owned();
                }
                call.call_id.clone_from(&open.call_id);
                call.problem.clear();
                call.reissued = true;
            }
        }
    }
}
