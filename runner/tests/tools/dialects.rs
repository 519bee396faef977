//! Schemas and patterns as real servers write them.

use serde_json::{Map, Value, json};

use crate::{schemas::tool, support::*};

#[track_caller]
fn assert_tells_apart(schema: &Value, fits: Value, does_not: Value) {
    let tool = tool(schema).unwrap_or_else(|why| panic!("{schema}: {why}"));
    assert_eq!(tool.check(&json!({ "x": fits }).to_string()), Ok(()), "{schema}");
    assert!(tool.check(&json!({ "x": does_not }).to_string()).is_err(), "{schema}: {does_not}");
    let offered: Value = serde_json::from_str(tool.spec.parameters.get()).unwrap();
    assert!(jsonschema::draft202012::is_valid(&offered, &json!({ "x": fits })), "{offered}");
}

#[test]
fn each_dialect_keeps_its_meaning_whatever_it_declares() {
    let (text, count) = (json!({ "type": "string" }), json!({ "type": "integer" }));
    let pair = json!({ "type": "array", "items": [text, count], "additionalItems": false });
    let reused = json!({ "items": [count, { "$ref": "#/properties/x/items/0" }] });
    let by_id = json!({ "$id": "Node", "type": "array", "items": { "$ref": "Node" } });
    let by_anchor = json!({ "$anchor": "n", "type": "array", "items": { "$ref": "#n" } });
    let marked = json!({ "properties": { "a": { "required": true }, "b": { "required": false } } });
    let unset = json!({ "type": "object", "properties": [], "required": null, "title": null });
    let component = json!({ "$ref": "#/components/schemas/Count", "nullable": true });
    let cases = [
        (json!({ "minimum": 0, "exclusiveMinimum": true }), json!(1), json!(0)),
        (json!({ "maximum": 5, "exclusiveMaximum": false }), json!(5), json!(6)),
        (json!({ "exclusiveMinimum": 0 }), json!(1), json!(0)),
        (json!({ "type": "string", "enum": ["a"], "nullable": true }), json!(null), json!("b")),
        (component, json!(null), json!("1")),
        (marked, json!({ "a": 1 }), json!({ "b": 1 })),
        (json!({ "required": ["a", "a"] }), json!({ "a": 1 }), json!({})),
        (json!({ "dependencies": { "a": ["b"] } }), json!({ "a": 1, "b": 1 }), json!({ "a": 1 })),
        (pair.clone(), json!(["a", 1]), json!([1, "a"])),
        (pair, json!(["a"]), json!(["a", 1, 2])),
        (reused, json!([1, 2]), json!([1, "2"])),
        (by_id, json!([[[]]]), json!([[1]])),
        (by_anchor, json!([[[]]]), json!([[1]])),
        (json!({ "$recursiveRef": "#" }), json!({ "x": {} }), json!({ "x": 1 })),
        (json!({ "type": "STRING", "maxLength": "2", "examples": "a" }), json!("ab"), json!("abc")),
        (json!({ "type": ["int", "bool"] }), json!(true), json!(1.5)),
        (unset, json!({}), json!([])),
    ];
    for dialect in [
        json!(null),
        json!("http://json-schema.org/draft-04/schema#"),
        json!("https://json-schema.org/draft-07/schema"),
        json!("https://json-schema.org/draft/2019-09/schema"),
        json!("https://spec.openapis.org/oas/3.1/dialect/base"),
    ] {
        for (x, fits, does_not) in cases.clone() {
            let components = json!({ "schemas": { "Count": count } });
            let schema =
                json!({ "$schema": dialect, "properties": { "x": x }, "components": components });
            assert_tells_apart(&schema, fits, does_not);
        }
    }
}

#[test]
fn keywords_beside_a_reference_apply_only_after_draft_7() {
    let mut schema = json!({
        "properties": { "x": { "$ref": "#/definitions/count", "maximum": 5 } },
        "definitions": { "count": { "type": "integer" } },
    });
    assert_tells_apart(&schema, json!(5), json!(6));
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    assert_tells_apart(&schema, json!(6), json!("6"));
}

#[test]
fn large_patterns_and_those_of_python_and_browsers_are_enforced() {
    for (pattern, fits, does_not) in [
        (r"^\p{Lu}[\p{L} ]{1,63}$", "Émile Zola", "émile"),
        (r"^\p{Lu}[\p{L} ]{1,63}$", &"É".repeat(64), &"É".repeat(65)),
        (r"^[a-z].{0,4095}$", &"a".repeat(4096), &"a".repeat(4097)),
        (r"^[a-z].{0,4095}$", "aé", &"a".repeat(200_000)),
        (r"^x\p{L}{40}$", &"x".repeat(41), &"x".repeat(40)),
        (r"\A(?P<c>[a-z])(?#again)(?P=c)\Z", "aa", "ab"),
        (r"(?i)^a{,2}$", "AA", "aaa"),
        (r"^${[\w-.]+}$|^{[\w-.]+}$", "{a-b.c}", "{a b}"),
        (r"^\<[^]\>$", "<\n>", "<>"),
        (r"^[a-z[\]]+\/\_$", "[a]/_", "1/_"),
        (r"^(?!\.)[\w.]+\u00e9$", "a.é", ".aé"),
    ] as [(&str, &str, &str); _]
    {
        let schema = json!({ "properties": { "x": { "pattern": pattern } } });
        assert_tells_apart(&schema, json!(fits), json!(does_not));
    }
    let name = r"^\p{Lu}[\p{L} ]{1,63}$";
    let by_name = json!({ "patternProperties": { name: {} }, "additionalProperties": false });
    assert_tells_apart(
        &json!({ "properties": { "x": by_name } }),
        json!({ "Él": 1 }),
        json!({ "él": 1 }),
    );

    let named = tool(json!({ "properties": { "x": { "pattern": name } } })).unwrap();
    assert!(named.check(r#"{"x":"é"}"#).unwrap_err().ends_with(&format!("match \"{name}\"")));
    assert_has(&tool(json!({ "pattern": "(" })).err().unwrap(), "is not a regex");
}

#[test]
fn a_large_pattern_counts_for_several_unless_it_is_repeated() {
    let with = |pattern: fn(usize) -> String| {
        let property = |n: usize| (n.to_string(), json!({ "pattern": pattern(n) }));
        tool(json!({ "properties": (0..256).map(property).collect::<Map<_, _>>() }))
    };
    assert!(with(|n| format!("^[a-z]+{n}$")).is_ok());
    assert!(with(|_| r"^\p{Lu}\p{L}{1,30}$".into()).is_ok());
    assert_has(&with(|n| format!(r"^\p{{L}}{{1,30}}{n}$")).err().unwrap(), "counts for several");
    assert_has(&with(|n| format!(r"^\p{{L}}{{30}}{n}$")).err().unwrap(), "counts for several");
}
