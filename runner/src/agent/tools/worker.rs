//! Tools that are functions in a worker's process.

use std::time::Duration;

use fermata_common::digest;
use fermata_proto as pb;
use serde_json::{Value, json};

use super::{IfUnknown, Runs, Tool, Toolset};
use crate::agent::values::span_from_proto;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// Every worker is the same target, so a new release of the function does not ask people again.
const TARGET: &str = "worker";

/// Equal for an agent's tool and a worker's if the worker can run the tool's calls.
pub fn fingerprint(agent: &str, tool: &pb::WorkerTool) -> String {
    let schema: Value = serde_json::from_str(&tool.parameters_json).unwrap_or_default();
    let mut parts = json!([agent, tool.name, schema]);
    parts.sort_all_objects();
    digest(parts.to_string().as_bytes())[..32].to_owned()
}

/// Also gives about the memory that they take.
pub fn build(agent: &pb::AgentDefinition) -> Result<(Vec<Tool>, usize), String> {
    let declared: Vec<_> = (agent.worker_tools.iter().cloned())
        .map(|pb::WorkerTool { name, description, parameters_json, .. }| pb::ClientTool {
            name,
            description,
            parameters_json,
        })
        .collect();
    let checked = Toolset::default().add_callers_tools("worker", &declared)?;
    let tools = checked.iter().zip(&agent.worker_tools).map(|(tool, declared)| {
        let blame = |why| format!("worker tool {:?}: {why}", tool.name);
        let if_unknown = match pb::IfUnknown::try_from(declared.if_unknown) {
            Ok(pb::IfUnknown::Unspecified | pb::IfUnknown::Report) => IfUnknown::Report,
            Ok(pb::IfUnknown::Retry) => IfUnknown::Retry,
            Ok(pb::IfUnknown::Ask) => IfUnknown::Ask,
            Err(_) => return Err(blame("if_unknown is no IfUnknown value".to_owned())),
        };
        let timeout = span_from_proto("timeout", declared.timeout).map_err(blame)?;
        Ok(Tool {
            rule_name: tool.name.clone(),
            target_digest: TARGET.to_owned(),
            if_unknown,
            runs: Runs::AtClient { timeout: Some(timeout.map_or(DEFAULT_TIMEOUT, |span| span.0)) },
            queue: declared.sequential.then(|| format!("worker.{}", tool.name)),
            worker_tool: Some(fingerprint(&agent.name, declared)),
            ..tool.clone()
        })
    });
    Ok((tools.collect::<Result<_, _>>()?, checked.client_bytes()))
}
