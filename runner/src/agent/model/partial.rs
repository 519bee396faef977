//! A turn as it arrives, kept within the limits.

use fermata_common::limits;
use fermata_proto::{self as pb, StopReason, part::Kind};
use serde::Serialize;

use super::{
    Channel, ModelError, OnDelta, Turn, arguments,
    json::Text,
    quirks::{self, Ending},
    think,
};

/// What a part costs beyond its text, so that empty parts cannot pile up without bound.
const PART_BYTES: usize = 64;

pub(super) struct PartialTurn<'a> {
    parts: Vec<pb::Part>,
    /// For each part, the first half of a surrogate pair that its last delta ended in.
    halves: Vec<Option<u16>>,
    bytes: usize,
    calls: usize,
    on_delta: OnDelta<'a>,
    /// Sorts the deltas only. The parts keep their text as it came until the turn is whole.
    splitter: think::Splitter,
    stop_reason: Option<StopReason>,
    /// The provider said that the turn ends in calls.
    calls_due: bool,
    context_full: bool,
    pub usage: pb::Usage,
}

/// Names one part of the turn.
#[derive(Clone, Copy)]
pub(super) struct Slot(usize);

impl<'a> PartialTurn<'a> {
    pub fn new(on_delta: OnDelta<'a>) -> Self {
        Self {
            parts: Vec::new(),
            halves: Vec::new(),
            bytes: 0,
            calls: 0,
            on_delta,
            splitter: think::Splitter::default(),
            stop_reason: None,
            calls_due: false,
            context_full: false,
            usage: pb::Usage::default(),
        }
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

    /// The part in `slot`, which is opened on first use.
    pub fn open_once(
        &mut self,
        slot: &mut Option<Slot>,
        channel: Channel,
    ) -> Result<Slot, ModelError> {
        match *slot {
            Some(open) => Ok(open),
            None => Ok(*slot.insert(self.open(channel)?)),
        }
    }

    /// Adds a delta to a part's content, and passes text and reasoning on.
    pub fn extend(&mut self, slot: Slot, delta: &Text<'_>) -> Result<(), ModelError> {
        let piece = delta.after(&mut self.halves[slot.0]);
        self.append(slot, &piece)
    }

    /// As `extend`, for whole characters.
    pub fn append(&mut self, slot: Slot, piece: &str) -> Result<(), ModelError> {
        self.charge(piece.len())?;
        match &mut self.parts[slot.0].kind {
            Some(Kind::Text(text)) => {
                text.push_str(piece);
                self.splitter.push(piece, &mut self.on_delta);
            }
            Some(Kind::Reasoning(text)) if !piece.is_empty() => {
                text.push_str(piece);
                (self.on_delta)(Channel::Reasoning, piece);
            }
            Some(Kind::ToolCall(call)) => call.raw_arguments.push_str(piece),
            _ => {}
        }
        Ok(())
    }

    /// Takes the provider's last word on a part's content. Text that was passed on already stands.
    pub fn settle(&mut self, slot: Slot, whole: &str) -> Result<(), ModelError> {
        if let Some(rest) = whole.strip_prefix(self.content(slot)) {
            self.halves[slot.0].take_if(|_| !rest.is_empty());
            return self.append(slot, rest);
        }
        let Some(Kind::ToolCall(call)) = &mut self.parts[slot.0].kind else { return Ok(()) };
        if arguments::is_placeholder(whole) {
            return Ok(());
        }
        // It replaces deltas that were garbled, but not other arguments that are whole too.
        let streamed = std::mem::take(&mut call.raw_arguments);
        self.refund(streamed.len());
        let kept = if arguments::is_complete(&streamed) { streamed.as_str() } else { "" };
        self.append(slot, arguments::unpadded(&format!("{kept}{whole}")))
    }

    /// Takes back a call that turned out to be padding.
    pub fn discard(&mut self, slot: Slot) {
        self.parts[slot.0].kind = None;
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

    /// Takes the provider's label for the end of the turn, if there is one.
    pub fn stop_as(&mut self, label: &str) -> Result<(), ModelError> {
        match quirks::ending(label)? {
            _ if label.is_empty() => {}
            Ending::Stop(reason) => self.stop(reason),
            Ending::ContextFull => {
                self.context_full = true;
                self.stop(StopReason::OutputLimit);
            }
            Ending::Calls => {
                self.calls_due = true;
                self.stop(StopReason::End);
            }
        }
        Ok(())
    }

    /// Of several reasons, the gravest holds, in whatever order they come.
    pub fn stop(&mut self, reason: StopReason) {
        use StopReason::{End, MalformedCall, OutputLimit, Refusal};
        let rank = |it| [End, MalformedCall, OutputLimit, Refusal].iter().position(|r| *r == it);
        if rank(reason) > self.stop_reason.and_then(rank) {
            self.stop_reason = Some(reason);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub fn has_stopped(&self) -> bool {
        self.stop_reason.is_some()
    }

    pub fn into_turn(mut self) -> Result<Turn, ModelError> {
        for (position, half) in std::mem::take(&mut self.halves).into_iter().enumerate() {
            if half.is_some() {
                self.append(Slot(position), "\u{fffd}")?;
            }
        }
        self.splitter.finish(&mut self.on_delta);
        if self.calls_due && self.calls == 0 {
            self.stop(StopReason::MalformedCall);
        }
        let stop_reason = self.stop_reason.unwrap_or(StopReason::End);
        think::separate(&mut self.parts, stop_reason == StopReason::End && self.calls == 0);
        self.parts.retain_mut(|part| match &mut part.kind {
            Some(Kind::Text(text) | Kind::Reasoning(text)) => {
                !text.is_empty() || !part.provider_data_json.is_empty()
            }
            Some(Kind::ToolCall(call)) => {
                call.raw_arguments = arguments::unpadded(&call.raw_arguments).to_owned();
                true
            }
            None => false,
        });
        let is_reasoning = |part: &pb::Part| matches!(part.kind, Some(Kind::Reasoning(_)));
        if self.context_full && self.parts.iter().all(is_reasoning) {
            let message = "the context filled up before the model could answer".to_owned();
            return Err(ModelError { kind: super::Failure::ContextOverflow, message });
        }
        Ok(Turn { parts: self.parts, usage: self.usage, stop_reason })
    }

    fn push(&mut self, kind: Kind) -> Result<Slot, ModelError> {
        self.charge(PART_BYTES)?;
        self.parts.push(pb::Part { kind: Some(kind), provider_data_json: String::new() });
        self.halves.push(None);
        Ok(Slot(self.parts.len() - 1))
    }
}
