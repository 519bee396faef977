//! Bounds the work that a schema can cause.
//!
//! Schemas come from callers and MCP servers. With `$ref`, a small one can describe a check that
//! takes exponential time or overflows the stack, and the validator cannot be interrupted. So we
//! first walk the same ground with a budget.

use std::collections::HashMap;

use fermata_common::limits::clip;
use serde_json::{Map, Value};

use crate::agent::tools::endpoint::percent_decoded;

const SUBSCHEMAS: usize = 10_000;
/// In a schema, or in all of one request's schemas. Each takes time to compile.
pub const PATTERNS: usize = 256;
/// Subschemas inside one another, references followed.
const DEPTH: usize = 200;
/// Pairs of a subschema and a value in one check.
const STEPS: usize = 2_000_000;

pub(super) const REFERENCES: [&str; 3] = ["$ref", "$dynamicRef", "$recursiveRef"];

/// A schema reduced to which subschemas apply where. The root is first.
pub(super) struct Cost {
    nodes: Vec<Node>,
    pub patterns: usize,
    pub has_references: bool,
}

#[derive(Default)]
struct Node {
    /// Apply to the same value.
    in_place: Vec<usize>,
    by_property: HashMap<String, usize>,
    /// May apply to any member or item.
    inside: Vec<usize>,
    /// `unevaluated*` makes the validator go over its neighbours again.
    repeats: bool,
    /// Steps for the keywords that are dear in themselves.
    weight: usize,
    weight_per_member: usize,
}

impl Cost {
    pub fn of(schema: &Value) -> Result<Self, String> {
        let mut reader = Reader {
            root: schema,
            found: vec![],
            index: HashMap::new(),
            patterns: 0,
            has_references: false,
        };
        reader.intern(schema);
        let mut nodes = Vec::new();
        while let Some(&next) = reader.found.get(nodes.len()) {
            if reader.found.len() > SUBSCHEMAS {
                return Err(format!("the schema has more than {SUBSCHEMAS} parts"));
            }
            nodes.push(next.as_object().map_or(Ok(Node::default()), |next| reader.read(next))?);
        }
        if reader.patterns > PATTERNS {
            return Err(format!("the schema has more than {PATTERNS} patterns"));
        }
        let cost = Self { nodes, patterns: reader.patterns, has_references: reader.has_references };
        // Without a value to descend into, only references can make a walk long.
        let mut budget = STEPS / 4;
        (0..cost.nodes.len())
            .try_for_each(|node| cost.walk(node, &Value::Null, 0, &mut budget))
            .ok_or("the schema's references loop, or multiply too often")?;
        Ok(cost)
    }

    /// At most how much work checking `value` is. `None`: too much.
    pub fn steps(&self, value: &Value) -> Option<usize> {
        let mut budget = STEPS;
        self.walk(0, value, 0, &mut budget)?;
        Some(STEPS - budget)
    }

    fn walk(&self, node: usize, value: &Value, depth: usize, budget: &mut usize) -> Option<()> {
        if depth > DEPTH {
            return None;
        }
        let node = &self.nodes[node];
        let breadth = match value {
            Value::Object(members) => members.len(),
            Value::Array(items) => items.len(),
            Value::String(text) => text.len() / 64,
            _ => 0,
        };
        *budget =
            budget.checked_sub(1 + breadth + node.weight + node.weight_per_member * breadth)?;
        let mut visit = |&next: &usize, value: &Value| self.walk(next, value, depth + 1, budget);
        for _ in 0..=usize::from(node.repeats) {
            node.in_place.iter().try_for_each(|next| visit(next, value))?;
            for (name, member) in value.as_object().into_iter().flatten() {
                let named = node.by_property.get(name);
                named.into_iter().chain(&node.inside).try_for_each(|next| visit(next, member))?;
            }
            for item in value.as_array().into_iter().flatten() {
                node.inside.iter().try_for_each(|next| visit(next, item))?;
            }
        }
        Some(())
    }
}

struct Reader<'a> {
    root: &'a Value,
    found: Vec<&'a Value>,
    index: HashMap<*const Value, usize>,
    patterns: usize,
    has_references: bool,
}

impl<'a> Reader<'a> {
    fn read(&mut self, keywords: &'a Map<String, Value>) -> Result<Node, String> {
        let mut node = Node::default();
        for (keyword, value) in keywords {
            let members = value.as_object().into_iter().flatten();
            let one_or_many = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            match keyword.as_str() {
                "allOf" | "anyOf" | "oneOf" | "not" | "if" | "then" | "else" => {
                    node.in_place.extend(one_or_many.iter().map(|schema| self.intern(schema)));
                }
                "dependentSchemas" | "dependencies" => {
                    node.in_place.extend(members.map(|(_, schema)| self.intern(schema)));
                }
                "properties" => {
                    node.by_property =
                        members.map(|(name, schema)| (name.clone(), self.intern(schema))).collect();
                }
                "patternProperties" => {
                    self.patterns += members.clone().count();
                    node.weight_per_member =
                        members.clone().map(|(pattern, _)| pattern_weight(pattern)).sum();
                    node.inside.extend(members.map(|(_, schema)| self.intern(schema)));
                }
                "items"
                | "prefixItems"
                | "additionalItems"
                | "contains"
                | "additionalProperties"
                | "propertyNames"
                | "unevaluatedItems"
                | "unevaluatedProperties" => {
                    node.repeats |= keyword.starts_with("unevaluated");
                    node.inside.extend(one_or_many.iter().map(|schema| self.intern(schema)));
                }
                "pattern" => {
                    self.patterns += 1;
                    node.weight += pattern_weight(value.as_str().unwrap_or_default());
                }
                "enum" | "const" | "required" | "dependentRequired" => {
                    node.weight += value.to_string().len() / 64
                }
                keyword if REFERENCES.contains(&keyword) => {
                    self.has_references = true;
                    let target = self.follow(value.as_str().unwrap_or_default())?;
                    node.in_place.push(self.intern(target));
                }
                _ => {}
            }
        }
        Ok(node)
    }

    fn intern(&mut self, schema: &'a Value) -> usize {
        *self.index.entry(schema).or_insert_with(|| {
            self.found.push(schema);
            self.found.len() - 1
        })
    }

    fn follow(&self, reference: &str) -> Result<&'a Value, String> {
        let pointer = reference.strip_prefix('#').map(percent_decoded);
        pointer.and_then(|pointer| self.root.pointer(&pointer)).ok_or_else(|| {
            let reference = clip(reference, 200);
            format!("the reference {reference:?} must point into the schema, like \"#/$defs/name\"")
        })
    }
}

/// Only lookaround, atomic groups and backreferences make a pattern backtrack.
fn pattern_weight(pattern: &str) -> usize {
    let groups = ["(?=", "(?!", "(?<=", "(?<!", "(?>", "\\k"];
    let refers_back =
        pattern.as_bytes().windows(2).any(|pair| matches!(pair, [b'\\', b'1'..=b'9']));
    if refers_back || groups.iter().any(|group| pattern.contains(group)) { 1000 } else { 1 }
}
