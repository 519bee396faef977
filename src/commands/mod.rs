//! One file a command, each with its `Args` and a `run`.

mod check;
mod completions;
mod dev;
mod init;
mod runner;
mod server;
mod store;
mod token;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a starter config.
    Init(init::Args),
    /// Validate a config and summarise it, without starting anything.
    Check(check::Args),
    /// Serve a runner and its store in one process.
    Dev(dev::Args),
    /// Serve a runner, which drives runs and keeps nothing itself.
    Runner(runner::Args),
    /// Serve a state store, on sled or PostgreSQL.
    Store(store::Args),
    /// Mint a bearer token.
    Token(token::Args),
    /// Print a completion script for a shell.
    Completions(completions::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Init(args) => init::run(args).await,
            Self::Check(args) => check::run(args).await,
            Self::Dev(args) => dev::run(args).await,
            Self::Runner(args) => runner::run(args).await,
            Self::Store(args) => store::run(args).await,
            Self::Token(args) => token::run(args).await,
            Self::Completions(args) => completions::run(args).await,
        }
    }
}
