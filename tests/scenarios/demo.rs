//! `fermata demo`.

use std::process::Command;

use rustix::process::{Pid, Signal, test_kill_process};
use tempfile::TempDir;

use crate::support::*;

/// The demo, with a temporary folder that it must leave empty.
fn demo(flags: &[&str]) -> (Command, TempDir) {
    let folder = TempDir::with_prefix("a folder's name ").unwrap();
    let mut command = fermata(["demo"]);
    command.args(flags).env("TMPDIR", folder.path()).current_dir(folder.path());
    (command, folder)
}

fn pids(screen: &str) -> Vec<i32> {
    let pid = |after: &str| after.split(' ').next().unwrap().parse().unwrap();
    screen.split(" pid ").skip(1).map(pid).collect()
}

fn is_alive(pid: &i32) -> bool {
    // Where nothing reaps orphans, a dead one keeps its pid.
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    test_kill_process(Pid::from_raw(*pid).unwrap()).is_ok() && !stat.contains(") Z ")
}

fn leaves_nothing(pids: &[i32], folder: &TempDir) -> bool {
    !pids.iter().any(is_alive) && folder.path().read_dir().unwrap().next().is_none()
}

#[tokio::test]
async fn the_demo_survives_its_crash_whatever_the_environment_says() {
    let (mut command, folder) = demo(&["--yes"]);
    let closed = Port::reserve();
    command.env("RUST_LOG", "off").env("FERMATA_AUTH", "missing.toml").env("FERMATA_TENANT", "\n");
    for name in ["FERMATA_RUNNER", "FERMATA_DATABASE_URL", "http_proxy", "ALL_PROXY"] {
        command.env(name, closed.url());
    }
    let process = Process::spawn("demo", command);
    let screen = process.output().await;
    assert!(process.exited().await.success(), "{screen}");

    let mut rest = screen.as_str();
    for beat in [
        "scripted",
        "← lookup_order: ok",
        "Approval needed: refund",
        "← refund: ok",
        "kill -9",
        "with receipt R-2207.",
        "✓ The refund ran once",
        "fermata init",
    ] {
        rest = rest.split_once(beat).unwrap_or_else(|| panic!("no {beat:?} in turn:\n{screen}")).1;
    }
    assert_eq!(pids(&screen).len(), 3);
    assert!(leaves_nothing(&pids(&screen), &folder));
}

#[tokio::test]
async fn a_denial_ends_the_demo_well_too() {
    let (command, _folder) = demo(&[]);
    let mut terminal = Terminal::spawn(command);
    terminal.shows("[n]o: ").await;
    terminal.enter("n");
    terminal.shows("kill -9").await;
    terminal.shows("✓ The refund that you denied never ran.").await;
    assert_eq!(terminal.exit_code().await, Some(0));
}

#[tokio::test]
async fn without_a_terminal_the_demo_explains_yes() {
    let (command, folder) = demo(&[]);
    let process = Process::spawn("demo", command);
    process.logged("fermata demo --yes").await;
    assert_eq!(process.exited().await.code(), Some(2));
    assert!(leaves_nothing(&[], &folder));
}

#[tokio::test]
async fn a_demo_that_is_stopped_or_killed_leaves_nothing_behind() {
    for (signal, code) in [(Signal::INT, Some(130)), (Signal::KILL, None)] {
        let (command, folder) = demo(&[]);
        let mut terminal = Terminal::spawn(command);
        let pids = pids(&terminal.shows("[n]o: ").await);
        assert_eq!(pids.iter().copied().filter(is_alive).count(), 2);

        terminal.signal(signal);
        assert_eq!(terminal.exit_code().await, code);
        eventually("the clean-up", async || leaves_nothing(&pids, &folder).then_some(())).await;
    }
}
