//! What `/proc` says of the machine and of a process.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::report::mebibytes;
use crate::settings::Settings;

/// The unit of times in `/proc`, whatever the kernel's own tick is.
const TICK: Duration = Duration::from_millis(10);

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

pub fn describe(settings: &Settings) -> Result<()> {
    let processor = field("/proc/cpuinfo", "model name").unwrap_or_else(|_| "unknown".to_owned());
    let memory = mebibytes(size_field("/proc/meminfo", "MemTotal")?);
    let file_system = file_system(settings.new_folder()?.path())?;
    ensure!(
        !matches!(file_system.as_str(), "tmpfs" | "ramfs"),
        "{} is in memory, where a sync costs nothing; set FERMATA_BENCH_DIR to a folder on a disk",
        settings.dir.display()
    );
    let product = version(&settings.bin)?;
    let build = match settings.bin == Path::new(env!("CARGO_BIN_EXE_fermata")) {
        true if cfg!(debug_assertions) => "debug build: the figures mean little".to_owned(),
        true => version(Path::new("rustc")).unwrap_or_else(|_| "optimised".to_owned()),
        false => settings.bin.display().to_string(),
    };
    let engine = match settings.database_url {
        Some(_) => "PostgreSQL, whose own CPU and memory are not counted",
        None => "sled",
    };
    let load = read("/proc/loadavg")?;
    println!("product   {product} ({build})");
    println!("engine    {engine}");
    println!("hardware  {} cores of {processor}, {memory}", cores());
    println!("system    Linux {}, {file_system}", read("/proc/sys/kernel/osrelease")?.trim());
    println!("load      {} in the last minute", load.split(' ').next().unwrap_or_default());
    Ok(())
}

fn version(program: &Path) -> Result<String> {
    let output = Command::new(program).arg("--version").output();
    let output = output.with_context(|| format!("cannot run {}", program.display()))?;
    ensure!(output.status.success(), "{} --version failed", program.display());
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn file_system(folder: &Path) -> Result<String> {
    let (folder, mounts) = (folder.canonicalize()?, read("/proc/self/mounts")?);
    let above = mounts.lines().filter_map(|line| {
        let mut words = line.split(' ').skip(1);
        words.next().filter(|point| folder.starts_with(point)).zip(words.next())
    });
    Ok(above.max_by_key(|(point, _)| point.len()).map_or("unknown", |(_, kind)| kind).to_owned())
}

/// Every stream holds a descriptor, and the straight ones hold two.
pub fn raise_file_limit() -> Result<()> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).context("cannot raise the limit on open files")
}

/// User and system time, over all threads.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    let stat = read(&format!("/proc/{pid}/stat"))?;
    // The program's name, in brackets, may hold spaces.
    let (_, fields) = stat.rsplit_once(')').context("a process's stat has no name")?;
    let ticks = fields.split_whitespace().skip(11).take(2).map(str::parse::<u32>);
    Ok(TICK * ticks.sum::<Result<u32, _>>()?)
}

/// The proportional set size, which counts a page that two processes share half for each. Only
/// root can read a runner's; others get the resident size, which counts such a page whole.
pub fn memory(pid: u32) -> Result<u64> {
    size_field(&format!("/proc/{pid}/smaps_rollup"), "Pss")
        .or_else(|_| size_field(&format!("/proc/{pid}/status"), "VmRSS"))
}

fn size_field(path: &str, name: &str) -> Result<u64> {
    Ok(field(path, name)?.trim_end_matches(" kB").parse::<u64>()? * 1024)
}

fn field(path: &str, name: &str) -> Result<String> {
    let text = read(path)?;
    let found =
        text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name);
    Ok(found.with_context(|| format!("{path} has no {name}"))?.1.trim().to_owned())
}

fn read(path: &str) -> Result<String> {
    std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))
}
