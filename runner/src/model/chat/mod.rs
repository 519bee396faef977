//! OpenAI's Chat Completions, and the many servers that copy it.

mod calls;
mod decoder;
mod encoder;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(super) use self::{decoder::Decoder, encoder::request};

/// A part's provider data. This is a stored format.
#[derive(Default, Deserialize, Serialize)]
struct Data<'a> {
    /// Where reasoning came, and so where it goes back.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<ReasoningField>,
    /// OpenRouter's signed or encrypted reasoning.
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    reasoning_details: Option<&'a RawValue>,
    /// Gemini's thought signature.
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    extra_content: Option<&'a RawValue>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum ReasoningField {
    ReasoningContent,
    Reasoning,
}

/// A breakdown of input or output tokens. The Responses API has the same.
#[derive(Default, Deserialize)]
pub(super) struct TokenDetails {
    pub cached_tokens: Option<u64>,
    pub cache_write_tokens: Option<u64>,
    pub reasoning_tokens: Option<u64>,
}
