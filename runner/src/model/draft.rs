//! A turn as it arrives, kept within the limits.

use fermata_common::limits;
use fermata_proto::{self as pb, part::Kind};
use serde::Serialize;

use super::{Channel, ModelError, OnDelta, Turn};

/// What a part costs beyond its text, so that empty parts cannot pile up without bound.
const PART_BYTES: usize = 64;

pub(super) struct Draft<'a> {
    parts: Vec<pb::Part>,
    bytes: usize,
    calls: usize,
    on_delta: OnDelta<'a>,
    stop_reason: Option<pb::StopReason>,
    pub usage: pb::Usage,
}

/// A part of a draft.
#[derive(Clone, Copy)]
pub(super) struct Slot(usize);

impl<'a> Draft<'a> {
    pub fn new(on_delta: OnDelta<'a>) -> Self {
        let usage = pb::Usage::default();
        Self { parts: Vec::new(), bytes: 0, calls: 0, on_delta, stop_reason: None, usage }
    }

    pub fn open(&mut self, channel: Channel) -> Result<Slot, ModelError> {
        self.push(match channel {
            Channel::Text => Kind::Text(String::new()),
            Channel::Reasoning => Kind::Reasoning(String::new()),
        })
    }

    pub fn open_call(&mut self, id: &str, name: &str) -> Result<Slot, ModelError> {
        self.calls += 1;
        if self.calls > limits::CALLS_PER_TURN {
            return Err(ModelError::permanent(format!(
                "the model asked for more than {} tool calls in one turn",
                limits::CALLS_PER_TURN
            )));
        }
        let slot = self.push(Kind::ToolCall(pb::ToolCall::default()))?;
        self.extend_call(slot, id, name)?;
        Ok(slot)
    }

    /// Adds to a call's id and name.
    pub fn extend_call(&mut self, slot: Slot, id: &str, name: &str) -> Result<(), ModelError> {
        self.charge(id.len() + name.len())?;
        if let Some(Kind::ToolCall(call)) = &mut self.parts[slot.0].kind {
            call.provider_call_id.push_str(id);
            call.tool.push_str(name);
        }
        Ok(())
    }

    pub fn call(&self, slot: Slot) -> Option<&pb::ToolCall> {
        match &self.parts[slot.0].kind {
            Some(Kind::ToolCall(call)) => Some(call),
            _ => None,
        }
    }

    /// A part's text, reasoning or arguments so far.
    pub fn content(&self, slot: Slot) -> &str {
        match &self.parts[slot.0].kind {
            Some(Kind::Text(text) | Kind::Reasoning(text)) => text,
            Some(Kind::ToolCall(call)) => &call.raw_arguments,
            None => "",
        }
    }

    /// Adds to a part's content, and passes text and reasoning on.
    pub fn append(&mut self, slot: Slot, piece: &str) -> Result<(), ModelError> {
        self.charge(piece.len())?;
        let (content, channel) = match &mut self.parts[slot.0].kind {
            Some(Kind::Text(text)) => (text, Some(Channel::Text)),
            Some(Kind::Reasoning(text)) => (text, Some(Channel::Reasoning)),
            Some(Kind::ToolCall(call)) => (&mut call.raw_arguments, None),
            None => return Ok(()),
        };
        content.push_str(piece);
        if let Some(channel) = channel.filter(|_| !piece.is_empty()) {
            (self.on_delta)(channel, piece);
        }
        Ok(())
    }

    /// Takes the provider's last word on a part's content. Text that was passed on already stands.
    pub fn settle(&mut self, slot: Slot, whole: &str) -> Result<(), ModelError> {
        if let Some(rest) = whole.strip_prefix(self.content(slot)) {
            return self.append(slot, rest);
        }
        match &mut self.parts[slot.0].kind {
            Some(Kind::ToolCall(call)) if !whole.is_empty() => {
                let streamed = std::mem::take(&mut call.raw_arguments);
                self.refund(streamed.len());
                self.append(slot, whole)
            }
            _ => Ok(()),
        }
    }

    pub fn has_provider_data(&self, slot: Slot) -> bool {
        !self.parts[slot.0].provider_data_json.is_empty()
    }

    pub fn set_provider_data(
        &mut self,
        slot: Slot,
        data: &impl Serialize,
    ) -> Result<(), ModelError> {
        let json = serde_json::to_string(data).map_err(|error| {
            ModelError::permanent(format!("cannot keep the provider's data: {error}"))
        })?;
        self.refund(self.parts[slot.0].provider_data_json.len());
        self.charge(json.len())?;
        self.parts[slot.0].provider_data_json = json;
        Ok(())
    }

    /// Counts bytes against the turn's limit; also those that a decoder holds for later.
    pub fn charge(&mut self, bytes: usize) -> Result<(), ModelError> {
        self.bytes += bytes;
        if self.bytes > limits::TURN_BYTES {
            return Err(ModelError::permanent(format!(
                "the model's turn is over the limit of {} bytes; lower max_output_tokens",
                limits::TURN_BYTES
            )));
        }
        Ok(())
    }

    pub fn refund(&mut self, bytes: usize) {
        self.bytes = self.bytes.saturating_sub(bytes);
    }

    /// A later label never hides that the turn was cut, nor does a plain end hide a refusal.
    pub fn stop(&mut self, reason: pb::StopReason) {
        use pb::StopReason::{End, OutputLimit};
        if reason == OutputLimit || matches!(self.stop_reason, None | Some(End)) {
            self.stop_reason = Some(reason);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn has_stopped(&self) -> bool {
        self.stop_reason.is_some()
    }

    pub fn into_turn(mut self) -> Turn {
        self.parts.retain(|part| match &part.kind {
            Some(Kind::Text(text) | Kind::Reasoning(text)) => {
                !text.is_empty() || !part.provider_data_json.is_empty()
            }
            _ => true,
        });
        let stop_reason = self.stop_reason.unwrap_or(pb::StopReason::End);
        Turn { parts: self.parts, usage: self.usage, stop_reason }
    }

    fn push(&mut self, kind: Kind) -> Result<Slot, ModelError> {
        self.charge(PART_BYTES)?;
        self.parts.push(pb::Part { kind: Some(kind), provider_data_json: String::new() });
        Ok(Slot(self.parts.len() - 1))
    }
}
