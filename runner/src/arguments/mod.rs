//! Reads a tool call's arguments, and repairs the slips that models make.
//!
//! Repairs splice the text. Nothing passes through `serde_json::Value`, which rounds long numbers.

mod key;
mod schema;
mod strict;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, rc::Rc};

use fermata_common::limits;
use serde_json::Value;

pub use key::approval_key;
use schema::{Kinds, Schema, Siblings, Step};

/// The model's arguments as the text of a JSON object, or what to tell the model. Arguments that need
/// no repair come back byte for byte.
pub fn read(raw: &str, schema: Option<&Value>) -> Result<String, String> {
    repair(raw, schema).map_err(|why| format!("the arguments cannot be read: {why}"))
}

/// Refuses what [`read`] would refuse or repair. The error leaves it to the caller to name the field.
pub fn check_object(json: &str) -> Result<(), String> {
    check_size(json)?;
    strict::check(json, 0)?;
    require_object(json)
}

fn repair(raw: &str, schema: Option<&Value>) -> Result<String, String> {
    check_size(raw)?;
    let json = strict::peel(raw)?;
    let found = strict::check(&json, 0)?;
    require_object(&json)?;
    match schema {
        Some(schema) if found.may_hold_json => {
            unwrap_strings(&json, &mut Schema::new(schema), &mut Vec::new())
        }
        _ => Ok(json.into_owned()),
    }
}

fn check_size(json: &str) -> Result<(), String> {
    limits::check_size("the JSON", json.len(), limits::ARGUMENTS_BYTES).map_err(|over| over.message)
}

fn require_object(json: &str) -> Result<(), String> {
    match strict::opener(json) {
        Some('{') => Ok(()),
        _ => Err("expected a JSON object".to_owned()),
    }
}

/// Copies the checked value at `path`, with strings unwrapped where the schema has no use for one.
fn unwrap_strings(json: &str, schema: &mut Schema, path: &mut Vec<Step>) -> Result<String, String> {
    let children: Vec<(Step, &str)> = match strict::opener(json) {
        Some('{') => {
            let members = strict::members(json)?;
            let siblings = Rc::new(Siblings::new(&members));
            let step = |key| Step::Key(key, Rc::clone(&siblings));
            members.into_iter().map(|(key, value)| (step(key), value)).collect()
        }
        Some('[') => (0..).map(Step::Index).zip(strict::elements(json)?).collect(),
        Some('"') => return unwrap_string(json, schema, path).map(Cow::into_owned),
        _ => Vec::new(),
    };
    let mut repaired = String::with_capacity(json.len());
    let mut copied = 0;
    for (step, child) in children {
        let start = strict::offset_in(json, child);
        repaired.push_str(&json[copied..start]);
        path.push(step);
        repaired.push_str(&unwrap_strings(child, schema, path)?);
        path.pop();
        copied = start + child.len();
    }
    repaired.push_str(&json[copied..]);
    Ok(repaired)
}

fn unwrap_string<'a>(
    literal: &'a str,
    schema: &mut Schema,
    path: &mut Vec<Step>,
) -> Result<Cow<'a, str>, String> {
    let text = strict::unquote(literal)?;
    if !strict::may_hold_json(&text) {
        return Ok(literal.into());
    }
    let allowed = schema.allows_at(path);
    if allowed.includes(Kinds::STRING) {
        return Ok(literal.into());
    }
    let wanted = |json: &str| match strict::opener(json) {
        Some('{') => allowed.includes(Kinds::OBJECT),
        Some('[') => allowed.includes(Kinds::ARRAY),
        _ => false,
    };
    let within = |why| format!("in the string at {}: {why}", schema::pointer(path));
    match strict::peel(&text) {
        Ok(json) if wanted(&json) => {
            strict::check(&json, path.len()).map_err(within)?;
            unwrap_strings(json.trim(), schema, path).map(Cow::Owned)
        }
        Err(why) if wanted(&text) => Err(within(why)),
        // The schema check that follows will say what belongs here.
        _ => Ok(literal.into()),
    }
}
