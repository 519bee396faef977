//! Kinds of value that several tables of the config share.

use std::time::Duration;

use fermata_common::{limits, parse_duration};
use serde::{Deserialize, Deserializer, de};

/// A length of time such as `"90s"` or `"1h 30m"`, neither zero nor absurd.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

impl Span {
    const SHORTEST: Duration = Duration::from_millis(1);
    const LONGEST: Duration = Duration::from_secs(3660 * 24 * 3600);
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let example = r#"write a duration with its unit, such as "90s", "15m", "24h" or "7d""#;
        let text = String::deserialize(deserializer).map_err(|_| de::Error::custom(example))?;
        match parse_duration(&text) {
            Ok(span) if (Self::SHORTEST..=Self::LONGEST).contains(&span) => Ok(Self(span)),
            Ok(_) => Err(de::Error::custom("must be between 1ms and 10 years")),
            Err(why) => Err(de::Error::custom(why)),
        }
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
