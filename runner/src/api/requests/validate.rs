//! Checks on requests that need nothing from the store.

use std::time::Duration;

use fermata_common::{Error, Reason, Result, Time, limits};
use fermata_proto::{self as pb, Verdict};
use prost::Message;

use crate::{
    agent::{
        Agent, arguments, attachment,
        prompt::READ_RESULT,
        stored::covers,
        tools::{Toolset, matcher, output_tool},
        values::span_from_proto,
    },
    blocking,
};

const TEN_YEARS: Duration = Duration::from_secs(3660 * 24 * 3600);

/// Also moves text files into their messages.
pub fn start_run(request: &mut pb::StartRunRequest, now: Time) -> Result<()> {
    limits::check_optional_id("session_id", &request.session_id)?;
    limits::check_optional_id("agent", &request.agent)?;
    limits::check_optional_id("agent_version", &request.agent_version)?;
    matcher(&request.tools).map_err(|why| Error::invalid(format!("tools: {why}")))?;
    if request.text.trim().is_empty() && request.attachments.is_empty() {
        return Err(Error::invalid("the message is empty: give text or an attachment"));
    }
    pb::IfBusy::try_from(request.if_busy)
        .map_err(|_| Error::invalid("if_busy is no IfBusy value"))?;
    attachments("attachments", &mut request.text, &mut request.attachments)?;
    for (index, message) in request.history.iter_mut().enumerate() {
        attachments(
            &format!("history[{index}].attachments"),
            &mut message.text,
            &mut message.attachments,
        )?;
    }
    if !request.output_schema_json.is_empty() {
        blocking::run(true, || output_tool(&request.output_schema_json))
            .map_err(|why| Error::invalid(format!("output_schema_json: {why}")))?;
    }
    if request.not_before.is_some_and(|time| Time::from(time) > now + TEN_YEARS) {
        return Err(Error::invalid("not_before is more than ten years away"));
    }
    let time = request
        .budget
        .and_then(|budget| budget.max_working_time)
        .filter(|it| *it != Default::default());
    span_from_proto("budget.max_working_time", time).map_err(Error::invalid)?;
    context(&request.context_json)?;
    limits::check_count("labels", request.labels.len(), limits::LABELS)?;
    for (name, value) in &request.labels {
        limits::check_id("a label's name", name)?;
        limits::check_size(&format!("the label {name:?}"), value.len(), limits::LABEL_VALUE_BYTES)?;
    }
    limits::check_count("client tools", request.client_tools.len(), limits::CLIENT_TOOLS)
}

/// Also fills in empty arguments.
pub fn call_tool(request: &mut pb::CallToolRequest) -> Result<()> {
    limits::check_id("gateway", &request.gateway)?;
    limits::check_id("tool", &request.tool)?;
    if request.arguments_json.is_empty() {
        "{}".clone_into(&mut request.arguments_json);
    }
    arguments::check_object(&request.arguments_json)
        .map_err(|why| Error::invalid(format!("the arguments cannot be read: {why}")))?;
    context(&request.context_json)
}

fn context(json: &str) -> Result<()> {
    if json.is_empty() {
        return Ok(());
    }
    limits::check_size("context_json", json.len(), limits::CONTEXT_BYTES)?;
    arguments::check_object(json).map_err(|why| Error::invalid(format!("context_json: {why}")))
}

/// Refuses a name that the agent certainly lacks. What a glob matches is known only once MCP servers
/// have listed their tools.
pub fn narrowing(agent: &Agent, globs: &[String]) -> Result<()> {
    let has = |name: &str| {
        agent.tools.reserves(name) && agent.tool_patterns.iter().any(|it| covers(it, name))
    };
    match globs
        .iter()
        .find(|glob| !glob.contains(['*', '?', '[', '{']) && *glob != READ_RESULT && !has(glob))
    {
        Some(name) => Err(Error::invalid(format!(
            "tools can only narrow a run, and the agent {:?} has no tool {name:?}; it has: {}",
            agent.name,
            agent.tool_patterns.join(", ")
        ))),
        None => Ok(()),
    }
}

pub fn client_tools(agent: &Agent, tools: &[pb::ClientTool]) -> Result<()> {
    if let Some(tool) = tools.iter().find(|tool| agent.tools.reserves(&tool.name)) {
        return Err(Error::invalid(format!(
            "the client tool {:?} would shadow a configured or built-in tool; give it another name",
            tool.name
        )));
    }
    Toolset::default()
        .with_client_tools(tools)
        .map(drop)
        .map_err(|why| Error::invalid(format!("client_tools: {why}")))
}

pub fn decide(request: &pb::DecideRequest) -> Result<()> {
    limits::check_id("approval_id", &request.approval_id)?;
    limits::check_optional_id("on_behalf_of", &request.on_behalf_of)?;
    limits::check_size("reason", request.reason.len(), limits::REASON_BYTES)?;
    limits::check_size("result", request.result.len(), limits::RESULT_BYTES)?;
    let verdict = request.verdict();
    if verdict == Verdict::Unspecified {
        return Err(Error::invalid("a verdict is required: APPROVE, DENY or RESPOND"));
    }
    let only_with = |field: &str, given: bool, needed: Verdict| match given && verdict != needed {
        true => Err(Error::invalid(format!("{field} goes only with {}", needed.as_str_name()))),
        false => Ok(()),
    };
    only_with("arguments_json", !request.arguments_json.is_empty(), Verdict::Approve)?;
    only_with("remember", request.remember, Verdict::Approve)?;
    only_with("result", !request.result.is_empty(), Verdict::Respond)?;
    if !request.arguments_json.is_empty() {
        arguments::check_object(&request.arguments_json)
            .map_err(|why| Reason::InvalidEdit.because(format!("arguments_json: {why}")))?;
    }
    Ok(())
}

/// Also moves text files into the text.
pub fn tool_result(request: &mut pb::SubmitToolResultRequest) -> Result<()> {
    limits::check_id("session_id", &request.session_id)?;
    limits::check_id("call_id", &request.call_id)?;
    result_attachments(&mut request.text, &mut request.attachments)?;
    limits::check_size("text", request.text.len(), limits::RESULT_BYTES)
}

pub fn result_attachments(text: &mut String, files: &mut Vec<pb::Attachment>) -> Result<()> {
    let bytes = files.iter().map(Message::encoded_len).sum();
    limits::check_size("attachments", bytes, limits::RESULT_ATTACHMENT_BYTES)?;
    attachments("attachments", text, files)
}

fn attachments(field: &str, text: &mut String, files: &mut Vec<pb::Attachment>) -> Result<()> {
    attachment::take_in(text, files).map_err(|why| Error::invalid(format!("{field}{why}")))
}
