//! `fermata sessions fork`.

use fermata_proto as pb;

use super::{Target, how_to_follow};
use crate::display::session;
use crate::remote::{Lookup, Reach, RunnerArgs, request_id};
use crate::terminal::report;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,

    /// A message to go on with.
    text: Option<String>,

    /// The last step to keep, with its calls' results. 0 keeps only the run's message.
    #[arg(long, env = "FERMATA_FORK_AFTER_STEP", value_name = "N")]
    after_step: u32,

    /// The run that the step is of. Default: the latest.
    #[arg(long, env = "FERMATA_FORK_RUN", value_name = "ID")]
    run: Option<String>,

    /// The new session's id. Default: a minted one.
    #[arg(long, env = "FERMATA_FORK_NEW_SESSION", value_name = "ID")]
    new_session: Option<String>,

    /// Instructions to add to the agent's present ones.
    #[arg(long, env = "FERMATA_FORK_INSTRUCTIONS", value_name = "TEXT")]
    instructions: Option<String>,

    #[command(flatten)]
    runner: RunnerArgs,

    #[command(flatten)]
    lookup: Lookup,
}

impl Args {
    pub async fn run(self) -> anyhow::Result<()> {
        let (runner, store) = (self.runner.remote()?, self.lookup.store(&self.runner));
        let request = pb::ForkSessionRequest {
            after_step: self.after_step,
            run_id: self.run.unwrap_or_default(),
            new_session_id: self.new_session.unwrap_or_default(),
            text: self.text.unwrap_or_default(),
            instructions: self.instructions.unwrap_or_default(),
            ..Default::default()
        };
        let fork = async |id: &str| {
            let request = pb::ForkSessionRequest {
                request_id: request_id(),
                session_id: id.into(),
                ..request.clone()
            };
            runner.write(async |mut client| client.fork_session(request.clone()).await).await
        };
        let done = runner.on_session(store.as_ref(), &self.target.id, Reach::CHANGE, fork).await?;
        report(self.target.format.json, &done, |look| {
            let origin: String = done.fork.iter().map(|fork| session::fork(look, fork)).collect();
            origin + &how_to_follow(look, &runner, &done.session_id, &done.run_id)
        })
    }
}
