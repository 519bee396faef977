//! `fermata agents`.

use std::process::ExitCode;

use fermata_proto as pb;

use crate::{
    display::{Table, Tone},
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
    /// List the configured agents, and then those from code.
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
        .read(async |mut it| it.list_agents(pb::ListAgentsRequest {}).await)
        .await?;
    report(format.json, &found, |look| {
        let mut table = Table::new(
            &["NAME", "MODEL", "VERSION", "TOOLS", "DESCRIPTION"],
            &["VERSION", "TOOLS"],
        );
        for pb::Agent { name, description, model, tools, version } in &found.agents {
            table.add(&[name, model, version, &tools.join(", "), description]);
        }
        let missing = found.incomplete.then(|| {
            look.line(Tone::Warning, "The store is out of reach, so agents from code are missing.")
        });
        table.render(look) + &missing.unwrap_or_default()
    })?;
    Ok(ExitCode::SUCCESS)
}
