//! A tool's JSON Schema, and the check of arguments against it.

mod cost;
mod dialects;
mod json;
mod patterns;
mod references;
mod soften;

use std::collections::BTreeMap;

use fermata_common::limits::{self, clip};
use jsonschema::{PatternOptions, ValidationError, Validator, error::ValidationErrorKind};
use serde_json::{Value, value::RawValue};

pub(super) use self::cost::PATTERNS;
use self::{cost::Cost, json::Json, patterns::Patterns};

const SCHEMA_BYTES: usize = 256 * 1024;
const ANY_OBJECT: &str = r#"{"type":"object","properties":{}}"#;
/// A schema up to this deep, without references, compiles on any thread's stack.
const SHALLOW: usize = 12;
const LARGE_STACK_BYTES: usize = 64 * 1024 * 1024;
const MISFIT: &str = "the arguments do not fit the tool's schema: ";
const FAULTS_SHOWN: usize = 8;
const FAULT_BYTES: usize = 400;
/// A longer value is not quoted, so that it cannot crowd out what is wrong with it.
const QUOTED_VALUE_BYTES: usize = 80;

pub(super) struct Schema {
    /// In the 2020-12 dialect.
    value: Value,
    validator: Validator,
    cost: Cost,
    patterns: Patterns,
    real_keys: BTreeMap<String, String>,
}

/// What a model is given in place of the schema.
pub(super) struct Offer {
    /// With its properties in the author's order, and byte for byte if it needed no change.
    pub parameters: Box<RawValue>,
    /// Lines for the tool's description.
    pub notes: Vec<String>,
    /// What an MCP client is given.
    pub listed: String,
}

impl Schema {
    pub fn compile(json: &str) -> Result<(Self, Offer), String> {
        let json = match json.trim() {
            "" => ANY_OBJECT,
            json => json,
        };
        let written = read(json)?;
        let mut schema = written.clone();
        dialects::upgrade(&mut schema)?;

        let mut checked = schema.clone();
        let patterns = Patterns::rewrite(&mut checked)?;
        let checked = parse(&checked.to_string())?;
        let cost = Cost::of(&checked)?;
        let compile = || validator(&checked, patterns::LARGEST_BYTES);
        let validator = if cost.has_references || depth(&checked) > SHALLOW {
            on_large_stack(compile)?
        } else {
            compile()?
        };
        let value = parse(&schema.to_string())?;

        let soften::Softened { notes, real_keys } = soften::soften(&mut schema);
        let offered = if schema == written { json.to_owned() } else { schema.to_string() };
        let parameters = RawValue::from_string(offered).map_err(|error| error.to_string())?;
        let offer = Offer { parameters, notes, listed: for_mcp(written) };
        Ok((Self { value, validator, cost, patterns, real_keys }, offer))
    }

    /// At most what [`Self::patterns`] would give, and far cheaper. Zero if it cannot be read.
    pub fn least_patterns(json: &str) -> usize {
        read(json).map_or(0, |mut schema| Patterns::least_weight(&mut schema))
    }

    pub fn value(&self) -> &Value {
        &self.value
    }

    /// How many of the [`PATTERNS`] it uses up.
    pub fn patterns(&self) -> usize {
        self.cost.patterns.max(self.patterns.weight)
    }

    pub fn real_keys(&self) -> &BTreeMap<String, String> {
        &self.real_keys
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
                .map(|e| describe(&e, &self.patterns))
                .collect()
        } else {
            vec![describe(&first, &self.patterns)]
        };
        let message = format!("{MISFIT}{}", faults.join("; "));
        Err(clip(&message, limits::ERROR_MESSAGE_BYTES).to_owned())
    }
}

/// An error of `Schema::check`, for a value that is not a call's arguments.
pub fn bare_faults(error: String) -> String {
    error.replace(MISFIT, "")
}

/// Clients refuse a whole list if one schema does not say that it is an object's. Which arguments the
/// tool's own server wants in headers is no concern of theirs.
fn for_mcp(mut schema: Json) -> String {
    fn drop_headers(schema: &mut Json) {
        let Some(keywords) = schema.as_object_mut() else { return };
        keywords.shift_remove("x-mcp-header");
        let properties = keywords.get_mut("properties").and_then(Json::as_object_mut);
        properties.into_iter().flat_map(|all| all.values_mut()).for_each(drop_headers);
    }
    drop_headers(&mut schema);
    if let Some(keywords) = schema.as_object_mut() {
        keywords.insert("type".to_owned(), Json::String("object".to_owned()));
    }
    schema.to_string()
}

fn read(json: &str) -> Result<Json, String> {
    if json.len() > SCHEMA_BYTES {
        return Err(format!("the schema is {} bytes; the limit is {SCHEMA_BYTES}", json.len()));
    }
    let value = parse(json)?;
    if !value.is_object() {
        return Err("the schema must be a JSON object".into());
    }
    let (depth, limit) = (depth(&value), limits::JSON_DEPTH);
    if depth > limit {
        return Err(format!("the schema is {depth} levels deep; the limit is {limit}"));
    }
    Json::parse(json)
}

fn parse(json: &str) -> Result<Value, String> {
    serde_json::from_str(json).map_err(|error| format!("the schema is not JSON: {error}"))
}

fn validator(schema: &Value, pattern_bytes: usize) -> Result<Validator, String> {
    let patterns = PatternOptions::fancy_regex().backtrack_limit(100_000).size_limit(pattern_bytes);
    jsonschema::options()
        .offline()
        .should_validate_formats(false)
        .with_pattern_options(patterns)
        .build(schema)
        .map_err(|error| {
            format!("the schema is not valid: {}", describe(&error, &Patterns::default()))
        })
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

fn describe(error: &ValidationError<'_>, patterns: &Patterns) -> String {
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
        ValidationErrorKind::Pattern { pattern } => {
            fault = fault.replace(pattern, patterns.written(pattern))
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
