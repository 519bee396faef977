//! Reads a Chat Completions answer.

use fermata_proto::StopReason;
use serde::Deserialize;
use serde_json::{
    Map, Value,
    value::{RawValue, to_raw_value},
};

use super::{
    Data, ReasoningField,
    calls::{Calls, Fragment},
    content::{self, Content},
};
use crate::agent::model::{
    Channel, ModelError,
    failure::{self, wrong_format},
    json::{Text, parse},
    partial::{PartialTurn, Slot},
    quirks::{self, Ending},
    stream::{Decode, Flow},
    usage,
};

#[derive(Default)]
pub(in crate::agent::model) struct Decoder {
    text: Option<Slot>,
    reasoning: Option<Slot>,
    field: Option<ReasoningField>,
    details: Vec<Map<String, Value>>,
    /// What the turn was charged for `details`.
    details_bytes: usize,
    extra_content: Option<Box<RawValue>>,
    signature: Option<String>,
    refused: bool,
    calls: Calls,
}

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<&'a RawValue>,
    /// llama.cpp sends these even when it is not asked for usage.
    timings: Option<&'a RawValue>,
    x_groq: Option<Groq<'a>>,
    error: Option<&'a RawValue>,
    object: Text<'a>,
    #[serde(rename = "type")]
    kind: Text<'a>,
}

#[derive(Deserialize)]
struct Groq<'a> {
    #[serde(borrow)]
    usage: Option<&'a RawValue>,
    /// Why the stream was stopped early.
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    index: Option<u64>,
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    message: Option<Delta<'a>>,
    finish_reason: Text<'a>,
    /// OpenRouter's copy of the provider's own label.
    native_finish_reason: Text<'a>,
    /// Moonshot puts it here.
    usage: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    refusal: Text<'a>,
    reasoning_content: Text<'a>,
    reasoning: Text<'a>,
    reasoning_details: Option<Vec<&'a RawValue>>,
    extra_content: Option<&'a RawValue>,
    tool_calls: Option<Vec<Fragment<'a>>>,
}

impl Decode for Decoder {
    fn event(&mut self, data: &str, partial: &mut PartialTurn<'_>) -> Result<Flow, ModelError> {
        if data == "[DONE]" {
            return Ok(Flow::Done);
        }
        let chunk: Chunk<'_> = parse(data)?;
        if matches!(&*chunk.kind, "message_start" | "response.created") {
            return Err(wrong_format("the events of another API"));
        }
        self.chunk(chunk, data, partial).map(|()| Flow::More)
    }

    fn document(&mut self, json: &str, partial: &mut PartialTurn<'_>) -> Result<(), ModelError> {
        let chunk: Chunk<'_> = parse(json)?;
        let answered = chunk.choices.iter().flatten().any(|choice| choice.message.is_some());
        self.chunk(chunk, json, partial)?;
        if answered { Ok(()) } else { Err(wrong_format("JSON that is no chat completion")) }
    }

    fn finish(&mut self, partial: &mut PartialTurn<'_>) -> Result<(), ModelError> {
        self.calls.finish(partial);
        if self.refused {
            partial.stop(StopReason::Refusal);
        }
        let Some(slot) = self.reasoning else { return Ok(()) };
        let details = Some(&self.details).filter(|details| !details.is_empty());
        let details = details.and_then(|details| to_raw_value(details).ok());
        let data = Data {
            field: self.field,
            reasoning_details: details.as_deref(),
            extra_content: self.extra_content.as_deref(),
            signature: self.signature.take(),
        };
        partial.refund(self.details_bytes);
        partial.set_provider_data(slot, &data)
    }
}

impl Decoder {
    fn chunk(
        &mut self,
        chunk: Chunk<'_>,
        json: &str,
        partial: &mut PartialTurn<'_>,
    ) -> Result<(), ModelError> {
        if chunk.error.is_some() || &*chunk.object == "error" || &*chunk.kind == "error" {
            return Err(failure::from_event(json));
        }
        usage::count(chunk.timings, &mut partial.usage);
        usage::count(chunk.usage, &mut partial.usage);
        if let Some(groq) = chunk.x_groq {
            if let Some(error) = groq.error {
                return Err(failure::from_event(error.get()));
            }
            usage::count(groq.usage, &mut partial.usage);
        }
        for choice in chunk.choices.into_iter().flatten() {
            if let Some(error) = choice.error {
                return Err(failure::from_event(error.get()));
            }
            if choice.index.unwrap_or(0) != 0 {
                continue;
            }
            usage::count(choice.usage, &mut partial.usage);
            if let Some(delta) = choice.delta {
                self.delta(delta, false, partial)?;
            }
            // After deltas, a whole message only repeats them, and its calls must not run twice.
            if let Some(message) = choice.message.filter(|_| partial.is_empty()) {
                self.delta(message, true, partial)?;
            }
            // OpenRouter turns the labels that it has no word for into "stop" or "error".
            match quirks::ending(&choice.native_finish_reason) {
                Ok(Ending::Stop(reason)) if reason != StopReason::End => partial.stop(reason),
                Ok(Ending::ContextFull) => partial.stop_as(&choice.native_finish_reason)?,
                _ => partial.stop_as(&choice.finish_reason)?,
            }
        }
        Ok(())
    }

    fn delta(
        &mut self,
        delta: Delta<'_>,
        whole: bool,
        partial: &mut PartialTurn<'_>,
    ) -> Result<(), ModelError> {
        // Some servers send the same reasoning under both names.
        if !delta.reasoning_content.is_empty() {
            self.reason(Some(ReasoningField::ReasoningContent), &delta.reasoning_content, partial)?;
        } else if !delta.reasoning.is_empty() {
            self.reason(Some(ReasoningField::Reasoning), &delta.reasoning, partial)?;
        }
        for detail in delta.reasoning_details.into_iter().flatten() {
            partial.open_once(&mut self.reasoning, Channel::Reasoning)?;
            let bytes = self.add_detail(detail)?;
            self.details_bytes += bytes;
            partial.charge(bytes)?;
        }
        if let Some(extra) = delta.extra_content.filter(|e| e.get().contains("thought_signature")) {
            partial.open_once(&mut self.reasoning, Channel::Reasoning)?;
            self.extra_content = Some(extra.to_owned());
        }
        match delta.content.map(RawValue::get) {
            Some(list) if list.starts_with('[') => {
                content::pieces(list)?.into_iter().try_for_each(|it| self.content(it, partial))?;
            }
            Some(text) => self.content(Content::Text(parse(text)?), partial)?,
            None => {}
        }
        self.content(Content::Refusal(delta.refusal), partial)?;
        for fragment in delta.tool_calls.into_iter().flatten() {
            self.calls.add(fragment, whole, partial)?;
        }
        Ok(())
    }

    fn content(
        &mut self,
        content: Content<'_>,
        partial: &mut PartialTurn<'_>,
    ) -> Result<(), ModelError> {
        self.refused |= matches!(&content, Content::Refusal(text) if !text.is_empty());
        match content {
            Content::Text(text) | Content::Refusal(text) if text.is_empty() => Ok(()),
            Content::Text(text) | Content::Refusal(text) => {
                let slot = partial.open_once(&mut self.text, Channel::Text)?;
                partial.extend(slot, &text)
            }
            Content::Reasoning { text, field, signature } => {
                if !signature.is_empty() {
                    self.signature = Some(signature.to_owned());
                }
                self.reason(field, &text, partial)
            }
        }
    }

    fn reason(
        &mut self,
        field: Option<ReasoningField>,
        text: &Text<'_>,
        partial: &mut PartialTurn<'_>,
    ) -> Result<(), ModelError> {
        self.field = self.field.or(field);
        let slot = partial.open_once(&mut self.reasoning, Channel::Reasoning)?;
        partial.extend(slot, text)
    }

    /// OpenRouter streams a detail's text in pieces and its signature last, and wants it back whole.
    /// Returns about how many bytes the details grew by.
    fn add_detail(&mut self, raw: &RawValue) -> Result<usize, ModelError> {
        let piece: Map<String, Value> = parse(raw.get())?;
        let is_set = |value: &Value| !value.is_null() && value != "";
        let continued = self.details.last_mut().filter(|last| {
            let kind = piece.get("type").and_then(Value::as_str);
            matches!(kind, Some("reasoning.text" | "reasoning.summary"))
                && ["type", "index"].iter().all(|key| last.get(*key) == piece.get(*key))
                && !(last.get("signature").is_some_and(is_set)
                    && piece.get("text").is_some_and(is_set))
        });
        let Some(last) = continued else {
            self.details.push(piece);
            return Ok(raw.get().len());
        };
        let mut bytes = 0;
        for (key, value) in piece.into_iter().filter(|(_, value)| is_set(value)) {
            match (key.as_str(), last.get_mut(&key), value) {
                ("text" | "summary", Some(Value::String(text)), Value::String(more)) => {
                    bytes += more.len();
                    text.push_str(&more);
                }
                (_, Some(old), value) if *old == value => {}
                (_, _, value) => {
                    bytes += key.len() + value.to_string().len();
                    last.insert(key, value);
                }
            }
        }
        Ok(bytes)
    }
}
