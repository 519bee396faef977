//! Puts a schema's patterns into a form that the validator can compile at a bounded cost.
//!
//! An automaton matches in linear time, but holds a copy of a class for each repetition, so that
//! `\p{L}{1,63}` takes megabytes. The backtracking engine counts repetitions instead, and gives up
//! after a limited number of steps.

use std::collections::{HashMap, HashSet};

use fermata_common::limits::clip;
use serde_json::json;

use super::{PATTERNS, json::Json, validator};

/// The most that one compiled pattern may take.
pub(super) const LARGEST_BYTES: usize = 16 << 20;
/// Always matches, and only the backtracking engine can run it.
const BACKTRACK: &str = r"(?![^\s\S])";

/// The ways to compile a pattern, cheapest first: whether to backtrack, the size in bytes, and how
/// many of the [`PATTERNS`] it then counts for.
const FORMS: [(bool, usize, usize); 4] =
    [(false, 64 << 10, 1), (true, 256 << 10, 4), (false, 2 << 20, 16), (false, LARGEST_BYTES, 100)];

/// What a class counts for if it may be wide and ignores case. Each of its characters is then visited.
const FOLDED_CLASS: usize = 32;

#[derive(Default)]
pub(super) struct Patterns {
    /// What is compiled, by what was written.
    forms: HashMap<String, String>,
    /// How many small patterns they are worth.
    pub weight: usize,
}

impl Patterns {
    /// Replaces each pattern in the schema by its cheapest form.
    pub fn rewrite(root: &mut Json) -> Result<Self, String> {
        if Self::least_weight(root) > PATTERNS {
            return Err(too_many());
        }
        let (mut patterns, mut outcome) = (Self::default(), Ok(()));
        edit_each(root, |pattern| {
            if outcome.is_ok() {
                outcome = patterns.form_of(pattern).map(|form| *pattern = form);
            }
        });
        outcome.map(|()| patterns)
    }

    /// What the schema's patterns count for at the least, found without compiling any.
    pub fn least_weight(root: &mut Json) -> usize {
        let mut distinct = HashSet::new();
        edit_each(root, |pattern| _ = distinct.insert(pattern.clone()));
        distinct.iter().map(|pattern| 1 + classes_in(pattern)).sum()
    }

    /// The pattern as its author wrote it.
    pub fn written<'a>(&'a self, form: &'a str) -> &'a str {
        self.forms.iter().find(|(_, known)| *known == form).map_or(form, |(written, _)| written)
    }

    fn form_of(&mut self, written: &str) -> Result<String, String> {
        if let Some(form) = self.forms.get(written) {
            return Ok(form.clone());
        }
        let classes = classes_in(written);
        let pattern = respell(written);
        for (backtracks, bytes, weight) in FORMS {
            if self.weight + weight + classes > PATTERNS {
                return Err(too_many());
            }
            let form =
                if backtracks { format!("(?:{pattern}){BACKTRACK}") } else { pattern.clone() };
            if validator(&json!({ "pattern": form }), bytes).is_ok() {
                self.weight += weight + classes;
                self.forms.insert(written.to_owned(), form.clone());
                return Ok(form);
            }
        }
        let written = clip(written, 200);
        Err(format!("the schema is not valid: {written:?} is not a regex, or is too large"))
    }
}

fn edit_each(root: &mut Json, mut edit: impl FnMut(&mut String)) {
    root.edit(&mut |schema| {
        if let Some(Json::String(pattern)) = schema.get_mut("pattern") {
            edit(pattern);
        }
        if let Some(Json::Object(by_pattern)) = schema.get_mut("patternProperties") {
            for (mut pattern, property) in std::mem::take(by_pattern) {
                edit(&mut pattern);
                by_pattern.insert(pattern, property);
            }
        }
    });
}

/// What a pattern's classes count for. A Unicode class is a large table, whatever the engine.
fn classes_in(pattern: &str) -> usize {
    let tables = pattern.matches(r"\p").count() + pattern.matches(r"\P").count();
    let flags =
        |group: &str| group.chars().take_while(char::is_ascii_lowercase).any(|it| it == 'i');
    match pattern.split("(?").skip(1).any(flags) && may_have_wide_class(pattern) {
        true => (tables + pattern.matches('[').count()) * FOLDED_CLASS,
        false => tables,
    }
}

/// Whether a class may reach far beyond ASCII. An outermost `[^` is applied after case is folded.
fn may_have_wide_class(pattern: &str) -> bool {
    let (mut chars, mut depth, mut last) = (pattern.chars(), 0usize, ' ');
    while let Some(char) = chars.next() {
        match char {
            '\\' => match chars.next() {
                Some('p' | 'P') => return true,
                Some('S' | 'W' | 'D' | 'u' | 'U' | 'x') if depth > 0 => return true,
                _ => {}
            },
            '[' => depth += 1,
            // Right after the opening, it is a member.
            ']' if !matches!(last, '[' | '^') => depth = depth.saturating_sub(1),
            '^' if depth > 1 => return true,
            _ if depth > 0 && last == '-' && !char.is_ascii() => return true,
            _ => {}
        }
        last = char;
    }
    false
}

fn too_many() -> String {
    format!("the schema has more than {PATTERNS} patterns, where a large one counts for several")
}

/// Respells what Python and browsers accept, and strict ECMAScript does not.
fn respell(pattern: &str) -> String {
    let (mut out, mut rest, mut in_class) = (String::new(), pattern, false);
    while !rest.is_empty() {
        let (piece, after) = rest.split_at(piece_length(rest, in_class));
        match piece {
            // A dash beside a class is no range.
            r"\w" | r"\d" | r"\s" if in_class && after.starts_with('-') => {
                out.extend([piece, r"\"]);
            }
            "[" | "]" => {
                out.push_str(piece);
                in_class = piece == "[";
            }
            r"\<" | r"\>" => out.push_str(&piece[1..]),
            _ if in_class => out.push_str(piece),
            r"\A" => out.push('^'),
            r"\Z" | r"\z" => out.push('$'),
            "[^]" => out.push_str(r"[\s\S]"),
            "{" => out.push_str(r"\{"),
            "(?P<" => out.push_str("(?<"),
            _ if piece.starts_with("(?#") => {}
            _ if piece.starts_with("{,") => out.extend(["{0", &piece[1..]]),
            _ if piece.starts_with("(?P=") => out.extend([r"\k<", &piece[4..piece.len() - 1], ">"]),
            _ => out.push_str(piece),
        }
        rest = after;
    }
    out
}

/// The length of the escape, count, group opener or single character with which `rest` begins.
fn piece_length(rest: &str, in_class: bool) -> usize {
    let starts = |openers: &[&str]| openers.iter().any(|opener| rest.starts_with(opener));
    // A name or a count is short. The bound keeps a run of openers from being scanned again and again.
    let through = |closer| clip(rest, 256).find(closer).map(|at| at + 1);
    let chars = |count| rest.chars().take(count).map(char::len_utf8).sum();
    let is_count = |&end: &usize| {
        let inside = &rest[1..end - 1];
        inside.contains(|c: char| c.is_ascii_digit())
            && inside.chars().all(|c| c.is_ascii_digit() || c == ',')
    };
    let length = match () {
        () if starts(&[r"\p{", r"\P{", r"\u{", r"\x{"]) => through('}'),
        () if starts(&[r"\"]) => Some(chars(2)),
        () if in_class => None,
        () if starts(&["{"]) => through('}').filter(is_count),
        () if starts(&["(?#", "(?P="]) => through(')'),
        () => ["(?P<", "[^]"].iter().find(|piece| rest.starts_with(**piece)).map(|p| p.len()),
    };
    length.unwrap_or_else(|| chars(1))
}
