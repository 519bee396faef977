//! MCP servers: started or reached on first use, and again whenever they go away.

mod channel;
mod connection;
mod content;
#[cfg(feature = "fuzzing")]
pub mod fuzz;
mod question;
mod shrink;
mod stdio;
mod streamable;
mod text;
mod tool;
mod wire;

pub use self::{question::check_answer, tool::header_value};

use std::{
    collections::BTreeMap,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    connection::{Connection, Target},
    wire::Signals,
};
use super::{
    IfUnknown, McpConfig,
    config::{DEFAULT_TIMEOUT, Env, McpToolConfig, Mistake},
    endpoint::{Endpoint, Follow},
    output::Failure,
    process::Program,
};

/// Long enough for a launcher such as `npx` to fetch the server first.
const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(60);
/// Not every server says when its tools change.
const RELIST_AFTER: Duration = Duration::from_secs(300);
/// How long a step waits for a list that the server has said is new.
const RELIST_WAIT: Duration = Duration::from_secs(5);
/// The pause between tries at a server that has never listed its tools doubles within these bounds.
const RETRY_AFTER: Duration = Duration::from_secs(1);
const RETRY_AFTER_AT_MOST: Duration = Duration::from_secs(30);

/// A server's tools, each as the JSON that it sent.
pub(super) type Listing = Arc<Vec<String>>;

/// One try at connecting, whose result all who wait for it share.
type Attempt = Shared<BoxFuture<'static, Result<Arc<Connection>, Failure>>>;

/// How long to wait for a server that has not listed its tools yet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    Never,
    FirstTry,
    NextTry,
}

/// Whether one of this server's tools could have this name, or the same alias.
pub(super) fn claims(server: &str, name: &str) -> bool {
    name.strip_prefix(server).is_some_and(|rest| rest.starts_with('.') || rest.starts_with("__"))
}

pub(super) struct Server {
    pub name: String,
    pub config: McpConfig,
    target: Target,
    timeout: Duration,
    start_timeout: Duration,
    if_unknown: IfUnknown,
    parallel: Option<bool>,
    overrides: BTreeMap<String, McpToolConfig>,
    attempt: Mutex<Option<Attempt>>,
    /// Kept while the server is down. With the time when it was last asked for.
    listed: Mutex<Option<(Listing, Instant)>>,
    /// Why the latest try at connecting failed, and when.
    failed: Mutex<Option<(String, Instant)>>,
    tools_changed: Arc<AtomicBool>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

/// After a reload has replaced it, a server stops with the last run that used it.
impl Drop for Server {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

impl Server {
    pub fn new(name: &str, config: &McpConfig, base: &Path, env: Env) -> Result<Self, Mistake> {
        let keys = config.target_keys();
        keys.check()?;
        let timeout = config.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let start_timeout = config.start_timeout.unwrap_or(DEFAULT_START_TIMEOUT);
        let target = match (keys.url, keys.command) {
            (Some(url), _) => {
                let timeout = timeout.min(start_timeout);
                let endpoint = Endpoint::new(url, &keys, timeout, Follow::WithinOrigin, base, env)?;
                if let Some(header) = endpoint.header_per_tenant() {
                    let why = "all tenants share an MCP server's connection, so this cannot hold {tenant}";
                    return Err(Mistake::at(&["headers_file", header], why));
                }
                Target::Http(Arc::new(endpoint))
            }
            (_, Some(command)) => Target::Stdio(Box::new(Program::new(command, &keys, base, env)?)),
            (None, None) => return Err(Mistake::at(&[], "give `url` or `command`")),
        };
        Ok(Self {
            name: name.into(),
            config: config.clone(),
            target,
            timeout,
            start_timeout,
            if_unknown: config.if_unknown,
            parallel: config.parallel,
            overrides: config.tools.clone(),
            attempt: Mutex::default(),
            listed: Mutex::default(),
            failed: Mutex::default(),
            tools_changed: Arc::default(),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        })
    }

    pub fn claims(&self, name: &str) -> bool {
        claims(&self.name, name)
    }

    pub fn has_failed(&self) -> bool {
        self.failed.lock().is_some()
    }

    /// The same `Arc` for as long as the tools are the same.
    pub async fn listing(self: &Arc<Self>, wait: Wait) -> Result<Listing, String> {
        let not_asked = || format!("the MCP server {} has not been asked for its tools", self.name);
        let age = self.listed.lock().as_ref().map(|(_, asked)| asked.elapsed());
        let failed = self.failed.lock().clone();
        match (age, failed) {
            (None, Some((why, when))) if wait != Wait::NextTry => {
                if when.elapsed() >= RETRY_AFTER {
                    drop(self.connection());
                }
                return Err(why);
            }
            (None, None) if wait == Wait::Never => return Err(not_asked()),
            (None, _) => drop(self.connection().await.map_err(|failure| failure.to_string())?),
            _ if wait == Wait::Never && self.tools_changed.load(Ordering::Relaxed) => {
                return Err(not_asked());
            }
            _ if wait != Wait::Never && self.tools_changed.swap(false, Ordering::Relaxed) => {
                let _ = timeout(RELIST_WAIT, self.relist()).await;
            }
            (Some(age), _) if age > RELIST_AFTER => drop(self.relist()),
            _ => {}
        }
        Ok(self.listed.lock().as_ref().map(|(listing, _)| listing.clone()).unwrap_or_default())
    }

    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    /// The open connection, or a new one. Any failure is `NotSent`.
    fn connection(self: &Arc<Self>) -> Attempt {
        let mut attempt = self.attempt.lock();
        let is_usable = |attempt: &&Attempt| match attempt.peek() {
            Some(Ok(connection)) => !connection.is_closed(),
            Some(Err(_)) => false,
            None => true,
        };
        if let Some(usable) = attempt.as_ref().filter(is_usable) {
            return usable.clone();
        }
        let next = self.clone().connect().boxed().shared();
        // A task of its own, so that a caller who gives up does not leave it half done.
        self.tasks.spawn(next.clone());
        attempt.insert(next).clone()
    }

    async fn connect(self: Arc<Self>) -> Result<Arc<Connection>, Failure> {
        let signals = || Signals::new(&self.stop, &self.tools_changed, &self.tasks);
        let opened = self.within_start_timeout(async {
            let connection = Connection::open(&self.target, signals).await?;
            self.list_tools(&connection).await?;
            Ok(Arc::new(connection))
        });
        opened.await.map_err(|failure| {
            let why = failure.message(self.target.secrets());
            tracing::warn!(server = self.name, why, "an MCP server is unavailable");
            let why = format!("the MCP server {} is unavailable: {why}", self.name);
            if self.failed.lock().replace((why.clone(), Instant::now())).is_none() {
                self.retry_until_listed();
            }
            Failure::NotSent(why)
        })
    }

    fn retry_until_listed(self: &Arc<Self>) {
        let server = Arc::downgrade(self);
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(async move {
            let mut pause = RETRY_AFTER;
            loop {
                sleep(pause).await;
                let unlisted = server.upgrade().filter(|server| server.listed.lock().is_none());
                let Some(server) = unlisted else { return };
                let _ = server.connection().await;
                pause = (pause * 2).min(RETRY_AFTER_AT_MOST);
            }
        }));
    }

    fn relist(self: &Arc<Self>) -> tokio::task::JoinHandle<()> {
        if let Some((_, asked)) = &mut *self.listed.lock() {
            *asked = Instant::now();
        }
        let server = self.clone();
        self.tasks.spawn(async move {
            let Ok(connection) = server.connection().await else { return };
            if let Err(failure) = server.within_start_timeout(server.list_tools(&connection)).await
            {
                let why = failure.message(server.target.secrets());
                tracing::warn!(server = server.name, why, "keeping an MCP server's earlier tools");
                if connection.is_closed() {
                    let _ = server.connection().await;
                }
            }
        })
    }

    async fn list_tools(&self, connection: &Connection) -> Result<(), Failure> {
        let asked = Instant::now();
        let tools = connection.list_tools().await?;
        match &mut *self.listed.lock() {
            Some((known, _)) if **known == tools => {}
            // A later request was answered first.
            Some((_, latest)) if *latest > asked => {}
            listed => *listed = Some((Arc::new(tools), asked)),
        }
        Ok(())
    }

    async fn within_start_timeout<T>(
        &self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        tokio::select! {
            biased;
            () = self.stop.cancelled() => Err(Failure::NotSent("the runner is stopping".into())),
            done = timeout(self.start_timeout, work) => {
                done.map_err(|_| Failure::timed_out(self.start_timeout))?
            }
        }
    }

    /// After a timeout: replaces a server that has hung. It waits until any call that may be
    /// keeping the server busy has had its time.
    fn check_pulse(&self, connection: Arc<Connection>) {
        let timeouts = self.overrides.values().filter_map(|tool| tool.timeout);
        let patience = timeouts.fold(self.timeout.max(self.start_timeout), Duration::max);
        self.tasks.spawn(async move { connection.close_if_silent(patience).await });
    }
}
