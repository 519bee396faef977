//! Wall-clock time, and its conversions to and from protobuf.

use std::{ops::Add, time::Duration};

use fermata_proto as pb;

/// Milliseconds since the Unix epoch. Arithmetic saturates at the years 1970 and 9999.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(u64);

impl Time {
    /// The last moment that a protobuf timestamp may hold.
    const LAST: u64 = 253_402_300_799_999;

    pub fn from_millis(millis: u64) -> Self {
        Self(millis.min(Self::LAST))
    }

    pub fn millis(self) -> u64 {
        self.0
    }

    /// In UTC, to the second.
    pub fn rfc3339(self) -> String {
        let time = std::time::UNIX_EPOCH + Duration::from_millis(self.0);
        humantime::format_rfc3339_seconds(time).to_string()
    }

    /// Whether it is from `since` on and before `until`, as far as those are given.
    pub fn is_within(self, since: Option<pb::Timestamp>, until: Option<pb::Timestamp>) -> bool {
        since.is_none_or(|since| self >= since.into())
            && until.is_none_or(|until| self < until.into())
    }

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_millis(
            self.0.saturating_add(duration.as_millis().try_into().unwrap_or(u64::MAX)),
        )
    }
}

impl From<Time> for pb::Timestamp {
    fn from(time: Time) -> Self {
        Self { seconds: (time.0 / 1000) as i64, nanos: (time.0 % 1000) as i32 * 1_000_000 }
    }
}

impl From<pb::Timestamp> for Time {
    fn from(time: pb::Timestamp) -> Self {
        let millis =
            time.seconds.saturating_mul(1000).saturating_add(i64::from(time.nanos) / 1_000_000);
        Self::from_millis(millis.try_into().unwrap_or(0))
    }
}

pub fn duration_to_proto(duration: Duration) -> pb::Duration {
    pb::Duration {
        seconds: duration.as_secs().try_into().unwrap_or(i64::MAX),
        nanos: duration.subsec_nanos() as i32,
    }
}

/// A negative duration reads as zero.
pub fn duration_from_proto(duration: pb::Duration) -> Duration {
    duration.try_into().unwrap_or_default()
}

/// Reads a length of time such as `90s` or `1h 30m`, for every config key and flag.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|_| {
        format!(r#"{text:?} is not a duration with its unit, such as "90s", "15m", "24h" or "7d""#)
    })?;
    // The library reads "5M" as five months, which nobody who types it means.
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("write m for minutes, or months in full".to_owned());
    }
    Ok(duration)
}
