//! Streaming clients for model providers, behind one small trait.

mod anthropic;
mod api;
mod arguments;
mod cause;
mod chat;
mod client;
mod config;
mod failure;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzz;
mod json;
mod partial;
mod price;
mod quirks;
mod request;
mod responses;
mod script;
mod stream;
#[cfg(test)]
mod tests;
mod think;
mod transport;
mod usage;

use std::time::Duration;

use async_trait::async_trait;
use fermata_common::{Host, SystemHost, Time};
use fermata_proto as pb;

pub(crate) use self::config::ModelConfig;
use crate::agent::prompt::Prompt;

#[async_trait]
pub trait Model: Send + Sync {
    /// The provider's name for the model.
    fn name(&self) -> &str;

    /// Names the API and the model. Provider data goes back only to the source that made it.
    fn source(&self) -> &str;

    /// Makes one attempt, within the configured deadlines. Retries are the caller's, since they must
    /// survive a restart.
    async fn respond(&self, prompt: &Prompt, on_delta: OnDelta<'_>) -> Result<Turn, ModelError>;

    /// As [`Self::respond`], with the tenant's own key if there is one for each.
    async fn respond_for(
        &self,
        _tenant: &str,
        prompt: &Prompt,
        on_delta: OnDelta<'_>,
    ) -> Result<Turn, ModelError> {
        self.respond(prompt, on_delta).await
    }

    /// In millionths of a US dollar. `None` if the model has no price.
    fn cost_micros(&self, _usage: &pb::Usage, _now: Time) -> Option<u64> {
        None
    }
}

/// Refuses a model whose calls a cap on cost could not count.
pub(crate) fn require_price(model: &dyn Model) -> Result<(), String> {
    model.cost_micros(&pb::Usage::default(), SystemHost.now()).map(drop).ok_or_else(|| {
        format!(
            "a cap on cost needs a price for the model {:?}, and the bundled list has none; add `price = {{ input = ..., output = ... }}` to its table, in dollars for a million tokens",
            model.name()
        )
    })
}

/// Gets output as it arrives.
pub type OnDelta<'a> = &'a (dyn for<'t> Fn(Channel, &'t str) + Send + Sync);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    Text,
    Reasoning,
}

/// A whole answer, within `limits::TURN_BYTES` and `limits::CALLS_PER_TURN`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Turn {
    /// Calls are as the model wrote them: only `tool` (an alias), `raw_arguments` and
    /// `provider_call_id` are set.
    pub parts: Vec<pb::Part>,
    pub usage: pb::Usage,
    pub stop_reason: pb::StopReason,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ModelError {
    pub kind: Failure,
    /// Bounded, and free of secrets: it is logged and stored.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// An outage, a rate limit, a stall or a cut stream.
    Transient { retry_after: Option<Duration> },
    /// The prompt is too long for the model.
    ContextOverflow,
    /// The provider found fault with the request (400 or 422), and does not say with which part.
    BadRequest,
    /// The prompt may be at fault. With `may_pass`, the same error may also be an outage.
    Refused { culprit: Culprit, may_pass: bool },
    /// The provider could not read the call that the model wrote.
    MalformedCall,
    /// The key is missing, wrong or lacks access.
    Unauthorized,
    /// A spent account, or anything else that neither time nor another prompt will mend.
    Permanent,
}

/// The part of a prompt that a provider's error points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Culprit {
    /// The model takes no images.
    AnyImage,
    /// An image is broken, too large or out of reach.
    OneImage,
    ImageCount,
    /// Earlier reasoning, or its signature.
    Reasoning,
    /// A tool's definition.
    Schema,
    ToolCount,
    /// The order of the messages, or the ids of calls.
    Structure,
    /// A content filter objects to some text.
    Content,
    Unknown,
}
