//! Values that several commands read from their flags.

use std::io::Read;

use anyhow::{Context, ensure};
use fermata_common::limits;
use serde_json::value::RawValue;

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON for programs, one object a line when following.
    #[arg(long, env = "FERMATA_JSON")]
    pub json: bool,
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

/// Reads UTF-8 text that fits one request.
pub fn read_text(source: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    source.take(limits::REQUEST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= limits::REQUEST_BYTES, "it is over {} bytes", limits::REQUEST_BYTES);
    let text = String::from_utf8(bytes).context("it is not UTF-8 text")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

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
