//! Child processes that see none of the runner's secrets and do not outlive it.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Once,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};

use super::{
    config::{Env, Mistake, TargetKeys},
    output::Failure,
    secrets::Secrets,
    target::Fingerprint,
};

const INHERITED: [&str; 9] =
    ["PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR"];

/// Its input is a pipe from the runner, which the kernel closes however the runner ends.
const WATCHER: &str = "trap '' HUP INT QUIT TERM; read -r _; kill -s KILL 0";

/// A command from the config.
pub(super) struct Program {
    /// As written, for messages.
    pub name: String,
    path: PathBuf,
    arguments: Vec<String>,
    cwd: PathBuf,
    env: BTreeMap<String, String>,
    pub secrets: Secrets,
    pub fingerprint: Fingerprint,
}

impl Program {
    pub fn new(
        command: &[String],
        keys: &TargetKeys,
        base: &Path,
        env: Env,
    ) -> Result<Self, Mistake> {
        let Some((name, arguments)) = command.split_first().filter(|(name, _)| !name.is_empty())
        else {
            return Err(Mistake::at(&["command"], "name a program, then its arguments"));
        };
        if command.iter().any(|word| word.contains('\0')) {
            return Err(Mistake::at(&["command"], "a command cannot hold a NUL character"));
        }
        let base = std::path::absolute(base.join("."))
            .map_err(|error| Mistake::at(&["command"], format!("no working directory: {error}")))?;

        let inherited = INHERITED.iter().filter_map(|&name| Some((name.to_owned(), env(name)?)));
        let mut variables: BTreeMap<_, _> = inherited.collect();
        let mut secrets = Secrets::default();
        for name in keys.pass_env {
            let value = env(name).ok_or_else(|| Mistake::unset(&["pass_env"], name))?;
            if !INHERITED.contains(&name.as_str()) {
                secrets.add_variable(name, &value);
            }
            variables.insert(name.clone(), value);
        }
        for (name, value) in keys.env {
            if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
                return Err(Mistake::at(&["env", name], "this cannot be an environment variable"));
            }
            secrets.add_literal(name, value);
            variables.insert(name.clone(), value.clone());
        }
        Ok(Self {
            name: name.clone(),
            path: if name.contains('/') { base.join(name) } else { name.into() },
            arguments: arguments.to_vec(),
            cwd: keys.cwd.map_or_else(|| base.clone(), |cwd| base.join(cwd)),
            env: variables,
            secrets,
            fingerprint: Fingerprint::of_command(command, keys),
        })
    }

    pub fn spawn(&self, variables: &[(&str, &str)]) -> Result<(Process, Pipes), Failure> {
        self.try_spawn(variables).map_err(|error| {
            let cause = match self.cwd.is_dir() {
                true => error.to_string(),
                false => format!("no folder {}", self.cwd.display()),
            };
            let failed = || Failure::NotSent(format!("could not start {}: {cause}", self.name));
            Failure::short_of_room(&error).unwrap_or_else(failed)
        })
    }

    fn try_spawn(&self, variables: &[(&str, &str)]) -> io::Result<(Process, Pipes)> {
        // The watcher comes first and leads the group, so the program is never without it, and
        // the group's id cannot pass to a stranger while we hold the watcher unreaped.
        let watcher = spawn_watcher()?;
        let leader = watcher.as_ref().and_then(pid);
        let mut child = Command::new(&self.path)
            .args(&self.arguments)
            .current_dir(&self.cwd)
            .env_clear()
            .envs(&self.env)
            .envs(variables.iter().copied())
            .process_group(Pid::as_raw(leader))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let pipes = Pipes {
            stdin: child.stdin.take().expect("stdin is piped"),
            stdout: child.stdout.take().expect("stdout is piped"),
            stderr: child.stderr.take().expect("stderr is piped"),
        };
        Ok((Process { group: leader.or(pid(&child)), child, watcher }, pipes))
    }
}

pub(super) struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

/// A program and all that it started. Dropping it kills them.
pub(super) struct Process {
    pub child: Child,
    watcher: Option<Child>,
    group: Option<Pid>,
}

impl Process {
    pub fn signal(&self, signal: Signal) {
        if let Some(group) = self.group {
            // Fails only if none of them is left.
            let _ = kill_process_group(group, signal);
        }
    }

    /// Kills them all, and reaps those that are our own children.
    pub async fn end(&mut self) {
        self.signal(Signal::KILL);
        self.group = None;
        for child in std::iter::once(&mut self.child).chain(&mut self.watcher) {
            let _ = child.kill().await;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

fn spawn_watcher() -> io::Result<Option<Child>> {
    let watcher = Command::new("/bin/sh")
        .args(["-c", WATCHER, "fermata-watcher"])
        .env_clear()
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
    match watcher {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            static WARN: Once = Once::new();
            WARN.call_once(|| tracing::warn!("without /bin/sh, tools can outlive a killed runner"));
            Ok(None)
        }
        watcher => watcher.map(Some),
    }
}

fn pid(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}
