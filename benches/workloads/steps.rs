//! `throughput` and `latency`: runs of allowed tool calls, many at once or one at a time.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;

use crate::client::Client;
use crate::report::{self, Times};
use crate::services::Services;
use crate::settings::Settings;
use crate::world::JobId;

/// The model call that ends a run is extra, and is not counted as a step.
pub const STEPS: usize = 20;

pub async fn throughput(settings: &Settings) -> Result<()> {
    let Settings { lanes, seconds, .. } = *settings;
    report::heading(
        "throughput",
        format!("{lanes} lanes start runs of {STEPS} steps for {seconds} s, and all finish"),
    );
    let (jobs, cost, memory) = Services::with(settings, async |services, client| {
        drive(&client, lanes, Duration::ZERO).await?;
        let (jobs, cost) = services.cost_of(drive(&client, lanes, settings.duration())).await?;
        Ok((jobs, cost, services.memory()?))
    })
    .await?;

    let steps = (jobs.len() * STEPS) as f64;
    let per_thousand = |cpu_time: Duration| report::seconds(cpu_time.mul_f64(1000.0 / steps));
    report::row("steps", [steps]);
    report::row("steps a second", [(steps / cost.elapsed.as_secs_f64()).round()]);
    report::row("", ["store", "runner", "both", "generator"]);
    let cpu = cost.services;
    let cpu_times = [cpu.store, cpu.runner, cpu.both(), cost.generator];
    report::row("CPU for 1,000 steps", cpu_times.map(per_thousand));
    report::row("memory", [memory.store, memory.runner, memory.both()].map(report::mebibytes));
    Ok(())
}

pub async fn latency(settings: &Settings) -> Result<()> {
    report::heading("latency", "from one tool call to the next, with one run at a time");
    let gaps = Services::with(settings, async |services, client| {
        client.run(STEPS).await?;
        let mut gaps = Vec::new();
        for job in drive(&client, 1, settings.duration()).await? {
            let entries = services.world.tool_entries(job);
            gaps.extend(entries.windows(2).map(|pair| pair[1] - pair[0]));
        }
        Ok(gaps)
    });
    Times::new(gaps.await?).print();
    Ok(())
}

/// Each lane does one run after another until `duration` is over, and at least one.
pub async fn drive(client: &Client, lanes: usize, duration: Duration) -> Result<Vec<JobId>> {
    let start = Instant::now();
    let lanes = (0..lanes).map(|_| async {
        let mut jobs = vec![client.run(STEPS).await?];
        while start.elapsed() < duration {
            jobs.push(client.run(STEPS).await?);
        }
        anyhow::Ok(jobs)
    });
    Ok(try_join_all(lanes).await?.concat())
}
