//! What `/proc` says of the machine and of a process.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::report::mebibytes;
use crate::settings::Settings;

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
#[cfg(target_os = "linux")]
pub fn cpu_time(pid: u32) -> Result<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call only writes to the variable that it is given.
    let worked = unsafe {
        libc::clock_getcpuclockid(pid.cast_signed(), &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    ensure!(worked, "cannot read the CPU time of process {pid}");
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

#[cfg(not(target_os = "linux"))]
pub fn cpu_time(_: u32) -> Result<Duration> {
    anyhow::bail!("the benchmarks need Linux")
}

/// The most that has been resident at once.
pub fn peak_memory(pid: u32) -> Result<u64> {
    size_field(&format!("/proc/{pid}/status"), "VmHWM")
}

pub fn descriptors(pid: u32) -> Result<u64> {
    Ok(std::fs::read_dir(format!("/proc/{pid}/fd")).context("cannot count descriptors")?.count()
        as u64)
}

/// The proportional set size, which counts a page that two processes share half for each. Only
/// root can read a runner's; others get the resident size, which counts such a page whole.
pub fn memory(pid: u32) -> Result<u64> {
    size_field(&format!("/proc/{pid}/smaps_rollup"), "Pss")
        .or_else(|_| size_field(&format!("/proc/{pid}/status"), "VmRSS"))
}

/// As `du` counts. A file's length would move in sled's segments of 512 KiB.
pub fn allocated_bytes(path: &Path) -> Result<u64> {
    let measure = || -> std::io::Result<Result<u64>> {
        let metadata = path.symlink_metadata()?;
        if !metadata.is_dir() {
            return Ok(Ok(metadata.blocks() * 512));
        }
        Ok(path.read_dir()?.flatten().map(|entry| allocated_bytes(&entry.path())).sum())
    };
    match measure() {
        // A compaction has just removed it.
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(0),
        measured => measured?,
    }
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
