//! MCP servers: started or reached on first use, and again whenever they go away.

mod channel;
mod connection;
mod content;
mod shrink;
mod stdio;
mod streamable;
mod tool;
mod wire;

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
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use self::{
    connection::{Connection, Target},
    wire::Signals,
};
use super::{
    IfUnknown, McpConfig,
    config::{DEFAULT_TIMEOUT, Env, McpToolConfig, Mistake},
    endpoint::Endpoint,
    output::Failure,
    process::Program,
};

/// Long enough for a launcher such as `npx` to fetch the server first.
const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(60);
/// Not every server says when its tools change.
const RELIST_AFTER: Duration = Duration::from_secs(300);
/// How long a step waits for a list that the server has said is new.
const RELIST_WAIT: Duration = Duration::from_secs(5);

/// A server's tools, each as the JSON that it sent.
pub(super) type Listing = Arc<Vec<String>>;

/// One try at connecting, whose result all who wait for it share.
type Attempt = Shared<BoxFuture<'static, Result<Arc<Connection>, Failure>>>;

pub(super) struct Server {
    pub name: String,
    target: Target,
    timeout: Duration,
    start_timeout: Duration,
    if_unknown: IfUnknown,
    overrides: BTreeMap<String, McpToolConfig>,
    attempt: Mutex<Option<Attempt>>,
    /// Kept while the server is down. With the time when it was last asked for.
    listed: Mutex<Option<(Listing, Instant)>>,
    tools_changed: Arc<AtomicBool>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Server {
    pub fn new(name: &str, config: &McpConfig, base: &Path, env: Env) -> Result<Self, Mistake> {
        let keys = config.target_keys();
        keys.check()?;
        let timeout = config.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let start_timeout = config.start_timeout.unwrap_or(DEFAULT_START_TIMEOUT);
        let target = match (keys.url, keys.command) {
            (Some(url), _) => {
                Target::Http(Arc::new(Endpoint::new(url, &keys, timeout.min(start_timeout), env)?))
            }
            (_, Some(command)) => Target::Stdio(Box::new(Program::new(command, &keys, base, env)?)),
            (None, None) => return Err(Mistake::at(&[], "give `url` or `command`")),
        };
        Ok(Self {
            name: name.into(),
            target,
            timeout,
            start_timeout,
            if_unknown: config.if_unknown,
            overrides: config.tools.clone(),
            attempt: Mutex::default(),
            listed: Mutex::default(),
            tools_changed: Arc::default(),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        })
    }

    /// Whether one of this server's tools could have this name, or the same alias.
    pub fn claims(&self, name: &str) -> bool {
        let rest = name.strip_prefix(&self.name);
        rest.is_some_and(|rest| rest.starts_with('.') || rest.starts_with("__"))
    }

    /// The same `Arc` for as long as the tools are the same.
    pub async fn listing(self: &Arc<Self>) -> Result<Listing, String> {
        let age = self.listed.lock().as_ref().map(|(_, asked)| asked.elapsed());
        match age {
            None => drop(self.connection().await.map_err(|failure| failure.to_string())?),
            Some(_) if self.tools_changed.swap(false, Ordering::Relaxed) => {
                let _ = timeout(RELIST_WAIT, self.relist()).await;
            }
            Some(age) if age > RELIST_AFTER => drop(self.relist()),
            Some(_) => {}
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
            Failure::NotSent(format!("the MCP server {} is unavailable: {why}", self.name))
        })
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
