//! Numbers, booleans and null that a model put in quotes.

use serde_json::Number;

use super::kinds::Kinds;

/// The JSON that `text` spells, and its kind. A number must be written as JSON writes it: `007` and
/// `1,000` have more than one reading.
pub fn read(text: &str) -> Option<(&str, Kinds)> {
    Some(match text {
        // Models whose calls are XML or Python write Python's words.
        "true" | "True" => ("true", Kinds::BOOLEAN),
        "false" | "False" => ("false", Kinds::BOOLEAN),
        "null" | "None" => ("null", Kinds::NULL),
        _ if text.trim() != text || text.parse::<Number>().is_err() => return None,
        _ if text.contains(['.', 'e', 'E']) => (text, Kinds::FRACTION),
        _ => (text, Kinds::INTEGER),
    })
}
