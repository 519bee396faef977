//! Whether time and storage grow in line with a run's length.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::client::PATIENCE;
use crate::report::{self, compare};
use crate::services::Services;
use crate::settings::Settings;

/// Longer than the store waits before it folds its journal, and than sled before it flushes.
const QUIET: Duration = Duration::from_secs(1);

struct Figures {
    steps: usize,
    time: Duration,
    bytes: u64,
}

pub async fn run(settings: &Settings) -> Result<()> {
    report::heading("growth", "one run with results of 1 KiB, on fresh services");
    let runs = [measure(settings, 50).await?, measure(settings, 500).await?];
    compare("steps", &runs, |run| run.steps.to_string());
    compare("time", &runs, |run| report::seconds(run.time));
    compare("time for a step", &runs, |run| report::millis(run.time / run.steps as u32));
    compare("growth of storage, settled", &runs, |run| format!("{:.2} MB", run.bytes as f64 / 1e6));
    compare("growth for a step", &runs, |run| format!("{} B", run.bytes / run.steps as u64));
    Ok(())
}

async fn measure(settings: &Settings, steps: usize) -> Result<Figures> {
    Services::with(settings, async |services, client| {
        client.run(1).await?;
        let before = settled_size(services).await?;
        let start = Instant::now();
        client.run(steps).await?;
        let time = start.elapsed();
        Ok(Figures { steps, time, bytes: settled_size(services).await?.saturating_sub(before) })
    })
    .await
}

async fn settled_size(services: &Services) -> Result<u64> {
    let (deadline, mut last) = (Instant::now() + PATIENCE, None);
    loop {
        let size = services.disk_bytes().await?;
        if last.replace(size) == Some(size) {
            return Ok(size);
        }
        ensure!(Instant::now() < deadline, "the storage's size does not settle");
        tokio::time::sleep(QUIET).await;
    }
}
