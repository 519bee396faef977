//! Checks on requests that need nothing from the store.

use fermata_common::{Error, Reason, Result, limits};
use fermata_proto::{self as pb, Verdict, attachment::Source};
use prost::Message;

use crate::agent::{
    Agent, arguments,
    prompt::READ_RESULT,
    stored::covers,
    tools::{Toolset, matcher},
};

pub fn start_run(request: &pb::StartRunRequest) -> Result<()> {
    limits::check_optional_id("session_id", &request.session_id)?;
    limits::check_optional_id("agent", &request.agent)?;
    limits::check_optional_id("agent_version", &request.agent_version)?;
    matcher(&request.tools).map_err(|why| Error::invalid(format!("tools: {why}")))?;
    if request.text.trim().is_empty() && request.attachments.is_empty() {
        return Err(Error::invalid("the message is empty: give text or an attachment"));
    }
    pb::IfBusy::try_from(request.if_busy)
        .map_err(|_| Error::invalid("if_busy is no IfBusy value"))?;
    attachments("attachments", &request.attachments)?;
    for (index, message) in request.history.iter().enumerate() {
        attachments(&format!("history[{index}].attachments"), &message.attachments)?;
    }
    if !request.context_json.is_empty() {
        limits::check_size("context_json", request.context_json.len(), limits::CONTEXT_BYTES)?;
        arguments::check_object(&request.context_json)
            .map_err(|why| Error::invalid(format!("context_json: {why}")))?;
    }
    limits::check_count("labels", request.labels.len(), limits::LABELS)?;
    for (name, value) in &request.labels {
        limits::check_id("a label's name", name)?;
        limits::check_size(&format!("the label {name:?}"), value.len(), limits::LABEL_VALUE_BYTES)?;
    }
    limits::check_count("client tools", request.client_tools.len(), limits::CLIENT_TOOLS)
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

pub fn tool_result(request: &pb::SubmitToolResultRequest) -> Result<()> {
    limits::check_id("session_id", &request.session_id)?;
    limits::check_id("call_id", &request.call_id)?;
    limits::check_size("text", request.text.len(), limits::RESULT_BYTES)?;
    result_attachments(&request.attachments)
}

pub fn result_attachments(images: &[pb::Attachment]) -> Result<()> {
    let bytes = images.iter().map(Message::encoded_len).sum();
    limits::check_size("attachments", bytes, limits::RESULT_ATTACHMENT_BYTES)?;
    attachments("attachments", images)
}

fn attachments(field: &str, attachments: &[pb::Attachment]) -> Result<()> {
    for (index, attachment) in attachments.iter().enumerate() {
        let subtype = attachment.media_type.strip_prefix("image/").unwrap_or_default();
        let is_image = (1..=64).contains(&subtype.len())
            && subtype.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
        let problem = match &attachment.source {
            _ if !is_image => "needs an image's media_type, such as image/png",
            Some(Source::Data(data)) if !data.is_empty() => continue,
            Some(Source::Url(url))
                if reqwest::Url::parse(url)
                    .is_ok_and(|url| matches!(url.scheme(), "http" | "https")) =>
            {
                continue;
            }
            _ => "needs data, or an http or https url",
        };
        return Err(Error::invalid(format!("{field}[{index}] {problem}")));
    }
    Ok(())
}
