//! `fermata check`.

use std::{io::Write, path::PathBuf, process::ExitCode};

use fermata_runner::config::Config;

#[derive(clap::Args)]
pub struct Args {
    /// The config to check. The variables that it names must be set.
    #[arg(long, env = "FERMATA_CONFIG", value_name = "FILE", default_value = "fermata.toml")]
    config: PathBuf,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = Config::load(&args.config)?;
    let mut out = std::io::stdout().lock();
    write!(out, "{} is valid.\n\n{}", args.config.display(), config.summary())?;
    for warning in config.warnings() {
        writeln!(out, "\nwarning: {warning}")?;
    }
    if let Err(need) = config.require_auth_free() {
        writeln!(out, "\nnote: {need}")?;
    }
    Ok(ExitCode::SUCCESS)
}
