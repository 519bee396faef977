//! The parser's and serde's complaints, in words for the person who wrote the file.

use crate::limits;

/// Why `line` is not TOML.
pub(super) fn syntax(complaint: &str, line: &str) -> String {
    let invisible = |c: &char| {
        (c.is_whitespace() && !c.is_ascii()) || matches!(c, '\u{200B}'..='\u{200F}' | '\u{FEFF}')
    };
    let hint = if line.contains(['“', '”', '„', '‘', '’']) {
        "this line has curly (smart) quotes, and TOML needs straight ones: \" or '".into()
    } else if let Some(c) = line.chars().find(invisible) {
        format!(
            "this line has a non-breaking or invisible space (U+{:04X}); use a plain one",
            u32::from(c)
        )
    } else if line.starts_with("{\\rtf") {
        "the file is rich text (RTF); save it as plain text".into()
    } else if line.contains('\\') && ["escape", "unicode"].iter().any(|w| complaint.contains(w)) {
        "a backslash in double quotes starts an escape, so put a Windows path or a regular \
         expression in single quotes"
            .into()
    } else if ["//", ";"].iter().any(|start| line.trim_start().starts_with(start)) {
        "a comment starts with #".into()
    } else if line.starts_with("```") {
        "remove this line, which was copied with the example".into()
    } else if complaint.contains("key") && line.split('=').next().is_some_and(|k| !k.is_ascii()) {
        "put a name with accents in double quotes".into()
    } else {
        return format!("not valid TOML: {complaint}");
    };
    format!("not valid TOML: {complaint}; {hint}")
}

/// The key that a line sets, if it plainly sets one.
pub(super) fn key_of(line: &str) -> Option<String> {
    let key = line.split_once('=')?.0.trim();
    key.split('.').all(is_bare_key).then(|| key.to_owned())
}

pub(super) fn is_bare_key(key: &str) -> bool {
    !key.is_empty() && key.chars().all(is_word_char)
}

/// Why valid TOML does not fit. Serde quotes the offending value; this leaves it out.
pub(super) fn mismatch(complaint: &str) -> String {
    let (found, expected) = complaint.rsplit_once(", expected ").unwrap_or((complaint, ""));
    let kind = |found: &str| plain(found.split(['"', '`']).next().unwrap_or_default().trim());
    if let Some(key) = found.strip_prefix("unknown field `") {
        match nearest(key.trim_end_matches('`'), expected.split('`').skip(1).step_by(2)) {
            Some(meant) => format!("unknown key; did you mean `{meant}`?"),
            None if key.starts_with(|c: char| c.is_ascii_digit()) => {
                "unknown key; put a name that holds a dot in double quotes".into()
            }
            None if expected.is_empty() => "unknown key".into(),
            None => format!("unknown key; expected {expected}"),
        }
    } else if let Some(key) = found.strip_prefix("missing field ") {
        format!("the key {key} is missing")
    } else if found.starts_with("unknown variant ") {
        format!("unknown value; expected {expected}")
    } else if let Some(found) = found.strip_prefix("invalid type: ") {
        format!("expected {}, found {}", plain(expected), kind(found))
    } else if found.starts_with("invalid value: ") {
        format!("invalid value; expected {}", plain(expected))
    } else {
        complaint.to_owned()
    }
}

/// TOML's words for Rust's types.
fn plain(kind: &str) -> String {
    match kind {
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number, not negative and in range",
        "i32" | "i64" | "integer" => "a whole number",
        "f32" | "f64" => "a number",
        "floating point" => "a number with a fraction",
        "string" => "a string",
        "boolean" | "a boolean" => "true or false",
        "sequence" | "a sequence" => "an array",
        "map" | "a map" => "a table",
        _ if kind.starts_with("struct ") => "a table",
        _ => kind,
    }
    .into()
}

/// The known key that `typed` is a slip or two away from.
pub fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = limits::clip(typed, 64).to_ascii_lowercase();
    let scored = known.map(|key| (strsim::levenshtein(&typed, key), key));
    scored.min().filter(|&(distance, key)| distance <= 2 && distance * 2 < key.len()).map(|s| s.1)
}

/// `message` on one bounded line, without any word of `file` that looks like a secret.
pub(super) fn printable(message: &str, file: &str) -> String {
    let mut shown = String::new();
    let message = limits::clip(message, limits::ERROR_MESSAGE_BYTES);
    for piece in message.split_inclusive(|c| !is_word_char(c)) {
        let word = piece.trim_end_matches(|c| !is_word_char(c));
        shown += if looks_secret(word) && file.contains(word) { "[hidden]" } else { word };
        for c in piece[word.len()..].chars() {
            match c {
                '\n' | '\t' => shown.push(' '),
                _ if c.is_control() => shown.extend(c.escape_default()),
                _ => shown.push(c),
            }
        }
    }
    shown
}

/// Names are made of short words, or of long ones without digits. Keys and tokens are not.
fn looks_secret(word: &str) -> bool {
    let random = |run: &str| {
        run.len() >= 24 || (run.len() >= 16 && run.bytes().any(|byte| byte.is_ascii_digit()))
    };
    word.starts_with("sk-") || word.split(['-', '_']).any(random)
}

fn is_word_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '-' || c == '_'
}
