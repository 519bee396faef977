//! JSON that every parser reads alike, so that people, rules and the tool all see the same data.

use std::{borrow::Cow, collections::BTreeSet, fmt};

use fermata_common::limits;
use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

const STRAY_CLOSERS: usize = 3;
/// `serde_json::Value` reads an object with such a key as something else.
const RESERVED_KEYS: &str = "$serde_json::private";
const WHITESPACE: [char; 4] = [' ', '\t', '\n', '\r'];

#[derive(Default)]
pub struct Found {
    /// Some string looks like JSON itself.
    pub may_hold_json: bool,
}

/// Checks one whole value that sits inside `depth` containers.
pub fn check(json: &str, depth: usize) -> Result<Found, String> {
    let mut found = Found::default();
    let mut reader = serde_json::Deserializer::from_str(json);
    Check { depth, found: &mut found }.deserialize(&mut reader).map_err(explain)?;
    reader.end().map_err(explain)?;
    Ok(found)
}

/// The value in `text`, less stray closers and one extra layer of encoding. Blank means `{}`.
pub fn peel(text: &str) -> Result<Cow<'_, str>, String> {
    let json = without_strays(text)?;
    match opener(json) {
        Some('"') => Ok(without_strays(&unquote(json)?)?.to_owned().into()),
        _ => Ok(json.into()),
    }
}

fn without_strays(text: &str) -> Result<&str, String> {
    if text.trim().is_empty() {
        return Ok("{}");
    }
    let mut reader = serde_json::Deserializer::from_str(text);
    let value = <&RawValue>::deserialize(&mut reader).map_err(explain)?.get();
    let (json, rest) = text.split_at(offset_in(text, value) + value.len());
    let mut strays = 0;
    for extra in rest.chars().filter(|c| !WHITESPACE.contains(c)) {
        strays += 1;
        if strays > STRAY_CLOSERS || !matches!(extra, '}' | ']') {
            return Err(format!("extra text follows the JSON value, from byte {}", json.len()));
        }
    }
    Ok(if strays == 0 { text } else { json })
}

pub fn opener(json: &str) -> Option<char> {
    json.trim_start_matches(WHITESPACE).chars().next()
}

/// Whether `text` begins like an object or array, perhaps one that was encoded once more.
pub fn may_hold_json(text: &str) -> bool {
    match opener(text) {
        Some('"') => text.contains(['{', '[']),
        opener => matches!(opener, Some('{' | '[')),
    }
}

/// Where `part`, a slice of `whole`, begins.
pub fn offset_in(whole: &str, part: &str) -> usize {
    part.as_ptr().addr() - whole.as_ptr().addr()
}

pub fn unquote(literal: &str) -> Result<String, String> {
    serde_json::from_str(literal).map_err(explain)
}

/// An array's elements, as slices of it.
pub fn elements(json: &str) -> Result<Vec<&str>, String> {
    let elements: Vec<&RawValue> = serde_json::from_str(json).map_err(explain)?;
    Ok(elements.into_iter().map(RawValue::get).collect())
}

/// An object's members in their order, with the values as slices of it.
pub fn members(json: &str) -> Result<Vec<(String, &str)>, String> {
    serde_json::Deserializer::from_str(json).deserialize_map(Members).map_err(explain)
}

fn explain(error: serde_json::Error) -> String {
    if error.is_eof() {
        "the JSON ends before it is complete".to_owned()
    } else {
        error.to_string()
    }
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de str)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((key, value)) = map.next_entry::<String, &RawValue>()? {
            members.push((key, value.get()));
        }
        Ok(members)
    }
}

/// Borrowed, unless it has escapes.
#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

struct Check<'a> {
    depth: usize,
    found: &'a mut Found,
}

impl Check<'_> {
    fn depth_inside<E: de::Error>(&self) -> Result<usize, E> {
        if self.depth >= limits::JSON_DEPTH {
            return Err(E::custom(format_args!("more than {} levels deep", limits::JSON_DEPTH)));
        }
        Ok(self.depth + 1)
    }
}

impl<'de> DeserializeSeed<'de> for Check<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, reader: D) -> Result<(), D::Error> {
        reader.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Check<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        Ok(())
    }

    fn visit_i64<E>(self, _: i64) -> Result<(), E> {
        Ok(())
    }

    fn visit_u64<E>(self, _: u64) -> Result<(), E> {
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.found.may_hold_json |= may_hold_json(text);
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<(), A::Error> {
        let depth = self.depth_inside()?;
        while seq.next_element_seed(Check { depth, found: self.found })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let depth = self.depth_inside()?;
        let mut seen = BTreeSet::new();
        while let Some(Key(key)) = map.next_key()? {
            if key.starts_with(RESERVED_KEYS) {
                return Err(de::Error::custom(format_args!("reserved key {RESERVED_KEYS:?}")));
            }
            if let Some(twice) = seen.replace(key) {
                let twice = limits::clip(&twice, 64);
                return Err(de::Error::custom(format_args!("duplicate key {twice:?}")));
            }
            map.next_value_seed(Check { depth, found: self.found })?;
        }
        Ok(())
    }
}
