//! Fuzzes the repair of arguments, and the schemas that guide it.

use super::repair::read_arguments;
use crate::agent::{
    arguments::{approval_key, check_object},
    tools::{IfUnknown, Runs, Tool},
};

/// The first line is a tool's schema, and the rest what a model wrote. What people would then approve
/// must be one plain JSON object.
pub fn arguments(input: &[u8]) {
    let input = String::from_utf8_lossy(input);
    let (schema, raw) = input.split_once('\n').unwrap_or(("", &input));
    let runs = Runs::AtClient { timeout: None };
    let tool = Tool::new("tool", "", schema, "", IfUnknown::Report, runs).ok();
    approval_key("tool", raw);
    if let Ok(repaired) = read_arguments(raw, tool.as_ref()) {
        assert_eq!(check_object(&repaired), Ok(()), "{repaired}");
        _ = tool.map(|tool| tool.check(&repaired));
    }
}
