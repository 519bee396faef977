//! A message's `content` as a list of pieces, some of which may be reasoning.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::ReasoningField;
use crate::agent::model::{
    ModelError,
    json::{Text, parse},
};

pub(super) enum Content<'a> {
    Text(Text<'a>),
    Refusal(Text<'a>),
    /// `field` is set if it can go back.
    Reasoning {
        text: Text<'a>,
        field: Option<ReasoningField>,
        signature: Text<'a>,
    },
}

#[derive(Deserialize)]
struct Piece<'a> {
    #[serde(borrow, rename = "type")]
    kind: Text<'a>,
    text: Text<'a>,
    refusal: Text<'a>,
    /// A list from Mistral, and a string from gateways that pass on Anthropic's blocks.
    thinking: Option<&'a RawValue>,
    signature: Text<'a>,
    reasoning: Text<'a>,
    /// From Databricks.
    summary: Text<'a>,
}

pub(super) fn pieces(list: &str) -> Result<Vec<Content<'_>>, ModelError> {
    parse::<Vec<Piece<'_>>>(list)?.into_iter().map(Piece::content).collect()
}

impl<'a> Piece<'a> {
    fn content(self) -> Result<Content<'a>, ModelError> {
        let Self { kind, text, refusal, thinking, signature, reasoning, summary } = self;
        if let Some(thinking) = thinking.map(RawValue::get) {
            let field = thinking.starts_with('[').then_some(ReasoningField::Content);
            return Ok(Content::Reasoning { text: parse(thinking)?, field, signature });
        }
        Ok(if kind.starts_with("reasoning") || &*kind == "thinking" {
            let text = [text, reasoning, summary].into_iter().find(|text| !text.is_empty());
            Content::Reasoning { text: text.unwrap_or_default(), field: None, signature }
        } else if refusal.is_empty() {
            Content::Text(text)
        } else {
            Content::Refusal(refusal)
        })
    }
}
