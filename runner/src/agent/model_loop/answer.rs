//! Whether a turn with no calls is an answer. If it is a slip, the model is asked again, and told why.

use fermata_proto::{self as pb, StopReason};
use fermata_session::{
    Cause, RunFailure,
    event::{calls_in, text_of},
};

use crate::agent::prompt::Prompt;

/// How often in a row the model is asked again.
const MAX_SLIPS: u32 = 2;
/// After this many turns in a row whose calls were all unusable, the run fails.
const MAX_BROKEN_TURNS: u32 = 5;

const EMPTY: &str = "[Your last turn had neither an answer nor a tool call. Go on: call a tool, or \
    answer the user.]";
const MALFORMED: &str = "[Your last turn tried to call a tool, but the call could not be read and \
    nothing ran. Make it again as a proper tool call, with a JSON object as its arguments. Do not \
    write it as text.]";

/// How chat templates open a call. A server that fails to parse the call passes it on as text.
const CALL_MARKUP: &[&str] = &[
    "<tool_call>",
    "<function=",
    "<function_calls>",
    "<invoke name=",
    "[TOOL_CALLS]",
    "<|python_tag|>",
    "<|tool_call_begin|>",
    "<｜tool▁call▁begin｜>",
    "<｜DSML｜",
    "<|channel|>commentary to=",
];

/// What is needed of a run's latest turn.
#[derive(Clone, Debug, Default)]
pub struct LastTurn {
    pub text: String,
    pub stop_reason: StopReason,
    pub output_json: String,
    output_problem: String,
    /// How many turns in a row, up to this one, were asked again or refused.
    pub(super) slips: u32,
    /// How many turns in a row, up to this one, had calls and none that could be used.
    pub(super) broken: u32,
}

impl LastTurn {
    pub fn followed_by(&self, turn: &pb::ModelResponded) -> Self {
        let slipped = !turn.asked_again.is_empty() || turn.stop_reason() == StopReason::Refusal;
        let calls = || calls_in(turn);
        let broken = calls().next().is_some() && calls().all(|call| !call.problem.is_empty());
        Self {
            broken: if broken { self.broken.saturating_add(1) } else { 0 },
            text: text_of(&turn.parts),
            stop_reason: turn.stop_reason(),
            output_json: turn.output_json.clone(),
            output_problem: turn.output_problem.clone(),
            slips: if slipped { self.slips.saturating_add(1) } else { 0 },
        }
    }

    /// Marks the next turn if it is a slip.
    pub fn check_next(&self, turn: &mut pb::ModelResponded, prompt: &Prompt) {
        if calls_in(turn).next().is_some() || !turn.output_json.is_empty() {
            return;
        }
        let tools: Vec<_> = prompt.tools.iter().map(|tool| tool.alias.as_str()).collect();
        let text = text_of(&turn.parts);
        let blank = text.trim().is_empty();
        let still_broken = blank && self.slips > 0 && self.stop_reason == StopReason::MalformedCall;
        if turn.stop_reason() == StopReason::End && (still_broken || is_call(&text, &tools)) {
            turn.set_stop_reason(StopReason::MalformedCall);
        }
        turn.asked_again = match (turn.stop_reason(), tools.first()) {
            _ if self.slips >= MAX_SLIPS => String::new(),
            (StopReason::MalformedCall, _) => MALFORMED.to_owned(),
            (StopReason::End, _) if blank => EMPTY.to_owned(),
            // The output tool comes first.
            (_, Some(tool)) if !turn.output_problem.is_empty() => format!(
                "[That answer does not fit the required schema: {}. Give the whole answer again, by calling {tool}.]",
                turn.output_problem
            ),
            _ => String::new(),
        };
    }

    /// A model may take another way after its calls were refused or unusable, but not without end.
    pub fn is_hopeless(&self) -> bool {
        (self.stop_reason == StopReason::Refusal && self.slips > MAX_SLIPS)
            || self.broken >= MAX_BROKEN_TURNS
    }

    /// Why a run that ends with this turn has no answer, if so.
    pub fn no_answer(&self, needs_output: bool) -> Option<RunFailure> {
        if !self.output_problem.is_empty() {
            let why = format!(
                "the model's answer does not fit the output schema, though it was asked again: {}",
                self.output_problem
            );
            return Some(Cause::InvalidOutput.because(why));
        }
        let why = match self.stop_reason {
            _ if self.broken >= MAX_BROKEN_TURNS => {
                "the model kept making calls that were cut off, unreadable or of no known tool"
            }
            StopReason::MalformedCall => {
                "the model kept trying to call a tool, and no call could be read; check that the server parses this model's tool calls"
            }
            StopReason::Refusal if needs_output || self.text.trim().is_empty() => {
                "the model or a content filter declined to answer"
            }
            _ if !self.text.trim().is_empty() => return None,
            StopReason::OutputLimit => {
                "the model reached its output limit before it answered; raise max_output_tokens"
            }
            StopReason::Refusal
            | StopReason::End
            | StopReason::Cancelled
            | StopReason::Unspecified => return None,
        };
        Some(Cause::NoAnswer.because(why))
    }
}

/// Whether the text is a tool call, and not an answer that speaks of one.
fn is_call(text: &str, tools: &[&str]) -> bool {
    #[derive(serde::Deserialize)]
    struct Bare {
        name: String,
        #[serde(rename = "arguments", alias = "parameters")]
        _arguments: serde::de::IgnoredAny,
    }
    let opens_call = |after: &str| {
        let after = after.trim_start();
        after.starts_with(['{', '[', '<', '"'])
            || after.starts_with("function")
            || after.starts_with("invoke")
            || tools.iter().any(|tool| after.starts_with(tool))
    };
    // Every second piece lies between backticks, where markup is an example.
    let mut prose = text.split('`').step_by(2);
    let marked_up = prose
        .any(|prose| CALL_MARKUP.iter().any(|markup| prose.split(markup).skip(1).any(opens_call)));
    let json = text.trim().trim_matches('`').trim_start_matches("json");
    let bare =
        serde_json::from_str(json).or_else(|_| serde_json::from_str(json).map(|it| vec![it]));
    let is_offered = |call: &Bare| tools.contains(&call.name.as_str());
    (marked_up && !tools.is_empty()) || bare.is_ok_and(|calls: Vec<_>| calls.iter().any(is_offered))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_in_any_template_is_told_from_an_answer_about_one() {
        for call in [
            "<tool_call>\n{\"name\": \"lookup\", \"arguments\": {}}\n</tool_call>",
            "Let me see. <tool_call>lookup<arg_key>page</arg_key>",
            "<tool_call><function=lookup><parameter=page>1</parameter>",
            "<function=lookup>{\"page\": 1}</function>",
            "```json\n{\"name\": \"lookup\", \"arguments\": {}}\n```",
            "[{\"name\": \"lookup\", \"arguments\": {}}]",
            "[TOOL_CALLS]lookup[ARGS]{}",
            "<function_calls>\n<invoke name=\"lookup\">",
            "<|channel|>commentary to=functions.lookup <|message|>{}",
            " {\"name\": \"lookup\", \"parameters\": {\"page\": 1}}\n",
        ] {
            assert!(is_call(call, &["lookup"]), "{call}");
            assert!(!is_call(call, &[]), "no tool is on offer: {call}");
        }
        for answer in [
            "Qwen wraps its calls in <tool_call> tags.",
            "It looks like this: `<tool_call>{\"name\": \"lookup\"}</tool_call>`",
            "```\n<tool_call>{\"name\": \"lookup\"}</tool_call>\n```",
            "{\"name\": \"Ada\", \"arguments\": []}",
            "{\"name\": \"lookup\"}",
        ] {
            assert!(!is_call(answer, &["lookup"]), "{answer}");
        }
    }
}
