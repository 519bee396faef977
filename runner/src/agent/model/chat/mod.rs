//! OpenAI's Chat Completions, and the many servers that copy it.

mod calls;
mod content;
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
    /// Mistral's, for reasoning in the content.
    #[serde(skip_serializing_if = "Option::is_none")]
    signature: Option<String>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum ReasoningField {
    ReasoningContent,
    Reasoning,
    /// A `thinking` piece of the content, as Mistral sends it.
    Content,
    /// Between tags at the start of the content. See `think::IN_TAGS`.
    Tags,
}
