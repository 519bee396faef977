//! Steady work for a long time, to show what creeps.

use std::time::{Duration, Instant};

use anyhow::Result;
use fermata_proto as pb;

use crate::client::{Client, TENANT, pad};
use crate::machine;
use crate::report::{self, Times, mebibytes, millis, row};
use crate::services::{Restart, Services, Setup};
use crate::settings::Settings;
use crate::world::Script;

const ROUND: Duration = Duration::from_secs(1);
const SESSIONS_PER_ROUND: usize = 20;
const MESSAGE_BYTES: usize = 10_000;
const ROUNDS_PER_ROW: usize = 60;
/// At these percents of the time. The rest is long enough to show a leak, which a restart would hide.
const RESTARTS: [(usize, Restart); 3] =
    [(10, Restart::Runner), (20, Restart::Both), (35, Restart::Both)];

pub async fn run(settings: &Settings) -> Result<()> {
    report::heading(
        "soak",
        "each second: 20 sessions with an approval, 20 deletions, a step of one long session",
    );
    let variables = &[("FERMATA_RETAIN_IDLE", "30s")];
    Services::set_up(settings, Setup { variables, ..Setup::USUAL }, async |services, mut client| {
        row(
            "minute",
            [
                "runner",
                "store",
                "disk",
                "live data",
                "descriptors",
                "approval p50",
                "p99",
                "long session",
            ],
        );
        let rounds = settings.soak_minutes * ROUNDS_PER_ROW;
        let (long_session, mut ticks) =
            (format!("long-{}", fastrand::u64(..)), tokio::time::interval(ROUND));
        let (mut approvals, mut steps) = (Vec::new(), Vec::new());
        for round in 1..=rounds {
            ticks.tick().await;
            let mut paused = Vec::new();
            for _ in 0..SESSIONS_PER_ROUND {
                let (job, session) =
                    client.start(TENANT, Script::Deploy, |it| pad(it, MESSAGE_BYTES)).await?;
                paused.push((job, client.next_approval(&session).await?));
            }
            if let Some((_, which)) =
                RESTARTS.iter().find(|(percent, _)| round == rounds * percent / 100)
            {
                client = services.restart(*which).await?.0;
            }
            let mut store = services.store_client().await?;
            for (number, (job, approval)) in paused.into_iter().enumerate() {
                let (began, session_id) = (Instant::now(), approval.session_id.clone());
                client.approve(job, approval).await?;
                approvals.push(began.elapsed());
                // Retention deletes the others.
                if number % 2 == 0 {
                    store
                        .delete_session(pb::DeleteSessionRequest {
                            session_id,
                            ..Default::default()
                        })
                        .await?;
                }
            }
            steps.push(go_on(&client, &long_session).await?);
            if round % ROUNDS_PER_ROW == 0 {
                let [approvals, steps] =
                    [&mut approvals, &mut steps].map(|it| Times::new(std::mem::take(it)));
                print(services, round / ROUNDS_PER_ROW, &approvals, &steps).await?;
            }
        }
        Ok(())
    })
    .await
}

/// One more run of the long session, with one step. Gives its time.
async fn go_on(client: &Client, session_id: &str) -> Result<Duration> {
    let began = Instant::now();
    client.start(TENANT, Script::Work { steps: 1 }, |it| it.session_id = session_id.into()).await?;
    client.finish(session_id.into()).await.map(|()| began.elapsed())
}

async fn print(services: &Services, minute: usize, approvals: &Times, steps: &Times) -> Result<()> {
    let (memory, descriptors) = (services.memory()?, services.each(machine::descriptors)?);
    let sizes =
        [memory.runner, memory.store, services.disk_bytes().await?, services.live_bytes().await?];
    let times = [approvals.median(), approvals.percentile(99), steps.median()];
    let counts = format!("{} + {}", descriptors.runner, descriptors.store);
    row(
        &minute.to_string(),
        sizes.map(mebibytes).into_iter().chain([counts]).chain(times.map(millis)),
    );
    Ok(())
}
