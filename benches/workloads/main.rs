//! `cargo bench [-- WORKLOAD...]`: the real store and runner, against a scripted model and tools.
//! `cargo bench -- --help` lists the workloads and settings. It needs Linux, for `/proc`.

mod approval;
mod client;
mod disk;
mod gateway;
mod growth;
mod http;
mod listing;
mod machine;
mod overload;
mod parked;
mod report;
mod resume;
mod retention;
mod service;
mod services;
mod settings;
mod sleeping;
mod soak;
mod steps;
mod streaming;
mod ticker;
mod transport;
mod worker;
mod world;

use anyhow::{Context, Result, bail};
use clap::{Parser, ValueEnum};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

use settings::{Settings, Workload};

fn main() -> Result<()> {
    // `cargo test --all-targets` runs this program too, without the flag.
    if !std::env::args_os().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let settings = Settings::parse();
    machine::raise_file_limit()?;
    machine::describe(&settings)?;
    // The load generator shares the machine with what it measures, so it keeps to half of it.
    let runtime = match machine::cores() / 2 {
        0 | 1 => Builder::new_current_thread().enable_all().build(),
        threads => Builder::new_multi_thread().worker_threads(threads).enable_all().build(),
    }?;
    let outcome = runtime.block_on(async {
        // Dropping a workload ends its services and removes its folder.
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! {
            outcome = run_chosen(&settings) => outcome,
            _ = tokio::signal::ctrl_c() => bail!("interrupted"),
            _ = terminate.recv() => bail!("terminated"),
        }
    });
    runtime.shutdown_background();
    outcome
}

async fn run_chosen(settings: &Settings) -> Result<()> {
    let chosen = match settings.workloads.as_slice() {
        [] => Workload::value_variants(),
        named => named,
    };
    let is_wanted = |it: &&Workload| {
        !(settings.workloads.is_empty() && matches!(it, Workload::Worker | Workload::Soak))
    };
    for workload in chosen.iter().filter(is_wanted) {
        let outcome = match workload {
            Workload::Disk => disk::run(settings),
            Workload::Throughput => steps::throughput(settings).await,
            Workload::Latency => steps::latency(settings).await,
            Workload::Approval => approval::run(settings).await,
            Workload::Gateway => gateway::run(settings).await,
            Workload::Growth => growth::run(settings).await,
            Workload::Streaming => streaming::run(settings).await,
            Workload::Parked => parked::run(settings).await,
            Workload::Sleeping => sleeping::run(settings).await,
            Workload::Resume => resume::run(settings).await,
            Workload::Retention => retention::run(settings).await,
            Workload::Burst => overload::burst(settings).await,
            Workload::Tenants => overload::tenants(settings).await,
            Workload::Listing => listing::run(settings).await,
            Workload::Transport => transport::run(settings).await,
            Workload::Worker => worker::run(settings).await,
            Workload::Soak => soak::run(settings).await,
        };
        outcome.with_context(|| format!("the workload {workload:?} failed"))?;
    }
    Ok(())
}
