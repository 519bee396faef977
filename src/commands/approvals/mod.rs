//! `fermata approvals`.

mod decide;
mod export;
mod list;

use std::process::ExitCode;

use fermata_proto as pb;

use crate::display::{Tone, approval};
use crate::input::Format;
use crate::remote::{Reach, RunnerArgs};
use crate::terminal::report;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List approvals, oldest first.
    List(list::Args),
    /// Show an approval with its whole arguments and its decisions.
    Show(Show),
    /// Let the call run, as asked or with other arguments.
    Approve(decide::Approve),
    /// Refuse the call, or decline to answer a question.
    Deny(decide::Answer),
    /// Answer a question, or give the model a result of your own in place of a call.
    Respond(decide::Respond),
    /// Print every decision, oldest first: who, what was proposed, what ran, and how it ended.
    Export(export::Args),
}

#[derive(clap::Args)]
struct Show {
    /// The approval's id, or its start or end.
    id: String,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    runner: RunnerArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.action {
        Action::List(args) => list::run(args).await,
        Action::Show(args) => show(args).await,
        Action::Approve(args) => args.run().await,
        Action::Deny(args) => args.deny().await,
        Action::Respond(args) => args.run().await,
        Action::Export(args) => export::run(args).await,
    }?;
    Ok(ExitCode::SUCCESS)
}

async fn show(args: Show) -> anyhow::Result<()> {
    let runner = args.runner.remote()?;
    let found =
        runner.on_approval(&args.id, Reach::Any, async |id| runner.approval(id).await).await?;
    report(
        args.format.json,
        &pb::GetApprovalResponse { approval: Some(found.clone()), ..Default::default() },
        |look| {
            let mut out = approval::record(look, &found);
            if found.state() == pb::ApprovalState::Pending {
                out += &format!("\n{}", look.line(Tone::Plain, "To answer it:"));
                out += &approval::commands(look, &found, runner.flags());
            }
            out
        },
    )
}
