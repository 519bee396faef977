use fermata_common::limits;
use fermata_runner::tools::{IfUnknown, Runs, Tool};
use serde_json::{Map, Value, json};

use crate::support::*;

pub fn tool(schema: impl ToString) -> Result<Tool, String> {
    Tool::new("t", "", schema.to_string(), "", IfUnknown::Report, Runs::AtClient { timeout: None })
}

/// Definitions that each refer to the next.
fn chain(length: usize, link: impl Fn(Value) -> Value) -> Value {
    let to = |index: usize| json!({ "$ref": format!("#/$defs/{index}") });
    let mut links: Map<_, _> = (0..length).map(|i| (i.to_string(), link(to(i + 1)))).collect();
    links.insert(length.to_string(), json!({ "required": ["end"] }));
    json!({ "$ref": "#/$defs/0", "$defs": links })
}

fn within_arrays(depth: usize, schema: Value) -> Value {
    (0..depth).fold(schema, |schema, _| json!({ "items": schema }))
}

fn nested(depth: usize) -> String {
    format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth))
}

#[test]
fn a_model_is_told_what_to_correct() {
    let tool = tool(json!({
        "properties": { "env": { "enum": ["a", "b", "c", "d", "e"] }, "n": { "type": "integer" } },
        "required": ["version"],
    }))
    .unwrap();
    assert_eq!(tool.schema()["type"], "object");
    assert_eq!(tool.check(r#"{"version":1,"n":123456789012345678901234567890}"#), Ok(()));
    assert_has(&tool.check("[]").unwrap_err(), "must be a JSON object");

    let why = tool.check(&json!({ "env": "z", "n": "é".repeat(50_000) }).to_string()).unwrap_err();
    assert!(why.len() <= limits::ERROR_MESSAGE_BYTES);
    assert_has(&why, r#"at /env: the value must be one of ["a","b","c","d","e"]"#);
    assert_has(&why, r#"at /n: the value is not of type "integer""#);
    assert_has(&why, r#""version" is a required property"#);
}

#[test]
fn recursive_schemas_older_drafts_and_lookahead_work() {
    let tree = tool(json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": { "a": { "$ref": "#" }, "name": { "pattern": "^(?!\\.)" } },
    }))
    .unwrap();
    assert_eq!(tree.check(r#"{"a":{"a":{"name":"x"}}}"#), Ok(()));
    assert_has(&tree.check(r#"{"a":{"name":".x"}}"#).unwrap_err(), "at /a/name");
    assert_has(&tree.check(&nested(limits::JSON_DEPTH)).unwrap_err(), "is not of type");
}

#[test]
fn unusable_schemas_are_refused() {
    for (schema, why) in [
        (json!([]), "must be a JSON object"),
        (json!({ "type": "string" }), "must be \"object\""),
        (json!({ "properties": { "a": { "type": "text" } } }), "not valid"),
        (json!({ "$ref": "other.json" }), "must point into the schema"),
        (json!({ "$ref": "#/$defs/missing" }), "must point into the schema"),
        (json!({ "allOf": [{ "$id": "a:b", "$ref": "#/$defs/a" }], "$defs": { "a": {} } }), "$id"),
        (json!({ "$ref": "#" }), "loop"),
        (chain(3000, |next| next), "loop"),
        (chain(60, |next| json!({ "allOf": [next, next] })), "multiply"),
        (within_arrays(100, json!({})), "levels deep"),
        (json!({ "description": "x".repeat(300_000) }), "the limit is"),
    ] {
        assert_has(&tool(schema).err().unwrap(), why);
    }
}

#[test]
fn long_and_branching_chains_of_properties_neither_overflow_nor_hang() {
    let long = chain(4000, |next| json!({ "properties": { "a": next } }));
    let branching = chain(90, |next| json!({ "properties": { "a": next, "b": next } }));
    let deep = chain(150, |next| within_arrays(60, next));
    for schema in [long, branching, deep] {
        assert_eq!(tool(schema).unwrap().check(&nested(60)), Ok(()));
    }
}

#[test]
fn a_check_that_would_take_for_ever_is_refused() {
    let branch = json!({ "properties": { "a": { "$ref": "#" } } });
    let tool = tool(json!({ "anyOf": [branch, branch] })).unwrap();
    assert_has(&tool.check(&nested(60)).unwrap_err(), "too deeply nested");
}

#[test]
fn a_schema_always_names_its_type_and_properties_to_the_model() {
    let offered = |parameters_json: &str| {
        let tool = fermata_proto::ClientTool {
            name: "t".into(),
            parameters_json: parameters_json.into(),
            ..Default::default()
        };
        let tools = fermata_runner::tools::Toolset::default().with_client_tools(&[tool]).unwrap();
        tools.specs()[0].parameters.get().to_owned()
    };
    assert_eq!(offered(r#"{"type":"object"}"#), r#"{"type":"object","properties":{}}"#);
    assert_eq!(offered(r#"{"title":"T"}"#), r#"{"type":"object","title":"T","properties":{}}"#);
}
