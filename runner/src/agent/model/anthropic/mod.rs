//! Anthropic's Messages API.

mod decoder;
mod encoder;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

pub(super) use self::{decoder::Decoder, encoder::request};

/// The provider data of a reasoning part. This is a stored format.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Seal<'a> {
    /// Signs the part's text. Servers other than Anthropic's leave it empty.
    Signature(#[serde(borrow)] Cow<'a, str>),
    /// The thinking itself, encrypted.
    Redacted(#[serde(borrow)] Cow<'a, str>),
}
