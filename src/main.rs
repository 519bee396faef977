//! The `fermata` executable: both servers, and the commands that talk to them.

mod commands;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use fermata_common::telemetry;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A durable agent runner with human approvals.
#[derive(Parser)]
#[command(name = "fermata", version)]
struct Cli {
    /// How logs on standard error are written. RUST_LOG sets their level.
    #[arg(
        long,
        env = "FERMATA_LOG_FORMAT",
        global = true,
        value_name = "FORMAT",
        default_value = "text"
    )]
    log_format: LogFormat,

    #[command(subcommand)]
    command: commands::Command,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn main() -> ExitCode {
    run(Cli::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    let format = match cli.log_format {
        LogFormat::Text => telemetry::LogFormat::Text,
        LogFormat::Json => telemetry::LogFormat::Json,
    };
    let service = match cli.command {
        commands::Command::Runner(_) => "fermata-runner",
        commands::Command::Store(_) => "fermata-store",
        _ => "fermata",
    };
    let _telemetry = telemetry::init(format, service);
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(cli.command.run());
    // A read of standard input cannot be interrupted, and must not hold up the exit.
    runtime.shutdown_background();
    result
}
