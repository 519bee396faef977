//! `fermata stats`.

use std::process::ExitCode;

use fermata_common::{Host, SystemHost};
use fermata_proto as pb;
use indicatif::HumanBytes;

use crate::display::{Look, Tone, words};
use crate::input::Format;
use crate::remote::StoreArgs;
use crate::terminal::report;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    store: StoreArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let store = args.store.remote()?;
    let stats =
        store.read(async |mut client| client.get_stats(pb::GetStatsRequest {}).await).await?;
    report(args.format.json, &stats, |look| describe(look, &stats))?;
    Ok(ExitCode::SUCCESS)
}

fn describe(look: Look, stats: &pb::GetStatsResponse) -> String {
    let sessions = format!(
        "{} idle, {} running, {} waiting, {} damaged",
        stats.idle_sessions, stats.running_sessions, stats.waiting_sessions, stats.damaged_sessions
    );
    let mut approvals = format!("{} pending", stats.pending_approvals);
    if stats.oldest_pending_at.is_some() {
        approvals +=
            &format!(", the oldest for {}", words::age(stats.oldest_pending_at, SystemHost.now()));
    }
    [
        look.line(Tone::Strong, &format!("Store on {}", stats.engine)),
        look.field("size", &HumanBytes(stats.stored_bytes).to_string()),
        look.field("sessions", &sessions),
        look.field("events", &stats.events.to_string()),
        look.field("approvals", &approvals),
        look.field("runners", &stats.runners.to_string()),
        look.field("usage", &words::usage(stats.usage)),
    ]
    .concat()
}
