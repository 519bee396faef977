//! Values that several commands read from their flags.

use std::{io::Read, path::Path};

use anyhow::{Context, ensure};
use fermata_common::{Host, SystemHost, Time, limits, parse_duration};
use fermata_proto as pb;
use fermata_runner::agent::attachment;
use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde_json::value::RawValue;

use crate::exit::Exit;

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON for programs, one object a line when following.
    #[arg(long, env = "FERMATA_JSON")]
    pub json: bool,
}

#[derive(clap::Args)]
pub struct Period {
    /// Only from this date or time on, or from this long ago.
    #[arg(long, env = "FERMATA_FILTER_SINCE", value_name = "TIME", value_parser = past)]
    since: Option<pb::Timestamp>,

    /// Only before this date or time, or longer ago than this.
    #[arg(long, env = "FERMATA_FILTER_UNTIL", value_name = "TIME", value_parser = past)]
    until: Option<pb::Timestamp>,
}

impl Period {
    /// `since` and `until`.
    pub fn bounds(self) -> anyhow::Result<(Option<pb::Timestamp>, Option<pb::Timestamp>)> {
        match self.since.zip(self.until) {
            Some((since, until)) if Time::from(since) >= Time::from(until) => {
                let failure = Exit::BadInput.because("--since must be before --until");
                Err(failure.hint("a date stands for the start of that day, in UTC").into())
            }
            _ => Ok((self.since, self.until)),
        }
    }
}

/// `KEY=VALUE`.
pub fn label(text: &str) -> anyhow::Result<(String, String)> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).context("write it as KEY=VALUE")
}

/// A JSON object, or `@FILE` for one in a file. It stays text, so that no digit is lost.
pub fn json_object(text: &str) -> anyhow::Result<String> {
    let json = match text.strip_prefix('@') {
        Some(path) => std::fs::File::open(path)
            .map_err(anyhow::Error::from)
            .and_then(read_text)
            .map_err(|error| anyhow::anyhow!("cannot read {path}: {error}"))?,
        None => text.to_owned(),
    };
    let value: &RawValue = serde_json::from_str(&json)
        .map_err(|error| anyhow::anyhow!("it is not valid JSON: {error}"))?;
    ensure!(value.get().starts_with('{'), "it must be a JSON object, such as {{\"key\": 1}}");
    Ok(value.get().to_owned())
}

/// A file for the model. Its bytes say whether it is an image or a PDF, and any other is taken for text.
pub fn attachment(path: &str) -> anyhow::Result<pb::Attachment> {
    let data = std::fs::File::open(path).map_err(Into::into).and_then(read_bytes);
    let data = data.map_err(|error| anyhow::anyhow!("cannot read it: {error}"))?;
    let name = Path::new(path).file_name().unwrap_or_default().to_string_lossy();
    let media_type = attachment::media_type(&data).unwrap_or("text/plain");
    let name =
        if media_type.starts_with("image/") { "" } else { &name }.replace(char::is_control, " ");
    Ok(pb::Attachment {
        media_type: media_type.into(),
        source: Some(pb::attachment::Source::Data(data)),
        name,
    })
}

/// US dollars, as millionths of one.
pub fn dollars(text: &str) -> anyhow::Result<u64> {
    let micros = text.trim_start_matches('$').parse().ok().and_then(fermata_session::micros);
    micros.context("write a number of US dollars above zero, such as 2.50")
}

/// A time, or how long ago.
pub fn past(text: &str) -> anyhow::Result<pb::Timestamp> {
    let now = SystemHost.now().millis();
    time(text, |millis| now.saturating_sub(millis))
}

/// A time, or how long from now.
pub fn future(text: &str) -> anyhow::Result<pb::Timestamp> {
    let now = SystemHost.now().millis();
    time(text, |millis| now.saturating_add(millis))
}

fn time(text: &str, from_now: impl Fn(u64) -> u64) -> anyhow::Result<pb::Timestamp> {
    let midnight = || {
        let date: Date = text.parse().ok().filter(|date: &Date| date.to_string() == text)?;
        // 9999-12-31, which people write for "never", lies just past the last timestamp.
        Some(TimeZone::UTC.to_timestamp(date.into()).unwrap_or(Timestamp::MAX))
    };
    let millis = text.parse().ok().or_else(midnight).map(|it| it.as_millisecond().max(0) as u64);
    let span = || Some(from_now(parse_duration(text).ok()?.as_millis().try_into().ok()?));
    let example = "write a date in UTC such as 2027-01-31, a time such as 2027-01-31T09:00:00+01:00, or a duration such as 7d";
    Ok(Time::from_millis(millis.or_else(span).context(example)?).into())
}

/// Reads UTF-8 text that fits one request.
pub fn read_text(source: impl Read) -> anyhow::Result<String> {
    let text = String::from_utf8(read_bytes(source)?).context("it is not UTF-8 text")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn read_bytes(source: impl Read) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limits::REQUEST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= limits::REQUEST_BYTES, "it is over {} bytes", limits::REQUEST_BYTES);
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_is_its_midnight_in_utc_up_to_the_last_one() {
        assert_eq!(past("2027-01-31").unwrap(), past("2027-01-31T01:00:00+01:00").unwrap());
        assert!(past("9999-12-31").unwrap().seconds > past("9999-12-30").unwrap().seconds);
        for bad in ["2027-02-30", "2027-01-31T09:00:00"] {
            assert!(past(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn an_object_keeps_its_digits_and_nothing_else_passes() {
        let json = r#"{"n": 123456789012345678901234567890}"#;
        assert_eq!(json_object(&format!(" {json}\n")).unwrap(), json);
        for bad in ["", "[]", "{", "{} {}", "@"] {
            assert!(json_object(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn endless_or_binary_input_is_refused() {
        assert!(read_text(std::io::repeat(b'a')).unwrap_err().to_string().contains("over"));
        assert!(read_text(&[0xff][..]).unwrap_err().to_string().contains("UTF-8"));
    }
}
