//! A rule's `summary`: a sentence with values from the call, as in "Refund {args.amount} EUR".

use std::collections::BTreeMap;

use fermata_common::{
    limits::{SUMMARY_BYTES, clip},
    toml_file::nearest,
};
use serde_json::{Value, value::RawValue};

use super::declared::{Declared, Member};

const TEMPLATE_BYTES: usize = 512;
/// A value comes from a model, and must not push the rule's own words out of sight.
const VALUE_BYTES: usize = 120;

pub(super) struct Summary(Vec<Piece>);

enum Piece {
    Text(String),
    /// `args`, `context` or `tool`, and then keys and indexes.
    Value(Vec<String>),
}

impl Summary {
    pub fn parse(template: &str) -> Result<Self, String> {
        if template.trim().is_empty() || template.len() > TEMPLATE_BYTES {
            return Err(format!("write one sentence, of at most {TEMPLATE_BYTES} bytes"));
        }
        let (mut pieces, mut rest) = (Vec::new(), template);
        while let Some(at) = rest.find(['{', '}']) {
            let (text, brace, after) = (&rest[..at], &rest[at..=at], &rest[at + 1..]);
            if let Some(after) = after.strip_prefix(brace) {
                pieces.push(Piece::Text(format!("{text}{brace}")));
                rest = after;
                continue;
            }
            let Some((path, after)) = after.split_once('}').filter(|_| brace == "{") else {
                return Err(format!("a `{brace}` has no partner; write it twice to show it"));
            };
            pieces.extend([Piece::Text(text.to_owned()), Piece::Value(read_path(path)?)]);
            rest = after;
        }
        pieces.push(Piece::Text(rest.to_owned()));
        Ok(Self(pieces))
    }

    pub fn fill(&self, tool: &str, arguments_json: &str, context_json: &str) -> String {
        let value = |path: &[String]| match path[0].as_str() {
            "tool" => Some(tool.to_owned()),
            "args" => value_at(arguments_json, &path[1..]),
            _ => value_at(context_json, &path[1..]),
        };
        let pieces = self.0.iter().map(|piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Value(path) => {
                value(path).map_or("(not given)".to_owned(), |it| shortened(&it, VALUE_BYTES))
            }
        });
        let sentence: String = pieces.collect();
        shortened(&sentence.split_ascii_whitespace().collect::<Vec<_>>().join(" "), SUMMARY_BYTES)
    }

    /// Names the arguments that none of the tools' schemas has.
    pub fn warnings(&self, schemas: &[&Value]) -> Vec<String> {
        let warning = |piece: &Piece| {
            let Piece::Value(path) = piece else { return None };
            let key = path.get(1).filter(|_| path[0] == "args")?;
            let arguments = Declared::arguments(schemas)?;
            let meant = nearest(key, arguments.keys()).map(|it| format!("; did you mean `{it}`?"));
            matches!(arguments.member(key), Member::Undeclared).then(|| {
                let meant = meant.unwrap_or_default();
                format!("the summary's `args.{key}` is not in the tool's schema{meant}")
            })
        };
        self.0.iter().filter_map(warning).collect()
    }
}

fn read_path(path: &str) -> Result<Vec<String>, String> {
    let steps = path.trim().replace('[', ".").replace(']', "");
    let steps: Vec<String> = steps.split('.').map(str::to_owned).collect();
    let is_key = |step: &String| {
        !step.is_empty() && step.chars().all(|c| c.is_alphanumeric() || "_-$@".contains(c))
    };
    match steps[0].as_str() {
        "tool" if steps.len() == 1 => Ok(steps),
        "args" | "context" if steps.iter().all(is_key) => Ok(steps),
        _ => Err(format!(
            "`{{{path}}}` names no value; write one like {{args.amount}}, {{args.files[0].path}}, {{context.user}} or {{tool}}"
        )),
    }
}

/// A string without its quotes, and anything else as it is written.
fn value_at(json: &str, path: &[String]) -> Option<String> {
    let found = path.iter().try_fold(json, |json, step| {
        let inner = if json.trim_start().starts_with('[') {
            *serde_json::from_str::<Vec<&RawValue>>(json).ok()?.get(step.parse::<usize>().ok()?)?
        } else {
            serde_json::from_str::<BTreeMap<String, &RawValue>>(json).ok()?.remove(step)?
        };
        Some(inner.get())
    })?;
    Some(serde_json::from_str(found).unwrap_or_else(|_| found.to_owned()))
}

fn shortened(text: &str, bytes: usize) -> String {
    if text.len() <= bytes { text.to_owned() } else { format!("{}…", clip(text, bytes - 3)) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(template: &str, arguments_json: &str) -> String {
        Summary::parse(template).unwrap().fill("pay", arguments_json, r#"{"user":"Zoë"}"#)
    }

    #[test]
    fn values_keep_their_digits_and_are_never_read_as_a_template() {
        let arguments = r#"{"n":90071992547409930001,"x":0.10,"to":[{"id":"{tool}\n\tb"}]}"#;
        assert_eq!(
            filled("{tool} {args.n}, { args.x } to {args.to[0].id} for {context.user}", arguments),
            "pay 90071992547409930001, 0.10 to {tool} b for Zoë"
        );
        assert_eq!(
            filled("{{a}} {args.gone} {args.to[7]}", arguments),
            "{a} (not given) (not given)"
        );
    }

    #[test]
    fn a_long_value_leaves_room_for_the_rest() {
        let shown = filled("Mail {args.to} at once", &format!(r#"{{"to":"{}"}}"#, "é".repeat(900)));
        assert!(shown.ends_with("é… at once") && shown.len() < 140, "{shown}");
    }

    #[test]
    fn a_mistake_is_refused() {
        for template in
            ["", "{args.a", "a}", "{}", "{amount}", "{args.}", "{args.a * 2}", "{tool.a}"]
        {
            assert!(Summary::parse(template).is_err(), "{template}");
        }
    }
}
