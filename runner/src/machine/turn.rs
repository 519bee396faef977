//! Records a model's turn: names its tools, repairs their arguments and mints the calls' ids.

use fermata_common::{checkpoint::calls_in, limits};
use fermata_proto::{self as pb, CureKind, StopReason, event::Kind, part};

use super::{
    ModelCall, Planner,
    repair::{RAW_ARGUMENTS_BYTES, prepare},
};
use crate::{arguments, cure, model::Turn, tools::Toolset};

/// About right for English and for code.
const CHARS_PER_TOKEN: usize = 4;
const REFUSED: &str = "the model or a content filter declined to finish the turn that made it.";

impl Planner<'_> {
    pub(super) fn record_turn(&mut self, call: &ModelCall, turn: &Turn) {
        let no_tools = Toolset::default();
        let mut parts = turn.parts.clone();
        let last = parts.len().saturating_sub(1);
        let refused = turn.stop_reason == StopReason::Refusal;
        for (index, part) in parts.iter_mut().enumerate() {
            if let Some(part::Kind::ToolCall(call)) = &mut part.kind {
                let maybe_cut = index == last && turn.stop_reason == StopReason::OutputLimit;
                prepare(call, self.at.tools.unwrap_or(&no_tools), maybe_cut);
                call.call_id = self.at.host.mint("call");
                if refused {
                    REFUSED.clone_into(&mut call.problem);
                }
            }
        }
        if !refused {
            self.match_reissued(&mut parts);
        }
        let mut responded = self.responded(call, parts, turn.stop_reason);
        responded.usage = Some(usage_or_estimate(call, turn));
        if calls_in(&responded).next().is_none() {
            let tools: Vec<_> = call.prompt.tools.iter().map(|tool| tool.alias.as_str()).collect();
            self.at.journal.last_turn.check_next(&mut responded, &tools);
        }
        self.draft.record(Kind::ModelResponded(responded));
    }

    /// Keeps what a cancelled model call had shown.
    pub(super) fn record_shown_text(&mut self) {
        let Some(call) = &self.at.under_way.model_call else { return };
        let text = (self.at.shown_text)();
        if !text.is_empty() {
            let part =
                pb::Part { kind: Some(part::Kind::Text(text)), provider_data_json: String::new() };
            let responded = self.responded(call, vec![part], StopReason::Cancelled);
            self.draft.record(Kind::ModelResponded(responded));
        }
    }

    fn responded(
        &self,
        call: &ModelCall,
        parts: Vec<pb::Part>,
        stop_reason: StopReason,
    ) -> pb::ModelResponded {
        let mut cures = call.cures.clone();
        for cure in cures.iter_mut().filter(|cure| cure.kind() == CureKind::SmallerWindow) {
            // What always stays may have been larger than the window, and it fitted.
            cure.limit = cure.limit.max(call.prompt_chars as u64);
        }
        let text_fallback_reason = match cure::find(&cures, CureKind::TextHistory) {
            None => String::new(),
            Some(cure) if cure.reason.is_empty() => {
                "the provider refused the structured history in an earlier step".to_owned()
            }
            Some(cure) => format!("the provider refused the structured history: {}", cure.reason),
        };
        pb::ModelResponded {
            parts,
            step: call.step,
            attempt: call.attempt,
            usage: Some(pb::Usage::default()),
            stop_reason: stop_reason.into(),
            source: self.at.agent.map(|agent| agent.model.source().to_owned()).unwrap_or_default(),
            prompt_seq: call.prompt_seq,
            text_fallback_reason,
            cures,
            asked_again: String::new(),
            prompt_digest: call.prompt_digest.clone(),
        }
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

/// Without an estimate, a token budget would never stop a model whose provider reports no usage.
fn usage_or_estimate(call: &ModelCall, turn: &Turn) -> pb::Usage {
    if turn.usage.input_tokens > 0 || turn.usage.output_tokens > 0 {
        return turn.usage;
    }
    let tools = call.prompt.tools.iter();
    let tools: usize = tools.map(|it| it.description.len() + it.parameters.get().len()).sum();
    let output: usize = turn.parts.iter().map(prost::Message::encoded_len).sum();
    let tokens = (call.prompt_chars + tools + output).div_ceil(CHARS_PER_TOKEN);
    pb::Usage { estimated_tokens: tokens as u64, ..turn.usage }
}
