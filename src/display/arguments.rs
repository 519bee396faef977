//! Lays out a tool call's arguments. Only white space changes: parsing them into values would round
//! long numbers and drop repeated keys.

use serde_json::{Value, value::RawValue};

/// One member a line. Text that is not JSON comes back as it is.
pub fn pretty(json: &str) -> String {
    lay_out(json, |depth| format!("\n{}", "  ".repeat(depth)), "")
}

/// All on one line.
pub fn compact(json: &str) -> String {
    lay_out(json, |_| String::new(), " ")
}

/// Each string that has a line break, with its path.
pub fn long_texts(json: &str) -> Vec<(String, String)> {
    let mut pending = vec![(String::new(), serde_json::from_str(json).unwrap_or_default())];
    let mut found = Vec::new();
    while let Some((path, value)) = pending.pop() {
        match value {
            Value::String(text) if text.contains('\n') => {
                found.push((path.trim_start_matches('.').to_owned(), text))
            }
            Value::Array(items) => pending.extend(
                items.into_iter().enumerate().rev().map(|(at, it)| (format!("{path}[{at}]"), it)),
            ),
            Value::Object(members) => pending
                .extend(members.into_iter().rev().map(|(key, it)| (format!("{path}.{key}"), it))),
            _ => {}
        }
    }
    found
}

fn lay_out(json: &str, new_line: impl Fn(usize) -> String, after_comma: &str) -> String {
    if serde_json::from_str::<&RawValue>(json).is_err() {
        return json.to_owned();
    }
    let mut out = String::with_capacity(json.len());
    let (mut depth, mut in_string, mut after_backslash, mut just_opened) = (0, false, false, false);
    for c in json.chars() {
        if in_string {
            out.push(c);
            in_string = after_backslash || c != '"';
            after_backslash = !after_backslash && c == '\\';
            continue;
        }
        if c.is_ascii_whitespace() {
            continue;
        }
        let (opens, closes) = (matches!(c, '{' | '['), matches!(c, '}' | ']'));
        depth -= usize::from(closes);
        if just_opened != closes {
            out += &new_line(depth.min(fermata_common::limits::JSON_DEPTH));
        }
        depth += usize::from(opens);
        (just_opened, in_string) = (opens, c == '"');
        out.push(c);
        match c {
            ':' => out.push(' '),
            ',' => out += &(new_line(depth.min(fermata_common::limits::JSON_DEPTH)) + after_comma),
            _ => {}
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_digit_and_key_is_kept() {
        let json = r#"{"n":123456789012345678901234567890,"n":0.10,"e":1E400}"#;
        assert_eq!(
            compact(json),
            r#"{"n": 123456789012345678901234567890, "n": 0.10, "e": 1E400}"#
        );
    }

    #[test]
    fn members_are_indented_and_strings_are_left_alone() {
        let shown = pretty(r#"{ "a":[1,{}], "s":"x\\", "t":"{\", :"}"#);
        let lines = ["{", r#"  "a": ["#, "    1,", "    {}", "  ],", r#"  "s": "x\\","#];
        assert_eq!(shown, lines.join("\n") + "\n" + r#"  "t": "{\", :""# + "\n}");
    }

    #[test]
    fn broken_json_is_shown_as_it_came() {
        assert_eq!(pretty("}{ oops"), "}{ oops");
    }
}
