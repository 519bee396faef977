//! Reads a Chat Completions answer.

use fermata_proto::{self as pb, StopReason};
use serde::Deserialize;
use serde_json::{
    Map, Value,
    value::{RawValue, to_raw_value},
};

use super::{
    Data, ReasoningField, TokenDetails,
    calls::{Calls, Fragment},
};
use crate::model::{
    Channel, ModelError,
    draft::{Draft, Slot},
    failure,
    json::{Text, parse},
    stream::{Decode, Flow, wrong_format},
};

#[derive(Default)]
pub(in crate::model) struct Decoder {
    text: Option<Slot>,
    reasoning: Option<Slot>,
    field: Option<ReasoningField>,
    details: Vec<Map<String, Value>>,
    /// What the draft was charged for `details`.
    details_bytes: usize,
    extra_content: Option<Box<RawValue>>,
    refused: bool,
    calls: Calls,
}

#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<Usage>,
    error: Option<&'a RawValue>,
    object: Text<'a>,
    #[serde(rename = "type")]
    kind: Text<'a>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    index: Option<u64>,
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    message: Option<Delta<'a>>,
    finish_reason: Text<'a>,
    error: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    #[serde(borrow)]
    content: Text<'a>,
    refusal: Text<'a>,
    reasoning_content: Option<Text<'a>>,
    reasoning: Text<'a>,
    reasoning_details: Option<Vec<&'a RawValue>>,
    extra_content: Option<&'a RawValue>,
    tool_calls: Option<Vec<Fragment<'a>>>,
}

#[derive(Deserialize)]
struct Usage {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    total_tokens: Option<u64>,
    /// DeepSeek's name for cached tokens.
    prompt_cache_hit_tokens: Option<u64>,
    prompt_tokens_details: Option<TokenDetails>,
    completion_tokens_details: Option<TokenDetails>,
}

impl Decode for Decoder {
    fn event(&mut self, data: &str, draft: &mut Draft<'_>) -> Result<Flow, ModelError> {
        if data == "[DONE]" {
            return Ok(Flow::Done);
        }
        let chunk: Chunk<'_> = parse(data)?;
        if matches!(&*chunk.kind, "message_start" | "response.created") {
            return Err(wrong_format("the events of another API"));
        }
        self.chunk(chunk, data, draft).map(|()| Flow::More)
    }

    fn document(&mut self, json: &str, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        let chunk: Chunk<'_> = parse(json)?;
        let answered = chunk.choices.iter().flatten().any(|choice| choice.message.is_some());
        self.chunk(chunk, json, draft)?;
        if answered { Ok(()) } else { Err(wrong_format("JSON that is no chat completion")) }
    }

    fn finish(&mut self, draft: &mut Draft<'_>) -> Result<(), ModelError> {
        if self.refused {
            draft.stop(StopReason::Refusal);
        }
        let Some(slot) = self.reasoning else { return Ok(()) };
        let details = Some(&self.details).filter(|details| !details.is_empty());
        let details = details.and_then(|details| to_raw_value(details).ok());
        let data = Data {
            field: self.field,
            reasoning_details: details.as_deref(),
            extra_content: self.extra_content.as_deref(),
        };
        draft.refund(self.details_bytes);
        draft.set_provider_data(slot, &data)
    }
}

impl Decoder {
    fn chunk(
        &mut self,
        chunk: Chunk<'_>,
        json: &str,
        draft: &mut Draft<'_>,
    ) -> Result<(), ModelError> {
        if chunk.error.is_some() || &*chunk.object == "error" || &*chunk.kind == "error" {
            return Err(failure::from_event(json));
        }
        if let Some(usage) = chunk.usage {
            draft.usage = usage.normalised();
        }
        for choice in chunk.choices.into_iter().flatten() {
            if let Some(error) = choice.error {
                return Err(failure::from_event(error.get()));
            }
            if choice.index.unwrap_or(0) != 0 {
                continue;
            }
            if let Some(delta) = choice.delta {
                self.delta(delta, false, draft)?;
            }
            // After deltas, a whole message only repeats them, and its calls must not run twice.
            if let Some(message) = choice.message.filter(|_| draft.is_empty()) {
                self.delta(message, true, draft)?;
            }
            if !choice.finish_reason.is_empty() {
                draft.stop(stop_reason(&choice.finish_reason)?);
            }
        }
        Ok(())
    }

    fn delta(
        &mut self,
        delta: Delta<'_>,
        whole: bool,
        draft: &mut Draft<'_>,
    ) -> Result<(), ModelError> {
        // Some servers send the same reasoning under both names.
        match delta.reasoning_content.as_deref() {
            Some(text) if !text.is_empty() => {
                self.reason(ReasoningField::ReasoningContent, text, draft)?;
            }
            _ if !delta.reasoning.is_empty() => {
                self.reason(ReasoningField::Reasoning, &delta.reasoning, draft)?;
            }
            _ => {}
        }
        for detail in delta.reasoning_details.into_iter().flatten() {
            slot(&mut self.reasoning, Channel::Reasoning, draft)?;
            let bytes = self.add_detail(detail)?;
            self.details_bytes += bytes;
            draft.charge(bytes)?;
        }
        if let Some(extra) = delta.extra_content.filter(|e| e.get().contains("thought_signature")) {
            slot(&mut self.reasoning, Channel::Reasoning, draft)?;
            self.extra_content = Some(extra.to_owned());
        }
        self.refused |= !delta.refusal.is_empty();
        for text in [delta.content, delta.refusal].iter().filter(|text| !text.is_empty()) {
            let slot = slot(&mut self.text, Channel::Text, draft)?;
            draft.append(slot, text)?;
        }
        for fragment in delta.tool_calls.into_iter().flatten() {
            self.calls.add(fragment, whole, draft)?;
        }
        Ok(())
    }

    fn reason(
        &mut self,
        field: ReasoningField,
        text: &str,
        draft: &mut Draft<'_>,
    ) -> Result<(), ModelError> {
        self.field.get_or_insert(field);
        let slot = slot(&mut self.reasoning, Channel::Reasoning, draft)?;
        draft.append(slot, text)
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

/// A message has one text and one reasoning, each opened on first use.
fn slot(
    slot: &mut Option<Slot>,
    channel: Channel,
    draft: &mut Draft<'_>,
) -> Result<Slot, ModelError> {
    match *slot {
        Some(open) => Ok(open),
        None => Ok(*slot.insert(draft.open(channel)?)),
    }
}

fn stop_reason(label: &str) -> Result<StopReason, ModelError> {
    match label.to_ascii_lowercase().as_str() {
        "length" | "max_tokens" | "model_length" => Ok(StopReason::OutputLimit),
        "content_filter" | "refusal" | "safety" => Ok(StopReason::Refusal),
        "error" | "network_error" | "abort" | "insufficient_system_resource" => {
            Err(failure::gave_up(label))
        }
        _ => Ok(StopReason::End),
    }
}

impl Usage {
    fn normalised(self) -> pb::Usage {
        let input_tokens = self.prompt_tokens.unwrap_or(0);
        let visible = self.completion_tokens.unwrap_or(0);
        // Gemini and xAI count reasoning in the total only.
        let beyond_input = self.total_tokens.zip(self.prompt_tokens);
        let hidden = beyond_input
            .map_or(0, |(total, input)| total.saturating_sub(input).saturating_sub(visible));
        let input = self.prompt_tokens_details.unwrap_or_default();
        let output = self.completion_tokens_details.unwrap_or_default();
        pb::Usage {
            input_tokens,
            output_tokens: visible + hidden,
            cached_input_tokens: input.cached_tokens.or(self.prompt_cache_hit_tokens).unwrap_or(0),
            cache_write_tokens: input.cache_write_tokens.unwrap_or(0),
            reasoning_tokens: output.reasoning_tokens.unwrap_or(hidden),
            ..Default::default()
        }
    }
}
