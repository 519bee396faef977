//! Decides what a provider's error means, and makes its words safe to keep.

use std::time::{Duration, SystemTime};

use fermata_common::limits;
use http::{HeaderMap, StatusCode};
use serde_json::Value;

use super::{Failure, ModelError};

/// Bounds what a provider may ask for, so that adding it to a time cannot overflow.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
/// Shorter keys are placeholders for servers that need none, and scrubbing them would garble words.
const SHORTEST_SECRET: usize = 4;

// All are matched in lower case, anywhere in an error's codes or message.
const BAD_KEY: &[&str] = &[
    "authentication_error",
    "permission_error",
    "invalid_api_key",
    "api key not valid",
    "api key expired",
    "pass a valid api key",
    "incorrect api key",
];
/// Not "exceeded your current quota": Gemini says that of limits that pass within a minute.
const NO_CREDIT: &[&str] = &[
    "insufficient_quota",
    "billing_error",
    "billing_hard_limit",
    "billing_not_active",
    "credit balance is too low",
    "reached your specified api usage limits",
];
const OVERFLOW: &[&str] = &[
    "context_length_exceeded",
    "exceed_context_size",
    "request_too_large",
    "context length",
    "context window",
    "context size",
    "context limit",
    "maximum model length",
    "maximum prompt length",
    "prompt is too long",
    "prompt too long",
    "input is too long",
    "exceeds the maximum number of tokens",
    "input tokens exceed",
    "exceeded model token limit",
    "reduce the length of the messages",
];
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

impl ModelError {
    pub(super) fn transient(message: impl Into<String>) -> Self {
        Self { kind: Failure::Transient { retry_after: None }, message: message.into() }
    }

    pub(super) fn permanent(message: impl Into<String>) -> Self {
        Self { kind: Failure::Permanent, message: message.into() }
    }
}

/// For a status other than success.
pub(super) fn from_response(
    address: &str,
    status: StatusCode,
    headers: &HeaderMap,
    body: &str,
    now: SystemTime,
) -> ModelError {
    let report = Report { status: Some(status.as_u16()), ..Report::parse(body) };
    let advice = headers.get("x-should-retry").map(|value| value.as_bytes());
    let kind = match (report.kind(), advice) {
        (Failure::Transient { .. }, Some(b"false")) => Failure::Permanent,
        (Failure::Transient { .. }, _) | (Failure::Permanent, Some(b"true")) => {
            Failure::Transient { retry_after: retry_after(headers, now) }
        }
        (kind, _) => kind,
    };
    let hint = match status.as_u16() {
        300..=399 => " (redirects are not followed; check base_url)",
        404 | 405 => " (check api, base_url and model)",
        _ => "",
    };
    let colon = if report.message.is_empty() { "" } else { ": " };
    let status = format!("{} {}", status.as_u16(), status.canonical_reason().unwrap_or_default());
    let message = format!("{address} answered {}{hint}{colon}{}", status.trim(), report.message);
    ModelError { kind, message }
}

/// For an error that came after status 200.
pub(super) fn from_event(data: &str) -> ModelError {
    let report = Report::parse(data);
    let message = format!("the provider reported an error: {}", report.message);
    ModelError { kind: report.kind(), message }
}

/// For a stop reason that voids the answer.
pub(super) fn gave_up(label: &str) -> ModelError {
    ModelError::transient(format!("the provider gave up on the answer: {label}"))
}

/// An error, out of whichever envelope it came in.
struct Report {
    status: Option<u16>,
    codes: String,
    message: String,
}

impl Report {
    fn parse(body: &str) -> Self {
        let Ok(json) = serde_json::from_str::<Value>(body) else {
            return Self { status: None, codes: String::new(), message: body.trim().to_owned() };
        };
        let error = ["/error", "/0/error", "/response/error", "/detail"]
            .iter()
            .find_map(|path| json.pointer(path).filter(|error| !error.is_null()))
            .unwrap_or(&json);
        let labels = ["code", "type", "status"].map(|key| &error[key]);
        let number = |label: &Value| label.as_u64().or_else(|| label.as_str()?.parse().ok());
        let status = labels.into_iter().filter_map(number).find(|code| (400..600).contains(code));
        let codes: Vec<_> =
            labels.into_iter().filter_map(Value::as_str).filter(|code| *code != "error").collect();
        let words = error.as_str().or(error["message"].as_str()).filter(|text| !text.is_empty());
        let mut message = words.map_or_else(|| error.to_string(), str::to_owned);
        // OpenRouter keeps the words of the provider behind it here.
        if let Some(upstream) = error["metadata"]["raw"].as_str() {
            message = format!("{message}: {upstream}");
        }
        Self { status: status.map(|code| code as u16), codes: codes.join(" "), message }
    }

    fn kind(&self) -> Failure {
        let text = format!("{} {}", self.codes, self.message).to_ascii_lowercase();
        let says = |phrases: &[&str]| phrases.iter().any(|phrase| text.contains(phrase));
        let transient = Failure::Transient { retry_after: None };
        match self.status {
            _ if says(NO_CREDIT) => Failure::Permanent,
            Some(401 | 403) => Failure::Unauthorized,
            // One request that is above the limit per minute will never pass as it is.
            Some(429) if says(&["request too large"]) => Failure::ContextOverflow,
            Some(429) => transient,
            Some(413) => Failure::ContextOverflow,
            _ if says(OVERFLOW) => Failure::ContextOverflow,
            None | Some(400) if says(BAD_KEY) => Failure::Unauthorized,
            Some(400 | 422) => Failure::BadRequest,
            Some(501 | 505) => Failure::Permanent,
            Some(408 | 409 | 425 | 498 | 499 | 500..) => transient,
            Some(_) => Failure::Permanent,
            None if self.codes.contains("invalid_request") => Failure::BadRequest,
            None if self.codes.is_empty() || says(PASSING) => transient,
            None => Failure::Permanent,
        }
    }
}

fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let number = |name| header(name)?.parse::<f64>().ok().filter(|number| *number >= 0.0);
    let date = || {
        let date = httpdate::parse_http_date(header("retry-after")?).ok()?;
        Some(date.duration_since(now).unwrap_or_default().as_secs_f64())
    };
    let millis = number("retry-after-ms").map(|millis| millis / 1000.0);
    let seconds = millis.or_else(|| number("retry-after")).or_else(date)?;
    Some(Duration::from_secs_f64(seconds.min(LONGEST_WAIT.as_secs_f64())))
}

/// The secret header values, which providers echo in their errors.
#[derive(Default)]
pub(super) struct Secrets {
    variables: Vec<String>,
    /// Longest first, since one may hold another.
    values: Vec<String>,
}

impl Secrets {
    pub fn add(&mut self, variable: &str, value: &str) {
        self.variables.push(variable.to_owned());
        // The token of "Bearer TOKEN" may come back alone, and either may come back as JSON.
        for form in [value, value.rsplit(' ').next().unwrap_or(value)] {
            if form.len() >= SHORTEST_SECRET {
                let escaped = form.replace('\\', "\\\\").replace('"', "\\\"");
                self.values.extend([form.to_owned(), escaped.replace('/', "\\/"), escaped]);
            }
        }
        self.values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    }

    /// Scrubs before it clips, or the cut could leave half of a key.
    pub fn make_safe(&self, ModelError { kind, mut message }: ModelError) -> ModelError {
        for value in &self.values {
            message = message.replace(value, "[redacted]");
        }
        if kind == Failure::Unauthorized {
            message = match self.variables.as_slice() {
                [] => format!("no key was sent; set api_key_env: {message}"),
                names => format!("check the key in {}: {message}", names.join(" and ")),
            };
        }
        let message = limits::clip(&message, limits::ERROR_MESSAGE_BYTES);
        ModelError { kind, message: message.replace(char::is_control, " ") }
    }
}
