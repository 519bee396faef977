//! Kinds of value that several tables of the config share.

use std::{ops::RangeInclusive, time::Duration};

use fermata_common::{limits, parse_duration};
use fermata_proto as pb;
use serde::{Deserialize, Deserializer, de};

/// A length of time such as `"90s"` or `"1h 30m"`, neither zero nor absurd.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

const DAY: u64 = 24 * 3600;
const TEN_YEARS: Duration = Duration::from_secs(3660 * DAY);
const SPANS: RangeInclusive<Duration> = Duration::from_millis(1)..=TEN_YEARS;

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        duration(deserializer, SPANS, "between 1ms and 10 years").map(Self)
    }
}

/// The same, from a request's `field`.
pub(crate) fn span_from_proto(
    field: &str,
    span: Option<pb::Duration>,
) -> Result<Option<Span>, String> {
    let check = |span: pb::Duration| {
        let span = Duration::try_from(span).ok().filter(|span| SPANS.contains(span));
        span.map(Span).ok_or_else(|| format!("{field} must be between 1ms and 10 years"))
    };
    span.map(check).transpose()
}

pub fn tool_timeout<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    let range = Duration::from_nanos(1)..=TEN_YEARS;
    duration(deserializer, range, "above zero and at most ten years").map(Some)
}

pub fn model_duration<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    let range = Duration::ZERO..=Duration::from_secs(365 * DAY);
    duration(deserializer, range, "at most a year").map(Some)
}

fn duration<'de, D: Deserializer<'de>>(
    deserializer: D,
    range: RangeInclusive<Duration>,
    in_words: &str,
) -> Result<Duration, D::Error> {
    let example = r#"not a duration; write one with its unit, such as "90s", "15m", "24h" or "7d""#;
    let text = String::deserialize(deserializer).map_err(|_| de::Error::custom(example))?;
    match parse_duration(&text).map_err(de::Error::custom)? {
        span if range.contains(&span) => Ok(span),
        _ => Err(de::Error::custom(format!("must be {in_words}"))),
    }
}

/// A cap on cost, written in dollars.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Money {
    pub micros: u64,
}

impl<'de> Deserialize<'de> for Money {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let micros = f64::deserialize(deserializer).ok().and_then(fermata_session::micros);
        let example = "must be a number of US dollars from 0.000001 to a billion, such as 2.50; leave it out for no cap";
        Ok(Self { micros: micros.ok_or_else(|| de::Error::custom(example))? })
    }
}

/// For the name of an agent, a rule, a tenant or a person.
pub(crate) fn check_name(name: &str) -> Result<(), String> {
    if name.is_empty() || name.len() > limits::ID_BYTES {
        Err(format!("a name must have 1 to {} bytes", limits::ID_BYTES))
    } else if name.contains(char::is_control) || name.trim() != name {
        Err(format!("{name:?} holds a control character, or a space at one end"))
    } else {
        Ok(())
    }
}
