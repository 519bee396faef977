//! What to measure, where, and at which sizes.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::RangedU64ValueParser;
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Workload {
    /// The disk's own time for a synced write.
    Disk,
    /// Steps a second, and their CPU time, with many runs at once.
    Throughput,
    /// The time from one tool call to the next, with one run at a time.
    Latency,
    /// The time from sending a decision to the tool's entry.
    Approval,
    /// What a gateway adds to a call, and its calls a second.
    Gateway,
    /// Time and storage for one run of 50 steps, and one of 500.
    Growth,
    /// The delay of tokens on their way from the model to watchers.
    Streaming,
    /// Memory, idle CPU, listing and restart, with many paused sessions.
    Parked,
    /// Memory, idle CPU and a timer's delay, with as many sleeping runs.
    Sleeping,
    /// CPU for an approval or a message, after 100 steps and after 5,000.
    Resume,
    /// Disk and memory while 100,000 sessions come and go.
    Retention,
    /// 1,500 runs of 50 kB on a runner with 256 MiB.
    Burst,
    /// Another tenant's run, behind 4,300 slow ones.
    Tenants,
    /// A page of sessions among 10,000, and among 100,000.
    Listing,
    /// The same RPCs over gRPC and over HTTP.
    Transport,
    /// Steps a second with a Python function as the tool. It runs only if named.
    Worker,
    /// Memory, disk, descriptors and latency, minute by minute. It runs only if named.
    Soak,
}

/// Measures a store and a runner, as two processes, against a scripted model and tools.
#[derive(clap::Parser)]
#[command(bin_name = "cargo bench --")]
pub struct Settings {
    /// Default: all but `worker` and `soak`.
    pub workloads: Vec<Workload>,

    /// The executable to measure.
    #[arg(long, env = "FERMATA_BIN", default_value = env!("CARGO_BIN_EXE_fermata"))]
    pub bin: PathBuf,

    /// For `worker`: a Python that has `sdk/python` installed.
    #[arg(long, env = "FERMATA_BENCH_PYTHON", default_value = "python3")]
    pub python: PathBuf,

    /// Where temporary folders go. It must be on a real disk.
    #[arg(long, env = "FERMATA_BENCH_DIR", default_value = env!("CARGO_TARGET_TMPDIR"))]
    pub dir: PathBuf,

    /// Use this PostgreSQL database instead of sled. Give an empty one: sessions are left in it.
    #[arg(long, env = "FERMATA_BENCH_DATABASE_URL", hide_env_values = true)]
    pub database_url: Option<String>,

    /// How long `throughput`, `latency`, `gateway`, `streaming` and the idling of `parked` and `sleeping` last.
    #[arg(long, env = "FERMATA_BENCH_SECONDS", default_value_t = 5, value_parser = positive())]
    pub seconds: usize,

    /// Runs at once in `throughput`, and callers in `gateway`.
    #[arg(long, env = "FERMATA_BENCH_LANES", default_value_t = 64, value_parser = positive())]
    pub lanes: usize,

    /// The numbers of paused sessions at which `parked` measures.
    #[arg(
        long,
        env = "FERMATA_BENCH_PARKED",
        default_value = "10000,100000",
        value_delimiter = ',',
        value_parser = positive()
    )]
    pub parked: Vec<usize>,

    /// Runs at once in `streaming`.
    #[arg(long, env = "FERMATA_BENCH_STREAMS", default_value_t = 2000, value_parser = positive())]
    pub streams: usize,

    /// How long `soak` lasts.
    #[arg(long, env = "FERMATA_BENCH_SOAK_MINUTES", default_value_t = 20, value_parser = positive())]
    pub soak_minutes: usize,

    /// Cargo passes this.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

fn positive() -> RangedU64ValueParser<usize> {
    (1..=10_000_000).into()
}

impl Settings {
    pub fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds as u64)
    }

    pub fn new_folder(&self) -> Result<TempDir> {
        std::fs::create_dir_all(&self.dir)
            .and_then(|()| TempDir::with_prefix_in("fermata-bench-", &self.dir))
            .with_context(|| format!("cannot make a folder in {}", self.dir.display()))
    }
}
