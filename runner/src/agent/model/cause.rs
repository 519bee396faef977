//! Sorts a provider's error by its cause. The words come first, since the same cause arrives under
//! many statuses: a model that cannot see images says so with 400, 404 or 500.

use super::{Culprit, Failure};

/// What a provider said.
pub(super) struct Said<'a> {
    /// `None` for an error inside a stream that names none.
    pub status: Option<u16>,
    pub codes: &'a str,
    pub message: &'a str,
}

/// The failure, and advice for whoever reads the error.
pub(super) type Cause = (Failure, &'static str);

const OUTAGE: Failure = Failure::Transient { retry_after: None };

pub(super) fn cause(said: &Said) -> Cause {
    let text = format!("{} {}", said.codes, said.message).to_ascii_lowercase();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
    let may_pass = match said.status {
        Some(501 | 505) => false,
        Some(status) => matches!(status, 408 | 409 | 425 | 498..),
        None => said.codes.is_empty() || says(PASSING),
    };
    let refused = |culprit| (Failure::Refused { culprit, may_pass }, "");
    match said.status {
        // First, because these errors quote the model, which may have written any of the words below.
        _ if says(MALFORMED_CALL) => (Failure::MalformedCall, ""),
        // A tool may be called `set_spend_limit`.
        _ if says(SPENT) && !says(SCHEMA) => (Failure::Permanent, SPENT_ADVICE),
        Some(402) => (Failure::Permanent, SPENT_ADVICE),
        // This signature is the request's, and no reasoning's.
        Some(403) if says(&["signature"]) => (Failure::Unauthorized, ""),
        Some(401) => (Failure::Unauthorized, ""),
        // One request that is above the limit per minute will never pass as it is.
        Some(429) if says(&["request too large"]) => (Failure::ContextOverflow, ""),
        Some(429) => (OUTAGE, ""),
        Some(300..=399) => (Failure::Permanent, "redirects are not followed; check base_url"),
        _ if says(NEEDS_RESPONSES) => (Failure::Permanent, "set api = \"openai-responses\""),
        _ if says(TAKES_NO_TOOLS) => (Failure::Permanent, "choose a model that can call tools"),
        _ if let Some((culprit, _)) = CULPRITS.iter().find(|(_, phrases)| says(phrases)) => {
            refused(*culprit)
        }
        Some(403) => (Failure::Unauthorized, ""),
        Some(413) => (Failure::ContextOverflow, ""),
        _ if says(OVERFLOW) => (Failure::ContextOverflow, ""),
        None | Some(400) if says(BAD_KEY) => (Failure::Unauthorized, ""),
        Some(400 | 422) => (Failure::BadRequest, ""),
        None if said.codes.contains("invalid_request") => (Failure::BadRequest, ""),
        Some(404 | 405) if says(&["model"]) && says(NOT_FOUND) => (Failure::Permanent, ADDRESS),
        Some(404 | 405) => (refused(Culprit::Unknown).0, ADDRESS),
        // Servers answer 500 when they are down, and also when a prompt trips them up.
        Some(500) if !says(BUSY) => refused(Culprit::Unknown),
        // OpenRouter's word for any refusal by the provider behind it.
        Some(502) if says(&["provider returned error"]) && !says(BUSY) => refused(Culprit::Unknown),
        _ if may_pass => (OUTAGE, ""),
        Some(_) => refused(Culprit::Unknown),
        None => (Failure::Permanent, ""),
    }
}

const SPENT_ADVICE: &str = "the account's credit or quota is spent";
const ADDRESS: &str = "check api, base_url and model";

// All phrases are matched in lower case, anywhere in an error's codes or message.

/// In this order: a tool may have "image" in its name.
const CULPRITS: &[(Culprit, &[&str])] = &[
    (Culprit::ToolCount, &["'tools': array too long", "'tools' : maximum", "too many tools"]),
    (Culprit::Schema, SCHEMA),
    (
        Culprit::AnyImage,
        &[
            "support image",
            "support vision",
            "image input",
            "not a multimodal model",
            "requires multimodal",
            "at most 0 image",
            "image_url is only supported",
            "unknown variant `image_url`",
            // Groq does not mention the image that made the content a list.
            "content must be a string",
        ],
    ),
    (Culprit::ImageCount, &["image(s) may be provided", "too many images", "many-image"]),
    (
        Culprit::OneImage,
        &[
            "invalid_image",
            "image_too_",
            "image_parse_error",
            "image_file",
            "image_content_policy",
            "unsupported_image",
            "unsupported image",
            "download_image",
            "process image",
            "process input image",
            "decode image",
            "valid image",
            "image is not valid",
            "image exceeds",
            "image dimensions",
            "while downloading",
            "unable to download",
        ],
    ),
    (
        Culprit::Reasoning,
        &[
            "bound to a different conversation",
            "signature",
            "thinking block",
            "encrypted_content",
            "encrypted content",
            "item with id 'rs_",
            "of type 'reasoning'",
            "'reasoning_content' is unsupported",
            "reasoning is not supported",
        ],
    ),
    (
        Culprit::Structure,
        &["roles must alternate", "unexpected role '", "tool call id was", "message_order"],
    ),
    (
        Culprit::Content,
        &[
            "content_policy",
            "content_filter",
            "content management policy",
            "content exists risk",
            "data_inspection_failed",
            "invalid_prompt",
            "input was flagged",
        ],
    ),
];
const SCHEMA: &[&str] = &[
    "invalid schema for function",
    "invalid_function_parameters",
    "input_schema",
    "function_declarations",
    "functiondeclaration",
    "function.parameters",
    "function.description",
    "schema conversion failed",
    "unable to generate parser",
    "failed to parse grammar",
    "grammar is too large",
];
const MALFORMED_CALL: &[&str] = &[
    "tool_use_failed",
    "output_parse_failed",
    "malformed_function_call",
    "error parsing tool call",
    "failed to parse tool call",
    "failed to parse input at pos",
    "model produced invalid content",
];
/// Not "exceeded your current quota": Gemini says that of limits that pass within a minute, and
/// tells the daily ones only by the quota's id.
const SPENT: &[&str] = &[
    "insufficient_quota",
    "exceeded_current_quota_error",
    "billing_error",
    "billing_hard_limit",
    "billing_not_active",
    "billing_required",
    "credit balance is too low",
    "credit_balance_exhausted",
    "insufficient balance",
    "insufficient credits",
    "spend_limit",
    "usage_limit_",
    "organization_on_hold",
    "reached your specified api usage limits",
    "perday",
    "models-per-day",
];
const BAD_KEY: &[&str] = &[
    "authentication_error",
    "permission_error",
    "invalid_api_key",
    "api_key_invalid",
    "api key not valid",
    "api key expired",
    "pass a valid api key",
    "incorrect api key",
];
const NEEDS_RESPONSES: &[&str] = &["use /v1/responses", "in v1/responses", "use the responses api"];
const TAKES_NO_TOOLS: &[&str] =
    &["does not support tools", "support tool use", "enable-auto-tool-choice"];
const NOT_FOUND: &[&str] = &["not found", "not_found", "no such", "does not exist"];
const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size",
    "request_too_large",
    "request_body_too_large",
    "string_above_max_length",
    "context length",
    "context window",
    "context size",
    "context limit",
    "maximum model length",
    "maximum prompt length",
    "maximum input length",
    "prompt is too long",
    "prompt too long",
    "prompt token count",
    "prompt has too many tokens",
    "input is too long",
    "input too long",
    "too many input tokens",
    "exceeds the maximum number of tokens",
    "input tokens exceed",
    "exceeded model token limit",
    "reduce the length of the messages",
    "request payload size exceeds",
    "`inputs` tokens + `max_new_tokens`",
    // Ollama drops the start of a prompt that is too long, and then misses the user's message.
    "no user query found",
];
const BUSY: &[&str] = &["overloaded", "rate_limit", "rate limit", "unavailable", "capacity"];
const PASSING: &[&str] = &[
    "server_error",
    "api_error",
    "internal",
    "overloaded",
    "rate_limit",
    "rate limit",
    "too_many_requests",
    "resource_exhausted",
    "unavailable",
    "capacity",
    "timeout",
    "timed out",
    "try again",
];
