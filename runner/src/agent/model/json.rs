//! JSON on the hot path: written straight into one buffer, and read without copying.

use std::{borrow::Cow, fmt};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{
    Deserialize, Deserializer,
    de::{SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{ModelError, failure};

const BLOCK: usize = 16;

/// For each byte, how it is written inside a string, padded, and the length without the padding.
static ESCAPES: [([u8; 8], u8); 256] = {
    let hex = b"0123456789abcdef";
    let mut table = [([0; 8], 0); 256];
    let mut index = 0;
    while index < table.len() {
        table[index] = match index as u8 {
            byte @ (b'"' | b'\\') => ([b'\\', byte, 0, 0, 0, 0, 0, 0], 2),
            b'\n' => (*b"\\n      ", 2),
            ..b' ' => ([b'\\', b'u', b'0', b'0', hex[index / 16], hex[index % 16], 0, 0], 6),
            byte => ([byte, 0, 0, 0, 0, 0, 0, 0], 1),
        };
        index += 1;
    }
    table
};

/// Builds a document from literal fragments and escaped strings.
#[derive(Default)]
pub(super) struct Writer(Vec<u8>);

impl Writer {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    /// Writes text that is JSON already.
    pub fn raw(&mut self, json: &str) -> &mut Self {
        self.0.extend_from_slice(json.as_bytes());
        self
    }

    /// As `raw`, for the start of an array's item or an object's field: adds a comma if one is due.
    pub fn item(&mut self, json: &str) -> &mut Self {
        if !matches!(self.0.last(), Some(b'[' | b'{')) {
            self.0.push(b',');
        }
        self.raw(json)
    }

    pub fn string(&mut self, text: &str) -> &mut Self {
        self.raw("\"").escaped(text).raw("\"")
    }

    /// Writes the inside of a string. The whole history passes here at every step, and `serde_json`
    /// takes a quarter to three quarters longer. So it goes by blocks, with checks that compile to
    /// vector instructions and no branch for each quote.
    pub fn escaped(&mut self, text: &str) -> &mut Self {
        let (blocks, tail) = text.as_bytes().as_chunks::<BLOCK>();
        for block in blocks {
            let special = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
            if block.iter().fold(false, |any, &byte| any | special(byte)) {
                self.escape_block(block);
            } else {
                self.0.extend_from_slice(block);
            }
        }
        self.escape_block(tail);
        self
    }

    #[inline]
    fn escape_block(&mut self, block: &[u8]) {
        let (mut escaped, mut length) = ([0; 0x88], 0_u8);
        for &byte in block {
            let (form, size) = ESCAPES[usize::from(byte)];
            // A block never fills more than 96 bytes; the mask only spares the bounds check.
            let at = usize::from(length & 0x7f);
            escaped[at..at + form.len()].copy_from_slice(&form);
            length += size;
        }
        self.0.extend_from_slice(&escaped[..usize::from(length)]);
    }

    pub fn base64(&mut self, bytes: &[u8]) -> &mut Self {
        self.raw(&STANDARD.encode(bytes))
    }

    /// Opens the object that was written last again, for one more field.
    pub fn reopen(&mut self) -> &mut Self {
        let brace = self.0.pop();
        debug_assert_eq!(brace, Some(b'}'));
        self
    }

    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.0)
    }
}

/// Reads an event or a whole answer.
pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, ModelError> {
    serde_json::from_str(json).map_err(|error| {
        if error.is_eof() {
            failure::cut_short()
        } else if error.is_data() {
            failure::wrong_format(&format!("JSON of another shape ({error})"))
        } else {
            ModelError::transient(format!("the answer is not valid JSON: {error}"))
        }
    })
}

/// A call's arguments, sent as a string or in place. Either way no number is parsed.
pub(super) fn arguments(raw: Option<&RawValue>) -> Result<Text<'_>, ModelError> {
    match raw.map(RawValue::get) {
        Some(string) if string.starts_with('"') => parse(string),
        json => Ok(Text::of(json.unwrap_or_default())),
    }
}

/// A string as providers send it: absent or null for empty, now and then with half of a surrogate
/// pair, or as a list of `{"text": ...}` pieces.
#[derive(Default)]
pub(super) struct Text<'a> {
    text: Cow<'a, str>,
    /// Halves of surrogate pairs before and after `text`, whose other halves are in other deltas.
    low: Option<u16>,
    high: Option<u16>,
}

impl<'a> Text<'a> {
    fn of(text: impl Into<Cow<'a, str>>) -> Self {
        Self { text: text.into(), low: None, high: None }
    }

    /// Reads UTF-8 in which a lone surrogate is written like any other character.
    fn from_bytes(bytes: &'a [u8]) -> Self {
        let unit = |second: u8, third: u8| {
            Some(0xd000 | (u16::from(second & 0x3f) << 6) | u16::from(third & 0x3f))
        };
        let (low, bytes) = match bytes {
            [0xed, second @ 0xb0..=0xbf, third, rest @ ..] => (unit(*second, *third), rest),
            _ => (None, bytes),
        };
        let (bytes, high) = match bytes {
            [rest @ .., 0xed, second @ 0xa0..=0xaf, third] => (rest, unit(*second, *third)),
            _ => (bytes, None),
        };
        Self { text: String::from_utf8_lossy(bytes), low, high }
    }

    pub fn is_empty(&self) -> bool {
        self.text.is_empty() && self.low.is_none() && self.high.is_none()
    }

    /// The text as a delta. `half` carries the first half of a surrogate pair from one to the next.
    pub fn after(&self, half: &mut Option<u16>) -> Cow<'_, str> {
        if self.is_empty() {
            return "".into();
        }
        let pair: Vec<u16> =
            std::mem::replace(half, self.high).into_iter().chain(self.low).collect();
        if pair.is_empty() {
            return (*self.text).into();
        }
        (String::from_utf16_lossy(&pair) + &*self.text).into()
    }
}

impl std::ops::Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_option(TextVisitor)
    }
}

struct TextVisitor;

impl<'de> Visitor<'de> for TextVisitor {
    type Value = Text<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_none<E>(self) -> Result<Self::Value, E> {
        Ok(Text::default())
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        // Only as bytes does serde_json let a lone surrogate through.
        deserializer.deserialize_bytes(self)
    }

    fn visit_borrowed_bytes<E>(self, bytes: &'de [u8]) -> Result<Self::Value, E> {
        Ok(Text::from_bytes(bytes))
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self::Value, E> {
        let Text { text, low, high } = Text::from_bytes(bytes);
        Ok(Text { text: text.into_owned().into(), low, high })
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
        Ok(Text::of(text))
    }
}
