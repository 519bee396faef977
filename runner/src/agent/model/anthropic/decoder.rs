//! Reads a Messages answer.

use std::collections::BTreeMap;

use fermata_proto as pb;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Seal;
use crate::agent::model::{
    Channel, ModelError,
    failure::{self, wrong_format},
    json::{self, Text, parse},
    partial::{PartialTurn, Slot},
    stream::{Decode, Flow},
    usage,
};

#[derive(Default)]
pub(in crate::agent::model) struct Decoder {
    /// The latest block at each index. None is closed, since gateways send deltas after a stop.
    blocks: BTreeMap<u64, Open>,
    /// The index of the latest block, which is meant by a delta that names no other.
    latest: u64,
    /// Text that came outside any text block.
    stray_text: Option<Slot>,
    /// Input tokens that were neither read from the cache nor written to it.
    uncached_tokens: u64,
}

#[derive(Clone, Copy)]
enum Open {
    Text(Slot),
    Thinking(Slot),
    Call(Slot),
    /// A block whose deltas are not ours to read, such as a call that the provider runs.
    Other,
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
    fn event(&mut self, data: &str, partial: &mut PartialTurn<'_>) -> Result<Flow, ModelError> {
        // Gateways borrow this terminator from Chat Completions.
        if data == "[DONE]" && partial.has_stopped() {
            return Ok(Flow::Done);
        }
        let event = checked_event(data)?;
        let index = event.index.unwrap_or(self.latest);
        match &*event.kind {
            "message_start" if let Some(message) = event.message => {
                self.message(parse(message.get())?, partial)?;
            }
            "content_block_start" if let Some(block) = event.content_block => {
                self.start(index, parse(block.get())?, partial)?;
            }
            "content_block_delta" if let Some(delta) = &event.delta => {
                self.extend(index, delta, partial)?;
            }
            "message_delta" => {
                self.count(event.usage, &mut partial.usage);
                partial.stop_as(event.delta.as_ref().map_or("", |delta| &delta.stop_reason))?;
            }
            "message_stop" => {
                self.count(event.usage, &mut partial.usage);
                return Ok(Flow::Done);
            }
            _ => {}
        }
        Ok(Flow::More)
    }

    fn document(&mut self, json: &str, partial: &mut PartialTurn<'_>) -> Result<(), ModelError> {
        checked_event(json)?;
        let message: Message<'_> = parse(json)?;
        if message.content.is_none() {
            return Err(wrong_format("JSON that is no message"));
        }
        self.message(message, partial)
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
    fn message(
        &mut self,
        message: Message<'_>,
        partial: &mut PartialTurn<'_>,
    ) -> Result<(), ModelError> {
        for block in message.content.into_iter().flatten() {
            self.start(0, parse(block.get())?, partial)?;
            self.blocks.clear();
        }
        self.count(message.usage, &mut partial.usage);
        partial.stop_as(&message.stop_reason)
    }

    fn start(
        &mut self,
        index: u64,
        block: Block<'_>,
        partial: &mut PartialTurn<'_>,
    ) -> Result<(), ModelError> {
        let open = match &*block.kind {
            "text" => {
                let slot = partial.open(Channel::Text)?;
                partial.extend(slot, &block.text)?;
                Open::Text(slot)
            }
            "thinking" => {
                let slot = partial.open(Channel::Reasoning)?;
                partial.extend(slot, &block.thinking)?;
                sign(slot, &block.signature, partial)?;
                Open::Thinking(slot)
            }
            "redacted_thinking" => {
                let slot = partial.open(Channel::Reasoning)?;
                partial.set_provider_data(slot, &Seal::Redacted((*block.data).into()))?;
                Open::Other
            }
            "tool_use" => {
                let slot = match self.blocks.get(&index) {
                    Some(Open::Call(slot)) if block.repeats(partial.call(*slot)) => *slot,
                    _ => partial.open_call(&block.id, &block.name)?,
                };
                // Usually the placeholder `{}`, but some gateways put the whole input here.
                partial.extend(slot, &json::arguments(block.input)?)?;
                Open::Call(slot)
            }
            _ => {
                partial.charge(size_of::<(u64, Open)>())?;
                Open::Other
            }
        };
        self.blocks.insert(index, open);
        self.latest = index;
        Ok(())
    }

    fn extend(
        &mut self,
        index: u64,
        delta: &Delta<'_>,
        partial: &mut PartialTurn<'_>,
    ) -> Result<(), ModelError> {
        let block = self.blocks.get(&index).or_else(|| self.blocks.get(&self.latest));
        match (block.copied(), &*delta.kind) {
            (Some(Open::Text(slot)), "text_delta") => partial.extend(slot, &delta.text),
            (Some(Open::Thinking(slot)), "thinking_delta") => partial.extend(slot, &delta.thinking),
            (Some(Open::Thinking(slot)), "signature_delta") => {
                sign(slot, &delta.signature, partial)
            }
            (Some(Open::Call(slot)), "input_json_delta") => {
                partial.extend(slot, &delta.partial_json)
            }
            (_, "text_delta") => {
                let slot = partial.open_once(&mut self.stray_text, Channel::Text)?;
                partial.extend(slot, &delta.text)
            }
            _ => Ok(()),
        }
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
            usage::update(total, figure);
        }
        let cached = usage.cached_input_tokens.saturating_add(usage.cache_write_tokens);
        usage.input_tokens = self.uncached_tokens.saturating_add(cached);
    }
}

impl Block<'_> {
    /// Whether this start is that of `call` once more.
    fn repeats(&self, call: Option<&pb::ToolCall>) -> bool {
        call.is_some_and(|call| {
            !self.id.is_empty() && call.provider_call_id == *self.id && call.tool == *self.name
        })
    }
}

fn sign(slot: Slot, signature: &str, partial: &mut PartialTurn<'_>) -> Result<(), ModelError> {
    partial.set_provider_data(slot, &Seal::Signature(signature.into()))
}
