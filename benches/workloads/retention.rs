//! What is left once many sessions have come and gone.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};

use crate::client::{PATIENCE, TENANT, pad};
use crate::machine;
use crate::report::{self, mebibytes, row};
use crate::services::{Services, Setup};
use crate::settings::Settings;
use crate::world::Script;

const SESSIONS: usize = 100_000;
const MESSAGE_BYTES: usize = 10_000;
const AT_ONCE: usize = 16;
const LOOK_EVERY: usize = 100;
/// For the compaction that the last deletions set off.
const SETTLING: Duration = Duration::from_secs(10);

pub async fn run(settings: &Settings) -> Result<()> {
    report::heading("retention", format!("{SESSIONS} sessions of 10 kB, with --retain-idle 1s"));
    let setup = Setup { variables: &[("FERMATA_RETAIN_IDLE", "1s")], ..Setup::USUAL };
    Services::set_up(settings, setup, async |services, client| {
        let (began, services, client) = (Instant::now(), &*services, &client);
        let sizes = stream::iter(0..SESSIONS).map(|number| async move {
            let script = Script::Work { steps: 0 };
            let (_, session) = client.start(TENANT, script, |it| pad(it, MESSAGE_BYTES)).await?;
            client.finish(session).await?;
            if number % LOOK_EVERY == 0 { services.disk_bytes().await } else { Ok(0) }
        });
        let largest =
            sizes.buffer_unordered(AT_ONCE).try_fold(0, async |most, it| Ok(it.max(most))).await?;
        let (time, deadline) = (began.elapsed(), Instant::now() + PATIENCE);
        while services.stats().await?.idle_sessions > 0 {
            ensure!(Instant::now() < deadline, "the last sessions are not deleted");
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        tokio::time::sleep(SETTLING).await;
        let (disk, peak) =
            (services.disk_bytes().await?, services.each(machine::peak_memory)?.store);
        let live = services.live_bytes().await?;
        row("time", [report::seconds(time)]);
        row("live data: receipts and deletions", [mebibytes(live)]);
        row("3 times that, and 64 MiB", [mebibytes(3 * live + (64 << 20))]);
        row("on disk, 10 s after the last", [mebibytes(disk)]);
        row("on disk, at the most", [mebibytes(largest)]);
        row("peak memory of the store", [mebibytes(peak)]);
        Ok(())
    })
    .await
}
