//! Records a model's turn: names its tools, repairs their arguments and mints the calls' ids.

use fermata_common::limits;
use fermata_proto::{self as pb, CureKind, StopReason, part};
use fermata_session::{OpenCall, Time, plan::Entropy};

use super::{
    ModelCall,
    repair::{RAW_ARGUMENTS_BYTES, prepare},
};
use crate::agent::{
    arguments::approval_key,
    cure,
    model::{Model, Turn},
    prompt::Prompt,
    tools::Toolset,
};

/// About right for English and for code.
const CHARS_PER_TOKEN: usize = 4;
const REFUSED: &str = "the model or a content filter declined to finish the turn that made it.";

pub struct Recorder<'a> {
    pub model: &'a dyn Model,
    pub call: &'a ModelCall,
}

impl Recorder<'_> {
    /// `approved` are the calls that the model may be making again, with their arguments.
    pub fn turn(
        &self,
        turn: &Turn,
        tools: Option<&Toolset>,
        approved: Vec<(&OpenCall, &str)>,
        entropy: &dyn Entropy,
    ) -> pb::ModelResponded {
        let no_tools = Toolset::default();
        let mut parts = turn.parts.clone();
        let last = parts.len().saturating_sub(1);
        let refused = turn.stop_reason == StopReason::Refusal;
        for (index, part) in parts.iter_mut().enumerate() {
            if let Some(part::Kind::ToolCall(call)) = &mut part.kind {
                let maybe_cut = index == last && turn.stop_reason == StopReason::OutputLimit;
                prepare(call, tools.unwrap_or(&no_tools), maybe_cut);
                call.call_id = entropy.mint("call");
                if refused {
                    REFUSED.clone_into(&mut call.problem);
                }
            }
        }
        if !refused {
            match_reissued(&mut parts, approved);
        }
        let usage = Some(usage_of(
            self.model,
            &self.call.prompt,
            self.call.prompt_chars,
            turn,
            self.call.began,
        ));
        pb::ModelResponded { usage, ..self.responded(parts, turn.stop_reason) }
    }

    /// Keeps what a cancelled model call had shown.
    pub fn cancelled(&self, text: String) -> pb::ModelResponded {
        let part = pb::Part { kind: Some(part::Kind::Text(text)), ..Default::default() };
        self.responded(vec![part], StopReason::Cancelled)
    }

    fn responded(&self, parts: Vec<pb::Part>, stop_reason: StopReason) -> pb::ModelResponded {
        let call = self.call;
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
            source: self.model.source().to_owned(),
            model: stored_name(self.model),
            prompt_seq: call.prompt_seq.0,
            text_fallback_reason,
            cures,
            prompt_digest: call.prompt_digest.clone(),
            ..Default::default()
        }
    }
}

/// Lets new calls stand for the approved calls that they repeat, one for one.
fn match_reissued(parts: &mut [pb::Part], mut approved: Vec<(&OpenCall, &str)>) {
    // Exact repeats go first, so that a drifted call cannot take the approval of one.
    for exact in [true, false] {
        let names: Vec<_> = approved.iter().map(|(call, _)| call.tool.as_str()).collect();
        for part in parts.iter_mut() {
            let Some(part::Kind::ToolCall(call)) = &mut part.kind else { continue };
            let found = approved.iter().position(|(open, arguments)| match exact {
                _ if call.reissued || open.tool != call.tool => false,
                true => {
                    approval_key(&call.tool, &call.arguments_json)
                        == approval_key(&open.tool, arguments)
                }
                false => names.iter().filter(|name| **name == call.tool).count() == 1,
            });
            let Some((open, arguments)) = found.map(|index| approved.remove(index)) else {
                continue;
            };
            let written = std::mem::replace(&mut call.arguments_json, arguments.to_owned());
            if exact {
                call.raw_arguments.clear();
            } else if call.raw_arguments.is_empty() {
                call.raw_arguments = limits::clip(&written, RAW_ARGUMENTS_BYTES).to_owned();
            }
            call.call_id = open.id.to_string();
            call.problem.clear();
            call.reissued = true;
        }
    }
}

/// It becomes part of a key in the store.
pub(super) fn stored_name(model: &dyn Model) -> String {
    limits::clip(&model.name().replace(char::is_control, " "), limits::ID_BYTES).to_owned()
}

/// With its cost. Without an estimate, no budget would stop a model whose provider reports no usage.
pub(super) fn usage_of(
    model: &dyn Model,
    prompt: &Prompt,
    prompt_chars: usize,
    turn: &Turn,
    now: Time,
) -> pb::Usage {
    let mut usage = turn.usage;
    if usage.input_tokens == 0 && usage.output_tokens == 0 {
        let tools: usize =
            prompt.tools.iter().map(|it| it.description.len() + it.parameters.get().len()).sum();
        let output: usize = turn.parts.iter().map(prost::Message::encoded_len).sum();
        usage.estimated_tokens = (prompt_chars + tools + output).div_ceil(CHARS_PER_TOKEN) as u64;
    }
    pb::Usage { cost_micros: model.cost_micros(&usage, now).unwrap_or(0), ..usage }
}
