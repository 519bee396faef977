//! Makes the root one plain object.
//!
//! OpenAI and Anthropic refuse `anyOf`, `oneOf` and `allOf` there, and OpenAI also `enum`, `const`
//! and `not`. Many chat templates show only the root's own `properties`, so a `$ref` goes too.

use indexmap::{IndexMap, IndexSet};

use super::note;
use crate::agent::tools::schema::json::{Json, Object};

const REFUSED: [&str; 7] = ["$ref", "allOf", "anyOf", "oneOf", "enum", "const", "not"];
/// How many branches are read. Calls may still use the properties of the rest.
const BRANCHES: usize = 1000;
/// How many conditions are told, and how many alternatives of each.
const NOTES: usize = 4;
const OUTLINES: usize = 32;

/// Lists the properties of every branch at the root. Gives what the model must be told instead.
pub(super) fn flatten(root: &mut Json) -> Vec<String> {
    if REFUSED.iter().all(|keyword| root.get(keyword).is_none()) {
        return Vec::new();
    }
    let original = root.clone();
    let mut merge = Merge {
        root: &original,
        properties: IndexMap::new(),
        notes: Vec::new(),
        branches_left: BRANCHES,
    };
    let required = merge.add(&original, true);
    let Json::Object(root) = root else { return Vec::new() };
    root.retain(|keyword, _| !REFUSED.contains(&keyword.as_str()));
    let properties = merge.properties.into_iter().map(|(name, schemas)| {
        let schema = match schemas[..] {
            [only] => only.clone(),
            _ => Json::with("anyOf", Json::Array(schemas.into_iter().cloned().collect())),
        };
        (name.to_owned(), schema)
    });
    root.insert("properties".into(), Json::Object(properties.collect()));
    if !required.is_empty() {
        root.insert("required".into(), Json::Array(required.into_iter().map(Json::from).collect()));
    }
    merge.notes
}

struct Merge<'a> {
    root: &'a Json,
    /// Every schema that some branch gives a property.
    properties: IndexMap<&'a str, Vec<&'a Json>>,
    notes: Vec<String>,
    branches_left: usize,
}

impl<'a> Merge<'a> {
    /// Gives the names that `schema` always requires. `always`: it is not inside an alternative.
    fn add(&mut self, schema: &'a Json, always: bool) -> IndexSet<&'a str> {
        let Some(left) = self.branches_left.checked_sub(1) else { return IndexSet::new() };
        self.branches_left = left;
        let list = |keyword| schema.get(keyword).map_or(&[][..], Json::one_or_many);
        for (name, property) in
            schema.get("properties").and_then(Json::as_object).into_iter().flatten()
        {
            if *property != Json::Bool(false) {
                let known = self.properties.entry(name).or_default();
                known.extend((!known.contains(&property)).then_some(property));
            }
        }
        let mut required: IndexSet<_> = list("required").iter().filter_map(Json::as_str).collect();
        for part in self.referred(schema).into_iter().chain(list("allOf")) {
            required.extend(self.add(part, always));
        }
        for keyword in ["anyOf", "oneOf"] {
            let each = list(keyword).iter().map(|choice| self.add(choice, false));
            required.extend(each.reduce(|all, next| &all & &next).unwrap_or_default());
        }
        if always && self.notes.len() < NOTES {
            self.tell(schema);
        }
        required
    }

    /// Notes the conditions that a list of properties cannot express.
    fn tell(&mut self, schema: &'a Json) {
        for keyword in ["anyOf", "oneOf", "enum", "const", "not"] {
            let Some(value) = schema.get(keyword) else { continue };
            let value = match value {
                Json::Array(choices) if keyword.ends_with("Of") => {
                    Json::Array(choices.iter().take(OUTLINES).map(|c| self.outline(c)).collect())
                }
                value => value.clone(),
            };
            self.notes.push(note(keyword, &value));
        }
        if let (Some(_), false) = (schema.get("if"), std::ptr::eq(schema, self.root)) {
            self.notes.push(note("this condition", schema));
        }
    }

    /// A branch, with only enough of its properties to tell it from the others.
    fn outline(&self, choice: &'a Json) -> Json {
        let mut outline = self.referred(choice).unwrap_or(choice).clone();
        outline.edit(&mut |schema| {
            schema.retain(|keyword, _| !matches!(keyword.as_str(), "description" | "title"));
            let properties = schema.get_mut("properties").and_then(Json::as_object_mut);
            let properties = properties.into_iter().flat_map(Object::values_mut);
            for property in properties.filter_map(Json::as_object_mut) {
                property.retain(|keyword, _| matches!(keyword.as_str(), "type" | "const" | "enum"));
            }
        });
        outline
    }

    fn referred(&self, schema: &Json) -> Option<&'a Json> {
        self.root.follow(schema.get("$ref")?.as_str()?)
    }
}
