//! Reads a Messages answer.

use std::collections::BTreeMap;

use fermata_proto::{self as pb, StopReason};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Seal;
use crate::model::{
    Channel, ModelError,
    draft::{Draft, Slot},
    failure,
    json::{self, Text, parse},
    stream::{Decode, Flow, wrong_format},
};

#[derive(Default)]
pub(in crate::model) struct Decoder {
    /// The blocks that have begun and not ended, by index.
    open: BTreeMap<u64, Open>,
    /// Input tokens that were neither read from the cache nor written to it.
    uncached_tokens: u64,
}

enum Open {
    Text(Slot),
    Thinking(Slot),
    /// `input` came with the block's start, and holds unless deltas follow.
    Call {
        slot: Slot,
        input: String,
    },
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, rename = "type")]
    kind: Text<'a>,
    index: Option<u64>,
    message: Option<&'a RawValue>,
    content_block: Option<&'a RawValue>,
    delta: Option<Delta<'a>>,
    usage: Option<Usage>,
    error: Option<&'a RawValue>,
    choices: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    content: Option<Vec<&'a RawValue>>,
    stop_reason: Text<'a>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Block<'a> {
    #[serde(borrow, rename = "type")]
    kind: Text<'a>,
    text: Text<'a>,
    thinking: Text<'a>,
    signature: Text<'a>,
    data: Text<'a>,
    id: Text<'a>,
    name: Text<'a>,
    input: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow, rename = "type")]
    kind: Text<'a>,
    text: Text<'a>,
    thinking: Text<'a>,
    signature: Text<'a>,
    partial_json: Text<'a>,
    stop_reason: Text<'a>,
}

/// Each figure is a running total, and may be left out of a later report.
#[derive(Deserialize)]
struct Usage {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    output_tokens_details: Option<OutputDetails>,
}

#[derive(Deserialize)]
struct OutputDetails {
    thinking_tokens: Option<u64>,
}

impl Decode for Decoder {
    fn event(&mut self, data: &str, draft: &mut Draft<'_>) -> Result<Flow, ModelError> {
        // Gateways borrow this terminator from Chat Completions.
        if data == "[DONE]" && draft.has_stopped() {
            return Ok(Flow::Done);
        }
        let event = checked_event(data)?;
        let index = event.index.unwrap_or(0);
        match &*event.kind {
            "message_start" if let Some(message) = event.message => {
                self.message(parse(message.get())?, draft)?;
            }
            "content_block_start" if let Some(block) = event.content_block => {
                self.start(index, parse(block.get())?, draft)?;
            }
            "content_block_delta" if let Some(delta) = &event.delta => {
                self.extend(index, delta, draft)?;
            }
            "content_block_stop" => self.end(index, draft)?,
            "message_delta" => {
                self.count(event.usage, &mut draft.usage);
                stop(event.delta.as_ref().map_or("", |delta| &delta.stop_reason), draft)?;
            }
            "message_stop" => return Ok(Flow::Done),
            _ => {}
        }
        Ok(Flow::More)
    }

    fn document(&mut self, json: &str, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        checked_event(json)?;
        let message: Message<'_> = parse(json)?;
        if message.content.is_none() {
            return Err(wrong_format("JSON that is no message"));
        }
        self.message(message, draft)
    }

    fn finish(&mut self, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        while let Some(&index) = self.open.keys().next() {
            self.end(index, draft)?;
        }
        Ok(())
    }
}

fn checked_event(json: &str) -> Result<Event<'_>, ModelError> {
    let event: Event<'_> = parse(json)?;
    if &*event.kind == "error" || event.error.is_some() {
        return Err(failure::from_event(json));
    }
    if event.choices.is_some() || &*event.kind == "response.created" {
        return Err(wrong_format("the events of another API"));
    }
    Ok(event)
}

impl Decoder {
    fn message(&mut self, message: Message<'_>, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        for block in message.content.into_iter().flatten() {
            self.start(0, parse(block.get())?, draft)?;
            self.end(0, draft)?;
        }
        self.count(message.usage, &mut draft.usage);
        stop(&message.stop_reason, draft)
    }

    fn start(
        &mut self,
        index: u64,
        block: Block<'_>,
        draft: &mut Draft<'_>,
    ) -> Result<(), ModelError> {
        self.end(index, draft)?;
        let open = match &*block.kind {
            "text" => {
                let slot = draft.open(Channel::Text)?;
                draft.append(slot, &block.text)?;
                Open::Text(slot)
            }
            "thinking" => {
                let slot = draft.open(Channel::Reasoning)?;
                draft.append(slot, &block.thinking)?;
                sign(slot, &block.signature, draft)?;
                Open::Thinking(slot)
            }
            "redacted_thinking" => {
                let slot = draft.open(Channel::Reasoning)?;
                return draft.set_provider_data(slot, &Seal::Redacted((*block.data).into()));
            }
            "tool_use" => {
                let input = json::arguments(block.input)?.to_owned();
                draft.charge(input.len())?;
                Open::Call { slot: draft.open_call(&block.id, &block.name)?, input }
            }
            _ => return Ok(()),
        };
        self.open.insert(index, open);
        Ok(())
    }

    fn extend(
        &mut self,
        index: u64,
        delta: &Delta<'_>,
        draft: &mut Draft<'_>,
    ) -> Result<(), ModelError> {
        match (self.open.get(&index), &*delta.kind) {
            (Some(Open::Text(slot)), "text_delta") => draft.append(*slot, &delta.text),
            (Some(Open::Thinking(slot)), "thinking_delta") => draft.append(*slot, &delta.thinking),
            (Some(Open::Thinking(slot)), "signature_delta") => sign(*slot, &delta.signature, draft),
            (Some(Open::Call { slot, .. }), "input_json_delta") => {
                draft.append(*slot, &delta.partial_json)
            }
            (None, "text_delta") => {
                let slot = draft.open(Channel::Text)?;
                self.open.insert(index, Open::Text(slot));
                draft.append(slot, &delta.text)
            }
            _ => Ok(()),
        }
    }

    fn end(&mut self, index: u64, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        if let Some(Open::Call { slot, input }) = self.open.remove(&index) {
            draft.refund(input.len());
            if draft.content(slot).is_empty() {
                draft.append(slot, &input)?;
            }
        }
        Ok(())
    }

    fn count(&mut self, report: Option<Usage>, usage: &mut pb::Usage) {
        let Some(report) = report else { return };
        let thinking = report.output_tokens_details.and_then(|details| details.thinking_tokens);
        for (total, figure) in [
            (&mut self.uncached_tokens, report.input_tokens),
            (&mut usage.output_tokens, report.output_tokens),
            (&mut usage.cached_input_tokens, report.cache_read_input_tokens),
            (&mut usage.cache_write_tokens, report.cache_creation_input_tokens),
            (&mut usage.reasoning_tokens, thinking),
        ] {
            *total = figure.unwrap_or(*total);
        }
        let cached = usage.cached_input_tokens.saturating_add(usage.cache_write_tokens);
        usage.input_tokens = self.uncached_tokens.saturating_add(cached);
    }
}

fn sign(slot: Slot, signature: &str, draft: &mut Draft<'_>) -> Result<(), ModelError> {
    draft.set_provider_data(slot, &Seal::Signature(signature.into()))
}

fn stop(label: &str, draft: &mut Draft<'_>) -> Result<(), ModelError> {
    match label {
        "" => {}
        "max_tokens" | "model_context_window_exceeded" => draft.stop(StopReason::OutputLimit),
        "refusal" => draft.stop(StopReason::Refusal),
        // Anthropic says to discard such an answer and to run none of its calls.
        "schema_enforcement_failed" => return Err(failure::gave_up(label)),
        _ => draft.stop(StopReason::End),
    }
    Ok(())
}
