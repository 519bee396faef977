//! The copy of a schema that providers get.
//!
//! A provider refuses a whole request over one schema that it dislikes. So the copy leaves out what
//! one of them is known to refuse, and says it in a description instead. It allows all that the
//! original allows; calls are checked against the original.

mod keys;
mod root;

use std::collections::BTreeMap;

use fermata_common::limits::clip;

use super::json::{Json, Object};

/// On every subschema.
const SOFTENINGS: [fn(&mut Object); 7] = [
    spell_out_booleans,
    drop_impossible_choices,
    give_arrays_items,
    describe_patterns,
    describe_large_counts,
    describe_empty_choices,
    declare_required,
];
/// The most that is said of one keyword that was taken out.
const NOTE_BYTES: usize = 2000;
/// llama.cpp's grammars repeat a rule fewer times than this.
const REPETITIONS: f64 = 2000.0;

pub(super) struct Softened {
    /// What was taken from the root, for the tool's description.
    pub notes: Vec<String>,
    /// The real name of each renamed property.
    pub real_keys: BTreeMap<String, String>,
}

/// `schema` is in the 2020-12 dialect.
pub(super) fn soften(schema: &mut Json) -> Softened {
    let real_keys = keys::rename(schema);
    let notes = root::flatten(schema);
    schema.edit(&mut |schema| SOFTENINGS.iter().for_each(|soften| soften(schema)));
    Softened { notes, real_keys }
}

/// Ollama and Gemini take only an object as a property's schema. Go and Rust servers write `true`.
fn spell_out_booleans(schema: &mut Object) {
    let Some(Json::Object(properties)) = schema.get_mut("properties") else { return };
    properties.retain(|_, property| *property != Json::Bool(false));
    for property in properties.values_mut().filter(|property| **property == Json::Bool(true)) {
        *property = Json::empty();
    }
}

/// Zod writes `{"not":{}}` for "undefined" in a union, which llama.cpp cannot convert.
fn drop_impossible_choices(schema: &mut Object) {
    let never = Json::with("not", Json::empty());
    if let Some(Json::Array(choices)) = schema.get_mut("anyOf")
        && choices.iter().any(|choice| *choice != never)
    {
        choices.retain(|choice| *choice != never);
    }
}

/// OpenAI and Gemini refuse an array without a schema in `items`, even if it is a tuple.
fn give_arrays_items(schema: &mut Object) {
    let is_array =
        schema.get("type").is_some_and(|kind| kind.one_or_many().contains(&"array".into()));
    if !is_array || matches!(schema.get("items"), Some(Json::Object(_))) {
        return;
    }
    if schema.insert("items".into(), Json::empty()) == Some(Json::Bool(false)) {
        let length = schema.get("prefixItems").map_or(0, |tuple| tuple.one_or_many().len());
        schema.entry("maxItems".into()).or_insert(Json::Number(length.to_string()));
    }
}

/// llama.cpp also refuses a `pattern` that is not anchored at both ends.
fn describe_patterns(schema: &mut Object) {
    if let Some(pattern) = schema.get("pattern").and_then(Json::as_str)
        && !(is_portable(pattern) && pattern.starts_with('^') && pattern.ends_with('$'))
    {
        let note = format!("Must match the regular expression {}", clip(pattern, NOTE_BYTES));
        schema.shift_remove("pattern");
        add_note(schema, &note);
    }
    if let Some(Json::Object(by_pattern)) = schema.get("patternProperties")
        && !by_pattern.keys().all(|pattern| is_portable(pattern))
    {
        // Without the patterns, these would apply to the keys that match them.
        for keyword in ["patternProperties", "additionalProperties", "unevaluatedProperties"] {
            describe(schema, keyword);
        }
    }
}

/// Whether Python's `re` and engines of the RE2 family both read the pattern. OpenAI uses both, and so
/// refuses `\p{L}`, named groups, lookaround, backreferences and a bare `[` in a class.
fn is_portable(pattern: &str) -> bool {
    let (mut chars, mut in_class) = (pattern.chars(), false);
    while let Some(c) = chars.next() {
        let rest = chars.as_str();
        let is_fine = match c {
            '\\' => chars.next().is_some_and(|escaped| match escaped {
                'd' | 's' | 'w' => {
                    !in_class || !rest[1..].starts_with('-') || rest[1..].starts_with("-]")
                }
                _ => escaped.is_ascii_punctuation() || "DSWnrt".contains(escaped),
            }),
            '[' => !std::mem::replace(&mut in_class, true) && !rest.starts_with("^]"),
            ']' => std::mem::take(&mut in_class),
            _ if in_class => true,
            '(' => !rest.starts_with('?') || rest.starts_with("?:"),
            // RE2 counts to 1,000.
            '{' => rest.split_once('}').is_some_and(|(count, _)| {
                let mut bounds = count.strip_suffix(',').unwrap_or(count).split(',');
                bounds.all(|bound| bound.parse::<u16>().is_ok_and(|bound| bound <= 1000))
            }),
            _ => true,
        };
        if !is_fine {
            return false;
        }
    }
    true
}

/// llama.cpp turns a length into that many repetitions, and refuses the grammar.
fn describe_large_counts(schema: &mut Object) {
    for keyword in ["minLength", "maxLength", "minItems", "maxItems"] {
        if let Some(Json::Number(count)) = schema.get(keyword)
            && count.parse().is_ok_and(|count: f64| count >= REPETITIONS)
        {
            describe(schema, keyword);
        }
    }
}

/// Gemini refuses an empty string in an `enum`.
fn describe_empty_choices(schema: &mut Object) {
    if schema.get("enum").is_some_and(|choices| choices.one_or_many().contains(&"".into())) {
        describe(schema, "enum");
    }
}

/// Gemini refuses a name in `required` that is missing from the `properties` beside it.
fn declare_required(schema: &mut Object) {
    let Some(required) = schema.get("required").cloned() else { return };
    let Some(Json::Object(properties)) = schema.get_mut("properties") else { return };
    let names = required.one_or_many().iter().filter_map(Json::as_str);
    for name in names.filter(|name| keys::is_accepted(name)) {
        properties.entry(name.into()).or_insert(Json::empty());
    }
}

/// Moves a keyword into the description.
fn describe(schema: &mut Object, keyword: &str) {
    if let Some(value) = schema.shift_remove(keyword) {
        add_note(schema, &note(keyword, &value));
    }
}

fn note(keyword: &str, value: &Json) -> String {
    format!("Must also fit {keyword}: {}", clip(&value.to_string(), NOTE_BYTES))
}

fn add_note(schema: &mut Object, note: &str) {
    let text = match schema.get("description").and_then(Json::as_str) {
        None | Some("") => note.to_owned(),
        Some(description) => format!("{description}\n{note}"),
    };
    schema.insert("description".into(), Json::String(text));
}
