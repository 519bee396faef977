//! Repairs a call as the model wrote it, before any rule or approver sees it.

use std::sync::LazyLock;

use fermata_common::limits;
use fermata_proto as pb;

use crate::agent::{
    arguments,
    history::read_result_spec,
    prompt::READ_RESULT,
    tools::{IfUnknown, Runs, Tool, Toolset},
};

/// What is kept of arguments as the model wrote them, beside their repaired form.
pub(super) const RAW_ARGUMENTS_BYTES: usize = 4096;

/// Put before a tool's name by models that were trained with the tools in a namespace: `functions`
/// for gpt-oss, GPT and Kimi, and `default_api` for Gemini.
const NAMESPACES: [&str; 3] = ["functions", "function", "default_api"];

/// Only its name and schema are used.
static BUILT_IN: LazyLock<Tool> = LazyLock::new(|| {
    let (spec, runs) = (read_result_spec(), Runs::AtClient { timeout: None });
    Tool::new(READ_RESULT, "", spec.parameters.get(), "", IfUnknown::Report, runs)
        .expect("the built-in tool's schema is valid")
});

/// Gives the call its tool's real name, and either readable arguments or a problem.
pub(super) fn prepare(call: &mut pb::ToolCall, tools: &Toolset, maybe_cut: bool) {
    let tool = name_tool(call, tools);
    let raw = std::mem::take(&mut call.raw_arguments);
    let read = match read_arguments(&raw, tool) {
        // Arguments that had not begun yet look just like none at all.
        Ok(_) if maybe_cut && matches!(raw.trim(), "" | "{}") => Err(String::new()),
        read => read,
    };
    call.problem = match &read {
        _ if tool.is_none() => {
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

/// Finds the one tool that the model can have meant, and gives the call its name.
fn name_tool<'a>(call: &mut pb::ToolCall, tools: &'a Toolset) -> Option<&'a Tool> {
    let find =
        |name: &str| tools.resolve(name).or_else(|| (name == READ_RESULT).then(|| &*BUILT_IN));
    let said = std::mem::take(&mut call.tool);
    if let Some(tool) = find(&said) {
        call.tool.clone_from(&tool.name);
        return Some(tool);
    }
    let readings = readings(&said);
    let mut meant: Vec<&Tool> = readings.iter().filter_map(|name| find(name)).collect();
    meant.dedup_by_key(|tool| &tool.name);
    let (tool, name) = match meant[..] {
        [tool] => (Some(tool), tool.name.as_str()),
        // Later prompts can show the bare name as it is. The whole would need an alias.
        [] => (None, readings.last().copied().unwrap_or(&said)),
        _ => (None, said.as_str()),
    };
    call.tool = if tool.is_some() { name } else { limits::clip(name, limits::ID_BYTES) }.to_owned();
    if name != said {
        call.raw_tool = limits::clip(&said, limits::ID_BYTES).to_owned();
    }
    tool
}

/// The names that `said` may hold, once what leaked from the model's chat format is taken off.
fn readings(said: &str) -> Vec<&str> {
    // gpt-oss addresses a call as `to=functions.NAME<|channel|>commentary`, in either order.
    let names = said.split("to=").enumerate().filter_map(|(index, part)| {
        let name = part.split("<|").next()?.split("<\u{ff5c}").next()?.trim();
        let name = if index == 0 { name } else { name.split_whitespace().next()? };
        // Kimi numbers its calls: `functions.NAME:0`.
        let numbered = name.rsplit_once(':').filter(|(_, number)| number.parse::<u32>().is_ok());
        Some(numbered.map_or(name.trim_end_matches("()"), |(name, _)| name))
    });
    let both = names.flat_map(|name| [Some(name), without_namespace(name)]);
    both.flatten().filter(|name| !name.is_empty()).collect()
}

fn without_namespace(name: &str) -> Option<&str> {
    NAMESPACES.iter().find_map(|space| name.strip_prefix(space)?.strip_prefix(['.', ':', '/']))
}

pub(super) fn read_arguments(raw: &str, tool: Option<&Tool>) -> Result<String, String> {
    let json = arguments::read(raw, tool.map(Tool::schema))?;
    let Some(tool) = tool else { return Ok(json) };
    let json = arguments::restore_keys(json, tool.schema(), tool.real_keys())?;
    // If the call would fail anyway, the model is told what is wrong with what it wrote.
    let coerced = arguments::coerce(&json, tool.schema());
    Ok(coerced.filter(|coerced| tool.check(coerced).is_ok()).unwrap_or(json))
}

#[cfg(test)]
mod tests;
