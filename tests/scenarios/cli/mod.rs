//! The client commands, as a person or a script uses them.

mod chat;
mod compose;
mod ids;
mod ops;
mod pipes;
mod rules;
mod run;
mod wrong_port;

use std::process::Command;

use serde_json::Value;

use crate::support::*;

/// The executable, pointed at the world's newest services.
fn cli(world: &World, arguments: &[&str]) -> Command {
    let mut command = fermata(arguments.iter().copied());
    command.env("FERMATA_RUNNER", world.runner().url).env("FERMATA_STORE", world.store().url);
    command.current_dir(world.path(""));
    command
}

pub struct Ended {
    code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ended {
    #[track_caller]
    pub fn with(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}\n{}", self.out, self.err);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

async fn finish(command: Command) -> Ended {
    let output = tokio::process::Command::from(command).kill_on_drop(true).output();
    let output = within("the command to end", output).await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ended { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
}

pub async fn ask(world: &World, arguments: &[&str]) -> Ended {
    finish(cli(world, arguments)).await
}

fn refund() -> [Turn; 2] {
    [calls("refund", json!({ "order": 7 })), says("Refunded.")]
}
