//! A schema as a tree that can be edited.
//!
//! Unlike `serde_json::Value`, it keeps the order of keys, in which models fill in properties, and
//! every digit of a number.

use std::fmt;

use indexmap::IndexMap;
use serde_json::Value;

use crate::agent::arguments::{elements, members};

pub(super) type Object = IndexMap<String, Json>;

/// Keywords whose value is a schema, or a list of them.
const APPLICATORS: [&str; 15] = [
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "contains",
    "else",
    "if",
    "items",
    "not",
    "oneOf",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];
/// Keywords whose value maps names to schemas.
pub(super) const MAPS: [&str; 6] =
    ["$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"];

#[derive(Clone, PartialEq)]
pub(super) enum Json {
    Null,
    Bool(bool),
    Number(String),
    String(String),
    Array(Vec<Json>),
    Object(Object),
}

impl Json {
    /// `json` is valid, of a bounded depth, and has no space around it.
    pub fn parse(json: &str) -> Result<Self, String> {
        Ok(match json.chars().next() {
            Some('{') => {
                let members = members(json)?.into_iter();
                let members = members.map(|(key, value)| Ok((key, Self::parse(value)?)));
                Self::Object(members.collect::<Result<_, String>>()?)
            }
            Some('[') => {
                Self::Array(elements(json)?.into_iter().map(Self::parse).collect::<Result<_, _>>()?)
            }
            Some('"') => Self::String(serde_json::from_str(json).map_err(|e| e.to_string())?),
            Some('n') => Self::Null,
            Some(first @ ('t' | 'f')) => Self::Bool(first == 't'),
            _ => Self::Number(json.to_owned()),
        })
    }

    /// `{}`, the schema that allows anything.
    pub fn empty() -> Self {
        Self::Object(Object::new())
    }

    pub fn with(key: &str, value: Self) -> Self {
        Self::Object(Object::from([(key.to_owned(), value)]))
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.as_object()?.get(key)
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    pub fn as_object(&self) -> Option<&Object> {
        if let Self::Object(members) = self { Some(members) } else { None }
    }

    pub fn as_object_mut(&mut self) -> Option<&mut Object> {
        if let Self::Object(members) = self { Some(members) } else { None }
    }

    /// An array's items, or else the value alone.
    pub fn one_or_many(&self) -> &[Self] {
        if let Self::Array(items) = self { items } else { std::slice::from_ref(self) }
    }

    pub fn one_or_many_mut(&mut self) -> &mut [Self] {
        if let Self::Array(items) = self { items } else { std::slice::from_mut(self) }
    }

    /// What a reference such as `#/$defs/name` points at.
    pub fn follow(&self, reference: &str) -> Option<&Self> {
        let pointer = crate::agent::tools::endpoint::percent_decoded(reference.strip_prefix('#')?);
        let mut steps = pointer.split('/');
        steps.next().filter(|start| start.is_empty())?;
        steps.try_fold(self, |json, step| match json {
            Self::Array(items) => items.get(step.parse::<usize>().ok()?),
            _ => json.get(&step.replace("~1", "/").replace("~0", "~")),
        })
    }

    /// This schema and every one inside it. Data, such as a `default`, is passed over.
    pub fn schemas(&self) -> Vec<&Self> {
        let (mut found, mut next) = (vec![self], 0);
        while let Some(&schema) = found.get(next) {
            next += 1;
            for (keyword, value) in schema.as_object().into_iter().flatten() {
                if APPLICATORS.contains(&keyword.as_str()) {
                    found.extend(value.one_or_many());
                } else if MAPS.contains(&keyword.as_str()) {
                    found.extend(value.as_object().into_iter().flat_map(Object::values));
                }
            }
        }
        found
    }

    /// Edits the same schemas, each before those inside it.
    pub fn edit(&mut self, edit: &mut impl FnMut(&mut Object)) {
        let Self::Object(schema) = self else { return };
        edit(schema);
        for (keyword, value) in schema {
            if APPLICATORS.contains(&keyword.as_str()) {
                value.one_or_many_mut().iter_mut().for_each(|inner| inner.edit(edit));
            } else if let (true, Self::Object(map)) = (MAPS.contains(&keyword.as_str()), value) {
                map.values_mut().for_each(|inner| inner.edit(edit));
            }
        }
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let comma = |index| if index == 0 { "" } else { "," };
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(value) => write!(f, "{value}"),
            Self::Number(digits) => f.write_str(digits),
            Self::String(text) => write!(f, "{}", Value::from(text.as_str())),
            Self::Array(items) => {
                f.write_str("[")?;
                for (index, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", comma(index))?;
                }
                f.write_str("]")
            }
            Self::Object(members) => {
                f.write_str("{")?;
                for (index, (key, value)) in members.iter().enumerate() {
                    write!(f, "{}{}:{value}", comma(index), Value::from(key.as_str()))?;
                }
                f.write_str("}")
            }
        }
    }
}
