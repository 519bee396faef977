//! `fermata restore FILE`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use fermata_proto as pb;
use tokio::io::AsyncReadExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::display::{Look, Tone, words};
use crate::exit::Exit;
use crate::input::Format;
use crate::remote::{Store, StoreArgs};
use crate::terminal::{progress_bar, report, unless_stopped};

const PIECE_BYTES: usize = 256 * 1024;

#[derive(clap::Args)]
pub struct Args {
    /// A file written by `fermata backup`.
    file: PathBuf,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    store: StoreArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let restored = unless_stopped(upload(&args.store.remote()?, &args.file))
        .await
        .with_context(|| format!("cannot restore {}", args.file.display()))?;
    report(args.format.json, &restored, |look| describe(look, &restored))?;
    Ok(ExitCode::SUCCESS)
}

async fn upload(store: &Store, path: &Path) -> anyhow::Result<pb::RestoreResponse> {
    let unreadable = |error: io::Error| Exit::BadInput.because(error.to_string());
    let mut file = tokio::fs::File::open(path).await.map_err(unreadable)?;
    let bar = progress_bar("Restoring [{wide_bar}] {bytes}/{total_bytes}")?;
    bar.set_length(file.metadata().await?.len());

    let (sender, pieces) = mpsc::channel(2);
    let feed = async move {
        loop {
            let mut data = Vec::with_capacity(PIECE_BYTES);
            let read = file.read_buf(&mut data).await.map_err(unreadable)?;
            // If the store has stopped reading, its answer says why.
            if read == 0 || sender.send(pb::RestoreRequest { data }).await.is_err() {
                return anyhow::Ok(());
            }
            bar.inc(read as u64);
        }
    };
    let call = store.once(async |mut client| client.restore(ReceiverStream::new(pieces)).await);
    Ok(tokio::try_join!(feed, call)?.1.into_inner())
}

fn describe(look: Look, restored: &pb::RestoreResponse) -> String {
    let sessions = words::count(restored.sessions, "session");
    let events = words::count(restored.events, "event");
    let mut out = look.line(Tone::Plain, &format!("Restored {sessions} with {events}."));
    let cautions = [
        (
            restored.pending_approvals,
            "pending approval",
            "may have run since the backup: check first",
        ),
        (restored.interrupted_runs, "interrupted run", "will wait for `fermata sessions retry ID`"),
    ];
    for (count, noun, caution) in cautions.into_iter().filter(|(count, ..)| *count > 0) {
        out += &look.line(Tone::Warning, &format!("{} {caution}.", words::count(count, noun)));
    }
    out
}
