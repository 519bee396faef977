//! The result of an MCP call, as text and images.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{text::Text, wire::Reply};
use crate::agent::tools::{
    Output,
    output::{Answer, Capture, Failure},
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
    #[serde(rename = "mimeType")]
    media_type: Option<String>,
    resource: Option<Box<Block>>,
}

/// The result, if it is not the call's end but a request for more input.
pub(super) fn input_required(reply: &Reply) -> Option<&str> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Typed {
        result_type: String,
    }
    let result = reply.as_ref().ok()?.get();
    (serde_json::from_str::<Typed>(result).ok()?.result_type == "input_required").then_some(result)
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
        Some(other) => {
            return Err(Failure::NoReply(format!("the reply is a {other:?}, not a result")));
        }
    }

    let blocks = result.content.unwrap_or_default();
    let mut texts = Vec::new();
    for raw in &blocks {
        let block = serde_json::from_str::<Block>(raw.get()).ok();
        match block.map(|mut block| block.resource.take().map_or(block, |inner| *inner)) {
            Some(Block { text: Some(Text(text)), .. }) => {
                texts.push(text.clone());
                answer.text(text);
            }
            Some(Block { data: Some(data), media_type, .. }) => {
                add_data(&mut answer, &data, &media_type.unwrap_or_default());
            }
            // A link to a resource, or a type of later date: a model can read its JSON.
            _ => answer.text(raw.get().to_owned()),
        }
    }
    if let Some(structured) = result.structured_content
        && !repeats_content(&structured, &blocks, &texts)
    {
        answer.text(structured.get().to_owned());
    }
    Ok(answer.finish(result.is_error.unwrap_or(false), secrets))
}

fn add_data(answer: &mut Answer, base64: &str, media_type: &str) {
    let mut capture = Capture::of_type(media_type);
    match BASE64.decode(base64.replace(['\n', '\r'], "")) {
        Ok(bytes) if capture.is_declared_text() => {
            capture.push(&bytes);
            answer.captured(capture);
        }
        Ok(bytes) => answer.binary(bytes),
        Err(_) => answer.text("[data that is not base64, left out]".into()),
    }
}

/// The protocol has the text say the same as `structuredContent`, but many servers only sum it up.
fn repeats_content(structured: &RawValue, blocks: &[Box<RawValue>], texts: &[String]) -> bool {
    let parse = |json: &str| serde_json::from_str::<Value>(json).ok();
    let Some(whole) = parse(structured.get()).filter(|_| !blocks.is_empty()) else {
        return false;
    };
    let says = |text: &String, value: &Value| value == text || parse(text).as_ref() == Some(value);
    // SDKs wrap what is no object, as in `{"result": [1, 2]}`, and give each item a block.
    let wrapped = whole.as_object().filter(|fields| fields.len() == 1);
    let inner = wrapped.and_then(|fields| fields.values().next()).unwrap_or(&whole);
    let is_itemized = inner.as_array().is_some_and(|items| {
        items.len() == blocks.len()
            && items.iter().zip(blocks).enumerate().all(|(index, (item, block))| {
                texts.get(index).is_some_and(|text| says(text, item))
                    || parse(block.get()).as_ref() == Some(item)
            })
    });
    is_itemized || texts.iter().any(|text| says(text, &whole) || says(text, inner))
}
