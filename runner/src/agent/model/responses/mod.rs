//! OpenAI's Responses API, used without state on the provider's side.

mod decoder;
mod encoder;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub(super) use self::{decoder::Decoder, encoder::request};

/// A part's provider data. This is a stored format.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Data<'a> {
    /// A reasoning item, as it came.
    Item(#[serde(borrow)] &'a RawValue),
    /// Whether a text was commentary or the final answer.
    Phase(#[serde(borrow)] Cow<'a, str>),
}
