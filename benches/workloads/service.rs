//! One of the two services: a process that can be started again at the same address.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use tokio::net::TcpSocket;

const LOG_LINES_SHOWN: usize = 20;

pub struct Service {
    name: &'static str,
    pub address: SocketAddr,
    /// Bound and never listening: it keeps the port ours while the service is down.
    _port: TcpSocket,
    command: Command,
    log: PathBuf,
    child: Option<Child>,
}

impl Service {
    /// `settings` are the `FERMATA_*` variables, which keep a database's password out of `ps`.
    pub fn new(
        executable: &Path,
        name: &'static str,
        folder: &Path,
        settings: &[(&str, OsString)],
    ) -> Result<Self> {
        let port = TcpSocket::new_v4()?;
        port.set_reuseaddr(true)?;
        port.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let address = port.local_addr()?;
        let log = folder.join(format!("{name}.log"));

        let mut command = Command::new(executable);
        let inherited = std::env::vars_os().map(|(variable, _)| variable);
        for variable in inherited.filter(|variable| changes_behaviour(&variable.to_string_lossy()))
        {
            command.env_remove(variable);
        }
        command.args([name, "--listen", &address.to_string()]).envs(settings.iter().cloned());
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
        #[cfg(target_os = "linux")]
        {
            use rustix::process::{Signal, set_parent_process_death_signal};
            use std::os::unix::process::CommandExt;
            // Even SIGKILL of the benchmark leaves nothing running.
            let follow_parent = || Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
            // SAFETY: a lone system call is safe between fork and exec.
            unsafe { command.pre_exec(follow_parent) };
        }
        Ok(Self { name, address, _port: port, command, log, child: None })
    }

    /// Call it on the main thread: the process dies with the thread that started it.
    pub fn start(&mut self) -> Result<()> {
        self.kill();
        let child = self.command.spawn();
        self.child = Some(child.with_context(|| format!("cannot start the {}", self.name))?);
        Ok(())
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().ok();
            child.wait().ok();
        }
    }

    pub fn pid(&self) -> Result<u32> {
        self.child.as_ref().map(Child::id).with_context(|| format!("the {} is down", self.name))
    }

    pub fn check_alive(&mut self) -> Result<()> {
        match self.child.as_mut().map(Child::try_wait).transpose()?.flatten() {
            Some(status) => bail!("the {} ended with {status}", self.name),
            None => Ok(()),
        }
    }

    pub fn show_log(&self) {
        let log = fs::read_to_string(&self.log).unwrap_or_else(|error| error.to_string());
        eprintln!("\nThe end of the {}'s log:", self.name);
        for line in log.lines().skip(log.lines().count().saturating_sub(LOG_LINES_SHOWN)) {
            eprintln!("  {line}");
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.kill();
    }
}

fn changes_behaviour(variable: &str) -> bool {
    ["FERMATA_", "OTEL_", "RUST_LOG"].iter().any(|prefix| variable.starts_with(prefix))
        || variable.to_uppercase().ends_with("_PROXY")
}
