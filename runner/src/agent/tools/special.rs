//! Tools that the core carries out itself: `ask_user`, `sleep` and sub-agents.

use std::time::Duration;

use fermata_proto as pb;
use serde::Deserialize;

use super::{IfUnknown, Runs, Tool};
use crate::agent::alias::check_name;

const ASK_USER: &str = r#"{"type":"object","properties":{
"question":{"type":"string","minLength":1,"maxLength":10000},
"options":{"type":"array","items":{"type":"string","minLength":1,"maxLength":500},"maxItems":32,
"description":"Answers to choose from, if there are only a few. The user may still say something else."}
},"required":["question"],"additionalProperties":false}"#;
/// At most a leap year.
const SLEEP: &str = r#"{"type":"object","properties":{"seconds":{"type":"number","minimum":0,"maximum":31622400}},
"required":["seconds"],"additionalProperties":false}"#;
const TASK: &str = r#"{"type":"object","properties":{"task":{"type":"string","minLength":1,
"description":"The whole task. The agent sees nothing else of this conversation."}},
"required":["task"],"additionalProperties":false}"#;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Special {
    AskUser,
    Sleep,
    SubAgent {
        agent: String,
        /// It is one of the tenant's own, and not a configured one.
        is_stored: bool,
        /// Its message is the argument `task`, and not all of the arguments.
        takes_task: bool,
    },
    /// Its call is the run's answer. With `is_wrapped`, that is the argument `value`.
    Output {
        is_wrapped: bool,
    },
}

pub(super) fn tool(
    name: &str,
    description: &str,
    parameters: &str,
    special: Special,
) -> Result<Tool, String> {
    let target = match &special {
        Special::SubAgent { agent, .. } => format!("agent {agent}"),
        _ => "built-in".to_owned(),
    };
    let runs = Runs::AtClient { timeout: None };
    let tool = Tool::new(name, description, parameters, target, IfUnknown::Report, runs)?;
    Ok(Tool { special: Some(special), ..tool })
}

pub fn builtins(names: &[String]) -> Result<Vec<Tool>, String> {
    let build = |name: &String| match name.as_str() {
        "ask_user" => tool(
            name,
            "Asks the user a question, and waits for the answer.",
            &ASK_USER.replace('\n', ""),
            Special::AskUser,
        ),
        "sleep" => tool(
            name,
            "Waits for this long, be it days, and then goes on. Waiting costs nothing.",
            &SLEEP.replace('\n', ""),
            Special::Sleep,
        ),
        _ => Err(format!("there is no built-in tool {name:?}; there are ask_user and sleep")),
    };
    names.iter().map(build).collect()
}

pub fn sub_agent(
    name: &str,
    description: &str,
    parameters: &str,
    agent: &str,
    is_stored: bool,
) -> Result<Tool, String> {
    check_name(name)?;
    let takes_task = parameters.trim().is_empty();
    let parameters = if takes_task { &TASK.replace('\n', "") } else { parameters };
    let description = match description {
        "" => &format!("Hands a task to the agent {agent}, and gives its answer."),
        given => given,
    };
    tool(
        name,
        description,
        parameters,
        Special::SubAgent { agent: agent.to_owned(), is_stored, takes_task },
    )
}

/// The arguments of all of them.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Arguments {
    question: String,
    options: Vec<String>,
    seconds: f64,
    pub task: String,
}

impl Arguments {
    pub fn read(json: &str) -> Result<Self, String> {
        serde_json::from_str(json).map_err(|error| format!("the arguments cannot be read: {error}"))
    }

    pub fn question(self) -> pb::Question {
        pb::Question { text: self.question, options: self.options, ..Default::default() }
    }

    pub fn time(self) -> Duration {
        Duration::try_from_secs_f64(self.seconds).unwrap_or_default()
    }
}
