//! The providers' APIs.

use serde::Deserialize;

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Eq)]
pub(super) enum Api {
    #[default]
    #[serde(rename = "openai")]
    Chat,
    #[serde(rename = "anthropic")]
    Anthropic,
    #[serde(rename = "openai-responses")]
    Responses,
}

impl Api {
    pub fn name(self) -> &'static str {
        match self {
            Self::Chat => "openai",
            Self::Anthropic => "anthropic",
            Self::Responses => "openai-responses",
        }
    }
}
