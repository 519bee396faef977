//! Which kinds of value a JSON Schema may accept at one place in the arguments.
//!
//! The answer errs towards "any", so a string is ruled out only where it is certainly invalid.

use std::{collections::HashMap, rc::Rc};

use fermata_common::limits;
use serde_json::Value;

use super::{kinds::Kinds, scalar, strict};

/// Bounds on following a schema, whose references may form cycles.
const VISITS: usize = 500_000;
const NESTING: usize = 4 * limits::JSON_DEPTH;

pub enum Step {
    Key(String, Rc<Siblings>),
    Index(usize),
}

/// An object's keys, each with its value if that is a string that could be a tag.
pub struct Siblings(HashMap<String, Option<Value>>);

impl Siblings {
    pub fn new(members: &[(String, &str)]) -> Self {
        let tag = |json: &str| {
            let literal = Some(json).filter(|json| strict::opener(json) == Some('"'))?;
            strict::unquote(literal).ok().filter(|text| !may_be_repaired(text))
        };
        Self(members.iter().map(|(key, json)| (key.clone(), tag(json).map(Value::from))).collect())
    }

    /// Whether the object lacks a key that `schema` requires, or has another tag there.
    fn rule_out(&self, schema: &Value) -> bool {
        let mut required =
            schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        required.any(|key| {
            let property = &schema["properties"][key];
            match self.0.get(key) {
                None => true,
                Some(None) => false,
                Some(Some(tag)) => {
                    property.get("const").is_some_and(|only| only != tag)
                        || property["enum"].as_array().is_some_and(|tags| !tags.contains(tag))
                }
            }
        })
    }
}

fn may_be_repaired(text: &str) -> bool {
    strict::may_hold_json(text) || scalar::read(text).is_some()
}

/// Names a place in a message.
pub fn pointer(path: &[Step]) -> String {
    let steps = path.iter().map(|step| match step {
        Step::Key(key, _) => format!("/{key}"),
        Step::Index(index) => format!("/{index}"),
    });
    format!("{:?}", limits::clip(&steps.collect::<String>(), 128))
}

pub struct Schema<'a> {
    root: &'a Value,
    visits_left: usize,
}

impl<'a> Schema<'a> {
    pub fn new(root: &'a Value) -> Self {
        Self { root, visits_left: VISITS }
    }

    pub fn allows_at(&mut self, path: &[Step]) -> Kinds {
        self.allows(self.root, path, 0)
    }

    /// Whether some part of the schema lists `key` as a property of the object at `path`.
    pub fn declares(&mut self, path: &[Step], key: &str) -> bool {
        self.lists(self.root, path, key, 0)
    }

    fn lists(&mut self, schema: &Value, path: &[Step], key: &str, nesting: usize) -> bool {
        if !schema.is_object() || self.visits_left == 0 || nesting > NESTING {
            return false;
        }
        self.visits_left -= 1;
        let nesting = nesting + 1;
        let here = match path {
            [] => schema["properties"].get(key).is_some(),
            [Step::Key(name, _), rest @ ..] => {
                let patterned = schema["patternProperties"].as_object().into_iter().flatten();
                let named =
                    schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
                (patterned.map(|(_, inner)| inner).chain([named]))
                    .any(|inner| self.lists(inner, rest, key, nesting))
            }
            [Step::Index(index), rest @ ..] => self.lists(item(schema, *index), rest, key, nesting),
        };
        let branches = ["allOf", "anyOf", "oneOf"].map(|keyword| schema[keyword].as_array());
        let conditional = [&schema["then"], &schema["else"]];
        here || (branches.into_iter().flatten().flatten().chain(conditional))
            .chain(self.referred(schema))
            .any(|branch| self.lists(branch, path, key, nesting))
    }

    fn allows(&mut self, schema: &Value, path: &[Step], nesting: usize) -> Kinds {
        if schema.as_bool() == Some(false) {
            return Kinds::NONE;
        }
        if !schema.is_object() || self.visits_left == 0 || nesting > NESTING {
            return Kinds::ANY;
        }
        self.visits_left -= 1;
        let nesting = nesting + 1;

        let declared = Kinds::declared(schema);
        let mut kinds = match path {
            [] => declared,
            [Step::Key(key, _), rest @ ..] if declared.includes(Kinds::OBJECT) => {
                self.allows(property(schema, key), rest, nesting)
            }
            [Step::Index(index), rest @ ..] if declared.includes(Kinds::ARRAY) => {
                self.allows(item(schema, *index), rest, nesting)
            }
            _ => return Kinds::NONE,
        };
        let referred = self.referred(schema);
        for also in referred.into_iter().chain(schema["allOf"].as_array().into_iter().flatten()) {
            kinds = kinds.and(self.allows(also, path, nesting));
        }
        for choices in ["anyOf", "oneOf"].iter().filter_map(|keyword| schema[keyword].as_array()) {
            let each = choices.iter().map(|choice| self.choice_allows(choice, path, nesting));
            kinds = kinds.and(each.fold(Kinds::NONE, Kinds::or));
        }
        kinds
    }

    /// In a union of objects, the other variants say nothing of this one's keys, and so would allow
    /// a string everywhere.
    fn choice_allows(&mut self, choice: &Value, path: &[Step], nesting: usize) -> Kinds {
        if let [Step::Key(_, siblings), ..] = path
            && siblings.rule_out(self.referred(choice).unwrap_or(choice))
        {
            self.visits_left = self.visits_left.saturating_sub(1);
            return Kinds::NONE;
        }
        self.allows(choice, path, nesting)
    }

    fn referred(&self, schema: &Value) -> Option<&'a Value> {
        self.root.pointer(schema["$ref"].as_str()?.strip_prefix('#')?)
    }
}

fn property<'a>(schema: &'a Value, key: &str) -> &'a Value {
    match schema["properties"].get(key) {
        Some(property) => property,
        // A pattern may claim the key, and then `additionalProperties` does not apply.
        None if schema.get("patternProperties").is_some() => &Value::Null,
        None => &schema["additionalProperties"],
    }
}

fn item(schema: &Value, index: usize) -> &Value {
    match &schema["items"] {
        Value::Array(tuple) => tuple.get(index).unwrap_or(&schema["additionalItems"]),
        rest => schema["prefixItems"].get(index).unwrap_or(rest),
    }
}
