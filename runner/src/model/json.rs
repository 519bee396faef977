//! JSON on the hot path: written straight into one buffer, and read without copying.

use std::{borrow::Cow, fmt, fmt::Write as _};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{
    Deserialize, Deserializer,
    de::{SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{ModelError, stream};

/// Builds a document from literal fragments and escaped strings.
#[derive(Default)]
pub(super) struct Writer(String);

impl Writer {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(String::with_capacity(bytes))
    }

    /// Writes text that is JSON already.
    pub fn raw(&mut self, json: &str) -> &mut Self {
        self.0.push_str(json);
        self
    }

    /// As `raw`, for the start of an array's item or an object's field: adds a comma if one is due.
    pub fn item(&mut self, json: &str) -> &mut Self {
        if !self.0.ends_with(['[', '{']) {
            self.0.push(',');
        }
        self.raw(json)
    }

    pub fn string(&mut self, text: &str) -> &mut Self {
        self.raw("\"").escaped(text).raw("\"")
    }

    /// Writes the inside of a string. The whole history passes here at every step, so blocks that
    /// need no escape are skipped in a way that compiles to vector instructions.
    pub fn escaped(&mut self, text: &str) -> &mut Self {
        const BLOCK: usize = 16;
        let special = |byte: u8| (byte < 0x20) | (byte == b'"') | (byte == b'\\');
        let clean = |block: &[u8; BLOCK]| !block.iter().fold(false, |any, &b| any | special(b));
        let mut rest = text;
        loop {
            let bytes = rest.as_bytes();
            let skipped = BLOCK * bytes.as_chunks().0.iter().take_while(|b| clean(b)).count();
            let Some(offset) = bytes[skipped..].iter().position(|&byte| special(byte)) else {
                return self.raw(rest);
            };
            let at = skipped + offset;
            self.raw(&rest[..at]);
            match bytes[at] {
                b'"' => self.0.push_str("\\\""),
                b'\\' => self.0.push_str("\\\\"),
                b'\n' => self.0.push_str("\\n"),
                control => _ = write!(self.0, "\\u{control:04x}"),
            }
            rest = &rest[at + 1..];
        }
    }

    pub fn base64(&mut self, bytes: &[u8]) -> &mut Self {
        STANDARD.encode_string(bytes, &mut self.0);
        self
    }

    /// Opens the object that was written last again, for one more field.
    pub fn reopen(&mut self) -> &mut Self {
        let brace = self.0.pop();
        debug_assert_eq!(brace, Some('}'));
        self
    }

    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.0)
    }
}

/// Reads an event or a whole answer.
pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, ModelError> {
    serde_json::from_str(json).map_err(|error| {
        if error.is_eof() {
            stream::cut_short()
        } else if error.is_data() {
            stream::wrong_format(&format!("JSON of another shape ({error})"))
        } else {
            ModelError::transient(format!("the answer is not valid JSON: {error}"))
        }
    })
}

/// A call's arguments, sent as a string or in place. Either way no number is parsed.
pub(super) fn arguments(raw: Option<&RawValue>) -> Result<Text<'_>, ModelError> {
    match raw.map(RawValue::get) {
        Some(string) if string.starts_with('"') => parse(string),
        json => Ok(Text(json.unwrap_or_default().into())),
    }
}

/// A string as providers send it: absent or null for empty, now and then with half of a surrogate
/// pair, or as a list of `{"text": ...}` pieces.
#[derive(Default)]
pub(super) struct Text<'a>(Cow<'a, str>);

impl std::ops::Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_option(TextVisitor).map(Text)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Cow<'de, str>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(Cow::Borrowed(""))
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        // Only as bytes does serde_json let a lone surrogate through.
        deserializer.deserialize_bytes(self)
    }

    fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
        Ok(String::from_utf8_lossy(bytes))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        Ok(String::from_utf8_lossy(bytes).into_owned().into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut pieces: A) -> Result<Self::Value, A::Error> {
        #[derive(Deserialize)]
        struct Piece<'a> {
            #[serde(borrow)]
            text: Text<'a>,
            refusal: Text<'a>,
        }
        let mut text = String::new();
        while let Some(piece) = pieces.next_element::<Piece<'_>>()? {
            text.extend([&*piece.text, &*piece.refusal]);
        }
        Ok(text.into())
    }
}
