//! `fermata approvals export`.

use std::{
    io::{Read, Seek, SeekFrom, Write},
    time::{Duration, Instant},
};

use anyhow::Context;
use fermata_proto as pb;

use crate::{
    display::{csv, json},
    exit::Exit,
    input::Period,
    remote::{Runner, RunnerArgs},
    terminal::Screen,
};

/// For a store that is still indexing what an older release left.
const INDEXING_WAIT: Duration = Duration::from_secs(30);

const COLUMNS: [&str; 27] = [
    "time",
    "by",
    "via",
    "verdict",
    "edited",
    "reason",
    "tool",
    "summary",
    "proposed_arguments_json",
    "decided_arguments_json",
    "sent",
    "sent_arguments_json",
    "outcome",
    "result",
    "asked_again",
    "approval_state",
    "kind",
    "rule",
    "revision",
    "agent",
    "labels",
    "session_id",
    "run_id",
    "call_id",
    "approval_id",
    "subject",
    "erased",
];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    period: Period,

    /// CSV for a spreadsheet, or one JSON object a line.
    #[arg(long, env = "FERMATA_EXPORT_FORMAT", default_value = "csv", ignore_case = true)]
    format: Format,

    #[command(flatten)]
    runner: RunnerArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Csv,
    Jsonl,
}

/// Pages come newest first. They wait in a file, so that a failure prints no part of an export.
pub async fn run(args: Args) -> anyhow::Result<()> {
    let (runner, (since, until)) = (args.runner.remote()?, args.period.bounds()?);
    let mut request =
        pb::ListDecisionsRequest { since, until, page_size: 500, ..Default::default() };
    let mut spool = tempfile::tempfile().context("cannot make a temporary file")?;
    let mut places = Vec::new();
    loop {
        let page = whole_page(&runner, &request).await?;
        let mut text = String::new();
        for decision in page.decisions.iter().rev() {
            let row = json::of(decision)?;
            text += &match args.format {
                Format::Csv => csv::line(COLUMNS.map(|name| csv::cell(name, &row[name])))?,
                Format::Jsonl => json::line(&row),
            };
        }
        places.push((spool.stream_position()?, text.len() as u64));
        spool.write_all(text.as_bytes()).context("cannot write a temporary file")?;
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    if args.format == Format::Csv {
        Screen::Out.show(&csv::line(COLUMNS)?)?;
    }
    for (start, length) in places.into_iter().rev() {
        spool.seek(SeekFrom::Start(start))?;
        Screen::Out.show(&std::io::read_to_string((&spool).take(length))?)?;
    }
    Ok(())
}

async fn whole_page(
    runner: &Runner,
    request: &pb::ListDecisionsRequest,
) -> anyhow::Result<pb::ListDecisionsResponse> {
    let began = Instant::now();
    while began.elapsed() < INDEXING_WAIT {
        let page = runner.read(async |mut it| it.list_decisions(request.clone()).await).await?;
        if !page.incomplete {
            return Ok(page);
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    let failure = Exit::Unreachable.because("the store is still indexing older decisions");
    Err(failure.hint("try again in a few minutes").into())
}
