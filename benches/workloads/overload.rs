//! More work than a runner has room for.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};

use crate::client::{TENANT, pad};
use crate::machine;
use crate::report::{self, mebibytes, millis, row};
use crate::services::{Services, Setup};
use crate::settings::Settings;
use crate::world::{Script, World, end_stream};

const BURST: usize = 1500;
const BURST_BYTES: usize = 50_000;
/// How long the model takes over each wave of the burst.
const THINKING: Duration = Duration::from_secs(2);
const SLOW_RUNS: usize = 4300;
/// The default of `--max-runs`.
const PLACES: usize = 4096;

pub async fn burst(settings: &Settings) -> Result<()> {
    report::heading(
        "burst",
        format!("{BURST} runs of 50 kB, sent at once, with --max-memory 256MiB"),
    );
    let setup = Setup { variables: &[("FERMATA_MAX_MEMORY", "256MiB")], ..Setup::USUAL };
    Services::set_up(settings, setup, async |services, client| {
        let began = Instant::now();
        let runs = (0..BURST).map(async |_| {
            let (_, session) =
                client.start(TENANT, Script::Stream, |it| pad(it, BURST_BYTES)).await?;
            client.finish(session).await
        });
        let (_, most) =
            tokio::try_join!(try_join_all(runs), answer(&services.world, BURST, THINKING))?;
        row("runs finished", [BURST]);
        row("most at once", [most]);
        row("time", [report::seconds(began.elapsed())]);
        row("peak memory of the runner", [mebibytes(services.each(machine::peak_memory)?.runner)]);
        Ok(())
    })
    .await
}

pub async fn tenants(settings: &Settings) -> Result<()> {
    report::heading("tenants", format!("one run of another tenant, behind {SLOW_RUNS} slow ones"));
    Services::set_up(settings, Setup::USUAL, async |services, client| {
        let world = &services.world;
        let starts =
            stream::iter(0..SLOW_RUNS).map(|_| client.start("busy", Script::Stream, |_| ()));
        starts.buffer_unordered(64).try_collect::<Vec<_>>().await?;
        let mut running = world.take_streams(PLACES).await?;
        let (job, _) = client.start(TENANT, Script::Stream, |_| ()).await?;
        let (began, mut freed) = (Instant::now(), 0);
        while !world.has_called_model(job) {
            ensure!(freed <= SLOW_RUNS - PLACES, "the other tenant's run never starts");
            end_stream(running.swap_remove(0))?;
            freed += 1;
            running.extend(world.take_streams(1).await?);
        }
        row("places that came free before its start", [freed]);
        row("time from the first, to within 20 ms", [millis(began.elapsed())]);
        let left = SLOW_RUNS + 1 - freed - running.len();
        running.into_iter().try_for_each(end_stream)?;
        answer(world, left, Duration::ZERO).await.map(drop)
    })
    .await
}

/// Answers `count` model calls, in waves. Gives the size of the largest.
async fn answer(world: &World, mut count: usize, pause: Duration) -> Result<usize> {
    let mut most = 0;
    while count > 0 {
        tokio::time::sleep(pause).await;
        let wave = world.take_streams(1).await?;
        (count, most) = (count.saturating_sub(wave.len()), most.max(wave.len()));
        wave.into_iter().try_for_each(end_stream)?;
    }
    Ok(most)
}
