//! `fermata usage`.

use std::process::ExitCode;

use fermata_proto as pb;
use fermata_session::dollars;

use crate::{
    display::{Look, Table, Tone},
    input::{self, Format},
    remote::RunnerArgs,
    terminal::report,
};

#[derive(clap::Args)]
pub struct Args {
    /// From this date or time, or from this long ago. Default: the start of this month, in UTC.
    #[arg(long, env = "FERMATA_USAGE_SINCE", value_name = "TIME", value_parser = input::past)]
    since: Option<pb::Timestamp>,

    /// Up to this date or time, or up to this long ago. Default: now.
    #[arg(long, env = "FERMATA_USAGE_UNTIL", value_name = "TIME", value_parser = input::past)]
    until: Option<pb::Timestamp>,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    runner: RunnerArgs,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let request = pb::GetUsageRequest { since: args.since, until: args.until, interval: None };
    let found = args.runner.remote()?.read(async |mut it| it.get_usage(request).await).await?;
    report(args.format.json, &found, |look| describe(look, &found))?;
    Ok(ExitCode::SUCCESS)
}

fn describe(look: Look, found: &pb::GetUsageResponse) -> String {
    let headings = ["AGENT", "MODEL", "CALLS", "INPUT", "CACHED", "OUTPUT", "ESTIMATED", "COST"];
    let mut table = Table::new(&headings, &["ESTIMATED", "CACHED"]);
    let model_calls = found.rows.iter().map(|row| row.model_calls).fold(0, u64::saturating_add);
    let total = pb::UsageRow {
        agent: "total".into(),
        usage: found.usage,
        model_calls,
        ..Default::default()
    };
    for row in found.rows.iter().chain([&total]) {
        let usage = row.usage.unwrap_or_default();
        let counts = [
            row.model_calls,
            usage.input_tokens,
            usage.cached_input_tokens,
            usage.output_tokens,
            usage.estimated_tokens,
        ];
        let [calls, input, cached, output, estimated] = counts.map(|count| count.to_string());
        table.add(&[
            &row.agent,
            &row.model,
            &calls,
            &input,
            &cached,
            &output,
            &estimated,
            &dollars(usage.cost_micros),
        ]);
    }
    let cap = Some(found.max_cost_micros_per_month).filter(|cap| *cap > 0);
    let cap = cap.map(|cap| look.line(Tone::Plain, &format!("A month may cost {}.", dollars(cap))));
    table.render(look) + &cap.unwrap_or_default()
}
