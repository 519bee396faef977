//! `fermata backup FILE`.

use std::fs::{File, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Context;
use fermata_proto as pb;
use futures::TryStreamExt;
use indicatif::HumanBytes;
use serde_json::json;

use crate::display::{Tone, json, words};
use crate::exit::Exit;
use crate::input::Format;
use crate::remote::{Store, StoreArgs};
use crate::terminal::{Screen, progress_bar, unless_stopped};

#[derive(clap::Args)]
pub struct Args {
    /// Where to write it. An existing file is replaced only by a complete backup.
    file: PathBuf,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    store: StoreArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let name = args.file.display().to_string();
    let (sessions, bytes) = unless_stopped(save(&args.store.remote()?, &args.file))
        .await
        .with_context(|| format!("cannot back up to {name}"))?;
    if args.format.json {
        // As strings, like every 64-bit number in protobuf's JSON.
        let (sessions, bytes) = (sessions.to_string(), bytes.to_string());
        let done = json!({ "file": name, "sessions": sessions, "bytes": bytes });
        Screen::Out.show(&json::document(&done))?;
    } else {
        let (sessions, size) = (words::count(sessions, "session"), HumanBytes(bytes));
        Screen::Out.line(Tone::Plain, &format!("Backed up {sessions} to {name} ({size})."))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Gives the number of sessions and of bytes.
async fn save(store: &Store, path: &Path) -> anyhow::Result<(u64, u64)> {
    // The rename would replace a link or a device, instead of writing to it.
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    if path.symlink_metadata().is_ok_and(|found| !found.is_file()) {
        return Err(Exit::BadInput.because("it is not a regular file").into());
    }
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let mut partial = tempfile::Builder::new()
        .prefix(".fermata-backup-")
        .permissions(Permissions::from_mode(0o600))
        .tempfile_in(folder)?;

    let bar = progress_bar("Backing up [{wide_bar}] {pos}/{len} sessions, {msg}")?;
    let mut pieces = store.download(async |mut client| client.backup(pb::BackupRequest {}).await);
    let (mut sessions, mut bytes) = (0, 0);
    while let Some(piece) = pieces.try_next().await? {
        partial.write_all(&piece.data)?;
        (sessions, bytes) = (sessions.max(piece.sessions_done), bytes + piece.data.len() as u64);
        bar.set_length(piece.sessions_total.max(sessions));
        bar.set_position(sessions);
        bar.set_message(HumanBytes(bytes).to_string());
    }

    partial.as_file().sync_all()?;
    partial.persist(&path)?;
    File::open(folder)?.sync_all()?;
    Ok((sessions, bytes))
}
