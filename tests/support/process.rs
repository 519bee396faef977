//! Child processes whose output is kept, and which never outlive their test.

use std::{
    io::{BufRead, BufReader, Read},
    net::SocketAddr,
    process::{Child, Command, ExitStatus, Stdio},
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::{net::TcpSocket, sync::watch};

use super::{eventually, within};

pub const EXECUTABLE: &str = env!("CARGO_BIN_EXE_fermata");

/// The executable with these arguments, untouched by the developer's own settings.
pub fn fermata<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Command {
    let mut command = Command::new(EXECUTABLE);
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy().to_uppercase();
        if text.starts_with("FERMATA_") || text.starts_with("OTEL_") || text.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command.env_remove("VISUAL").env_remove("EDITOR");
    command.env_remove("RUST_LOG").args(arguments).stdin(Stdio::null());
    command
}

pub struct Process {
    name: String,
    child: Mutex<Child>,
    frozen: AtomicBool,
    stdout: watch::Receiver<Vec<String>>,
    stderr: watch::Receiver<Vec<String>>,
}

impl Process {
    pub fn spawn(name: &str, mut command: Command) -> Self {
        die_with_this_thread(&mut command);
        let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned
            .unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program()));
        Self {
            name: format!("{name} (pid {})", child.id()),
            stdout: keep_lines(child.stdout.take().unwrap()),
            stderr: keep_lines(child.stderr.take().unwrap()),
            child: Mutex::new(child),
            frozen: AtomicBool::new(false),
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().id()
    }

    /// The most memory that it has had, in bytes, as Linux reports it.
    pub fn peak_memory(&self) -> usize {
        self.status_bytes("VmHWM:")
    }

    pub fn memory(&self) -> usize {
        self.status_bytes("VmRSS:")
    }

    fn status_bytes(&self, name: &str) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() * 1024
    }

    /// Standard error, so far.
    pub fn log(&self) -> String {
        self.stderr.borrow().join("\n")
    }

    /// Standard output, once the process has closed it.
    pub async fn output(&self) -> String {
        let mut lines = self.stdout.clone();
        within("the end of the output", lines.wait_for(|_| false)).await.ok();
        self.stdout.borrow().join("\n")
    }

    /// Waits for a log line that holds `text`.
    pub async fn logged(&self, text: &str) -> String {
        self.find_in_log(text, |line| line.contains(text).then(|| line.to_owned())).await
    }

    /// Waits until `service` ("store", "runner", "store-http" or "runner-http") listens.
    pub async fn address(&self, service: &str) -> String {
        self.find_in_log(&format!("{service} to listen"), |line| {
            let record: Value = serde_json::from_str(line).ok()?;
            let fields = record.get("fields").unwrap_or(&record);
            let found = fields["message"] == "listening" && fields["service"] == service;
            fields["address"].as_str().filter(|_| found).map(str::to_owned)
        })
        .await
    }

    async fn find_in_log<T>(&self, what: &str, find: impl Fn(&str) -> Option<T>) -> T {
        let (mut log, mut found) = (self.stderr.clone(), None);
        let search = log.wait_for(|lines| {
            found = lines.iter().find_map(|line| find(line));
            found.is_some()
        });
        within(&format!("the log of {}: {what}", self.name), search).await.ok();
        found.unwrap_or_else(|| panic!("{} ended while we waited for: {what}", self.name))
    }

    /// Neither ended nor frozen.
    pub fn is_serving(&self) -> bool {
        !self.frozen.load(Ordering::SeqCst) && self.child.lock().try_wait().unwrap().is_none()
    }

    pub fn signal(&self, signal: Signal) {
        let mut child = self.child.lock();
        // Once it has been reaped, its pid may be another process's.
        if child.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&child), signal).unwrap();
        }
    }

    pub async fn exited(&self) -> ExitStatus {
        eventually(&format!("{} to exit", self.name), async || {
            self.child.lock().try_wait().unwrap()
        })
        .await
    }

    /// SIGKILL.
    pub async fn kill(&self) {
        self.signal(Signal::KILL);
        self.exited().await;
    }

    /// SIGTERM.
    pub async fn stop(&self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exited().await
    }

    pub fn freeze(&self) {
        self.frozen.store(true, Ordering::SeqCst);
        self.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
        self.frozen.store(false, Ordering::SeqCst);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        child.kill().ok();
        child.wait().ok();
        if thread::panicking() {
            let log = self.stderr.borrow();
            let tail = &log[log.len().saturating_sub(100)..];
            eprintln!("---- the log of {} ----\n{}", self.name, tail.join("\n"));
        }
    }
}

/// The sender is dropped at the pipe's end, which wakes whoever waits for a line.
fn keep_lines(pipe: impl Read + Send + 'static) -> watch::Receiver<Vec<String>> {
    let (sender, lines) = watch::channel(Vec::new());
    thread::spawn(move || {
        for line in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
            sender.send_modify(|lines| lines.push(String::from_utf8_lossy(&line).into_owned()));
        }
    });
    lines
}

/// Covers the case that no destructor does: the test binary itself is killed.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn die_with_this_thread(command: &mut Command) {
    #[cfg(target_os = "linux")]
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(command, || {
            Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
        });
    }
}

/// A loopback port that no other test is given, even while its server is down.
pub struct Port {
    pub address: SocketAddr,
    /// Linux lets a server listen beside a socket that is only bound.
    _reservation: Option<TcpSocket>,
}

impl Port {
    pub fn reserve() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = socket.local_addr().unwrap();
        Self { address, _reservation: cfg!(target_os = "linux").then_some(socket) }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}
