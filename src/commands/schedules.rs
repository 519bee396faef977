//! `fermata schedules`.

use std::process::ExitCode;

use fermata_proto as pb;

use crate::{
    display::{Table, words::time},
    input::Format,
    remote::RunnerArgs,
    terminal::report,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the schedules in the runner's config. Times are in UTC.
    List {
        #[command(flatten)]
        format: Format,

        #[command(flatten)]
        runner: RunnerArgs,
    },
}

pub async fn run(
    Args { action: Action::List { format, runner } }: Args,
) -> anyhow::Result<ExitCode> {
    let found = runner
        .remote()?
        .read(async |mut it| it.list_schedules(pb::ListSchedulesRequest {}).await)
        .await?;
    report(format.json, &found, |look| {
        let headings =
            ["NAME", "CRON", "ZONE", "AGENT", "NEXT", "FIRED", "SKIPPED", "LAST SESSION"];
        let mut table = Table::new(&headings, &["ZONE", "CRON", "AGENT"]);
        for pb::Schedule { name, cron, time_zone, agent, next_at, record } in &found.schedules {
            let record = record.clone().unwrap_or_default();
            let skipped = match record.skipped_at.last() {
                Some(last) => format!("{}, last {}", record.skipped, time(Some(*last))),
                None => "0".to_owned(),
            };
            table.add(&[
                name,
                cron,
                time_zone,
                agent,
                &time(*next_at),
                &record.fired.to_string(),
                &skipped,
                &record.last_session_id,
            ]);
        }
        table.render(look)
    })?;
    Ok(ExitCode::SUCCESS)
}
