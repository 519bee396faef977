//! The result of an MCP call, as text and images.

use std::fmt;

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use serde::{Deserialize, Deserializer, de::Visitor};
use serde_json::value::RawValue;

use super::wire::Reply;
use crate::tools::{
    Output,
    output::{Answer, Failure},
    secrets::Secrets,
};

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true),
);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CallResult {
    content: Option<Vec<Box<RawValue>>>,
    structured_content: Option<Box<RawValue>>,
    is_error: Option<bool>,
    result_type: Option<String>,
}

/// A block of any type, or the resource inside one.
#[derive(Deserialize)]
struct Block {
    text: Option<Text>,
    #[serde(alias = "blob")]
    data: Option<String>,
    resource: Option<Box<Block>>,
}

pub(super) fn output(reply: Reply, secrets: &Secrets) -> Result<Output, Failure> {
    let mut answer = Answer::default();
    let result: CallResult = match reply {
        Ok(result) => serde_json::from_str(result.get())
            .map_err(|error| Failure::NoReply(format!("the reply cannot be read: {error}")))?,
        Err(error) => {
            answer.text(format!("MCP error {}: {}", error.code, error.message.0));
            answer.text(error.data.map(|data| data.get().to_owned()).unwrap_or_default());
            return Ok(answer.finish(true, secrets));
        }
    };
    match result.result_type.as_deref() {
        None | Some("complete") => {}
        Some("input_required") => {
            answer.text("The tool stopped to ask for more input, which cannot be given.".into());
            return Ok(answer.finish(true, secrets));
        }
        Some(other) => {
            return Err(Failure::NoReply(format!("the reply is a {other:?}, not a result")));
        }
    }

    let mut has_text = false;
    for raw in result.content.unwrap_or_default() {
        let block = serde_json::from_str(raw.get()).ok();
        match block.map(|block: Block| {
            block.resource.map_or((block.text, block.data), |inner| (inner.text, inner.data))
        }) {
            Some((Some(Text(text)), _)) => {
                has_text |= !text.is_empty();
                answer.text(text);
            }
            Some((None, Some(data))) => match BASE64.decode(data.replace(['\n', '\r'], "")) {
                Ok(bytes) => answer.binary(bytes),
                Err(_) => answer.text("[data that is not base64, left out]".into()),
            },
            // A link to a resource, or a type of later date: a model can read its JSON.
            _ => answer.text(raw.get().to_owned()),
        }
    }
    // Where there is text, the protocol has it say the same.
    if let Some(structured) = result.structured_content.filter(|_| !has_text) {
        answer.text(structured.get().to_owned());
    }
    Ok(answer.finish(result.is_error.unwrap_or(false), secrets))
}

/// A JSON string that may hold half of a surrogate pair, as one sliced in JavaScript can.
#[derive(Default)]
pub(super) struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Lossy;
        impl Visitor<'_> for Lossy {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Text, E> {
                Ok(Text(String::from_utf8_lossy(bytes).replace('\0', "\u{fffd}")))
            }
        }
        deserializer.deserialize_bytes(Lossy)
    }
}
