//! The `fermata` executable: both servers, and the commands that talk to them.

mod allocator;
mod commands;
mod display;
mod exit;
mod input;
mod remote;
mod terminal;
#[cfg(test)]
mod tests;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, CommandFactory, FromArgMatches, Parser};
use fermata_common::telemetry::{self, LogFormat};

use crate::commands::Command;
use crate::exit::Exit;
use crate::terminal::Screen;

/// A durable agent runner with human approvals.
#[derive(Parser)]
#[command(name = "fermata", version, after_help = "New here? Try `fermata demo`.")]
struct Cli {
    /// How logs on standard error are written. RUST_LOG sets their level.
    #[arg(long, env = "FERMATA_LOG_FORMAT", global = true, value_name = "FORMAT")]
    #[arg(default_value = "text", help_heading = "Logging")]
    #[arg(value_parser = PossibleValuesParser::new(["text", "json"]).try_map(|name| name.parse::<LogFormat>()))]
    log_format: LogFormat,

    #[command(subcommand)]
    command: Command,
}

fn main() -> ExitCode {
    let matches = lenient_switches(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    allocator::tune(matches!(cli.command, Command::Store(_)));
    let service = match cli.command {
        Command::Runner(_) => "fermata-runner",
        Command::Store(_) => "fermata-store",
        _ => "fermata",
    };
    // Logs would run over the demo's story.
    let is_demo = matches!(cli.command, Command::Demo(_));
    let _telemetry = (!is_demo).then(|| telemetry::init(cli.log_format, service));
    run(cli.command).unwrap_or_else(|error| fail(&error))
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        // A core is left to the disk's threads and the other service. On two cores that also spares
        // every hand-off between workers.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        runtime.worker_threads(cores.saturating_sub(1).max(1));
    }
    let runtime = runtime.on_thread_park(allocator::collect_if_due).enable_all().build()?;
    let result = runtime.block_on(command.run());
    // A blocked read of a pipe cannot be interrupted, and must not hold up the exit.
    runtime.shutdown_background();
    result
}

fn fail(error: &anyhow::Error) -> ExitCode {
    let io_error = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
    let exit =
        if io_error == Some(ErrorKind::BrokenPipe) { Exit::ClosedPipe } else { Exit::of(error) };
    if exit != Exit::ClosedPipe {
        // There is nowhere left to report a failure to report.
        let _ = Screen::Err.show(&exit::explain(error));
    }
    exit.into()
}

/// Lets a switch's variable be `1`, `yes`, `0` or `no`, besides `true` and `false`.
fn lenient_switches(command: clap::Command) -> clap::Command {
    let lenient = |arg: clap::Arg| match arg.get_action() {
        ArgAction::SetTrue => arg.value_parser(BoolishValueParser::new()),
        _ => arg,
    };
    command.mut_args(lenient).mut_subcommands(lenient_switches)
}
