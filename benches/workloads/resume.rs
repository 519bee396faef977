//! Whether taking a session up costs more as it grows.

use std::time::Duration;

use anyhow::Result;

use crate::client::{Client, TENANT};
use crate::machine;
use crate::report::{self, Times, compare, mebibytes, millis};
use crate::services::{Restart, Services, Setup};
use crate::settings::Settings;
use crate::world::Script;

const ROUNDS: usize = 15;
/// For the store to fold its journal, which would otherwise be counted against the next request.
const SETTLING: Duration = Duration::from_millis(500);
const ROWS: [&str; 4] =
    ["an approval", "an approval, on a new runner", "a message", "a message, on a new runner"];

struct Figures {
    steps: usize,
    /// The CPU time of both services, for each of `ROWS`.
    medians: Vec<Duration>,
    runner_peak: u64,
}

pub async fn run(settings: &Settings) -> Result<()> {
    report::heading("resume", "CPU of both services, with results of 1 KiB and the default window");
    let columns = [measure(settings, 100).await?, measure(settings, 5000).await?];
    compare("after steps", &columns, |at| at.steps.to_string());
    for (row, label) in ROWS.into_iter().enumerate() {
        compare(label, &columns, |at| millis(at.medians[row]));
        compare("  against the smallest size", &columns, |at| {
            format!("{:.2}x", at.medians[row].div_duration_f64(columns[0].medians[row]))
        });
    }
    compare("peak memory of the last runner", &columns, |at| mebibytes(at.runner_peak));
    Ok(())
}

async fn measure(settings: &Settings, steps: usize) -> Result<Figures> {
    Services::set_up(settings, Setup::USUAL, async |services, mut client| {
        let script = Script::WorkThenDeploy { steps, deploys: 2 * ROUNDS + 1 };
        let (job, session) = client.start(TENANT, script, |_| ()).await?;
        let approve = async |client: &Client| {
            client.decide(job, client.next_approval(&session).await?.id).await?;
            client.next_approval(&session).await.map(drop)
        };
        let say = async |client: &Client| {
            client
                .start(TENANT, Script::Work { steps: 0 }, |it| it.session_id = session.clone())
                .await?;
            client.finish(session.clone()).await
        };
        client.next_approval(&session).await?;
        let mut medians = Vec::new();
        for is_new in [false, true] {
            medians.push(median_cost(services, &mut client, is_new, &approve).await?);
        }
        client.approve(job, client.next_approval(&session).await?).await?;
        for is_new in [false, true] {
            medians.push(median_cost(services, &mut client, is_new, &say).await?);
        }
        Ok(Figures { steps, medians, runner_peak: services.each(machine::peak_memory)?.runner })
    })
    .await
}

async fn median_cost(
    services: &mut Services,
    client: &mut Client,
    on_new_runner: bool,
    request: &impl AsyncFn(&Client) -> Result<()>,
) -> Result<Duration> {
    let mut costs = Vec::new();
    for _ in 0..ROUNDS {
        if on_new_runner {
            *client = services.restart(Restart::Runner).await?.0;
        }
        tokio::time::sleep(SETTLING).await;
        costs.push(services.cost_of(request(client)).await?.1.services.both());
    }
    Ok(Times::new(costs).median())
}
