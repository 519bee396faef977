//! Kinds of value that several tables of the config share.

use std::time::Duration;

use fermata_common::{limits, parse_duration};
use serde::{Deserialize, Deserializer, de};

/// A length of time such as `"90s"` or `"1h 30m"`, neither zero nor absurd.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_secs(3660 * 24 * 3600);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        duration(deserializer, SHORTEST).map(Self)
    }
}

/// For an optional key that holds a [`Span`].
pub fn span<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    duration(deserializer, SHORTEST).map(Some)
}

pub fn span_or_zero<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Duration>, D::Error> {
    duration(deserializer, Duration::ZERO).map(Some)
}

fn duration<'de, D: Deserializer<'de>>(
    deserializer: D,
    shortest: Duration,
) -> Result<Duration, D::Error> {
    let example = r#"not a duration; write one with its unit, such as "90s", "15m", "24h" or "7d""#;
    let text = String::deserialize(deserializer).map_err(|_| de::Error::custom(example))?;
    match parse_duration(&text).map_err(de::Error::custom)? {
        span if (shortest..=LONGEST).contains(&span) => Ok(span),
        _ if shortest.is_zero() => Err(de::Error::custom("must be at most 10 years")),
        _ => Err(de::Error::custom("must be above zero: between 1ms and 10 years")),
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
