//! New Claude models take a thinking block back only after the very prompt that it answered.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{Api, Request};

#[derive(Default)]
pub struct Bindings {
    /// Whether every model binds its thinking, whatever its name.
    pub always: bool,
    answered: HashSet<String>,
}

impl Bindings {
    /// Refuses a request with a stale block, and remembers any other.
    pub fn check(&mut self, request: &Request) -> Result<(), String> {
        let is_claude = request.body["model"].as_str().is_some_and(|it| it.starts_with("claude-"));
        let Some(messages) = request.body["messages"].as_array() else { return Ok(()) };
        if request.api != Api::Anthropic || !(is_claude || self.always) {
            return Ok(());
        }
        let prefix = |count: usize| {
            let prefix = json!([request.body["system"], request.body["tools"], messages[..count]]);
            prefix.to_string().replace(r#""cache_control":{"type":"ephemeral"},"#, "")
        };
        let thinks =
            |block: &Value| block["type"].as_str().is_some_and(|it| it.ends_with("thinking"));
        for (place, message) in messages.iter().enumerate() {
            if message["content"].as_array().is_some_and(|blocks| blocks.iter().any(thinks))
                && !self.answered.contains(&prefix(place))
            {
                return Err(format!(
                    "messages.{place}.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation."
                ));
            }
        }
        self.answered.insert(prefix(messages.len()));
        Ok(())
    }
}
