//! What the providers refuse in a list of tools, in their own words.

use serde_json::Value;

use super::{Api, Refusal, Request, request::list};

const OPENAI_TOOLS: usize = 128;

pub(super) fn check(request: &Request) -> Result<(), Refusal> {
    let count = request.tools.len();
    if request.api != Api::Anthropic && count > OPENAI_TOOLS {
        let message = format!(
            "Invalid 'tools': array too long. Expected an array with maximum length {OPENAI_TOOLS}, \
             but got an array with length {count} instead."
        );
        return Err(Refusal::from(message).of("tools", "array_above_max_length"));
    }
    for (index, (tool, name)) in list(&request.body["tools"]).zip(&request.tools).enumerate() {
        let blame = |field: &str, why| {
            Refusal::from(format!("Invalid schema for function '{name}': {why}"))
                .of(&format!("tools[{index}].{field}"), "invalid_function_parameters")
        };
        match request.api {
            Api::Anthropic => anthropic(&tool["input_schema"])
                .map_err(|why| format!("tools.{index}.custom.input_schema{why}"))?,
            Api::Responses => {
                openai(&tool["parameters"]).map_err(|why| blame("parameters", why))?
            }
            Api::Chat => {
                let schema = &tool["function"]["parameters"];
                openai(schema).map_err(|why| blame("function.parameters", why))?;
                llama_cpp(schema)?;
            }
        }
    }
    Ok(())
}

fn anthropic(root: &Value) -> Result<(), &'static str> {
    let is_key = |key: &String| {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        (1..=64).contains(&key.len()) && key.bytes().all(allowed)
    };
    let parts = subschemas(root);
    let mut keys = parts.iter().filter_map(|(_, part)| part["properties"].as_object()).flatten();
    if root["type"] != "object" {
        Err(".type: Input should be 'object'")
    } else if ["anyOf", "oneOf", "allOf"].iter().any(|keyword| root.get(keyword).is_some()) {
        Err(": input_schema does not support oneOf, allOf, or anyOf at the top level")
    } else if !keys.all(|(key, _)| is_key(key)) {
        Err(".properties: Property keys should match pattern '^[a-zA-Z0-9_.-]{1,64}$'")
    } else if !jsonschema::draft202012::meta::is_valid(root) {
        Err(": JSON schema is invalid. It must match JSON Schema draft 2020-12")
    } else {
        Ok(())
    }
}

fn openai(root: &Value) -> Result<(), String> {
    let refused = ["oneOf", "anyOf", "allOf", "enum", "not"];
    if root["type"] != "object" || refused.iter().any(|keyword| root.get(keyword).is_some()) {
        return Err("schema must have type 'object' and not have \
            'oneOf'/'anyOf'/'allOf'/'enum'/'not' at the top level."
            .into());
    }
    if root.get("properties").is_none() {
        return Err("In context=(), object schema missing properties.".into());
    }
    jsonschema::draft202012::meta::validate(root).map_err(|error| format!("{error}."))?;
    for (path, part) in subschemas(root) {
        let is_array = part["type"] == "array" || list(&part["type"]).any(|kind| kind == "array");
        if is_array && part.get("items").is_none() {
            return Err(format!("In context=({path}), array schema missing items."));
        }
        let keys = part["patternProperties"].as_object().into_iter().flatten();
        for pattern in keys.map(|(key, _)| key.as_str()).chain(part["pattern"].as_str()) {
            let has = |pieces: &[&str]| pieces.iter().any(|piece| pattern.contains(piece));
            if has(&["(?=", "(?!", "(?<=", "(?<!"]) {
                return Err(format!("regex lookaround is not supported. Found at {path}."));
            }
            if has(&[r"\p{", r"\P{", "(?<"]) {
                return Err(format!("'{pattern}' is not a 'regex'."));
            }
        }
    }
    Ok(())
}

/// Its refusals name no tool.
fn llama_cpp(root: &Value) -> Result<(), String> {
    for (_, part) in subschemas(root) {
        if part["pattern"].as_str().is_some_and(|it| !it.starts_with('^') || !it.ends_with('$')) {
            return Err(
                "JSON schema conversion failed:\nPattern must start with '^' and end with '$'"
                    .into(),
            );
        }
    }
    Ok(())
}

/// Each with its path, as in `'properties', 'tags'`.
fn subschemas(root: &Value) -> Vec<(String, &Value)> {
    let (mut found, mut next) = (vec![(String::new(), root)], 0);
    while let Some((path, schema)) = found.get(next).cloned() {
        next += 1;
        let to = |steps: String| if path.is_empty() { steps } else { format!("{path}, {steps}") };
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            match keyword.as_str() {
                "properties" | "patternProperties" | "$defs" | "definitions" => {
                    let named = value.as_object().into_iter().flatten();
                    found
                        .extend(named.map(|(name, it)| (to(format!("'{keyword}', '{name}'")), it)));
                }
                "anyOf" | "oneOf" | "allOf" | "prefixItems" => {
                    let each = list(value).enumerate();
                    found.extend(each.map(|(n, it)| (to(format!("'{keyword}', '{n}'")), it)));
                }
                "items" | "additionalProperties" | "propertyNames" | "not" => {
                    found.push((to(format!("'{keyword}'")), value));
                }
                _ => {}
            }
        }
    }
    found
}
