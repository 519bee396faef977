//! What paused sessions cost, and whether more of them make anything slower.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use crate::client::Client;
use crate::report::{self, Times, compare, mebibytes, millis, percent};
use crate::services::{Cost, Each, Restart, Services};
use crate::settings::Settings;

/// For the last commits to be folded, and the allocator to return what it no longer needs.
const SETTLING: Duration = Duration::from_secs(3);
const LISTINGS: usize = 21;
const RESTARTS: usize = 3;

struct Figures {
    sessions: usize,
    memory: Each<u64>,
    stored_bytes: u64,
    idle: Cost,
    first_page: Duration,
    runner_restart: Duration,
    /// Apart from the later ones, since sled reads all that it has written since it was last opened.
    first_restart: Duration,
    later_restart: Duration,
    memory_after_restart: Each<u64>,
}

pub async fn run(settings: &Settings) -> Result<()> {
    report::heading("parked", "sessions that wait for an approval at their second step");
    let mut sizes = settings.parked.clone();
    sizes.sort_unstable();
    sizes.dedup();
    let columns = Services::with(settings, async |services, mut client| {
        ensure!(
            client.approvals("").await?.approvals.is_empty(),
            "the database has pending approvals already; give an empty one"
        );
        let (mut columns, mut paused) = (Vec::new(), 0);
        for sessions in sizes {
            eprintln!("  (pausing sessions up to {sessions})");
            client.pause(sessions - paused, |_, _| ()).await?;
            paused = sessions;
            columns.push(measure(settings, services, &mut client, sessions).await?);
        }
        // Only now, so that reading them all warms no cache for a measurement.
        let listed = count_pending(&client).await?;
        ensure!(listed == paused, "{paused} sessions paused, but {listed} approvals are listed");
        Ok(columns)
    });
    print(&columns.await?);
    Ok(())
}

async fn measure(
    settings: &Settings,
    services: &mut Services,
    client: &mut Client,
    sessions: usize,
) -> Result<Figures> {
    let idle = cost_of_idling(settings, services).await?;
    let memory = services.memory()?;

    let mut listings = Vec::new();
    for _ in 0..LISTINGS {
        let start = Instant::now();
        let page = client.approvals("").await?;
        listings.push(start.elapsed());
        ensure!(!page.approvals.is_empty(), "the first page of approvals is empty");
    }

    let mut restart = async |which, count| -> Result<Duration> {
        let mut times = Vec::new();
        for _ in 0..count {
            let time;
            (*client, time) = services.restart(which).await?;
            times.push(time);
            sleep(SETTLING).await;
        }
        Ok(Times::new(times).median())
    };
    Ok(Figures {
        sessions,
        memory,
        idle,
        first_page: Times::new(listings).median(),
        runner_restart: restart(Restart::Runner, RESTARTS).await?,
        first_restart: restart(Restart::Both, 1).await?,
        later_restart: restart(Restart::Both, RESTARTS).await?,
        memory_after_restart: services.memory()?,
        stored_bytes: services.stats().await?.stored_bytes,
    })
}

pub async fn cost_of_idling(settings: &Settings, services: &Services) -> Result<Cost> {
    sleep(SETTLING).await;
    let idling = async {
        sleep(settings.duration()).await;
        Ok(())
    };
    let ((), idle) = services.cost_of(idling).await?;
    Ok(idle)
}

async fn count_pending(client: &Client) -> Result<usize> {
    let (mut count, mut token) = (0, String::new());
    loop {
        let page = client.approvals(&token).await?;
        count += page.approvals.len();
        token = page.next_page_token;
        if token.is_empty() {
            return Ok(count);
        }
    }
}

fn print(columns: &[Figures]) {
    compare("sessions", columns, |at| at.sessions.to_string());
    print_memory("memory", columns, |at| at.memory);
    compare("stored", columns, |at| mebibytes(at.stored_bytes));
    compare("idle CPU of both, of one core", columns, |at| {
        percent(at.idle.cores(at.idle.services.both()))
    });
    compare("  store", columns, |at| percent(at.idle.cores(at.idle.services.store)));
    compare("  runner", columns, |at| percent(at.idle.cores(at.idle.services.runner)));
    print_time("first page of approvals, median", columns, |at| at.first_page);
    print_time("restart of the runner, median", columns, |at| at.runner_restart);
    print_time("restart of both, the first", columns, |at| at.first_restart);
    print_time("restart of both, median of later ones", columns, |at| at.later_restart);
    print_memory("memory after a restart", columns, |at| at.memory_after_restart);
}

fn print_memory(label: &str, columns: &[Figures], memory: fn(&Figures) -> Each<u64>) {
    compare(&format!("{label}, both"), columns, |at| mebibytes(memory(at).both()));
    compare("  store", columns, |at| mebibytes(memory(at).store));
    compare("  runner", columns, |at| mebibytes(memory(at).runner));
}

fn print_time(label: &str, columns: &[Figures], time: fn(&Figures) -> Duration) {
    compare(label, columns, |at| millis(time(at)));
    compare("  against the smallest size", columns, |at| {
        format!("{:.2}x", time(at).div_duration_f64(time(&columns[0])))
    });
}
