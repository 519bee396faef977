//! A model that follows a script, for tutorials and for users' tests.

use async_trait::async_trait;
use fermata_common::{Time, limits};
use fermata_proto::{self as pb, part::Kind};
use serde::Deserialize;

use super::{Channel, Model, ModelError, OnDelta, Turn, price::Price};
use crate::agent::prompt::{Message, Prompt};

pub(super) const NAME: &str = "script";
/// In a turn's text, stands for the results of the turn before.
const RESULT: &str = "{result}";

/// One entry of `script`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ScriptedTurn {
    #[serde(default)]
    text: String,
    #[serde(default)]
    calls: Vec<ScriptedCall>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct ScriptedCall {
    tool: String,
    #[serde(default, deserialize_with = "crate::agent::json_text::arguments")]
    arguments: String,
}

pub(super) struct Script(Vec<ScriptedTurn>, Option<Price>);

impl Script {
    pub fn new(turns: &[ScriptedTurn], price: Option<Price>) -> Result<Self, String> {
        if turns.is_empty() {
            return Err(r#"give at least one turn, such as { text = "Hello." }"#.into());
        }
        for (ScriptedTurn { text, calls }, number) in turns.iter().zip(1..) {
            let bytes = text.len() + calls.iter().map(|call| call.arguments.len()).sum::<usize>();
            if text.is_empty() && calls.is_empty() {
                return Err(format!("turn {number} needs `text` or `calls`"));
            }
            if calls.len() > limits::CALLS_PER_TURN || bytes > limits::ARGUMENTS_BYTES {
                let (calls, bytes) = (limits::CALLS_PER_TURN, limits::ARGUMENTS_BYTES);
                return Err(format!("turn {number} has more than {calls} calls or {bytes} bytes"));
            }
        }
        Ok(Self(turns.to_vec(), price))
    }
}

#[async_trait]
impl Model for Script {
    fn name(&self) -> &str {
        NAME
    }

    fn source(&self) -> &str {
        NAME
    }

    fn cost_micros(&self, usage: &pb::Usage, now: Time) -> Option<u64> {
        self.1.as_ref()?.cost_micros(usage, now)
    }

    /// It finds its place from the prompt, so it keeps no state that a crash could lose.
    async fn respond(&self, prompt: &Prompt, on_delta: OnDelta<'_>) -> Result<Turn, ModelError> {
        let is_turn = |message: &&Message| matches!(message, Message::Turn { .. });
        let turns: Vec<_> = prompt.messages.iter().map(AsRef::as_ref).filter(is_turn).collect();
        let results: Vec<_> =
            turns.last().into_iter().flat_map(|it| it.contents()).map(|it| it.0).collect();
        let ScriptedTurn { text, calls } = &self.0[turns.len() % self.0.len()];
        let room = limits::RESULT_BYTES / text.matches(RESULT).count().max(1);
        let text = text.replace(RESULT, limits::clip(&results.join("\n"), room));
        text.split_inclusive(' ').for_each(|word| on_delta(Channel::Text, word));

        let calls = calls.iter().map(|ScriptedCall { tool, arguments }| {
            let raw_arguments = if arguments.is_empty() { "{}" } else { arguments }.to_owned();
            Kind::ToolCall(pb::ToolCall { tool: tool.clone(), raw_arguments, ..Default::default() })
        });
        let parts = (!text.is_empty()).then_some(Kind::Text(text)).into_iter().chain(calls);
        Ok(Turn {
            parts: parts.map(|kind| pb::Part { kind: Some(kind), ..Default::default() }).collect(),
            usage: pb::Usage::default(),
            stop_reason: pb::StopReason::End,
        })
    }
}
