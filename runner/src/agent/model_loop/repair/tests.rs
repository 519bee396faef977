use serde_json::{Value, json};

use super::*;

const LONG: &str = "123456789012345678901234567890";

fn toolset(names: &[&str], schema: &Value) -> Toolset {
    let runs = || Runs::AtClient { timeout: None };
    let tool =
        |&name: &&str| Tool::new(name, "", schema.to_string(), "", IfUnknown::Report, runs());
    Toolset::new(names.iter().map(tool).collect::<Result<_, _>>().unwrap())
}

fn prepared(tools: &Toolset, name: &str, arguments: &str) -> pb::ToolCall {
    let mut call =
        pb::ToolCall { tool: name.into(), raw_arguments: arguments.into(), ..Default::default() };
    prepare(&mut call, tools, false);
    call
}

/// Prepares `{"x":VALUE}`, where `x` has this schema.
fn with_x(x: &Value, value: &str) -> pb::ToolCall {
    let schema = json!({ "properties": { "x": x }, "$defs": { "count": { "type": "integer" } } });
    prepared(&toolset(&["t"], &schema), "t", &format!(r#"{{"x":{value}}}"#))
}

#[test]
fn a_decorated_name_means_the_one_tool_in_it() {
    let tools = toolset(&["refund", "files.read"], &json!({}));
    for (said, meant) in [
        ("functions.refund", "refund"),
        ("refund<|channel|>commentary", "refund"),
        ("functions.files__read<|channel|>analysis <|constrain|>json", "files.read"),
        ("functions.files.read", "files.read"),
        ("assistant<|channel|>commentary to=functions.refund json", "refund"),
        ("refund<|channel|>commentary to=functions.refund", "refund"),
        ("functions.refund:12", "refund"),
        ("refund<\u{ff5c}tool_sep\u{ff5c}>", "refund"),
        ("default_api:refund", "refund"),
        (" refund()\n", "refund"),
        ("functions.read_result", "read_result"),
    ] {
        let call = prepared(&tools, said, "{}");
        assert_eq!((&*call.tool, &*call.raw_tool, &*call.problem), (meant, said, ""));
    }
    assert_eq!(prepared(&tools, "files__read", "{}").raw_tool, "");
}

#[test]
fn a_name_with_no_reading_or_two_is_no_tool() {
    let tools = toolset(&["refund", "deploy", "functions.refund"], &json!({}));
    assert_eq!(prepared(&tools, "functions.refund", "{}").tool, "functions.refund");
    for (said, recorded) in [
        ("functions.refund<|channel|>", "functions.refund<|channel|>"),
        ("refund<|channel|> to=deploy", "refund<|channel|> to=deploy"),
        ("functions.wire<|channel|>commentary", "wire"),
        ("shop.refund", "shop.refund"),
        ("Refund", "Refund"),
        ("<|channel|>", "<|channel|>"),
        ("", ""),
    ] {
        let call = prepared(&tools, said, "{}");
        assert_eq!(call.tool, recorded);
        assert!(call.problem.starts_with("there is no tool"), "{said}");
    }
}

#[test]
fn a_value_with_one_reading_is_repaired_and_what_was_written_is_kept() {
    let (integer, boolean) = (json!({ "type": "integer" }), json!({ "type": "boolean" }));
    let optional = json!({ "anyOf": [{ "$ref": "#/$defs/count" }, { "type": "null" }] });
    let nested = json!({
        "type": "array",
        "items": { "type": "object", "properties": { "n": optional, "on": boolean } },
    });
    for (schema, written, repaired) in [
        (&integer, r#""20""#, "20"),
        (&integer, &format!(r#""-{LONG}""#), &*format!("-{LONG}")),
        (&json!({ "type": "number" }), r#""0.10000000000000000001""#, "0.10000000000000000001"),
        (&json!({ "enum": [1, 2] }), r#""2""#, "2"),
        (&boolean, r#""false""#, "false"),
        (&boolean, r#""True""#, "true"),
        (&optional, r#""7""#, "7"),
        (&optional, r#""null""#, "null"),
        (&nested, r#"[{"n":"1","on":null},{"n":null}]"#, r#"[{"n":1},{"n":null}]"#),
        (&nested, r#""[{\"on\":\"true\"}]""#, r#"[{"on":true}]"#),
    ] {
        let call = with_x(schema, written);
        assert_eq!(call.arguments_json, format!(r#"{{"x":{repaired}}}"#));
        assert_eq!(call.raw_arguments, format!(r#"{{"x":{written}}}"#));
    }
    assert_eq!(with_x(&integer, "null").arguments_json, "{}");
    let page = prepared(&Toolset::default(), READ_RESULT, r#"{"call_id":null,"offset":"40"}"#);
    assert_eq!(page.arguments_json, r#"{"offset":40}"#);
}

#[test]
fn a_value_that_is_valid_or_in_doubt_stays_as_written() {
    let (integer, text) = (json!({ "type": "integer" }), json!({ "type": "string" }));
    let not_integers =
        ["007", "1,000", "+5", " 5", "0x10", "", "1e999", "9007199254740993.5", "true"];
    let not_integers = not_integers.map(|text| (integer.clone(), json!(text)));
    for (schema, written) in not_integers.into_iter().chain([
        (text.clone(), json!("20")),
        (text.clone(), json!(20)),
        (json!({}), json!("false")),
        (json!({ "type": ["integer", "string"] }), json!("20")),
        (json!({ "anyOf": [integer, { "enum": ["20"] }] }), json!("20")),
        (json!({ "type": "integer", "maximum": 10 }), json!("20")),
        (json!({ "type": "boolean" }), json!("1")),
        (json!({ "type": "boolean" }), json!("no")),
        (json!({ "type": "string", "nullable": true }), json!(null)),
        (json!({ "type": "string", "required": true }), json!(null)),
        (json!({ "items": integer }), json!([1, null])),
        (json!({ "additionalProperties": text }), json!({ "HOME": null })),
    ]) {
        let call = with_x(&schema, &written.to_string());
        assert_eq!(call.arguments_json, json!({ "x": written }).to_string(), "{schema}");
        assert_eq!(call.raw_arguments, "");
    }
}

#[test]
fn a_renamed_key_gets_its_real_name_only_where_the_schema_has_it() {
    let top = json!({ "type": "object", "properties": { "$top": { "type": "integer" } } });
    let schema = json!({
        "properties": { "$top": { "type": "integer" }, "$page": top, "free": { "type": "object" } },
    });
    let tools = toolset(&["t"], &schema);
    let call = |arguments| prepared(&tools, "t", arguments);
    assert_eq!(
        call(r#"{"_top":"5","_page":"{\"_top\":6}","free":{"_top":7}}"#).arguments_json,
        r#"{"$top":5,"$page":{"$top":6},"free":{"_top":7}}"#
    );
    assert_eq!(call(r#"{ "$top": 5 }"#).arguments_json, r#"{ "$top": 5 }"#);
    assert!(call(r#"{"$top":5,"_top":5000}"#).problem.contains("give only one"));
}
