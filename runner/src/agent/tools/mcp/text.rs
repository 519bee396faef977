//! Text from a server.

use std::fmt;

use serde::{Deserialize, Deserializer, de::Visitor};

/// A JSON string that may hold half of a surrogate pair, as one sliced in JavaScript can.
#[derive(Default)]
pub(super) struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Lossy;
        impl Visitor<'_> for Lossy {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Text, E> {
                Ok(Text(String::from_utf8_lossy(bytes).replace('\0', "\u{fffd}")))
            }
        }
        deserializer.deserialize_bytes(Lossy)
    }
}
