//! A schema or a call's arguments from the config file, as JSON text.
//!
//! Models fill in properties in the order that they are listed, so that order is kept. The `toml`
//! crate sorts keys, but tells where each one stood.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use toml::Spanned;

/// Takes a table, or JSON in a string.
pub(crate) fn schema<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    object(deserializer, "a JSON Schema")
}

pub(crate) fn context<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    object(deserializer, "an object")
}

pub(crate) fn arguments<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    object(deserializer, "the arguments")
}

fn object<'de, D: Deserializer<'de>>(deserializer: D, what: &str) -> Result<String, D::Error> {
    let Json(json) = Json::deserialize(deserializer)?;
    if json.starts_with('{') {
        return Ok(json);
    }
    serde_json::from_str(&json).map_err(|_| {
        D::Error::custom(format!("expected {what}, as a table or as JSON in a string"))
    })
}

struct Json(String);

impl Json {
    fn scalar<E>(value: impl Into<Value>) -> Result<Self, E> {
        Ok(Self(value.into().to_string()))
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(JsonVisitor)
    }
}

struct JsonVisitor;

impl<'de> Visitor<'de> for JsonVisitor {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json, E> {
        Json::scalar(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<Json, E> {
        Json::scalar(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<Json, E> {
        Json::scalar(value)
    }

    fn visit_f64<E>(self, value: f64) -> Result<Json, E> {
        Json::scalar(value)
    }

    fn visit_str<E>(self, value: &str) -> Result<Json, E> {
        Json::scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<Json, A::Error> {
        let mut items = Vec::new();
        while let Some(Json(item)) = array.next_element()? {
            items.push(item);
        }
        Ok(Json(format!("[{}]", items.join(","))))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Json, A::Error> {
        let mut members = Vec::new();
        while let Some((key, Json(value))) = table.next_entry::<Spanned<String>, _>()? {
            members.push((key.span().start, format!("{}:{value}", Value::from(key.into_inner()))));
        }
        members.sort();
        let members: Vec<String> = members.into_iter().map(|(_, member)| member).collect();
        Ok(Json(format!("{{{}}}", members.join(","))))
    }
}
