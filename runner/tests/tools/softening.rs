//! The copy of a schema that providers get.

use serde_json::{Value, json};

use crate::{schemas::tool, support::*};

fn offered(schema: impl ToString) -> Value {
    serde_json::from_str(tool(schema).unwrap().spec.parameters.get()).unwrap()
}

#[test]
fn an_ordinary_schema_goes_byte_for_byte_and_a_softened_one_keeps_its_order_and_digits() {
    let ordinary = r##"{ "type": "object", "additionalProperties": false, "properties": {
        "z": { "type": "string", "pattern": "^(?:[\\w-]{1,9}|\\.)$", "format": "uri" },
        "pattern": { "anyOf": [{ "$ref": "#/$defs/n" }, { "type": "null" }] },
        "id": { "default": { "type": "array", "nullable": true, "$id": "x" } }
    }, "$defs": { "n": { "type": "integer", "exclusiveMinimum": 0 } } }"##;
    let spec = tool(ordinary).unwrap().spec;
    assert_eq!((spec.parameters.get(), &*spec.description), (ordinary, ""));

    let with = |a| {
        format!(
            r#"{{"type":"object","properties":{{"z":{{"const":0.10000000000000000001}},"a":{a}}}}}"#
        )
    };
    let softened = tool(with(r#"{"type":"array"}"#)).unwrap().spec;
    assert_eq!(softened.parameters.get(), with(r#"{"type":"array","items":{}}"#));
}

#[test]
fn what_a_provider_refuses_moves_into_the_description() {
    let told = |note: &str| json!({ "description": note });
    let patterns = [r"^\p{L}+$", r"^(?!\.).+$", r"^(?<a>x)$", r"\S", r"^[a[]$", r"^a{1,4095}$"];
    let patterns = patterns.map(|pattern| {
        (
            json!({ "pattern": pattern }),
            told(&format!("Must match the regular expression {pattern}")),
        )
    });
    for (written, expected) in patterns.into_iter().chain([
        (
            json!({ "description": "Body.", "maxLength": 65536 }),
            told("Body.\nMust also fit maxLength: 65536"),
        ),
        (json!({ "enum": ["", "a"] }), told(r#"Must also fit enum: ["","a"]"#)),
        (json!(true), json!({})),
        (json!({ "anyOf": [{ "not": {} }, { "const": 1 }] }), json!({ "anyOf": [{ "const": 1 }] })),
        (
            json!({ "type": "array", "prefixItems": [{}], "items": false }),
            json!({ "type": "array", "prefixItems": [{}], "items": {}, "maxItems": 1 }),
        ),
        (
            json!({ "properties": {}, "required": ["a"] }),
            json!({ "properties": { "a": {} }, "required": ["a"] }),
        ),
    ]) {
        assert_eq!(offered(json!({ "properties": { "x": written } }))["properties"]["x"], expected);
    }
}

#[test]
fn a_union_at_the_root_becomes_one_object_and_is_still_enforced() {
    let by = |kind: &str| {
        let properties = json!({ "by": { "const": kind }, kind: { "type": "string" } });
        json!({ "properties": properties, "required": ["by", kind] })
    };
    let schema = json!({
        "allOf": [{ "properties": { "page": { "$ref": "#/oneOf/0/properties/id" } } }],
        "oneOf": [by("id"), { "$ref": "#/$defs/name" }],
        "$defs": { "name": by("name") },
    });
    let text = json!({ "type": "string" });
    assert_eq!(
        offered(&schema),
        json!({
            "type": "object",
            "properties": {
                "page": { "$ref": "#/$defs/shared1" },
                "by": { "anyOf": [{ "const": "id" }, { "const": "name" }] },
                "id": text,
                "name": text,
            },
            "required": ["by"],
            "$defs": { "name": by("name"), "shared1": text },
        })
    );
    let tool = tool(schema).unwrap();
    assert_has(&tool.spec.description, &format!("oneOf: {}", json!([by("id"), by("name")])));
    assert_eq!(tool.check(r#"{"by":"name","name":"a"}"#), Ok(()));
    assert_has(&tool.check(r#"{"by":"name","id":"a"}"#).unwrap_err(), "none of the alternatives");
}

#[test]
fn renamed_keys_never_collide() {
    let names = ["$top", "@top", "_top", "", "größe", &"k".repeat(65)];
    let properties: serde_json::Map<_, _> =
        names.iter().map(|&name| (name.into(), json!({}))).collect();
    let offered = offered(json!({ "properties": properties, "required": names }));
    let properties = offered["properties"].as_object().unwrap();
    assert_eq!(properties.len(), names.len());
    assert_eq!(properties["_top"], json!({}));
    assert_eq!(properties["gr__e"]["description"], "Stands for größe");
    for name in offered["required"].as_array().unwrap().iter().filter_map(Value::as_str) {
        crate::names::assert_valid(name);
        assert!(properties.contains_key(name));
    }
}
