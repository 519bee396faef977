//! How soon a paused run acts on a decision.

use std::time::Instant;

use anyhow::{Context, Result};

use crate::report::{self, Times};
use crate::services::Services;
use crate::settings::Settings;

const RUNS: usize = 100;

pub async fn run(settings: &Settings) -> Result<()> {
    report::heading(
        "approval",
        "from sending Decide to the tool's entry, one paused run at a time",
    );
    let times = Services::with(settings, async |services, client| {
        let mut times = Vec::new();
        for (job, approval) in client.pause(RUNS, |job, approval| (job, approval)).await? {
            let sent = Instant::now();
            client.approve(job, approval).await?;
            let entered = services.world.tool_entries(job).pop().context("no tool was called")?;
            times.push(entered - sent);
        }
        Ok(times)
    });
    Times::new(times.await?).print();
    Ok(())
}
