//! A tool's JSON Schema, and the check of arguments against it.

mod cost;

use fermata_common::limits::{self, clip};
use jsonschema::{PatternOptions, ValidationError, Validator, error::ValidationErrorKind};
use serde_json::{Value, value::RawValue};

use self::cost::Cost;
pub(super) use self::cost::PATTERNS;

const SCHEMA_BYTES: usize = 256 * 1024;
const ANY_OBJECT: &str = r#"{"type":"object","properties":{}}"#;
/// A schema up to this deep, without references, compiles on any thread's stack.
const SHALLOW: usize = 12;
const LARGE_STACK_BYTES: usize = 64 * 1024 * 1024;
const FAULTS_SHOWN: usize = 8;
const FAULT_BYTES: usize = 400;
/// A longer value is not quoted, so that it cannot crowd out what is wrong with it.
const QUOTED_VALUE_BYTES: usize = 80;

pub(super) struct Schema {
    value: Value,
    validator: Validator,
    cost: Cost,
}

impl Schema {
    /// Also gives the text for the model, with its properties in the author's order.
    pub fn compile(json: &str) -> Result<(Self, Box<RawValue>), String> {
        let json = match json.trim() {
            "" => ANY_OBJECT,
            json => json,
        };
        if json.len() > SCHEMA_BYTES {
            return Err(format!("the schema is {} bytes; the limit is {SCHEMA_BYTES}", json.len()));
        }
        let not_json = |error| format!("the schema is not JSON: {error}");
        let value: Value = serde_json::from_str(json).map_err(not_json)?;
        let Some(keywords) = value.as_object() else {
            return Err("the schema must be a JSON object".into());
        };
        match keywords.get("type") {
            Some(kind) if kind == "object" => {}
            Some(_) => return Err(r#"the schema's type must be "object""#.into()),
            // Providers refuse a schema that does not say so.
            None if keywords.is_empty() => return Self::compile(ANY_OBJECT),
            None => return Self::compile(&format!(r#"{{"type":"object",{}"#, &json[1..])),
        }
        // OpenAI refuses an object schema without this key.
        if !keywords.contains_key("properties") {
            return Self::compile(&format!(r#"{},"properties":{{}}}}"#, &json[..json.len() - 1]));
        }
        let depth = depth(&value);
        if depth > limits::JSON_DEPTH {
            return Err(format!(
                "the schema is {depth} levels deep; the limit is {}",
                limits::JSON_DEPTH
            ));
        }
        let cost = Cost::of(&value)?;
        let validator = if cost.has_references || depth > SHALLOW {
            on_large_stack(|| validator(&value))?
        } else {
            validator(&value)?
        };
        let text = RawValue::from_string(json.to_owned()).map_err(not_json)?;
        Ok((Self { value, validator, cost }, text))
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    pub fn patterns(&self) -> usize {
        self.cost.patterns
    }

    pub fn check(&self, arguments_json: &str) -> Result<(), String> {
        let arguments: Value = serde_json::from_str(arguments_json)
            .map_err(|error| format!("the arguments are not valid JSON: {error}"))?;
        if !arguments.is_object() {
            return Err("the arguments must be a JSON object".into());
        }
        let steps = self.cost.steps(&arguments).ok_or(
            "the arguments are too large or too deeply nested to check against the tool's schema",
        )?;
        let Err(first) = self.validator.validate(&arguments) else { return Ok(()) };
        // The validator gathers every fault before it yields one.
        let faults: Vec<String> = if steps < 10_000 {
            self.validator
                .iter_errors(&arguments)
                .take(FAULTS_SHOWN)
                .map(|e| describe(&e))
                .collect()
        } else {
            vec![describe(&first)]
        };
        let message = format!("the arguments do not fit the tool's schema: {}", faults.join("; "));
        Err(clip(&message, limits::ERROR_MESSAGE_BYTES).to_owned())
    }
}

fn validator(schema: &Value) -> Result<Validator, String> {
    let patterns = PatternOptions::fancy_regex().backtrack_limit(100_000).size_limit(1 << 21);
    jsonschema::options()
        .offline()
        .should_validate_formats(false)
        .with_pattern_options(patterns)
        .build(schema)
        .map_err(|error| format!("the schema is not valid: {}", describe(&error)))
}

/// The compiler recurses through every level, and through several references in a row.
fn on_large_stack<T: Send>(
    compile: impl FnOnce() -> Result<T, String> + Send,
) -> Result<T, String> {
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size(LARGE_STACK_BYTES).spawn_scoped(scope, compile);
        let thread = thread.map_err(|error| format!("could not compile the schema: {error}"))?;
        thread.join().map_err(|_| "could not compile the schema")?
    })
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn describe(error: &ValidationError<'_>) -> String {
    let mut fault = if error.instance().to_string().len() > QUOTED_VALUE_BYTES {
        error.masked_with("the value").to_string()
    } else {
        error.to_string()
    };
    match error.kind() {
        // The library names only the first few choices.
        ValidationErrorKind::Enum { options } => {
            fault = format!("the value must be one of {options}")
        }
        ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } => {
            let firsts = context.iter().filter_map(|faults| faults.first()).take(3);
            let firsts: Vec<String> = firsts.map(|first| first.masked().to_string()).collect();
            fault = format!("it fits none of the alternatives ({})", firsts.join(", or "));
        }
        _ => {}
    }
    match error.instance_path().as_str() {
        "" => clip(&fault, FAULT_BYTES).to_owned(),
        path => format!("at {}: {}", clip(path, FAULT_BYTES / 2), clip(&fault, FAULT_BYTES)),
    }
}
