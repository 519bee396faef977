//! `fermata compact --data DIR`.

use std::path::PathBuf;
use std::process::ExitCode;

use fermata_state_store::engine::SledEngine;
use indicatif::HumanBytes;
use serde_json::json;

use crate::display::{Tone, json};
use crate::exit::Exit;
use crate::input::Format;
use crate::terminal::Screen;

#[derive(clap::Args)]
pub struct Args {
    /// The store's data folder. It needs room for a second copy of the data.
    #[arg(long, env = "FERMATA_DATA", value_name = "DIR")]
    data: PathBuf,

    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let name = args.data.display().to_string();
    // Opening a mistyped or empty folder would make a new store there.
    if !args.data.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Exit::NotFound.because(format!("there is no store to read in {name}")).into());
    }
    let sizes = tokio::task::spawn_blocking(move || SledEngine::compact(&args.data)).await??;
    if args.format.json {
        let (before, after) = (sizes.before.to_string(), sizes.after.to_string());
        Screen::Out
            .show(&json::document(&json!({ "bytes_before": before, "bytes_after": after })))?;
    } else {
        let (before, after) = (HumanBytes(sizes.before), HumanBytes(sizes.after));
        Screen::Out.line(Tone::Plain, &format!("Compacted {name} from {before} to {after}."))?;
    }
    Ok(ExitCode::SUCCESS)
}
