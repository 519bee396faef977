//! One file a command, each with its `Args` and a `run`.

mod agents;
mod approvals;
mod backup;
mod check;
mod compact;
mod completions;
mod demo;
mod dev;
mod init;
mod mcp;
mod restore;
mod rules;
mod run;
mod runner;
mod runs;
mod schedules;
mod server;
mod sessions;
mod stats;
mod store;
mod token;
mod usage;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// See an approval and a crash, with no key or network needed.
    Demo(demo::Args),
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
    /// Send a message to an agent, or chat with it, with approval prompts.
    Run(run::Args),
    /// Serve a gateway to an MCP client, on standard input and output.
    Mcp(mcp::Args),
    /// List, read, answer and export approvals.
    Approvals(approvals::Args),
    /// List, read, cancel, retry, fork and delete sessions.
    Sessions(sessions::Args),
    /// List the runs that have ended.
    Runs(runs::Args),
    /// Try a config's rules on past calls.
    Rules(rules::Args),
    /// List the agents that you can run.
    Agents(agents::Args),
    /// List schedules, with what they have done.
    Schedules(schedules::Args),
    /// Show tokens and cost, by agent and model.
    Usage(usage::Args),
    /// Count what the store holds.
    Stats(stats::Args),
    /// Write a backup of a running store.
    Backup(backup::Args),
    /// Load a backup into an empty store.
    Restore(restore::Args),
    /// Give back the space of deleted sessions in a stopped store's sled folder.
    Compact(compact::Args),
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
            Self::Demo(args) => demo::run(args).await,
            Self::Run(args) => run::run(args).await,
            Self::Mcp(args) => mcp::run(args).await,
            Self::Approvals(args) => approvals::run(args).await,
            Self::Sessions(args) => sessions::run(args).await,
            Self::Runs(args) => runs::run(args).await,
            Self::Rules(args) => rules::run(args).await,
            Self::Agents(args) => agents::run(args).await,
            Self::Schedules(args) => schedules::run(args).await,
            Self::Usage(args) => usage::run(args).await,
            Self::Stats(args) => stats::run(args).await,
            Self::Backup(args) => backup::run(args).await,
            Self::Restore(args) => restore::run(args).await,
            Self::Compact(args) => compact::run(args).await,
            Self::Completions(args) => completions::run(args).await,
        }
    }
}
