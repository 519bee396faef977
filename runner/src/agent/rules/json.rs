//! JSON as CEL values. Numbers are read from their digits, which `serde_json::Value` would round.

use std::{collections::HashMap, fmt};

use cel::common::{
    types::{CelBool, CelList, CelMap, CelMapKey, CelNull, CelString},
    value::Val,
};
use fermata_common::limits;
use serde::{Deserializer, de};
use serde_json::value::RawValue;

use super::number::Number;

/// `None` if it is not JSON, nests too deeply, or repeats a key, which tools read in different ways.
pub(super) fn read(text: &str) -> Option<Box<dyn Val>> {
    convert(serde_json::from_str(text).ok()?, 0)
}

fn convert(raw: &RawValue, depth: usize) -> Option<Box<dyn Val>> {
    let text = raw.get();
    if depth > limits::JSON_DEPTH {
        return None;
    }
    Some(match text.as_bytes().first()? {
        b'{' => {
            let entries = serde_json::Deserializer::from_str(text).deserialize_map(Entries).ok()?;
            let mut map = HashMap::with_capacity(entries.len());
            for (key, value) in entries {
                if map.insert(CelMapKey::from(key), convert(value, depth + 1)?).is_some() {
                    return None;
                }
            }
            Box::new(CelMap::from(map))
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            let items = items.into_iter().map(|item| convert(item, depth + 1));
            Box::new(CelList::from(items.collect::<Option<Vec<_>>>()?))
        }
        b'"' => Box::new(CelString::from(serde_json::from_str::<String>(text).ok()?)),
        b't' | b'f' => Box::new(CelBool::from(text == "true")),
        b'n' => Box::new(CelNull),
        _ => Number::parse(text)?.into_value(),
    })
}

struct Entries;

impl<'de> de::Visitor<'de> for Entries {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}
