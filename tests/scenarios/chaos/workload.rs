//! The agent of the chaos run. Every call's arguments are unique, so the tools' ledger can be judged
//! without trusting Fermata's ids.

use std::time::Duration;

use super::Plan;
use crate::support::*;

pub const TOOL_LATENCY: Duration = Duration::from_millis(150);
pub const TOOLS: [&str; 5] = ["lookup", "notify", "refund", "deploy", "charge"];
pub const GATED: [&str; 3] = ["refund", "deploy", "charge"];
pub const SAFE_TO_REPEAT: [&str; 2] = ["lookup", "deploy"];
const STEPS_WITH_CALLS: usize = 3;

const CONFIG: &str = r#"
tools.lookup.if_unknown = "retry"
tools.deploy.if_unknown = "retry"
tools.notify = { description = "Send a mail.", url = "$TOOLS/notify" }
tools.charge = { description = "Charge a card.", url = "$TOOLS/charge", if_unknown = "ask" }
agents.ops.rules = [{ tool = "notify", action = "allow" }]
"#;

pub fn setup(plan: Plan) -> Setup {
    World::with(script(move |request| turn(plan, request))).config(CONFIG)
}

/// The same agent, with its tools on workers.
pub fn remote_agent() -> pb::AgentDefinition {
    let mut agent = remote(&TOOLS);
    for tool in &mut agent.worker_tools {
        match tool.name.as_str() {
            name if SAFE_TO_REPEAT.contains(&name) => tool.set_if_unknown(pb::IfUnknown::Retry),
            "charge" => tool.set_if_unknown(pb::IfUnknown::Ask),
            _ => {}
        }
    }
    agent.rules.push(rule("notify", pb::Action::Allow));
    agent
}

pub fn answer_to(task: &str) -> String {
    format!("Finished {task}.")
}

fn turn(plan: Plan, request: &Request) -> Turn {
    let task = request.user_texts().pop().unwrap();
    let since_task = request.items.rsplit(|item| matches!(item, Item::User(_))).next().unwrap();
    let stretches = since_task.chunk_by(|a, b| a.is_from_model() == b.is_from_model());
    let step = stretches.filter(|stretch| stretch[0].is_from_model()).count();
    if step == STEPS_WITH_CALLS {
        return says(&answer_to(task));
    }
    let mut dice = plan.dice((task, step));
    (0..dice.usize(1..=3)).fold(says("On it."), |turn, index| {
        // Each run begins with a call that needs nobody, which is what a fault waits for.
        let tool = if step + index == 0 { "lookup" } else { dice.choice(TOOLS).unwrap() };
        turn.calls(tool, json!({ "for": format!("{task} step {step} call {index}") }))
    })
}
