//! Finds a call's arguments in its joined deltas.
//!
//! Gateways put placeholders before or after the arguments, or send them whole once more at the
//! end. Only the joined text is looked at, so it does not matter where the deltas were cut.

use serde_json::{Deserializer, value::RawValue};

use crate::agent::arguments::approval_key;

/// `joined` without placeholders and repeats. Two values that differ both stay, so that the call
/// is refused: neither is known to be the one that the model meant.
pub(super) fn unpadded(joined: &str) -> &str {
    let mut values = Deserializer::from_str(joined).into_iter::<&RawValue>();
    let (mut start, mut first, mut only_padding) = (0, None, joined);
    while let Some(value) = values.next() {
        match (value.map(RawValue::get), first) {
            (Ok(value), None) if is_placeholder(value) => {
                start = values.byte_offset();
                only_padding = if value.starts_with('{') { "{}" } else { only_padding };
            }
            (Ok(value), None) => first = Some(value),
            (Ok(value), Some(first)) if is_placeholder(value) || same(first, value) => {}
            _ if joined[start..].trim_start().starts_with('{') => return &joined[start..],
            _ => return joined,
        }
    }
    first.unwrap_or(only_padding)
}

/// Whether `json` says nothing about the arguments.
pub(super) fn is_placeholder(json: &str) -> bool {
    let inside = json.trim().strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    matches!(json.trim(), "" | "null" | "\"\"") || inside.is_some_and(|it| it.trim().is_empty())
}

/// Whether `joined` holds whole values and nothing else, the last of them an object.
pub(super) fn is_complete(joined: &str) -> bool {
    joined.trim_end().ends_with('}')
        && Deserializer::from_str(joined).into_iter::<&RawValue>().all(|value| value.is_ok())
}

/// A gateway that repeats the arguments may write them in another way.
pub(super) fn same(one: &str, other: &str) -> bool {
    one == other || approval_key("", one) == approval_key("", other)
}
