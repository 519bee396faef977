//! Where providers and models differ from the common form of their API, each with its reason.

use fermata_proto::StopReason;
use serde_json::json;

use super::{Failure, ModelError, failure};

/// What a Chat Completions request must do differently.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Quirks {
    /// OpenAI's reasoning models refuse `max_tokens`. Others ignore or refuse its successor.
    pub max_completion_tokens: bool,
    /// Mistral's API has no `stream_options`, and reports usage unasked.
    pub no_stream_options: bool,
    /// In thinking mode, DeepSeek and Moonshot refuse a turn without `reasoning_content`. This
    /// stands in for it.
    pub reasoning_stand_in: Option<&'static str>,
    /// Gemini refuses a turn whose first call has no thought signature. This `extra_content`
    /// stands in for it.
    pub signature_stand_in: Option<&'static str>,
    /// Mistral's chat templates take only call ids of nine letters and digits.
    pub nine_character_ids: bool,
    /// They also refuse a user's message right after a result. The model is made to say this
    /// between the two.
    pub after_results: Option<&'static str>,
}

const UNSIGNED: &str = r#"{"google":{"thought_signature":"skip_thought_signature_validator"}}"#;
const MISTRAL_MODELS: [&str; 8] =
    ["mistral", "ministral", "magistral", "mixtral", "codestral", "devstral", "pixtral", "voxtral"];

impl Quirks {
    /// An API's quirks go by host. A chat template's go by model, since anyone may serve it.
    pub fn of(host: &str, model: &str) -> Self {
        let within = |domains: &[&str]| {
            let subdomains = domains.iter().filter_map(|domain| host.strip_suffix(domain));
            subdomains.into_iter().any(|subdomain| subdomain.ends_with('.'))
        };
        let model = model.to_ascii_lowercase();
        let gemini = host == "generativelanguage.googleapis.com"
            || (within(&["googleapis.com"]) && model.contains("gemini"));
        let mistral =
            within(&["mistral.ai"]) || MISTRAL_MODELS.iter().any(|name| model.contains(name));
        let deepseek = within(&["deepseek.com"]).then_some("");
        let moonshot = within(&["moonshot.ai", "moonshot.cn", "kimi.com"]).then_some(" ");
        Self {
            max_completion_tokens: within(&["openai.com", "azure.com", "azure.us"]),
            no_stream_options: within(&["mistral.ai"]),
            reasoning_stand_in: deepseek.or(moonshot),
            signature_stand_in: gemini.then_some(UNSIGNED),
            nine_character_ids: mistral,
            after_results: mistral.then_some("OK"),
        }
    }
}

/// The output limits to try when the config sets none, since Anthropic's API requires one.
///
/// Thinking counts against the limit, and new models think unasked, so the first is roomy. The
/// second is for a model with a lower cap, or a server that takes the limit out of a small context.
pub(super) fn anthropic_output_limits(thinking_budget: u64) -> [u64; 2] {
    [
        thinking_budget.saturating_add(8192).max(32_000),
        thinking_budget.saturating_add(1024).max(8192),
    ]
}

/// Servers word this in many ways, but all name the field or quote its value.
pub(super) fn refuses_output_limit(error: &ModelError, limit: u64) -> bool {
    let mut numbers = error.message.split(|letter: char| !letter.is_ascii_digit());
    !matches!(error.kind, Failure::Transient { .. })
        && (error.message.contains("max_tokens") || numbers.any(|it| it.parse() == Ok(limit)))
}

/// What a provider's label for the end of a turn means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Stop(StopReason),
    /// A normal end, provided that the turn has a call.
    Calls,
    /// The context filled up. If nothing was said by then, the prompt is too long.
    ContextFull,
}

/// One table for all APIs, since gateways pass on the labels of the provider behind them.
pub(super) fn ending(label: &str) -> Result<Ending, ModelError> {
    // Gemini writes "content_filter: RECITATION" and "function_call_filter: MALFORMED_…".
    let name = label.split(':').next().unwrap_or(label).trim().to_ascii_lowercase();
    Ok(Ending::Stop(match name.as_str() {
        "tool_calls" | "tool_call" | "tool_use" | "function_call" => return Ok(Ending::Calls),
        "length" | "max_tokens" | "max_output_tokens" => StopReason::OutputLimit,
        // Mistral and Anthropic.
        "model_length" | "model_context_window_exceeded" => return Ok(Ending::ContextFull),
        // Anthropic and Gemini: the model had more to say.
        "pause_turn" | "continuation" => StopReason::OutputLimit,
        "content_filter" | "refusal" => StopReason::Refusal,
        // Gemini's filters.
        "safety"
        | "recitation"
        | "language"
        | "blocklist"
        | "prohibited_content"
        | "spii"
        | "image_safety"
        | "image_prohibited_content"
        | "image_recitation"
        | "escalation"
        | "model_armor" => StopReason::Refusal,
        // Bedrock twice, Z.ai and Cohere.
        "guardrail_intervened" | "content_filtered" | "sensitive" | "error_toxic" => {
            StopReason::Refusal
        }
        // Gemini, and then Bedrock.
        "function_call_filter"
        | "malformed_function_call"
        | "unexpected_tool_call"
        | "too_many_tool_calls"
        | "malformed_response"
        | "malformed_tool_use"
        | "malformed_model_output" => StopReason::MalformedCall,
        // Gemini's way to refuse a history after status 200.
        "missing_thought_signature" => {
            return Err(failure::from_event(&json!({ "code": 400, "message": label }).to_string()));
        }
        // Anthropic says to discard an answer with the last of these, and to run none of its calls.
        "error"
        | "network_error"
        | "abort"
        | "insufficient_system_resource"
        | "schema_enforcement_failed" => return Err(failure::gave_up(label)),
        _ => StopReason::End,
    }))
}
