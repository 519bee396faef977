//! What sleeping runs cost, and whether a timer among them is on time.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};

use crate::client::{Client, TENANT};
use crate::parked::cost_of_idling;
use crate::report::{self, Times, mebibytes, millis, percent, row};
use crate::services::Services;
use crate::settings::Settings;
use crate::world::Script;

const STARTING_AT_ONCE: usize = 256;
const TIMERS: usize = 21;

pub async fn run(settings: &Settings) -> Result<()> {
    let runs = settings.parked.iter().max().copied().unwrap_or(1);
    report::heading("sleeping", format!("{runs} runs that sleep for a day at their second step"));
    Services::with(settings, async |services, client| {
        let starts = futures::stream::iter(0..runs).map(|_| client.fall_asleep());
        starts.buffer_unordered(STARTING_AT_ONCE).try_collect::<()>().await?;
        let idle = cost_of_idling(settings, services).await?;
        let memory = services.memory()?;
        row(
            "memory: both, store, runner",
            [memory.both(), memory.store, memory.runner].map(mebibytes),
        );
        row("idle CPU of both, of one core", [percent(idle.cores(idle.services.both()))]);

        let mut delays = Vec::new();
        for _ in 0..TIMERS {
            delays.push(delay_of_a_timer(&client).await?);
        }
        row("from a timer to the first tool, median", [millis(Times::new(delays).median())]);
        Ok(())
    })
    .await
}

async fn delay_of_a_timer(client: &Client) -> Result<Duration> {
    let wait = Duration::from_millis(fastrand::u64(200..700));
    let (due, not_before) = (Instant::now() + wait, Some((SystemTime::now() + wait).into()));
    let script = Script::Work { steps: 1 };
    let (job, session_id) = client.start(TENANT, script, |it| it.not_before = not_before).await?;
    client.finish(session_id).await?;
    let entered = *client.world.tool_entries(job).first().context("the tool was not called")?;
    ensure!(entered + Duration::from_millis(1) >= due, "a run began before its time");
    Ok(entered.saturating_duration_since(due))
}
