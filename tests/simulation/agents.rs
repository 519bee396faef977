//! The agents of `agents.toml`, with a simulated model and simulated tools.

use std::{
    path::Path,
    sync::{Arc, LazyLock},
};

use async_trait::async_trait;
use fermata_common::toml_file::TomlFile;
use fermata_runner::{
    LiveConfig,
    agent::{Agent, gateway},
    config::Config,
    model::Model,
    tools::{Call, Executor, Output, Runs, Tool, ToolSource, Toolset},
};

use crate::{
    companions::{Find, Plan, Server},
    model::StrictModel,
    process::Process,
    promises::{Execution, Policy},
};

pub const INSTRUCTIONS: &str = "You are simulated.";
pub const MAX_STEPS: u32 = 4;
/// A larger payment needs two people.
pub const SMALL_AMOUNT: u64 = 100;

static CONFIGURED: LazyLock<LiveConfig> = LazyLock::new(|| {
    let file = TomlFile::from_text("agents.toml", include_str!("agents.toml"));
    Config::from_file(&file, Path::new("."), &|_| None).unwrap().live()
});

pub fn policy() -> Policy {
    let names = |names: &[&str]| names.iter().map(ToString::to_string).collect();
    Policy {
        unasked: names(&["lookup", "sync", "confirm", "pick", "read_result", "delegate"]),
        repeatable: names(&["sync"]),
        ..Policy::default()
    }
}

/// Arguments with a number that no float holds.
pub fn arguments(amount: u64, salt: u64) -> String {
    format!(r#"{{"amount":{amount},"ref":9007199254740993{salt:020}}}"#)
}

pub fn result_of(call_id: &str) -> String {
    format!("did {call_id}")
}

pub async fn config(process: &Arc<Process>) -> LiveConfig {
    let mut config = CONFIGURED.clone();
    if !process.sim.faults().ticks {
        config.schedules.clear();
    }
    for (model, _) in config.api_agents.models.values_mut() {
        *model = Arc::new(StrictModel { process: process.clone(), is_wordy: false });
    }
    for agent in config.agents.values_mut() {
        *agent = simulated(agent, process).await;
    }
    for gateway in config.gateways.values_mut() {
        if let gateway::Source::Own(agent) = &mut gateway.source {
            *agent = simulated(agent, process).await;
        }
    }
    config
}

async fn simulated(agent: &Agent, process: &Arc<Process>) -> Arc<Agent> {
    let configured = agent.tools.toolset().await.unwrap();
    let simulate = |mut tool: Tool| {
        if let Runs::Here(executor) = &mut tool.runs {
            *executor = match &*tool.name {
                "plan" => Arc::new(Plan(process.clone())),
                "find" => Arc::new(Find(process.clone())),
                name => Arc::new(LedgerTool { name: name.into(), process: process.clone() }),
            };
        }
        tool
    };
    let mut tools: Vec<_> = configured.iter().cloned().map(simulate).collect();
    let source = Arc::new(Server(Source {
        tools: Toolset::new(tools.clone()).into(),
        process: process.clone(),
    }));
    for Tool { companions, .. } in &mut tools {
        let companions = companions.preview.iter_mut().chain(&mut companions.reconcile);
        companions.for_each(|companion| companion.source = source.clone());
    }
    let tools = Arc::new(Toolset::new(tools));
    let is_wordy = agent.name == "wordy" || agent.name == "diarist";
    let model: Arc<dyn Model> = Arc::new(StrictModel { process: process.clone(), is_wordy });
    Arc::new(Agent {
        fallback: agent.fallback.iter().map(|(_, retry_for)| (model.clone(), *retry_for)).collect(),
        model,
        tools: Arc::new(Source { tools, process: process.clone() }),
        ..agent.clone()
    })
}

pub struct Source {
    tools: Arc<Toolset>,
    pub process: Arc<Process>,
}

#[async_trait]
impl ToolSource for Source {
    async fn toolset(&self) -> Result<Arc<Toolset>, String> {
        let sim = &self.process.sim;
        if sim.chance(sim.faults().model_failure / 4.0) {
            sim.note("tool listings that fail", &self.process.name);
            sim.pause(0..=50).await;
            return Err("the simulated tool server is down".to_owned());
        }
        Ok(self.tools.clone())
    }

    fn reserves(&self, name: &str) -> bool {
        self.tools.get(name).is_some()
    }
}

struct LedgerTool {
    name: String,
    process: Arc<Process>,
}

#[async_trait]
impl Executor for LedgerTool {
    async fn execute(&self, call: &Call) -> Output {
        self.process.unless_dead().await;
        let (sim, faults) = (&self.process.sim, self.process.sim.faults());
        if sim.chance(faults.tool_timeout / 2.0) {
            sim.note("tools out of reach", &call.call_id);
            return Output::NotSent { why: "the tool refused the connection.".to_owned() };
        }
        let is_lost = || self.name == "apply" && sim.chance(faults.lossy_apply);
        if is_lost() {
            sim.note("calls lost on their way", &call.call_id);
            return Output::Unknown { why: "the connection broke.".to_owned() };
        }
        let execution = Execution {
            tool: self.name.clone(),
            key: call.call_id.clone(),
            arguments: call.arguments_json.clone(),
        };
        sim.witness.lock().executed(sim, &call.session_id, execution);
        sim.pause(faults.tool_millis).await;
        if sim.chance(faults.tool_timeout) || is_lost() {
            sim.note("tool timeouts", &call.call_id);
            return Output::Unknown { why: "the tool timed out.".to_owned() };
        }
        Output::Known { text: result_of(&call.call_id), attachments: Vec::new(), is_error: false }
    }
}
