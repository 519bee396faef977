//! Calls through a gateway.

use std::sync::Arc;

use fermata_common::{Error, Principal, Reason, Result, Role, digest, limits};
use fermata_proto::{self as pb, submit_input_request::Input};
use fermata_session::approval::Judgement;

use super::{
    runs::{Runs, start_of},
    submit::Submission,
    validate,
};
use crate::agent::{
    Agent, arguments,
    gateway::{Gateway, Source, is_served},
    tools::{IfUnknown, Tool, Toolset},
};

/// How a request is known to repeat an earlier one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Repeats {
    ByRequestId,
    /// Also by its tool and arguments, if people were asked about the earlier one.
    ByArguments,
}

/// A gateway's tools and rules, as they are for one tenant now.
pub struct Served {
    agent: Arc<Agent>,
    /// How its runs start, less their call.
    start: pb::RunStarted,
}

impl Served {
    /// Of all its tools, or at least of the one `wanted`.
    pub async fn tools(&self, wanted: Option<&str>) -> Result<Arc<Toolset>> {
        let tools = match wanted {
            Some(name) => self.agent.tools.for_calls(&[name.to_owned()]).await,
            None => self.agent.tools.available().await,
        };
        tools
            .and_then(|all| all.of_run(&self.start))
            .map_err(|why| Reason::ToolsUnavailable.because(why))
    }
}

impl Runs {
    pub async fn call_tool(
        &self,
        principal: &Principal,
        request: pb::CallToolRequest,
        traceparent: &str,
    ) -> Result<pb::CallToolResponse> {
        let (pb::Accepted { session_id, run_id, .. }, _) =
            self.accept_call(principal, request, Repeats::ByRequestId, traceparent).await?;
        Ok(pb::CallToolResponse { session_id, run_id })
    }

    pub fn gateway(&self, principal: &Principal, name: &str) -> Result<Gateway> {
        principal.require(&[Role::Gateway, Role::Caller])?;
        let configured = self.agents.0.agents.configured();
        let mut usable = configured.gateways.iter().filter(|(_, it)| it.serves(&principal.tenant));
        let found = usable.clone().find(|(known, _)| *known == name);
        found.map(|(_, gateway)| gateway.clone()).ok_or_else(|| {
            let known: Vec<_> = usable.by_ref().map(|(name, _)| name.as_str()).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            let name = limits::clip(name, limits::ID_BYTES);
            let message = format!("there is no gateway {name:?}; this runner has: {known}");
            Reason::GatewayNotFound.because(message)
        })
    }

    pub async fn served(
        &self,
        principal: &Principal,
        gateway: &str,
        traceparent: &str,
    ) -> Result<Served> {
        let (found, tools) = match self.gateway(principal, gateway)?.source {
            Source::Own(agent) => ((agent, String::new()), Vec::new()),
            Source::Agent { name, tools } => {
                (self.agents.find(&principal.tenant, &name, "").await?, tools)
            }
        };
        let (model, instructions, output_schema_json) = Default::default();
        let start = start_of(&found, "", traceparent);
        let start = pb::RunStarted { model, instructions, output_schema_json, tools, ..start };
        Ok(Served { agent: found.0, start })
    }

    /// Also gives whether it was a repeat.
    pub async fn accept_call(
        &self,
        principal: &Principal,
        mut request: pb::CallToolRequest,
        repeats: Repeats,
        traceparent: &str,
    ) -> Result<(pb::Accepted, bool)> {
        principal.require(&[Role::Gateway, Role::Caller])?;
        // Rules trust the context, so the agent that they bind must not write it.
        if !request.context_json.is_empty() {
            principal.require(&[Role::Caller])?;
        }
        validate::call_tool(&mut request)?;
        let same_arguments =
            arguments::exact_key(&request.arguments_json).map_err(Error::invalid)?;
        let arguments_json = std::mem::replace(&mut request.arguments_json, same_arguments);
        let admission = self.submitter.admit(principal, &request.request_id, &request)?;
        let (mut start, call, may_be_asked) =
            match self.propose(principal, &request, arguments_json, traceparent).await {
                Ok(proposed) => proposed,
                Err(refusal) => {
                    let (session_id, runless) = (self.host.mint("gw"), Default::default());
                    let first =
                        self.unless_repeat(admission, session_id, Input::Call(runless), refusal);
                    return Ok((first.await?, true));
                }
            };
        let derived = |kind: &str, key: &str| {
            let parts = [&principal.name, kind, key].join("\n");
            format!("gw_{}", &digest(parts.as_bytes())[..32])
        };
        let (session_id, spare_session_id) = match repeats {
            Repeats::ByArguments => (derived("arguments", &call.digest), self.host.mint("gw")),
            Repeats::ByRequestId => (derived("id", &admission.origin.request_id), String::new()),
        };
        start.gateway_call = Some(call);
        let run_id = self.host.mint("run");
        let input = pb::CallInput {
            run_id: run_id.clone(),
            run: Some(start),
            spare_session_id,
            may_be_asked,
        };
        let submission = Submission::Input(session_id, Input::Call(input));
        let accepted = self.submitter.submit(admission, submission).await?;
        let is_repeat = accepted.run_id != run_id;
        Ok((accepted, is_repeat))
    }

    /// Gives a run's start, its call, and whether people may come to be asked about that. The rules
    /// only place the call here: the planner gates it like any other.
    async fn propose(
        &self,
        principal: &Principal,
        request: &pb::CallToolRequest,
        arguments_json: String,
        traceparent: &str,
    ) -> Result<(pb::RunStarted, pb::GatewayCall, bool)> {
        let pb::CallToolRequest { gateway, context_json, .. } = request;
        let served = self.served(principal, gateway, traceparent).await?;
        let tools = served.tools(Some(&request.tool)).await?;
        let tool = find(&tools, request)?;
        let judgement =
            served.agent.rules.judge(&tool.rule_name, &arguments_json, context_json, &[]);
        let expects_approval =
            matches!(judgement, Judgement::Ask(_)) && tool.check(&arguments_json).is_ok();
        let identity = [gateway, &tool.name, &request.arguments_json, context_json];
        let call = pb::GatewayCall {
            gateway: gateway.clone(),
            caller: principal.name.clone(),
            call: Some(pb::ToolCall {
                call_id: self.host.mint("call"),
                tool: tool.name.clone(),
                arguments_json,
                ..Default::default()
            }),
            digest: digest(identity.map(String::as_str).join("\n").as_bytes()),
            expects_approval,
        };
        let is_sub_agent = tool.special().is_some();
        let may_be_asked = expects_approval || tool.if_unknown == IfUnknown::Ask || is_sub_agent;
        let start = pb::RunStarted { context_json: context_json.clone(), ..served.start };
        Ok((start, call, may_be_asked))
    }

    /// Starts the time for which the same call still counts as a repeat.
    pub async fn hand_over(
        &self,
        principal: &Principal,
        session_id: String,
        result: pb::HandOverInput,
    ) -> Result<()> {
        let admission = self.submitter.admit(principal, "", &result)?;
        let submission = Submission::Input(session_id, Input::HandOver(result));
        self.submitter.submit(admission, submission).await.map(drop)
    }
}

fn find<'a>(tools: &'a Toolset, request: &pb::CallToolRequest) -> Result<&'a Tool> {
    let pb::CallToolRequest { gateway, tool, .. } = request;
    let missing = || match tools.outage(tool) {
        Some(why) => Reason::ToolsUnavailable.because(why),
        None => Reason::ToolNotFound.because(format!("the gateway {gateway} has no tool {tool:?}")),
    };
    tools.resolve(tool).filter(|tool| is_served(tool)).ok_or_else(missing)
}
