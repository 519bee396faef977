//! Tool names that every provider accepts.

use std::borrow::Cow;

const ALIAS_BYTES: usize = 64;
pub const NAME_BYTES: usize = 128;
const HASH_BYTES: usize = 12;

/// The name by which a model knows a tool. It depends on nothing but `name`, so a stored history
/// and today's tool list agree.
pub fn alias(name: &str) -> Cow<'_, str> {
    if is_valid(name) {
        return Cow::Borrowed(name);
    }
    if let Some((server, tool)) = name.split_once('.') {
        let joined = format!("{server}__{tool}");
        // If the first `__` marks the dot, no other dotted name can give the same alias.
        if is_valid(&joined) && joined.find("__") == Some(server.len()) {
            return Cow::Owned(joined);
        }
    }
    Cow::Owned(hashed(name))
}

/// What can be kept of the name, then a hash of all of it.
pub fn hashed(name: &str) -> String {
    let mut alias: String = (name.replacen('.', "__", 1).chars())
        .map(|c| if is_allowed(c) { c } else { '_' })
        .take(ALIAS_BYTES - HASH_BYTES - 1)
        .collect();
    alias.push('_');
    alias.push_str(&fermata_common::digest(name.as_bytes())[..HASH_BYTES]);
    alias
}

/// For the name of a tool, as people give it.
pub fn check_name(name: &str) -> Result<(), String> {
    if !(1..=NAME_BYTES).contains(&name.len()) || !name.chars().all(|c| is_allowed(c) || c == '.') {
        return Err(format!("a name is 1 to {NAME_BYTES} ASCII letters, digits, `_`, `-` or `.`"));
    }
    Ok(())
}

pub fn is_valid(name: &str) -> bool {
    (1..=ALIAS_BYTES).contains(&name.len()) && name.chars().all(is_allowed)
}

pub fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}
