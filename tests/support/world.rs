//! The services of one scenario, and the check that ends it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use parking_lot::Mutex;
use tempfile::TempDir;

use super::{
    Credentials, Port, Process, Provider, ROOT, Run, RunnerClient, Script, Server, Setup,
    StoreClient, Tools, eventually, fermata, pb, persist,
    promises::{self, Policy},
    secret_of, within,
};

pub struct World {
    pub provider: Provider,
    pub tools: Tools,
    setup: Mutex<Setup>,
    policy: Mutex<Policy>,
    stores: Mutex<Vec<Server>>,
    runners: Mutex<Vec<Server>>,
    processes: Mutex<Vec<Arc<Process>>>,
    store_port: OnceLock<Port>,
    /// The history has yet to be checked.
    is_unchecked: AtomicBool,
    // Last, so that the processes are gone before their files.
    folder: TempDir,
}

impl World {
    /// One store and one runner, with the default config.
    pub async fn start(script: impl Into<Script>) -> Self {
        Self::with(script).start().await
    }

    pub fn with(script: impl Into<Script>) -> Setup {
        Setup::new(script.into())
    }

    pub(super) async fn prepare(setup: Setup) -> Self {
        let folder = TempDir::with_prefix("fermata-").unwrap();
        fs::write(folder.path().join("auth.toml"), &setup.auth_file).unwrap();
        let world = Self {
            provider: Provider::start(setup.script.clone()).await,
            tools: Tools::start(folder.path().join("commands")).await,
            setup: Mutex::new(setup),
            policy: Mutex::default(),
            stores: Mutex::default(),
            runners: Mutex::default(),
            processes: Mutex::default(),
            store_port: OnceLock::new(),
            is_unchecked: true.into(),
            folder,
        };
        world.reconfigure("");
        world
    }

    /// A path in the world's folder, which holds `fermata.toml`, `auth.toml` and sled's `data`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// As [`Setup::config`], for the runners that start from now on.
    pub fn reconfigure(&self, toml: &str) {
        let config = &mut self.setup.lock().config;
        config.merge(toml);
        config.widen(&mut self.policy.lock());
        let text = (config.complete().to_string())
            .replace("$MODEL", &self.provider.url)
            .replace("$TOOLS", &self.tools.url)
            .replace("$DIR", self.folder.path().to_str().unwrap());
        fs::write(self.path("fermata.toml"), text).unwrap();
    }

    /// Where [`Self::start_store`] listens, each time.
    pub fn store_port(&self) -> &Port {
        self.store_port.get_or_init(Port::reserve)
    }

    pub fn store_command(&self, port: &Port) -> Command {
        let mut command = self.server_command("store", &port.address.to_string());
        let setup = self.setup.lock();
        match &setup.database_url {
            Some(url) => command.args(["--database-url", url]),
            None => command.arg("--data").arg(self.path("data")),
        };
        command.args(&setup.store_flags);
        command
    }

    /// `store` is one URL, or several with commas between.
    pub fn runner_command(&self, store: &str) -> Command {
        self.runner_command_at("127.0.0.1:0", store)
    }

    pub fn runner_command_at(&self, address: &str, store: &str) -> Command {
        let mut command = self.server_command("runner", address);
        command.args(["--store", store, "--config"]).arg(self.path("fermata.toml"));
        let setup = self.setup.lock();
        if !setup.auth_file.is_empty() {
            command.env("FERMATA_STORE_TOKEN", secret_of("runner"));
        }
        command.args(&setup.runner_flags);
        command
    }

    /// `fermata dev` on free ports. The caller adds `--data` or `--ephemeral`.
    pub fn dev_command(&self) -> Command {
        let mut command = self.server_command("dev", "127.0.0.1:0");
        command.args(["--store-listen", "127.0.0.1:0", "--config"]).arg(self.path("fermata.toml"));
        command
    }

    fn server_command(&self, name: &str, address: &str) -> Command {
        let mut command = fermata([name, "--listen", address, "--log-format", "json"]);
        let setup = self.setup.lock();
        if !setup.auth_file.is_empty() {
            command.arg("--auth").arg(self.path("auth.toml"));
        }
        command.envs(setup.variables.clone()).current_dir(self.folder.path());
        command
    }

    /// Starts a process that lasts no longer than the world.
    pub fn spawn(&self, name: &str, command: Command) -> Arc<Process> {
        let process = Arc::new(Process::spawn(name, command));
        self.processes.lock().push(process.clone());
        process
    }

    /// Waits until the process serves as a "store" or a "runner", and makes it the newest such.
    pub async fn adopt(&self, process: Arc<Process>, service: &str) -> Server {
        let server = Server::listening(process, service).await.with(self.credentials());
        let servers = if service == "store" { &self.stores } else { &self.runners };
        servers.lock().push(server.clone());
        server
    }

    pub async fn launch(&self, service: &str, command: Command) -> Server {
        self.adopt(self.spawn(service, command), service).await
    }

    pub async fn start_store(&self) -> Server {
        self.launch("store", self.store_command(self.store_port())).await
    }

    pub async fn start_runner(&self) -> Server {
        self.start_runner_via(&self.store_port().url()).await
    }

    /// A runner that reaches the store at this URL, such as a proxy's.
    pub async fn start_runner_via(&self, store: &str) -> Server {
        self.launch("runner", self.runner_command(store)).await
    }

    pub async fn kill_runner(&self) {
        self.runner().kill().await;
    }

    pub async fn kill_store(&self) {
        self.store().kill().await;
    }

    /// Kills the newest runner and starts another.
    pub async fn restart_runner(&self) -> Server {
        self.kill_runner().await;
        self.start_runner().await
    }

    /// Kills the store and starts another, on the same port and data.
    pub async fn restart_store(&self) -> Server {
        self.kill_store().await;
        self.start_store().await
    }

    /// Kills both services, then starts both.
    pub async fn restart_both(&self) {
        self.kill_runner().await;
        self.restart_store().await;
        self.start_runner().await;
    }

    /// The newest runner that is neither dead nor frozen.
    pub fn runner(&self) -> Server {
        newest(&self.runners).expect("no runner is up")
    }

    /// The newest store that is neither dead nor frozen.
    pub fn store(&self) -> Server {
        newest(&self.stores).expect("no store is up")
    }

    pub fn client(&self) -> RunnerClient {
        self.runner().client()
    }

    pub fn store_client(&self) -> StoreClient {
        self.store().store_client()
    }

    /// What the harness calls with: nothing or, with auth on, [`ROOT`] in the default tenant.
    pub fn credentials(&self) -> Credentials {
        if self.setup.lock().auth_file.is_empty() {
            Credentials::default()
        } else {
            Credentials::of(ROOT).in_tenant("default")
        }
    }

    /// What every process has logged so far.
    pub fn log(&self) -> String {
        self.processes.lock().iter().map(|process| process.log() + "\n").collect()
    }

    /// Puts an agent, and gives its version.
    pub async fn put_agent(&self, agent: &pb::AgentDefinition) -> String {
        let allowed = agent.rules.iter().filter(|rule| rule.action() == pb::Action::Allow);
        let safe = agent.worker_tools.iter().filter(|it| it.if_unknown() == pb::IfUnknown::Retry);
        self.policy.lock().unasked.extend(allowed.map(|rule| rule.tool.clone()));
        self.policy.lock().repeatable.extend(safe.map(|tool| tool.name.clone()));
        let request = pb::PutAgentRequest { agent: Some(agent.clone()), ..Default::default() };
        persist("PutAgent", async || self.client().put_agent(request.clone()).await)
            .await
            .into_inner()
            .version
    }

    /// Has the newest runner read its config again.
    pub async fn reload(&self, toml: &str) {
        let runner = self.runner();
        let reloads = || runner.log().matches("reloaded the config").count();
        let before = reloads();
        self.reconfigure(toml);
        runner.signal(rustix::process::Signal::HUP);
        eventually("the reload", async || (reloads() > before).then_some(())).await;
    }

    /// Starts a run of `ops` in a new session.
    pub async fn send(&self, text: &str) -> Run<'_> {
        self.start_run(message(text)).await
    }

    pub async fn start_run(&self, request: pb::StartRunRequest) -> Run<'_> {
        self.start_run_as(self.credentials(), request).await
    }

    /// The run is also watched and answered with these credentials.
    pub async fn start_run_as(&self, who: Credentials, request: pb::StartRunRequest) -> Run<'_> {
        let mut client = self.runner().with(who.clone()).client();
        let started = client.start_run(request).await.unwrap().into_inner();
        Run::new(self, who, &started.session_id, &started.run_id)
    }

    /// A run that was started some other way.
    pub fn run(&self, session_id: &str, run_id: &str) -> Run<'_> {
        Run::new(self, self.credentials(), session_id, run_id)
    }

    pub fn times_called(&self, tool: &str) -> usize {
        self.tools.executions(tool).len()
    }

    /// Every file in the store's data folder, end to end.
    pub fn stored_bytes(&self) -> Vec<u8> {
        bytes_under(&self.path("data"))
    }

    /// A session's whole log, from the store, with no runner involved.
    pub async fn stored_events(&self, session_id: &str) -> Vec<pb::Event> {
        read_log(self.store_client(), session_id).await
    }

    /// The log of every session of every tenant.
    pub async fn stored_logs(&self) -> Vec<Vec<pb::Event>> {
        let mut logs = Vec::new();
        let tenants = self.setup.lock().tenants.clone();
        for tenant in tenants {
            let mut store = self.store().with(self.credentials().in_tenant(&tenant)).store_client();
            let mut request = pb::ListSessionsRequest::default();
            loop {
                let page = store.list_sessions(request.clone()).await.unwrap().into_inner();
                for session in page.sessions {
                    logs.push(read_log(store.clone(), &session.id).await);
                }
                if page.next_page_token.is_empty() {
                    break;
                }
                request.page_token = page.next_page_token;
            }
        }
        logs
    }

    async fn deleted_sessions(&self) -> Vec<String> {
        let mut sessions = Vec::new();
        let tenants = self.setup.lock().tenants.clone();
        for tenant in tenants {
            let mut store = self.store().with(self.credentials().in_tenant(&tenant)).store_client();
            let mut request = pb::ListDeletionsRequest::default();
            loop {
                let page = store.list_deletions(request.clone()).await.unwrap().into_inner();
                sessions.extend(page.deletions.into_iter().map(|it| it.session_id));
                if page.next_page_token.is_empty() {
                    break;
                }
                request.page_token = page.next_page_token;
            }
        }
        sessions
    }

    /// Has a store take the harness's token, over a new connection, whatever the scenario has left.
    async fn reach_a_store(&self) {
        let (tokens, file) = (self.setup.lock().auth_file.clone(), self.path("auth.toml"));
        if !tokens.is_empty() && fs::read(&file).ok().is_none_or(|it| it != tokens.as_bytes()) {
            fs::write(file, tokens).unwrap();
            while let Some(store) = newest(&self.stores) {
                store.kill().await;
            }
        }
        match newest(&self.stores) {
            Some(store) => self.adopt(store.process(), "store").await,
            None => self.start_store().await,
        };
    }

    /// For a scenario that leaves no store that the harness could read.
    pub fn skip_history_check(&self) {
        self.is_unchecked.store(false, Ordering::Relaxed);
    }

    /// Holds the stored logs and the tools' ledger against Fermata's promises. A world that has had a
    /// store does this when it is dropped, unless its scenario has.
    pub async fn check_history(&self) {
        self.skip_history_check();
        // The ledger first: whatever is in it by now must already be in a log.
        let ledger = self.tools.ledger();
        let logs = self.stored_logs().await;
        let deleted_calls = self.tools.calls_of(&self.deleted_sessions().await);
        let policy = Policy { deleted_calls, ..self.policy.lock().clone() };
        let mut broken = promises::violations(&logs, &ledger, &policy);
        broken.extend(self.provider.faults());
        let log = self.log();
        broken.extend(log.lines().filter(|line| line.contains("panicked at")).map(str::to_owned));
        assert!(broken.is_empty(), "broken promises:\n{}", broken.join("\n"));
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("---- the provider's complaints ----\n{:#?}", self.provider.faults());
        } else if *self.is_unchecked.get_mut() && !self.stores.lock().is_empty() {
            let check = async || {
                self.reach_a_store().await;
                within("the check of the history", self.check_history()).await;
            };
            // A drop blocks the scenario's runtime, so the check needs a runtime and a connection of its own.
            let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
            thread::scope(|scope| drop(scope.spawn(|| runtime().unwrap().block_on(check()))));
        }
    }
}

/// A message for `ops`, in a new session.
pub fn message(text: &str) -> pb::StartRunRequest {
    pb::StartRunRequest { agent: "ops".to_owned(), text: text.to_owned(), ..Default::default() }
}

fn bytes_under(path: &Path) -> Vec<u8> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| bytes_under(&entry.unwrap().path())).collect(),
        Err(_) => fs::read(path).unwrap(),
    }
}

fn newest(servers: &Mutex<Vec<Server>>) -> Option<Server> {
    servers.lock().iter().rev().find(|server| server.is_serving()).cloned()
}

async fn read_log(mut store: StoreClient, session_id: &str) -> Vec<pb::Event> {
    let mut log: Vec<pb::Event> = Vec::new();
    loop {
        let after_seq = log.last().map_or(0, |event| event.seq);
        let request =
            pb::ListEventsRequest { session_id: session_id.into(), after_seq, page_size: 0 };
        let page = match store.list_events(request).await {
            // Retention may have deleted it since it was listed.
            Err(status) if status.code() == tonic::Code::NotFound => return Vec::new(),
            page => page.unwrap().into_inner(),
        };
        let last = page.events.last().is_none_or(|event| event.seq >= page.last_seq);
        log.extend(page.events);
        if last {
            return log;
        }
    }
}
