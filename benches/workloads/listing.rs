//! Whether a page of sessions takes longer among more of them.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, ensure};
use fermata_proto as pb;
use futures::{StreamExt, TryStreamExt, stream};

use crate::client::TENANT;
use crate::report::{self, Times, compare, millis};
use crate::services::{Services, Setup};
use crate::settings::Settings;
use crate::world::Script;

const PAGE: usize = 100;
const LISTINGS: usize = 41;
const ROWS: [&str; 4] = ["by state", "by agent", "by label", "by time"];

pub async fn run(settings: &Settings) -> Result<()> {
    report::heading("listing", "a page of the 100 sessions whose ids come last, median");
    let columns = [measure(settings, 10_000).await?, measure(settings, 100_000).await?];
    compare("sessions", &columns, |(sessions, _)| sessions.to_string());
    for (row, label) in ROWS.into_iter().enumerate() {
        compare(label, &columns, |(_, times)| millis(times[row]));
        compare("  against the smallest size", &columns, |(_, times)| {
            format!("{:.2}x", times[row].div_duration_f64(columns[0].1[row]))
        });
    }
    Ok(())
}

async fn measure(settings: &Settings, sessions: usize) -> Result<(usize, Vec<Duration>)> {
    Services::set_up(settings, Setup::USUAL, async |services, client| {
        let runs = stream::iter(PAGE..sessions).map(|_| client.run(0));
        runs.buffer_unordered(64).try_collect::<Vec<_>>().await?;
        tokio::time::sleep(Duration::from_secs(2)).await;
        let (since, mut agent, mut paused) = (SystemTime::now(), String::new(), Vec::new());
        let labels = [("kind".to_owned(), fastrand::u64(..).to_string())];
        for _ in 0..PAGE {
            let (job, session) = client
                .start(TENANT, Script::Deploy, |request| {
                    request.agent += "-rare";
                    (agent, request.labels) = (request.agent.clone(), labels.clone().into());
                })
                .await?;
            paused.push((job, client.next_approval(&session).await?));
        }
        tokio::time::sleep(Duration::from_secs(2)).await;

        let (any, mut store) = (pb::ListSessionsRequest::default(), services.store_client().await?);
        let mut medians = Vec::new();
        for filter in [
            pb::ListSessionsRequest { state: pb::SessionState::Waiting.into(), ..any.clone() },
            pb::ListSessionsRequest { agent, ..any.clone() },
            pb::ListSessionsRequest { labels: labels.into(), ..any.clone() },
            pb::ListSessionsRequest { updated_after: Some(since.into()), ..any },
        ] {
            let mut times = Vec::new();
            for _ in 0..LISTINGS {
                let (began, mut request, mut found) = (Instant::now(), filter.clone(), 0);
                // A page may be short, and have a successor.
                while found < PAGE {
                    let page = store.list_sessions(request.clone()).await?.into_inner();
                    (found, request.page_token) =
                        (found + page.sessions.len(), page.next_page_token);
                    ensure!(
                        found >= PAGE || !request.page_token.is_empty(),
                        "only {found} are listed"
                    );
                }
                times.push(began.elapsed());
            }
            medians.push(Times::new(times).median());
        }
        for (job, approval) in paused {
            client.approve(job, approval).await?;
        }
        Ok((sessions, medians))
    })
    .await
}
