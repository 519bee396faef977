//! Other people's clients, which act in a scenario from a program in `tests/clients`.

use std::{
    io::{PipeWriter, Write},
    process::Command,
    sync::Arc,
};

use super::{Port, Process, Server, Setup, World};

/// A world whose runner comes back at the same address.
pub struct Stage {
    pub world: World,
    pub port: Port,
}

impl Stage {
    pub async fn new(setup: Setup) -> Self {
        let stage = Self { world: setup.prepare().await, port: Port::reserve() };
        stage.world.start_store().await;
        stage.start_runner().await;
        stage
    }

    async fn start_runner(&self) -> Server {
        let (address, store) = (self.port.address.to_string(), self.world.store_port().url());
        self.world.launch("runner", self.world.runner_command_at(&address, &store)).await
    }

    /// With SIGKILL.
    pub async fn restart_runner(&self) {
        self.world.kill_runner().await;
        self.start_runner().await;
    }

    /// `FERMATA_NODE` names Node.js 22 or later, if `node` is older.
    pub fn play(&self, file: &str, arguments: &[&str]) -> Actor {
        let node = std::env::var("FERMATA_NODE").unwrap_or("node".into());
        let mut command = Command::new(if file.ends_with(".py") { "python3" } else { &node });
        command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients"));
        command.arg(file).args(arguments).env("no_proxy", "127.0.0.1");
        command.env("FERMATA_RUNNER", self.port.url()).env("FERMATA_BIN", super::EXECUTABLE);
        let (input, keyboard) = std::io::pipe().unwrap();
        command.stdin(input);
        Actor { process: self.world.spawn(file, command), keyboard }
    }
}

pub struct Actor {
    process: Arc<Process>,
    keyboard: PipeWriter,
}

impl Actor {
    pub async fn reaches(&self, cue: &str) {
        self.process.logged(&format!("cue: {cue}")).await;
    }

    pub fn go_on(&mut self) {
        self.keyboard.write_all(b"\n").unwrap();
    }

    pub async fn ends(self) {
        self.reaches("the end").await;
        drop(self.keyboard);
        assert!(self.process.exited().await.success());
    }
}
