//! Tells whether a call that a model made again is the call that was approved.

use serde_json::Value;

use super::strict;

/// Equal for two calls of one tool whose arguments differ only in key order, spacing, escapes, stray
/// closers, or an object or array passed as a string. Numbers must match digit for digit.
pub fn approval_key(tool: &str, arguments: &str) -> String {
    // The mark keeps unreadable arguments apart from all readable ones.
    let arguments = canonical_container(arguments, 0).unwrap_or_else(|| format!("?{arguments}"));
    format!("{}{arguments}", Value::from(tool))
}

fn canonical_container(text: &str, depth: usize) -> Option<String> {
    let json = strict::peel(text).ok()?;
    if !matches!(strict::opener(&json), Some('{' | '[')) {
        return None;
    }
    strict::check(&json, depth).ok()?;
    canonical(&json, depth, true).ok()
}

/// Equal for checked JSON that differs only in key order, spacing and escapes. A string stays a
/// string, since a file's new content may differ in nothing but its layout.
pub fn exact_key(json: &str) -> Result<String, String> {
    canonical(json, 0, false)
}

fn canonical(json: &str, depth: usize, opens_strings: bool) -> Result<String, String> {
    Ok(match strict::opener(json) {
        Some('{') => {
            let mut members = strict::members(json)?;
            members.sort_unstable();
            let members = members.into_iter().map(|(key, value)| {
                canonical(value, depth + 1, opens_strings)
                    .map(|value| format!("{}:{value}", Value::from(key)))
            });
            format!("{{{}}}", members.collect::<Result<Vec<_>, _>>()?.join(","))
        }
        Some('[') => {
            let elements = strict::elements(json)?;
            let elements =
                elements.into_iter().map(|element| canonical(element, depth + 1, opens_strings));
            format!("[{}]", elements.collect::<Result<Vec<_>, _>>()?.join(","))
        }
        Some('"') => {
            let text = strict::unquote(json)?;
            let held = (opens_strings && strict::may_hold_json(&text))
                .then(|| canonical_container(&text, depth));
            held.flatten().unwrap_or_else(|| Value::from(text).to_string())
        }
        _ => json.to_owned(),
    })
}
