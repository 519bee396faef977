//! What tools' schemas declare about one value in the arguments. Where they leave room, so does this.

use std::collections::BTreeSet;

use serde_json::Value;

/// A schema with more parts than this, as a recursive one has, is not looked into.
const MOST_PARTS: usize = 1024;
const COMBINATIONS: [&str; 3] = ["allOf", "anyOf", "oneOf"];

/// Every schema that may describe the value, with references and combinations followed.
#[derive(Clone)]
pub(super) struct Declared<'a>(Vec<Part<'a>>);

#[derive(Clone, Copy)]
struct Part<'a> {
    /// The tool's whole schema, which references point into.
    root: &'a Value,
    schema: &'a Value,
}

pub(super) enum Member<'a> {
    Declared(Declared<'a>),
    Unknown,
    Undeclared,
}

impl<'a> Declared<'a> {
    pub fn arguments(schemas: &[&'a Value]) -> Option<Self> {
        Self::gather(schemas.iter().map(|&root| Part { root, schema: root }).collect())
    }

    fn gather(mut parts: Vec<Part<'a>>) -> Option<Self> {
        let mut next = 0;
        while let Some(&Part { root, schema }) = parts.get(next) {
            if let Some(reference) = schema.get("$ref") {
                let target = root.pointer(reference.as_str()?.strip_prefix('#')?)?;
                parts.push(Part { root, schema: target });
            }
            let combined = COMBINATIONS.iter().filter_map(|&key| schema[key].as_array()).flatten();
            parts.extend(combined.map(|schema| Part { root, schema }));
            if parts.len() > MOST_PARTS {
                return None;
            }
            next += 1;
        }
        (!parts.is_empty()).then_some(Self(parts))
    }

    pub fn member(&self, key: &str) -> Member<'a> {
        let mut found = Vec::new();
        for part in &self.0 {
            match part.schema["properties"].get(key) {
                Some(schema) => found.push(Part { schema, ..*part }),
                None if part.may_have_unlisted(key) => return Member::Unknown,
                None => {}
            }
        }
        if found.is_empty() {
            return Member::Undeclared;
        }
        Self::gather(found).map_or(Member::Unknown, Member::Declared)
    }

    pub fn keys(&self) -> impl Iterator<Item = &'a str> {
        let properties = self.0.iter().filter_map(|part| part.schema["properties"].as_object());
        properties.flat_map(|properties| properties.keys().map(String::as_str))
    }

    /// What the value holds, if it is a list of like items.
    pub fn items(&self) -> Option<Self> {
        let items = self.leaves().map(|part| {
            let plain = part.schema.get("prefixItems").is_none();
            let schema = part.schema.get("items").filter(|items| plain && items.is_object())?;
            Some(Part { schema, ..*part })
        });
        Self::gather(items.collect::<Option<_>>()?)
    }

    /// The JSON types that the value may have besides null. An integer counts as a number.
    pub fn types(&self) -> Option<BTreeSet<&'a str>> {
        let types: Vec<_> = self.leaves().map(|part| part.types()).collect::<Option<_>>()?;
        let types = types.into_iter().flatten().filter(|&name| name != "null");
        Some(types.map(|name| if name == "integer" { "number" } else { name }).collect())
    }

    /// Whether the value is one of a fixed list that lacks `text`.
    pub fn excludes(&self, text: &str) -> bool {
        self.leaves().all(|part| {
            part.schema["enum"].as_array().is_some_and(|all| all.iter().all(|one| one != text))
        })
    }

    /// The parts that neither point to others nor merely allow null.
    fn leaves(&self) -> impl Iterator<Item = &Part<'a>> {
        self.0.iter().filter(|part| !part.combines() && part.schema["type"] != "null")
    }
}

impl<'a> Part<'a> {
    fn combines(&self) -> bool {
        COMBINATIONS.iter().chain(&["$ref"]).any(|&key| self.schema.get(key).is_some())
    }

    fn types(&self) -> Option<Vec<&'a str>> {
        match &self.schema["type"] {
            Value::Array(names) => names.iter().map(Value::as_str).collect(),
            name => Some(vec![name.as_str()?]),
        }
    }

    /// A schema that lists properties is taken to list them all, unless it speaks of others.
    fn may_have_unlisted(&self, key: &str) -> bool {
        let schema = self.schema;
        let speaks_of_others = [
            "additionalProperties",
            "unevaluatedProperties",
            "patternProperties",
            "if",
            "dependentSchemas",
            "dependencies",
        ]
        .iter()
        .any(|&keyword| schema.get(keyword).is_some_and(|value| *value != false));
        let required =
            schema["required"].as_array().is_some_and(|all| all.iter().any(|one| one == key));
        let lists_none = schema["properties"].as_object().is_none_or(|listed| listed.is_empty());
        let any_object = lists_none
            && !self.combines()
            && schema["additionalProperties"] != false
            && self.types().is_none_or(|types| types.contains(&"object"));
        speaks_of_others || required || any_object
    }
}
