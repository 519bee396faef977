//! Typed output: the tool by which a model gives its answer, and the check of that answer.
//!
//! The tool is only offered. A forced tool is refused by some models, and a response schema keeps
//! others from calling any tool.

use serde_json::Value;

use super::{Special, Tool, schema::bare_faults, special};
use crate::agent::arguments::{self, members};

const NAME: &str = "final_answer";
const DESCRIPTION: &str = "Gives your final answer, and ends your work. When you are done, call \
    this once, with no other call beside it, instead of answering in text.";

/// The error says what is wrong with the schema.
pub fn output_tool(schema_json: &str) -> Result<Tool, String> {
    named(NAME, schema_json)
}

/// With a name that is not `taken`.
pub(super) fn beside(schema_json: &str, taken: impl Fn(&str) -> bool) -> Result<Tool, String> {
    let mut name = NAME.to_owned();
    while taken(&name) {
        name.push('_');
    }
    named(&name, schema_json)
}

fn named(name: &str, schema_json: &str) -> Result<Tool, String> {
    let schema: Value = serde_json::from_str(schema_json)
        .map_err(|error| format!("the schema is not JSON: {error}"))?;
    let keywords = members(schema_json).map_err(|_| "the schema must be a JSON object")?;
    let has_properties = schema["type"].is_null() && schema["properties"].is_object();
    if schema["type"] == "object" || has_properties {
        return special::tool(
            name,
            DESCRIPTION,
            schema_json,
            Special::Output { is_wrapped: false },
        );
    }
    // A tool's arguments are an object. What references point at has to stay at the top.
    if schema.to_string().contains(r##""$ref":"#""##) {
        return Err(r##"a schema that is not of an object cannot refer to "#"; use $defs"##.into());
    }
    let (mut outer, mut inner) = (String::new(), Vec::new());
    for (key, value) in keywords {
        let member = format!("{}:{value}", Value::from(key.as_str()));
        match key.as_str() {
            "$defs" | "definitions" | "$schema" | "$id" => outer = format!("{outer},{member}"),
            _ => inner.push(member),
        }
    }
    let inner = inner.join(",");
    let wrapped = format!(
        r#"{{"type":"object","properties":{{"value":{{{inner}}}}},"required":["value"]{outer}}}"#
    );
    special::tool(name, DESCRIPTION, &wrapped, Special::Output { is_wrapped: true })
        .map_err(|why| why.replace("/properties/value", ""))
}

/// The answer in a turn's text or, with `is_call`, in the repaired arguments of the output tool.
pub fn read_output(tool: &Tool, said: &str, is_call: bool) -> Result<String, String> {
    let is_wrapped = tool.special() == Some(&Special::Output { is_wrapped: true });
    let said = said.trim();
    let fenced = said.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let json = fenced.map_or(said, |inside| inside.trim_start_matches("json").trim());
    serde_json::from_str::<serde::de::IgnoredAny>(json)
        .map_err(|error| format!("it is not JSON: {error}"))?;
    let arguments = if is_wrapped && !is_call { &format!(r#"{{"value":{json}}}"#) } else { json };
    arguments::check_object(arguments)?;
    tool.check(arguments).map_err(bare_faults)?;
    let value = members(arguments)?.into_iter().find(|(key, _)| is_wrapped && key == "value");
    Ok(value.map_or(arguments, |(_, value)| value).to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_of_any_type_is_read_digit_for_digit() {
        const LIST: &str =
            r##"{"type":"array","items":{"$ref":"#/$defs/n"},"$defs":{"n":{"type":"number"}}}"##;
        const ORDER: &str = r#"{"type":"object","required":["id"]}"#;
        let read =
            |schema, said, is_call| read_output(&output_tool(schema).unwrap(), said, is_call);
        assert_eq!(
            read(LIST, "[1.10, 90071992547409931]", false).unwrap(),
            "[1.10, 90071992547409931]"
        );
        assert_eq!(read(LIST, r#"{"value":[1.10]}"#, true).unwrap(), "[1.10]");
        assert_eq!(read(ORDER, "```json\n{\"id\": 1e2}\n```\n", false).unwrap(), r#"{"id": 1e2}"#);
        for (schema, said, why) in [
            (LIST, r#"["1"]"#, "number"),
            (LIST, r#"[1],"value":[2]"#, "not JSON"),
            (ORDER, "{}", "id"),
            (ORDER, r#"{"id":1,"id":2}"#, "id"),
            (ORDER, "Here it is.", "not JSON"),
            (ORDER, "[]", "object"),
        ] {
            assert!(read(schema, said, false).unwrap_err().contains(why), "{said}");
        }
        for schema in ["[]", "{", r#"{"type":"nonesuch"}"#, r##"{"items":{"$ref":"#"}}"##] {
            assert!(output_tool(schema).is_err(), "{schema}");
        }
    }
}
