//! What paused sessions cost, and whether more of them make anything slower.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use crate::client::Client;
use crate::report::{self, Times, compare, mebibytes, millis, percent};
use crate::services::{Cost, Each, Services};
use crate::settings::Settings;

/// For the last commits to be folded, and the allocator to return what it no longer needs.
const SETTLING: Duration = Duration::from_secs(3);
const LISTINGS: usize = 21;
const RESTARTS: usize = 3;

struct Figures {
    sessions: usize,
    memory: Each<u64>,
    idle: Cost,
    first_page: Duration,
    restart: Duration,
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
    sleep(SETTLING).await;
    let idling = async {
        sleep(settings.duration()).await;
        Ok(())
    };
    let ((), idle) = services.cost_of(idling).await?;
    let memory = services.memory()?;

    let mut listings = Vec::new();
    for _ in 0..LISTINGS {
        let start = Instant::now();
        let page = client.approvals("").await?;
        listings.push(start.elapsed());
        ensure!(!page.approvals.is_empty(), "the first page of approvals is empty");
    }

    let mut restarts = Vec::new();
    for _ in 0..RESTARTS {
        services.kill();
        let start = Instant::now();
        *client = services.start().await?;
        restarts.push(start.elapsed());
        sleep(SETTLING).await;
    }
    Ok(Figures {
        sessions,
        memory,
        idle,
        first_page: Times::new(listings).median(),
        restart: Times::new(restarts).median(),
        memory_after_restart: services.memory()?,
    })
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
    compare("idle CPU of both, of one core", columns, |at| {
        percent(at.idle.cores(at.idle.services.both()))
    });
    compare("  store", columns, |at| percent(at.idle.cores(at.idle.services.store)));
    compare("  runner", columns, |at| percent(at.idle.cores(at.idle.services.runner)));
    print_time("first page of approvals, median", columns, |at| at.first_page);
    print_time("restart after SIGKILL, median", columns, |at| at.restart);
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
