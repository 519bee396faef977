//! `fermata runs`.

use std::process::ExitCode;

use fermata_proto::{self as pb, RunStatus};
use fermata_session::dollars;

use crate::{
    display::{Look, Table, Tone, words},
    input::{self, Format, Period},
    remote::{Paging, RunnerArgs},
    terminal::{Screen, report},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the runs that have ended, the latest first. `sessions list` has those under way.
    List(List),
}

#[derive(clap::Args)]
struct List {
    /// Only those that ended like this.
    #[arg(long, env = "FERMATA_FILTER_RUN_STATUS", ignore_case = true)]
    status: Option<Status>,

    /// Only those of this agent.
    #[arg(long, env = "FERMATA_FILTER_AGENT", value_name = "NAME")]
    agent: Option<String>,

    /// Only those of this session.
    #[arg(long, env = "FERMATA_FILTER_SESSION", value_name = "ID")]
    session: Option<String>,

    /// Only those with this label. May be repeated.
    #[arg(long, env = "FERMATA_FILTER_LABEL", value_name = "KEY=VALUE", value_parser = input::label)]
    label: Vec<(String, String)>,

    #[command(flatten)]
    period: Period,

    #[command(flatten)]
    paging: Paging,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    runner: RunnerArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Status {
    Completed,
    Failed,
    Cancelled,
    #[value(alias = "limit_reached")]
    LimitReached,
}

pub async fn run(Args { action: Action::List(args) }: Args) -> anyhow::Result<ExitCode> {
    let status = match args.status {
        None => RunStatus::Unspecified,
        Some(Status::Completed) => RunStatus::Completed,
        Some(Status::Failed) => RunStatus::Failed,
        Some(Status::Cancelled) => RunStatus::Cancelled,
        Some(Status::LimitReached) => RunStatus::LimitReached,
    };
    let (since, until) = args.period.bounds()?;
    let filter = pb::ListRunsRequest {
        status: status.into(),
        agent: args.agent.unwrap_or_default(),
        session_id: args.session.unwrap_or_default(),
        labels: args.label.into_iter().collect(),
        since,
        until,
        ..Default::default()
    };
    let (runner, incomplete) = (args.runner.remote()?, std::cell::Cell::new(false));
    let page = async |page_size, page_token| {
        let request = pb::ListRunsRequest { page_size, page_token, ..filter.clone() };
        let page = runner.read(async |mut client| client.list_runs(request.clone()).await).await?;
        incomplete.update(|was| was || page.incomplete);
        Ok((page.runs, page.next_page_token))
    };
    let (runs, next_page_token) = args.paging.gather(page).await?;
    let all = pb::ListRunsResponse { runs, next_page_token, incomplete: incomplete.get() };
    report(args.format.json, &all, |look| table(look, &all.runs))?;
    if all.incomplete {
        Screen::Err.line(
            Tone::Warning,
            "The store is still indexing older runs, so some may be missing.",
        )?;
    }
    Paging::remark(args.format.json, "runs", all.runs.len(), &all.next_page_token)?;
    Ok(ExitCode::SUCCESS)
}

fn table(look: Look, runs: &[pb::Run]) -> String {
    let headings = ["SESSION", "RUN", "STATUS", "AGENT", "ENDED", "STEPS", "COST", "NOTE"];
    let mut table = Table::new(&headings, &["RUN", "STEPS", "COST", "AGENT"]);
    for run in runs {
        let end = pb::RunFinished { stop_reason: run.stop_reason, ..Default::default() };
        let trouble = run.error.as_ref().map(words::error).or_else(|| words::flaw(&end));
        table.add(&[
            &run.session_id,
            &run.run_id,
            &words::name(run.status()),
            &run.agent,
            &words::time(run.finished_at),
            &run.steps.to_string(),
            &dollars(run.usage.unwrap_or_default().cost_micros),
            &words::start_of(trouble.as_ref().unwrap_or(&run.text), 200),
        ]);
    }
    table.render(look)
}
