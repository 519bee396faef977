//! The demo's child processes and temporary folder.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::fmt;
use std::process::Stdio;
use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStderr, Command};
use tokio::sync::mpsc;

use super::DEADLINE;
use crate::exit::Exit;

/// Leads the services' process group. Its input closes only if the demo dies without cleaning up.
const JANITOR: &str =
    r#"read _; trap '' TERM; kill -TERM 0; sleep 1; rm -rf -- "$1"; kill -KILL 0"#;
const LOG_LINES: usize = 20;

type Log = Arc<Mutex<VecDeque<String>>>;

pub struct Services {
    folder: TempDir,
    janitor: Child,
    /// The store, then the runner if one is alive.
    children: Vec<Child>,
    log: Log,
}

pub struct Listening {
    pub pid: u32,
    pub address: String,
}

impl fmt::Display for Listening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pid {} at {}", self.pid, self.address)
    }
}

impl Services {
    pub fn new() -> anyhow::Result<Self> {
        let folder = tempfile::Builder::new().prefix("fermata-demo-").tempdir();
        let folder = folder.context("cannot make a temporary folder")?;
        let janitor = Command::new("/bin/sh")
            .args(["-c", JANITOR, "fermata-demo"])
            .arg(folder.path())
            // A group of their own also keeps Ctrl-C from the services.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("cannot start /bin/sh")?;
        Ok(Self { folder, janitor, children: Vec::new(), log: Log::default() })
    }

    pub async fn start_store(&mut self) -> anyhow::Result<Listening> {
        self.start("store", &["--data", "data"]).await
    }

    pub async fn start_runner(
        &mut self,
        store: &Listening,
        config: &str,
    ) -> anyhow::Result<Listening> {
        std::fs::write(self.folder.path().join("fermata.toml"), config)?;
        let store = format!("http://{}", store.address);
        self.start("runner", &["--store", &store, "--config", "fermata.toml"]).await
    }

    /// With SIGKILL, so that it has no chance to save anything.
    pub async fn kill_runner(&mut self) -> anyhow::Result<()> {
        Ok(self.children.pop().context("no runner was started")?.kill().await?)
    }

    pub async fn stop(mut self) -> anyhow::Result<()> {
        for child in self.children.iter_mut().rev() {
            child.kill().await?;
        }
        self.folder.close().context("cannot remove the temporary folder")?;
        Ok(self.janitor.kill().await?)
    }

    /// Adds the services' last words to an error of theirs.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        if matches!(Exit::of(&error), Exit::Interrupted | Exit::ClosedPipe) {
            return error;
        }
        let log = self.log.lock().make_contiguous().join("\n");
        anyhow::anyhow!("the demo failed: {error:#}\nThe services' last log lines:\n{log}")
    }

    async fn start(&mut self, service: &str, flags: &[&str]) -> anyhow::Result<Listening> {
        let group = self.janitor.id().context("/bin/sh has exited")?;
        let mut child = Command::new(std::env::current_exe()?)
            .args([service, "--listen", "127.0.0.1:0", "--log-format", "json"])
            .args(flags)
            .current_dir(self.folder.path())
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| !is_setting(name)))
            .process_group(group.try_into()?)
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start the {service}"))?;
        let (pid, stderr) = child.id().zip(child.stderr.take()).context("the child is gone")?;
        self.children.push(child);

        let (sender, mut addresses) = mpsc::channel(1);
        tokio::spawn(read_log(stderr, self.log.clone(), sender));
        let address = tokio::time::timeout(DEADLINE, addresses.recv()).await.ok().flatten();
        Ok(Listening {
            pid,
            address: address.with_context(|| format!("the {service} did not start"))?,
        })
    }
}

/// Whether a variable of the user's would change what a service does.
fn is_setting(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_uppercase();
    name.starts_with("FERMATA_")
        || name.starts_with("OTEL_")
        || name.ends_with("_PROXY")
        || name == "RUST_LOG"
}

async fn read_log(stderr: ChildStderr, log: Log, addresses: mpsc::Sender<String>) {
    let mut lines = BufReader::new(stderr).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        let record: Value = serde_json::from_str(&line).unwrap_or_default();
        let fields = record.get("fields").unwrap_or(&record);
        if let (true, Some(address)) =
            (fields["message"] == "listening", fields["address"].as_str())
        {
            let _ = addresses.try_send(address.into());
        }
        let mut log = log.lock();
        if log.len() == LOG_LINES {
            log.pop_front();
        }
        log.push_back(line);
    }
}
