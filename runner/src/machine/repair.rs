//! Repairs a call as the model wrote it, before any rule or approver sees it.

use fermata_common::limits;
use fermata_proto as pb;

use crate::{
    arguments,
    history::READ_RESULT,
    tools::{Tool, Toolset},
};

/// What is kept of arguments as the model wrote them, beside their repaired form.
pub(super) const RAW_ARGUMENTS_BYTES: usize = 4096;

/// Gives the call its tool's real name, and either readable arguments or a problem.
pub(super) fn prepare(call: &mut pb::ToolCall, tools: &Toolset, maybe_cut: bool) {
    let tool = tools.resolve(&call.tool);
    let raw = std::mem::take(&mut call.raw_arguments);
    call.tool = tool.map_or_else(
        || limits::clip(&call.tool, limits::ID_BYTES).to_owned(),
        |tool| tool.name.clone(),
    );
    let read = match arguments::read(&raw, tool.map(Tool::schema)) {
        // Arguments that had not begun yet look just like none at all.
        Ok(_) if maybe_cut && matches!(raw.trim(), "" | "{}") => Err(String::new()),
        read => read,
    };
    call.problem = match &read {
        _ if tool.is_none() && call.tool != READ_RESULT => {
            format!("there is no tool {:?}. Use one of the tools that you were offered.", call.tool)
        }
        Err(_) if maybe_cut => {
            "its arguments were cut off by the output token limit or a content filter. Make a shorter call.".to_owned()
        }
        Err(problem) => problem.clone(),
        Ok(_) => String::new(),
    };
    call.arguments_json = read.unwrap_or_else(|_| "{}".to_owned());
    if call.arguments_json != raw {
        call.raw_arguments = limits::clip(&raw, RAW_ARGUMENTS_BYTES).to_owned();
    }
}
