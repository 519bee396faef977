//! Rewrites a schema of any dialect as JSON Schema 2020-12, with the same meaning.
//!
//! Generators mix dialects, and `$schema` is often missing or wrong. So each older form is known by
//! its shape.

use std::collections::HashSet;

use super::{
    json::{Json, MAPS, Object},
    references,
};

/// In this order, on every subschema.
const UPGRADES: [fn(&mut Object); 8] = [
    drop_unset_keywords,
    unquote_bounds,
    respell_types,
    collect_required,
    merge_exclusive_bounds,
    name_tuples,
    rename_keywords,
    allow_null,
];
/// Keywords that say nothing of which values fit.
const ANNOTATIONS: [&str; 6] =
    ["$defs", "default", "definitions", "description", "examples", "title"];

pub(super) fn upgrade(root: &mut Json) -> Result<(), String> {
    let is_before_2019 =
        root.get("$schema").and_then(Json::as_str).is_some_and(|uri| uri.contains("/draft-0"));
    references::gather(root)?;
    if let Json::Object(root) = root {
        // Arguments are never null.
        root.shift_remove("nullable");
    }
    root.edit(&mut |schema| {
        if is_before_2019 {
            ignore_keywords_beside_reference(schema);
        }
        UPGRADES.iter().for_each(|upgrade| upgrade(schema));
    });
    root.as_object_mut().map_or(Ok(()), declare_object)
}

/// Providers refuse a schema that does not say that it is an object, or has no `properties`.
fn declare_object(root: &mut Object) -> Result<(), String> {
    match root.get_mut("type") {
        Some(kind) if kind.one_or_many().contains(&"object".into()) => *kind = "object".into(),
        Some(_) => return Err(r#"the schema's type must be "object""#.into()),
        None => drop(root.shift_insert(0, "type".into(), "object".into())),
    }
    root.entry("properties".into()).or_insert(Json::empty());
    Ok(())
}

/// Up to draft 7, they do not apply.
fn ignore_keywords_beside_reference(schema: &mut Object) {
    if schema.contains_key("$ref") {
        schema.retain(|keyword, value| match keyword.as_str() {
            "$ref" | "nullable" => true,
            "required" => matches!(value, Json::Bool(_)),
            keyword => ANNOTATIONS.contains(&keyword),
        });
    }
}

/// Go and Python write null for a keyword that is not set, and PHP writes `[]` for `{}`.
fn drop_unset_keywords(schema: &mut Object) {
    schema.retain(|keyword, value| match (keyword.as_str(), &*value) {
        ("const" | "default", _) => true,
        (_, Json::Null) => false,
        ("items", Json::Array(items)) => !items.is_empty(),
        (keyword, Json::Array(items)) => !(items.is_empty() && MAPS.contains(&keyword)),
        _ => true,
    });
}

/// Schemas made from YAML or from annotations in code have bounds such as `"maximum": "100"`.
fn unquote_bounds(schema: &mut Object) {
    for (keyword, value) in schema {
        if (keyword.starts_with("min") || keyword.starts_with("max"))
            && let Some(Ok(number)) = value.as_str().map(str::parse::<serde_json::Number>)
        {
            *value = Json::Number(number.to_string());
        }
    }
}

/// Gemini's dialect writes types in capitals, draft 3 has `any`, and people write Python's names.
fn respell_types(schema: &mut Object) {
    let Some(types) = schema.get_mut("type") else { return };
    for kind in types.one_or_many_mut() {
        let Some(name) = kind.as_str().map(str::to_ascii_lowercase) else { continue };
        *kind = Json::from(match name.as_str() {
            "str" => "string",
            "int" | "long" => "integer",
            "float" | "double" => "number",
            "bool" => "boolean",
            "list" => "array",
            "dict" => "object",
            name => name,
        });
    }
    if types.one_or_many().contains(&"any".into()) {
        schema.shift_remove("type");
    }
}

/// Draft 3 and Swagger put `required: true` on the property. A name may be listed only once.
fn collect_required(schema: &mut Object) {
    let properties = schema.get("properties").and_then(Json::as_object).into_iter().flatten();
    let marked: Vec<Json> = properties
        .filter(|(_, property)| property.get("required") == Some(&Json::Bool(true)))
        .map(|(name, _)| name.as_str().into())
        .collect();
    if let Some(Json::Bool(_)) = schema.get("required") {
        schema.shift_remove("required");
    }
    if !marked.is_empty() {
        schema.entry("required".into()).or_insert(Json::Array(Vec::new()));
    }
    if let Some(Json::Array(names)) = schema.get_mut("required") {
        let mut seen = HashSet::new();
        names.extend(marked);
        names.retain(|name| seen.insert(name.to_string()));
    }
}

/// In draft 4 and OpenAPI 3.0, `exclusiveMinimum` is a flag on `minimum`.
fn merge_exclusive_bounds(schema: &mut Object) {
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        let Some(&Json::Bool(is_exclusive)) = schema.get(flag) else { continue };
        schema.shift_remove(flag);
        if is_exclusive {
            rename(schema, bound, flag);
        }
    }
}

/// Before 2020-12, a tuple was a list in `items`.
fn name_tuples(schema: &mut Object) {
    if let Some(Json::Array(_)) = schema.get("items") {
        rename(schema, "items", "prefixItems");
        rename(schema, "additionalItems", "items");
    }
}

/// `$schema` no longer holds, and Gemini and Mistral refuse it. With one base, 2019-09's recursive
/// reference is a plain one. OpenAPI has its `examples` in a map.
fn rename_keywords(schema: &mut Object) {
    schema.shift_remove("$schema");
    schema.shift_remove("$recursiveAnchor");
    rename(schema, "$recursiveRef", "$ref");
    if let Some(examples) = schema.get_mut("examples") {
        *examples = Json::Array(examples.one_or_many().to_vec());
    }
}

/// OpenAPI 3.0 writes `nullable: true`.
fn allow_null(schema: &mut Object) {
    if schema.shift_remove("nullable") != Some(Json::Bool(true)) {
        return;
    }
    if ["$ref", "allOf", "anyOf", "oneOf", "const"].iter().any(|&key| schema.contains_key(key)) {
        let (notes, rest) = std::mem::take(schema)
            .into_iter()
            .partition(|(keyword, _)| ANNOTATIONS.contains(&keyword.as_str()));
        *schema = notes;
        let choices = vec![Json::Object(rest), Json::with("type", "null".into())];
        schema.insert("anyOf".into(), Json::Array(choices));
    }
    for (keyword, null) in [("type", "null".into()), ("enum", Json::Null)] {
        if let Some(choices) = schema.get_mut(keyword)
            && !choices.one_or_many().contains(&null)
        {
            *choices = Json::Array([choices.one_or_many(), &[null]].concat());
        }
    }
}

fn rename(schema: &mut Object, from: &str, to: &str) {
    if let Some(value) = schema.shift_remove(from) {
        schema.insert(to.into(), value);
    }
}
