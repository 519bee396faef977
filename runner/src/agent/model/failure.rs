//! Reads a provider's error out of its envelope, and makes its words safe to keep.

use std::time::{Duration, SystemTime};

use fermata_common::limits;
use http::{HeaderMap, StatusCode};
use serde_json::Value;

use super::{
    Failure, ModelError,
    cause::{Cause, Said, cause},
};

/// Bounds what a provider may ask for, so that adding it to a time cannot overflow.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
/// Shorter keys are placeholders for servers that need none, and scrubbing them would garble words.
const SHORTEST_SECRET: usize = 4;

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
    let (kind, advice) = report.cause();
    let retry_after = retry_after(headers, now).or(report.retry_delay);
    let should_retry = headers.get("x-should-retry").map(|value| value.as_bytes());
    let kind = match (kind, should_retry) {
        (Failure::Transient { .. }, Some(b"false")) => Failure::Permanent,
        (Failure::Refused { culprit, .. }, Some(b"false")) => {
            Failure::Refused { culprit, may_pass: false }
        }
        (Failure::Transient { .. }, _) => Failure::Transient { retry_after },
        // A server that says when to come back is not blaming the prompt.
        (Failure::Refused { may_pass: true, .. }, _) if retry_after.is_some() => {
            Failure::Transient { retry_after }
        }
        (Failure::Refused { culprit, .. }, Some(b"true")) => {
            Failure::Refused { culprit, may_pass: true }
        }
        (kind, _) => kind,
    };
    let hint = in_brackets(advice);
    let colon = if report.message.is_empty() { "" } else { ": " };
    let status = format!("{} {}", status.as_u16(), status.canonical_reason().unwrap_or_default());
    let message = format!("{address} answered {}{hint}{colon}{}", status.trim(), report.message);
    ModelError { kind, message }
}

/// For an error that came after status 200.
pub(super) fn from_event(data: &str) -> ModelError {
    let report = Report::parse(data);
    let (kind, advice) = report.cause();
    let hint = in_brackets(advice);
    ModelError {
        kind,
        message: format!("the provider reported an error{hint}: {}", report.message),
    }
}

fn in_brackets(advice: &str) -> String {
    if advice.is_empty() { String::new() } else { format!(" ({advice})") }
}

/// For a stop reason that voids the answer.
pub(super) fn gave_up(label: &str) -> ModelError {
    ModelError::transient(format!("the provider gave up on the answer: {label}"))
}

/// An error, out of whichever envelope it came in.
#[derive(Default)]
struct Report {
    status: Option<u16>,
    codes: String,
    message: String,
    /// Gemini's `Retry-After`.
    retry_delay: Option<Duration>,
}

impl Report {
    fn parse(body: &str) -> Self {
        let Ok(json) = serde_json::from_str::<Value>(body) else {
            return Self { message: body.trim().to_owned(), ..Self::default() };
        };
        let error = ["/error", "/0/error", "/response/error", "/detail"]
            .iter()
            .find_map(|path| json.pointer(path).filter(|error| !error.is_null()))
            .unwrap_or(&json);
        let labels = ["code", "type", "status"].map(|key| &error[key]);
        let number = |label: &Value| label.as_u64().or_else(|| label.as_str()?.parse().ok());
        let status = labels.into_iter().filter_map(number).find(|code| (400..600).contains(code));
        // Anthropic's details are an object with a finer code. Gemini's are a list, with the quota's id.
        let details = || error["details"].as_array().into_iter().flatten();
        let quotas = details().flat_map(|detail| detail["violations"].as_array()).flatten();
        let finer = [&error["error_code"], &error["details"]["error_code"]]
            .into_iter()
            .chain(details().map(|detail| &detail["reason"]))
            .chain(quotas.map(|quota| &quota["quotaId"]));
        let codes = labels.into_iter().chain(finer).filter_map(Value::as_str);
        let codes: Vec<_> = codes.filter(|code| *code != "error").collect();
        let retry_delay = details().find_map(|detail| {
            wait_of(detail["retryDelay"].as_str()?.strip_suffix('s')?.parse().ok()?)
        });
        let words = error.as_str().or(error["message"].as_str()).filter(|text| !text.is_empty());
        let mut message = words.map_or_else(|| error.to_string(), str::to_owned);
        // OpenRouter keeps the words of the provider behind it here.
        if let Some(upstream) = error["metadata"]["raw"].as_str() {
            message = format!("{message}: {upstream}");
        }
        Self {
            status: status.map(|code| code as u16),
            codes: codes.join(" "),
            message,
            retry_delay,
        }
    }

    fn cause(&self) -> Cause {
        cause(&Said { status: self.status, codes: &self.codes, message: &self.message })
    }
}

fn wait_of(seconds: f64) -> Option<Duration> {
    (seconds >= 0.0).then(|| Duration::from_secs_f64(seconds.min(LONGEST_WAIT.as_secs_f64())))
}

fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let number = |name| header(name)?.parse::<f64>().ok().filter(|number| *number >= 0.0);
    let date = || {
        let date = httpdate::parse_http_date(header("retry-after")?).ok()?;
        Some(date.duration_since(now).unwrap_or_default().as_secs_f64())
    };
    let millis = number("retry-after-ms").map(|millis| millis / 1000.0);
    wait_of(millis.or_else(|| number("retry-after")).or_else(date)?)
}

/// The secret header values, which providers echo in their errors.
#[derive(Clone, Default)]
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

pub(super) fn cut_short() -> ModelError {
    ModelError::transient("the stream closed before the answer was complete")
}

pub(super) fn wrong_format(what: &str) -> ModelError {
    ModelError::permanent(format!("the server answered with {what}; check api and base_url"))
}
