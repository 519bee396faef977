//! Keeps text from users, models and tools from passing for the runner's own lines.

use std::fmt::Write;

/// The pieces of `text` with `>` before each line.
pub fn quoted(text: &str) -> impl Iterator<Item = &str> {
    let lines = text.lines().flat_map(|line| line.split(breaks_line));
    lines.flat_map(|line| [if line.is_empty() { ">" } else { "> " }, line, "\n"])
}

/// Whatever some reader takes for the end of a line.
fn breaks_line(c: char) -> bool {
    matches!(c, '\n'..='\r' | '\u{1c}'..='\u{1e}' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

/// The same JSON value with no line breaks.
pub fn one_line(json: &str) -> String {
    let mut line = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            // JSON has these only between tokens, and the others only inside strings.
            '\n' | '\r' => line.push(' '),
            _ if breaks_line(c) => {
                let _ = write!(line, "\\u{:04x}", u32::from(c));
            }
            _ => line.push(c),
        }
    }
    line
}
