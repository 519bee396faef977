//! Reads a tool call's arguments, and repairs the slips that models make.
//!
//! Repairs splice the text. Nothing passes through `serde_json::Value`, which rounds long numbers.

mod key;
mod kinds;
mod repair;
mod scalar;
mod schema;
mod strict;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use fermata_common::limits;
use serde_json::Value;

pub use key::{approval_key, exact_key};
use repair::Repair;
pub use strict::{elements, members};

/// The model's arguments as the text of a JSON object, or what to tell the model. Arguments that need
/// no repair come back byte for byte.
pub fn read(raw: &str, schema: Option<&Value>) -> Result<String, String> {
    repair(raw, schema).map_err(unreadable)
}

/// Gives properties that the model knows by another name their real one. `json` is from [`read`].
pub fn restore_keys(
    json: String,
    schema: &Value,
    real_keys: &BTreeMap<String, String>,
) -> Result<String, String> {
    if real_keys.is_empty() {
        return Ok(json);
    }
    let json = Repair::new(schema).with_real_keys(real_keys).apply(&json).map_err(unreadable)?;
    check_size(&json).map_err(unreadable)?;
    Ok(json)
}

/// Unquotes numbers and booleans where the schema allows no string, and leaves out properties that
/// are null where it allows no null. `None` if there are none. `json` is from [`read`].
pub fn coerce(json: &str, schema: &Value) -> Option<String> {
    Repair::new(schema).with_scalars().apply(json).ok().filter(|coerced| coerced != json)
}

fn unreadable(why: String) -> String {
    format!("the arguments cannot be read: {why}")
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
        Some(schema) if found.may_hold_json => Repair::new(schema).apply(&json),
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
