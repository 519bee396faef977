//! Renames properties such as `$top` or `filter[name]`. Anthropic takes only `[a-zA-Z0-9_.-]{1,64}`.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::add_note;
use crate::agent::{
    alias,
    tools::schema::json::{Json, Object},
};

/// Gives the real name for each new one. No new name is one that the schema uses anywhere.
pub(super) fn rename(root: &mut Json) -> BTreeMap<String, String> {
    let names: Vec<&str> = root.schemas().into_iter().flat_map(names_in).collect();
    let mut taken: HashSet<String> = names.iter().map(|&name| name.to_owned()).collect();
    let mut aliases = HashMap::new();
    for schema in root.schemas() {
        let declared = schema.get("properties").and_then(Json::as_object).into_iter().flatten();
        for (name, _) in declared.filter(|(name, _)| !is_accepted(name)) {
            aliases.entry(name.clone()).or_insert_with(|| {
                let (mut alias, mut salted) = (name.replace(|c| !is_allowed(c), "_"), name.clone());
                while !is_accepted(&alias) || !taken.insert(alias.clone()) {
                    alias = alias::hashed(&salted);
                    salted.push('_');
                }
                alias
            });
        }
    }
    if !aliases.is_empty() {
        root.edit(&mut |schema| apply(schema, &aliases));
    }
    aliases.into_iter().map(|(name, alias)| (alias, name)).collect()
}

fn names_in(schema: &Json) -> impl Iterator<Item = &str> {
    let declared = schema.get("properties").and_then(Json::as_object).into_iter().flatten();
    let required = schema.get("required").into_iter().flat_map(Json::one_or_many);
    declared.map(|(name, _)| name.as_str()).chain(required.filter_map(Json::as_str))
}

fn apply(schema: &mut Object, aliases: &HashMap<String, String>) {
    if let Some(Json::Object(properties)) = schema.get_mut("properties") {
        for (name, mut property) in std::mem::take(properties) {
            let alias = aliases.get(&name);
            if let (Some(_), Json::Object(property)) = (alias, &mut property) {
                add_note(property, &format!("Stands for {name}"));
            }
            properties.insert(alias.cloned().unwrap_or(name), property);
        }
    }
    for name in schema.get_mut("required").into_iter().flat_map(Json::one_or_many_mut) {
        if let Some(alias) = name.as_str().and_then(|name| aliases.get(name)) {
            *name = alias.as_str().into();
        }
    }
}

pub(super) fn is_accepted(name: &str) -> bool {
    (1..=64).contains(&name.len()) && name.chars().all(is_allowed)
}

fn is_allowed(c: char) -> bool {
    alias::is_allowed(c) || c == '.'
}
