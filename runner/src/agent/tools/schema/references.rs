//! Makes every reference point at the root or at one of its definitions.
//!
//! Later edits move and rename the parts of a schema, which would break a pointer such as
//! `#/properties/from/items/0`. Some providers also follow no other kind of reference.

use std::collections::HashMap;

use super::{
    SCHEMA_BYTES,
    cost::REFERENCES,
    json::{Json, Object},
};
use crate::agent::tools::endpoint::percent_decoded;

/// Keywords that name a schema, and what a reference puts before the name.
const NAMES: [(&str, &str); 4] =
    [("$id", ""), ("id", ""), ("$anchor", "#"), ("$dynamicAnchor", "#")];

/// A reference that leads nowhere stays as it is, to be refused later.
pub(super) fn gather(root: &mut Json) -> Result<(), String> {
    if root.schemas().into_iter().skip(1).any(has_own_base) {
        return Err("a schema with references can have an `$id` only at its top".into());
    }
    let original = root.clone();
    let mut moves = Moves::new(&original);
    root.edit(&mut |schema| moves.redirect(schema));
    let (mut copied, mut bytes) = (0, 0);
    while let Some((name, target)) = moves.targets.get(copied).cloned() {
        copied += 1;
        bytes += target.to_string().len();
        if bytes > 4 * SCHEMA_BYTES {
            return Err("the schema's references multiply too often".into());
        }
        let mut copy = target.clone();
        copy.edit(&mut |schema| moves.redirect(schema));
        let definitions =
            root.as_object_mut().map(|root| root.entry("$defs".into()).or_insert(Json::empty()));
        if let Some(Json::Object(definitions)) = definitions {
            definitions.insert(name, copy);
        }
    }
    Ok(())
}

/// An inner `$id` changes what the pointers below it mean.
fn has_own_base(schema: &Json) -> bool {
    let is_local = |json: Option<&Json>| Some(json?.as_str()?.starts_with('#'));
    is_local(schema.get("$id")) == Some(false)
        && schema.schemas().iter().any(|inner| is_local(inner.get("$ref")) == Some(true))
}

struct Moves<'a> {
    root: &'a Json,
    /// Schemas by their `$id` or `#anchor`.
    named: HashMap<String, &'a Json>,
    /// The new reference to each target.
    references: HashMap<*const Json, String>,
    /// The definitions to add.
    targets: Vec<(String, &'a Json)>,
    last_number: usize,
}

impl<'a> Moves<'a> {
    fn new(root: &'a Json) -> Self {
        let mut named = HashMap::new();
        for schema in root.schemas() {
            for (keyword, mark) in NAMES {
                let name = schema.get(keyword).and_then(Json::as_str);
                named.extend(name.map(|name| (format!("{mark}{name}"), schema)));
            }
        }
        let references = HashMap::from([(std::ptr::from_ref(root), "#".to_owned())]);
        Self { root, named, references, targets: Vec::new(), last_number: 0 }
    }

    fn redirect(&mut self, schema: &mut Object) {
        schema.retain(|keyword, _| NAMES.iter().all(|(name, _)| name != keyword));
        for keyword in REFERENCES {
            if let Some(Json::String(reference)) = schema.get_mut(keyword) {
                self.point_at_definition(reference);
            }
        }
    }

    fn point_at_definition(&mut self, reference: &mut String) {
        let decoded = percent_decoded(reference);
        if let ["#", "$defs" | "definitions", _] = decoded.split('/').collect::<Vec<_>>()[..] {
            return;
        }
        let target = self.root.follow(reference).or_else(|| self.named.get(reference).copied());
        let Some(target) = target else { return };
        reference.clone_from(self.references.entry(target).or_insert_with(|| {
            let name = loop {
                self.last_number += 1;
                let name = format!("shared{}", self.last_number);
                if self.root.get("$defs").and_then(|taken| taken.get(&name)).is_none() {
                    break name;
                }
            };
            self.targets.push((name.clone(), target));
            format!("#/$defs/{name}")
        }));
    }
}
