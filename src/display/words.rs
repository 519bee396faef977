//! Times, counts and enum values in words.

use std::fmt::Debug;

use fermata_common::Time;
use fermata_proto as pb;

/// `LimitReached` as "limit reached".
pub fn name(value: impl Debug) -> String {
    let mut out = String::new();
    for c in format!("{value:?}").chars() {
        if c.is_uppercase() && !out.is_empty() {
            out.push(' ');
        }
        out.push(c.to_ascii_lowercase());
    }
    out
}

/// In UTC, to the second. Empty if there is no time.
pub fn time(time: Option<pb::Timestamp>) -> String {
    time.map(|time| Time::from(time).rfc3339()).unwrap_or_default()
}

/// How long ago, in its largest unit.
pub fn age(time: Option<pb::Timestamp>, now: Time) -> String {
    let Some(time) = time else { return String::new() };
    match now.since(time.into()).as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn count(number: impl Into<u64>, noun: &str) -> String {
    match number.into() {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// Empty if nothing was counted or estimated.
pub fn usage(usage: Option<pb::Usage>) -> String {
    let pb::Usage { input_tokens, output_tokens, estimated_tokens, cost_micros, .. } =
        usage.unwrap_or_default();
    let counted = (input_tokens > 0 || output_tokens > 0)
        .then(|| format!("{input_tokens} tokens in, {output_tokens} out"));
    let estimated =
        (estimated_tokens > 0).then(|| format!("about {estimated_tokens} tokens (estimated)"));
    let cost = (cost_micros > 0).then(|| fermata_session::dollars(cost_micros));
    list(counted.into_iter().chain(estimated).chain(cost))
}

/// Why a run's text is no whole answer.
pub fn flaw(run: &pb::RunFinished) -> Option<String> {
    match run.stop_reason() {
        pb::StopReason::OutputLimit => Some("answer cut at the output limit".into()),
        pb::StopReason::Refusal => Some("answer refused by the model".into()),
        _ => None,
    }
}

/// How a prompt was changed so that the provider would take it.
pub fn cure(cure: &pb::Cure) -> String {
    let which = |some: String| match (cure.subjects.is_empty(), cure.limit) {
        (false, _) => format!(" ({some})"),
        (true, 0) => String::new(),
        (true, limit) => format!(" (all but {limit})"),
    };
    let (named, counted) =
        (which(cure.subjects.join(", ")), which(cure.subjects.len().to_string()));
    match cure.kind() {
        pb::CureKind::NoImages => format!("images are left out{counted}"),
        pb::CureKind::TextsLeftOut => format!("filtered texts are left out{counted}"),
        pb::CureKind::NoStaleReasoning => "outdated reasoning is left out".into(),
        pb::CureKind::NoReasoning => "earlier reasoning is left out".into(),
        pb::CureKind::PlainSchemas => format!("tools' schemas are given as text{named}"),
        pb::CureKind::ToolsLeftOut => format!("tools are left out{named}"),
        pb::CureKind::SmallerWindow => format!("history is cut to {} characters", cure.limit),
        pb::CureKind::TextHistory => "history is sent as text".into(),
        pb::CureKind::Unspecified => "it was changed".into(),
    }
}

pub fn error(error: &pb::RunError) -> String {
    format!("{} ({})", error.message, error.reason)
}

/// The parts that are not empty, with commas between.
pub fn list(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ")
}

/// At most `chars` characters of `text`, and a mark if there were more.
pub fn start_of(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_timestamp_can_be_shown() {
        let at = |seconds| Some(pb::Timestamp { seconds, nanos: 0 });
        assert_eq!(time(at(i64::MAX)), "9999-12-31T23:59:59Z");
        assert_eq!(time(at(-5)), "1970-01-01T00:00:00Z");
        assert_eq!(age(at(0), Time::from_millis(7_300_000)), "2h");
        assert_eq!(age(at(99), Time::default()), "0s");
    }
}
