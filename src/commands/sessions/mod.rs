//! `fermata sessions`.

mod delete;
mod fork;
mod list;
mod log;

use std::process::ExitCode;

use fermata_proto as pb;

use crate::display::{Look, Tone, escape};
use crate::input::Format;
use crate::remote::{Lookup, Reach, Runner, RunnerArgs, request_id};
use crate::terminal::report;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List sessions. Their age counts from their last event.
    List(list::Sessions),
    /// Show a session as a transcript, with who approved what and when.
    Show(log::Show),
    /// List a session's events.
    Events(log::Events),
    /// Delete idle sessions for good. Who did that remains, and who decided what, without the content.
    Delete(delete::Args),
    /// List the records of deleted sessions.
    Deleted(list::Deleted),
    /// Stop a session's run, and withdraw its approvals.
    Cancel(Cancel),
    /// Go on from where the latest run failed or hit a limit.
    Retry(Retry),
    /// Go on from any step of a past run, in a new session.
    Fork(fork::Args),
}

#[derive(clap::Args)]
struct Target {
    /// The session's id, or its start or end.
    id: String,

    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
struct Cancel {
    #[command(flatten)]
    target: Target,

    /// The run to cancel, which may be a queued one. Default: the current one.
    #[arg(long, env = "FERMATA_CANCEL_RUN", value_name = "ID")]
    run: Option<String>,

    /// Cancel every queued run too.
    #[arg(long, env = "FERMATA_CLEAR_QUEUE")]
    clear_queue: bool,

    #[command(flatten)]
    runner: RunnerArgs,

    #[command(flatten)]
    lookup: Lookup,
}

#[derive(clap::Args)]
struct Retry {
    #[command(flatten)]
    target: Target,

    #[command(flatten)]
    runner: RunnerArgs,

    #[command(flatten)]
    lookup: Lookup,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.action {
        Action::List(args) => args.run().await,
        Action::Show(args) => args.run().await,
        Action::Events(args) => args.run().await,
        Action::Delete(args) => args.run().await,
        Action::Deleted(args) => args.run().await,
        Action::Cancel(args) => args.run().await,
        Action::Retry(args) => args.run().await,
        Action::Fork(args) => args.run().await,
    }?;
    Ok(ExitCode::SUCCESS)
}

impl Cancel {
    async fn run(self) -> anyhow::Result<()> {
        let Target { id, format } = self.target;
        let (runner, store) = (self.runner.remote()?, self.lookup.store(&self.runner));
        let cancel = async |id: &str| {
            let request = pb::CancelRunRequest {
                session_id: id.into(),
                run_id: runner.whole_run_id(id, self.run.as_deref().unwrap_or_default()).await?,
                clear_queue: self.clear_queue,
                ..Default::default()
            };
            Ok((id.to_owned(), runner.cancel(request).await?))
        };
        let (id, done) = runner.on_session(store.as_ref(), &id, Reach::CHANGE, cancel).await?;
        report(format.json, &done, |look| {
            look.line(
                Tone::Plain,
                &format!("Cancelled the run of session {id}, unless it had ended."),
            )
        })
    }
}

impl Retry {
    async fn run(self) -> anyhow::Result<()> {
        let Target { id, format } = self.target;
        let (runner, store) = (self.runner.remote()?, self.lookup.store(&self.runner));
        let retry = async |id: &str| {
            let request = pb::RetryRunRequest { request_id: request_id(), session_id: id.into() };
            let done = runner.write(async |mut client| client.retry_run(request.clone()).await);
            Ok((id.to_owned(), done.await?))
        };
        let (id, done) = runner.on_session(store.as_ref(), &id, Reach::CHANGE, retry).await?;
        report(format.json, &done, |look| how_to_follow(look, &runner, &id, &done.run_id))
    }
}

fn how_to_follow(look: Look, runner: &Runner, session_id: &str, run_id: &str) -> String {
    let follow = format!("fermata run --session {}{}", escape::shell(session_id), runner.flags());
    look.line(Tone::Plain, &format!("Started run {run_id}. To follow it:")) + &look.command(&follow)
}
