use fastrand::Rng;
use serde_json::json;

use super::*;

const LONG: &str = "123456789012345678901234567890.000000000000000000001";

fn encoded(text: &str) -> String {
    Value::from(text).to_string()
}

/// Reads `{"x": TEXT}`, where `x` has this schema.
fn read_nested(text: &str, x: Value) -> Result<String, String> {
    let schema = json!({
        "type": "object",
        "properties": { "x": x },
        "$defs": { "thing": { "type": "object" }, "loop": { "$ref": "#/$defs/loop" } }
    });
    read(&format!(r#"{{"x":{}}}"#, encoded(text)), Some(&schema))
}

fn nested_arrays(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

#[test]
fn valid_arguments_come_back_byte_for_byte() {
    let raw = format!(" {{ \"z\" : {LONG},\n\"a\":\"\\u00e9\\ud83d\\ude00\", \"s\":\"{{}}\" }}\n");
    assert_eq!(read(&raw, None).unwrap(), raw);
    assert_eq!(read(&raw, Some(&json!({ "type": "object" }))).unwrap(), raw);
    assert_eq!(check_object(&raw), Ok(()));
}

#[test]
fn slips_are_repaired_for_models_and_refused_for_people() {
    let object = r#"{"a":[1]}"#;
    for (raw, repaired) in [
        (String::new(), "{}"),
        (" \n".to_owned(), "{}"),
        (encoded(""), "{}"),
        (format!("{object}}}"), object),
        (format!("{object} ]\n}} ]\n"), object),
        (encoded(object), object),
        (encoded(&format!("{object}}}")) + "}", object),
    ] {
        assert_eq!(read(&raw, None).unwrap(), repaired, "{raw}");
        assert!(check_object(&raw).is_err(), "{raw}");
    }
}

#[test]
fn what_is_broken_or_ambiguous_is_refused_with_its_cause() {
    let too_deep = format!(r#"{{"a":{}}}"#, nested_arrays(limits::JSON_DEPTH));
    let too_long = format!(r#"{{"a":"{}"}}"#, "x".repeat(limits::ARGUMENTS_BYTES));
    for (raw, cause) in [
        (r#"{"a":"rm -rf /tmp/bu"#, "ends before"),
        (r#"{"a":[1,2]"#, "ends before"),
        (&encoded(r#"{"a":1"#), "ends before"),
        (&"[".repeat(100_000), "ends before"),
        (r#"{"a":1}}}}}"#, "extra text"),
        (r#"{"a":1}{"a":2}"#, "extra text"),
        (r#"{"a":1},"b":2}"#, "extra text"),
        (r#"{"a":1,"a":1}"#, r#"duplicate key "a""#),
        (r#"{"b":[{"a":1,"\u0061":2}]}"#, r#"duplicate key "a""#),
        (&encoded(r#"{"a":1,"a":2}"#), "duplicate key"),
        ("[1]", "expected a JSON object"),
        ("null", "expected a JSON object"),
        (&encoded(&encoded("{}")), "expected a JSON object"),
        (r#"{"a":"\ud800"}"#, "hex escape"),
        (r#"{"\udc00":1}"#, "surrogate"),
        (r#"{"a":1e999}"#, "out of range"),
        (r#"{"a":{"$serde_json::private::RawValue":"1"}}"#, "cannot be read"),
        (r#"{"a":{"b":1,"$serde_json::private::Number":"1"}}"#, "reserved key"),
        (r#"{"\u0024serde_json::private::Number":"1"}"#, "reserved key"),
        (&too_deep, "levels deep"),
        (&too_long, "the limit is"),
    ] {
        let error = read(raw, None).unwrap_err();
        assert!(error.contains(cause) && error.len() < 200, "{}: {error}", limits::clip(raw, 80));
        assert!(check_object(raw).is_err());
    }
    check_object(&format!(r#"{{"a":{}}}"#, nested_arrays(limits::JSON_DEPTH - 1))).unwrap();
}

#[test]
fn an_object_passed_as_a_string_with_a_stray_brace_is_unwrapped() {
    let object = format!(r#"{{"n": {LONG}}}"#);
    for schema in [
        json!({ "type": "object" }),
        json!({ "type": ["null", "object"] }),
        json!({ "$ref": "#/$defs/thing" }),
        json!({ "anyOf": [{ "$ref": "#/$defs/thing" }, { "type": "null" }] }),
        json!({ "oneOf": [{ "type": "array" }, { "type": "object" }] }),
        json!({ "allOf": [{ "type": ["string", "object"] }, { "type": "object" }] }),
    ] {
        for text in [format!("{object}}}"), encoded(&object)] {
            let read = read_nested(&text, schema.clone());
            assert_eq!(read.unwrap(), format!(r#"{{"x":{object}}}"#), "{schema}");
        }
    }
}

#[test]
fn other_strings_keep_their_literal_value() {
    for (text, schema) in [
        ("{}", json!({ "type": "string" })),
        ("{}", json!({})),
        ("{}", json!({ "properties": {} })),
        ("{}", json!({ "type": ["object", "string"] })),
        ("{}", json!({ "anyOf": [{ "type": "object" }, { "enum": ["{}"] }] })),
        ("{}", json!({ "type": "array" })),
        ("{}", json!({ "$ref": "other.json#/$defs/thing" })),
        ("{}", json!({ "$ref": "#/$defs/loop" })),
        (r#"{"a":1,"a":2}"#, json!({ "type": "string" })),
        ("", json!({ "type": "object" })),
        ("7", json!({ "type": "integer" })),
    ] {
        let literal = format!(r#"{{"x":{}}}"#, encoded(text));
        assert_eq!(read_nested(text, schema.clone()).unwrap(), literal, "{schema}");
    }
}

#[test]
fn an_unwrapped_string_is_held_to_the_same_rules() {
    for (text, cause) in [
        (r#"{"a":1,"a":2}"#, "duplicate key"),
        (r#"{"a":"#, "ends before"),
        ("{}}}}}", "extra text"),
        (r#"{"$serde_json::private::Number":"1"}"#, "reserved key"),
        (&nested_arrays(limits::JSON_DEPTH), "levels deep"),
    ] {
        let error = read_nested(text, json!({ "type": ["object", "array"] })).unwrap_err();
        assert!(error.contains(cause) && error.contains(r#""/x""#), "{text}: {error}");
    }
}

#[test]
fn the_schema_is_followed_into_items_maps_and_unwrapped_strings() {
    let object = json!({ "type": "object" });
    let schema = json!({
        "properties": {
            "list": { "type": "array", "prefixItems": [{ "type": "string" }], "items": object },
            "tuple": { "items": [object], "additionalItems": { "type": "string" } },
            "patterned": { "patternProperties": { "^s": {} }, "additionalProperties": object }
        },
        "additionalProperties": { "type": "array" }
    });
    let raw = json!({
        "list": r#"["{}","{}"]"#, "tuple": ["{}", "{}"], "patterned": { "s": "{}" }, "more": "[]]"
    });
    let repaired = json!({
        "list": ["{}", {}], "tuple": [{}, "{}"], "patterned": { "s": "{}" }, "more": []
    });
    assert_eq!(read(&raw.to_string(), Some(&schema)).unwrap(), repaired.to_string());
}

#[test]
fn a_union_is_read_by_the_variant_that_the_object_fits() {
    let variant = |kind, body| {
        let properties = json!({ "kind": { "const": kind }, "body": { "type": body } });
        json!({ "properties": properties, "required": ["kind"] })
    };
    let schema = json!({
        "oneOf": [variant("json", "object"), { "$ref": "#/$defs/text" }, { "required": ["path"] }],
        "$defs": { "text": variant("text", "string") }
    });
    let read = |raw| read(raw, Some(&schema)).unwrap();
    assert_eq!(read(r#"{"kind":"json","body":"{}"}"#), r#"{"kind":"json","body":{}}"#);
    assert_eq!(read(r#"{"kind":"text","body":"{}"}"#), r#"{"kind":"text","body":"{}"}"#);
}

#[test]
fn a_schema_that_branches_without_end_is_given_up() {
    let schema = json!({ "anyOf": [{ "$ref": "#" }, { "$ref": "#" }] });
    assert_eq!(read(r#"{"x":"{}"}"#, Some(&schema)).unwrap(), r#"{"x":"{}"}"#);
}

#[test]
fn the_approval_key_ignores_form_and_nothing_else() {
    let key = |arguments| approval_key("put", arguments);
    for (one, other) in [
        (r#"{"a":1,"b":{"c":[2],"d":"é"}}"#, r#" {"b": {"d":"\u00e9", "c":[ 2 ]}, "a": 1}}"#),
        ("", "{}"),
        (r#"{"a":{"b":[1]}}"#, r#"{"a":"{\"b\": \"[1]]\"}}"}"#),
        (r#"{"a":1}"#, r#""{\"a\":1}""#),
    ] {
        assert_eq!(key(one), key(other));
    }
    for (one, other) in [
        (r#"{"n":12345678901234567890123}"#, r#"{"n":12345678901234567890124}"#),
        (r#"{"a":[1,2]}"#, r#"{"a":[2,1]}"#),
        (r#"{"a":1}"#, r#"{"a":"1"}"#),
        (r#"{"a":{}}"#, r#"{"a":""}"#),
        (r#"{"a":null}"#, "{}"),
        (r#"{"a":1,"a":2}"#, r#"{"a":2}"#),
        (r#"{"a":1"#, r#"{"a":1}"#),
        (r#"{"a":1,"b":2}"#, r#"{"a\":1,\"b":2}"#),
    ] {
        assert_ne!(key(one), key(other));
    }
    assert_ne!(approval_key("put", "{}"), approval_key("get", "{}"));
}

/// A value, a schema that it satisfies, and the value as a careless model might write it.
fn sample(rng: &mut Rng, depth: usize, slip: bool) -> (Value, Value, Value) {
    let children = |rng: &mut Rng| -> Vec<_> {
        (0..rng.usize(..4)).map(|_| sample(rng, depth + 1, true)).collect()
    };
    let (value, schema, sloppy) =
        match if slip { rng.usize(..if depth < 3 { 5 } else { 3 }) } else { 4 } {
            0 => {
                let number = json!(rng.i64(..));
                (number.clone(), json!({ "type": "integer" }), number)
            }
            1 | 2 => {
                let text = match rng.choice(["{}", "[1]]", r#"{"a":1,"a":2}"#, "{", r#""[]""#, ""])
                {
                    Some("") | None => (0..rng.usize(..8)).map(|_| rng.char(..)).collect(),
                    Some(text) => text.to_owned(),
                };
                let schemas = [
                    json!({ "type": "string" }),
                    json!({ "type": ["object", "array", "string"] }),
                    json!({ "anyOf": [{ "type": "object" }, { "const": text }] }),
                    json!(true),
                ];
                (json!(text), rng.choice(schemas).unwrap(), json!(text))
            }
            3 => {
                let (values, schemas, sloppy): (Vec<_>, Vec<_>, Vec<_>) =
                    children(rng).into_iter().collect();
                let mut schema = json!({ "type": "array" });
                if !schemas.is_empty() {
                    schema["prefixItems"] = json!(schemas);
                }
                (json!(values), schema, json!(sloppy))
            }
            _ => {
                let (mut value, mut properties, mut sloppy) = (json!({}), json!({}), json!({}));
                for child in children(rng) {
                    let key = rng.char(..).to_string();
                    (value[&key], properties[&key], sloppy[&key]) = child;
                }
                (value, json!({ "type": "object", "properties": properties }), sloppy)
            }
        };
    if (value.is_object() || value.is_array()) && rng.usize(..3) == 0 {
        let strays: String =
            (0..rng.usize(..=3)).map(|_| if rng.bool() { '}' } else { ']' }).collect();
        return (value, schema, json!(format!("{sloppy}{strays}")));
    }
    let schema = if rng.bool() { json!({ "anyOf": [{ "type": "null" }, schema] }) } else { schema };
    (value, schema, sloppy)
}

#[test]
fn valid_json_is_never_changed_and_repairs_restore_it() {
    for seed in 0..300 {
        let (value, schema, sloppy) = sample(&mut Rng::with_seed(seed), 0, false);
        assert!(jsonschema::is_valid(&schema, &value), "seed {seed}");
        let (valid, sloppy) = (format!("{value:#}"), sloppy.to_string());
        assert_eq!(read(&valid, Some(&schema)).unwrap(), valid, "seed {seed}");
        assert_eq!(read(&sloppy, Some(&schema)).unwrap(), value.to_string(), "seed {seed}");
        assert_eq!(approval_key("t", &sloppy), approval_key("t", &valid), "seed {seed}");
    }
}

#[test]
fn no_truncation_is_completed_and_no_damage_slips_through() {
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let (_, schema, sloppy) = sample(rng, 0, false);
        let raw = sloppy.to_string();
        for (at, _) in raw.char_indices().skip(1) {
            assert!(read(&raw[..at], Some(&schema)).is_err(), "seed {seed}: {}", &raw[..at]);
            let mut damaged = raw.clone();
            damaged.insert(at, rng.choice(['{', '}', ']', '"', '\\', ',', '\u{a0}']).unwrap());
            if let Ok(repaired) = read(&damaged, Some(&schema)) {
                assert_eq!(check_object(&repaired), Ok(()), "seed {seed}");
                assert_eq!(read(&repaired, Some(&schema)).as_ref(), Ok(&repaired), "seed {seed}");
            }
        }
    }
}
