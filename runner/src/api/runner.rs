//! The runner: it wires its parts together, hands each request to one, and stops them gracefully.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fermata_common::{Host, Person, Principal, Result, StoreApi, Tasks};
use fermata_proto as pb;
use fermata_session::plan::Pace;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio_util::sync::DropGuard;

use super::requests::{Accounts, Answers, Converse, Directory, Reads, Runs, Submitter, Work};
use crate::{
    agent::{Agents, ApiAgents, directory, gateway::Gateways},
    capacity::Capacity,
    drive::{CallRoom, Context, Roster, metrics::Metrics},
    fleet::{Link, keep_claiming},
    live::{ApprovalNews, Backlog, Live, Relay, Streams, Topics},
    schedules::Schedule,
    store::{Reader, Saver},
    webhook::{Webhook, WebhookConfig, WebhookEvents},
    workers::Workers,
};

/// After the drain's deadline, how long the commits that release the leases may take.
const RELEASE_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct Settings {
    /// How long this runner may be silent before its sessions move.
    pub lease_ttl: Duration,
    /// The most sessions that it drives at once. The rest wait in the store.
    pub max_runs: usize,
    /// Its host and address, or empty. See `Heartbeat.seat`.
    pub seat: String,
    /// Whether new approvals leave a notice for the webhook.
    pub notify: bool,
}

/// What a runner takes from its config, and can take anew while it runs.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct LiveConfig {
    pub agents: Agents,
    pub api_agents: ApiAgents,
    pub gateways: Gateways,
    /// As `Capacity::tenant_runs`.
    pub tenant_runs: BTreeMap<String, u32>,
    /// The most that a month may cost, in millionths of a dollar, by tenant or "*". Zero: no cap.
    pub tenant_costs: BTreeMap<String, u64>,
    pub schedules: Vec<Schedule>,
    pub webhook: Option<WebhookConfig>,
    pub webhook_events: WebhookEvents,
}

/// Runs agents, and answers `RunnerService`'s requests. Clones share it.
#[derive(Clone)]
pub struct Runner {
    pub(super) drivers: Arc<Context>,
    pub(super) runs: Arc<Runs>,
    pub(super) answers: Arc<Answers>,
    pub(super) reads: Arc<Reads>,
    directory: Directory,
    work: Arc<Work>,
    accounts: Arc<Accounts>,
    /// Dropping the guard stops it.
    webhook: Arc<Mutex<Option<(WebhookConfig, DropGuard)>>>,
}

impl Runner {
    /// Returns at once; the runner waits for its store in the background.
    pub fn start(
        settings: Settings,
        agents: Agents,
        store: Arc<dyn StoreApi>,
        host: Arc<dyn Host>,
    ) -> Self {
        let webhook_events =
            WebhookEvents { approval_requested: settings.notify, ..Default::default() };
        let config = LiveConfig { agents, webhook_events, ..Default::default() };
        Self::start_with(config, Capacity::default(), settings, store, host)
    }

    /// As [`Self::start`], with a whole config, for a runner that takes no more work than fits its
    /// capacity. The config overrules `Settings::notify` and `Capacity::tenant_runs`.
    pub fn start_with(
        config: LiveConfig,
        capacity: Capacity,
        settings: Settings,
        store: Arc<dyn StoreApi>,
        host: Arc<dyn Host>,
    ) -> Self {
        let (tasks, reader) = (Tasks::new(host.clone()), Reader(store.clone()));
        let (relay, hints) = Relay::new();
        let workers = Workers::new(relay.hints());
        let (approvals, fetch_approvals) = ApprovalNews::new(reader.clone());
        let backlog = Backlog::new(capacity.backlog_bytes(), tasks.clone());
        let live = Live { topics: Topics::new(relay), approvals, backlog };
        let drivers = Arc::new(Context {
            runner_id: host.mint("runner"),
            agents: directory::Directory::new(store.clone()),
            workers: workers.clone(),
            saver: Saver::new(store.clone()),
            store,
            host: host.clone(),
            tasks: tasks.clone(),
            roster: Roster::new(settings.max_runs, capacity.clone()),
            call_room: CallRoom::new(&capacity),
            live: live.clone(),
            metrics: Arc::new(Metrics::new()),
            lease_ttl: settings.lease_ttl,
            webhook_events: Mutex::default(),
            tenant_costs: Mutex::default(),
        });

        let (submitter, store) = (Submitter::new(drivers.clone(), &capacity), reader);
        let (directory, streams) = (Directory(drivers.clone()), Streams::default());
        let answers = Answers {
            submitter: submitter.clone(),
            store: store.clone(),
            agents: directory.clone(),
        };
        let work = Work {
            workers,
            submitter: submitter.clone(),
            store: store.clone(),
            streams: streams.clone(),
        };
        let topics = live.topics.clone();
        let runs =
            Runs { submitter, store: store.clone(), agents: directory.clone(), topics, host };
        let reads = Reads { store, live, streams, stopped: tasks.stopped.clone() };
        let (runs, answers, reads, work) = (runs.into(), answers.into(), reads.into(), work.into());
        let runner = Self {
            drivers: drivers.clone(),
            runs,
            answers,
            reads,
            directory,
            work,
            accounts: Accounts::new(drivers.clone()).into(),
            webhook: Arc::default(),
        };

        runner.reload(config);
        tasks.spawn(Link { drivers: drivers.clone(), seat: settings.seat }.keep_open(hints));
        tasks.spawn(keep_claiming(drivers));
        tasks.spawn(fetch_approvals);
        runner
    }

    /// Each run goes by this config from its next plan on. What is in flight goes on as it is.
    pub fn reload(&self, config: LiveConfig) {
        let Context { agents, metrics, roster, webhook_events, .. } = &*self.drivers;
        let own_rules = config.gateways.iter().filter(|(_, gateway)| gateway.own().is_some());
        metrics.add_agents(config.agents.keys().chain(own_rules.map(|(name, _)| name)));
        agents.replace(config.agents, config.gateways, config.api_agents);
        roster.set_tenant_runs(config.tenant_runs);
        *webhook_events.lock() = config.webhook_events;
        *self.drivers.tenant_costs.lock() = config.tenant_costs;
        self.accounts.keep_schedules(config.schedules);
        match config.webhook {
            Some(webhook) => self.start_webhook(webhook),
            None => *self.webhook.lock() = None,
        }
        roster.claim_wanted.notify_one();
    }

    /// Works beside the runs, which never wait for it, until the runner stops.
    pub fn start_webhook(&self, config: WebhookConfig) {
        let mut running = self.webhook.lock();
        if running.as_ref().is_none_or(|(earlier, _)| *earlier != config) {
            let Context { store, host, tasks, live, .. } = &*self.drivers;
            let (store, host, tasks) = (store.clone(), host.clone(), tasks.clone());
            let webhook = Webhook { store, host, tasks, news: live.approvals.clone() };
            *running = Some((config.clone(), webhook.start(config)));
        }
    }

    pub fn register_metrics(&self, registry: &mut Registry) {
        self.drivers.metrics.register(registry);
    }

    pub(super) fn backlog(&self) -> Backlog {
        self.drivers.live.backlog.clone()
    }

    pub fn is_ready(&self) -> bool {
        self.drivers.roster.is_ready()
    }

    /// Takes no more sessions, lets calls in flight finish for up to `deadline`, releases every lease
    /// and ends every stream. Requests meanwhile are still stored, for other runners to act on.
    pub async fn stop(&self, deadline: Duration) {
        let roster = &self.drivers.roster;
        roster.set_pace(Pace::Drain);
        self.drivers.workers.leaving.cancel();
        if tokio::time::timeout(deadline, roster.until_empty()).await.is_err() {
            tracing::warn!(
                "calls are still in flight at the deadline; their outcomes will be unknown"
            );
            roster.set_pace(Pace::Leave);
            if tokio::time::timeout(RELEASE_TIME, roster.until_empty()).await.is_err() {
                tracing::warn!("some leases could not be released; the store will free them");
            }
        }
        self.drivers.tasks.stopped.cancel();
    }

    pub fn converse(
        &self,
        principal: &Principal,
        requests: BoxStream<'static, pb::ConverseRequest>,
        traceparent: &str,
    ) -> Result<Replies<pb::ConverseResponse>> {
        self.converse_as(principal, Person::default(), requests, traceparent)
    }

    pub(super) fn converse_as(
        &self,
        principal: &Principal,
        person: Person,
        requests: BoxStream<'static, pb::ConverseRequest>,
        traceparent: &str,
    ) -> Result<Replies<pb::ConverseResponse>> {
        let Self { runs, answers, reads, .. } = self.clone();
        Converse::new(runs, answers, reads, principal, person, traceparent).serve(requests)
    }

    pub async fn decide(
        &self,
        principal: &Principal,
        request: pb::DecideRequest,
    ) -> Result<pb::DecideResponse> {
        self.answers.decide(principal, &Person::default(), request).await
    }

    pub async fn get_approval(
        &self,
        principal: &Principal,
        request: pb::GetApprovalRequest,
    ) -> Result<pb::GetApprovalResponse> {
        let wants_parameters = request.with_parameters;
        let mut found = self.reads.get_approval(principal, request).await?;
        if let Some(approval) = found.approval.as_ref().filter(|_| wants_parameters) {
            found.parameters_json = self.answers.parameters(principal, approval).await;
        }
        Ok(found)
    }
}

type Replies<T> = BoxStream<'static, Result<T>>;

/// Hands each request to the method of the same name in one of the runner's parts.
macro_rules! requests {
    ($($part:ident.$name:ident($request:ident $(, $extra:ident)?) -> $reply:ty;)*) => {
        impl Runner {$(
            pub async fn $name(&self, principal: &Principal, request: pb::$request $(, $extra: &str)?) -> Result<$reply> {
                self.$part.$name(principal, request $(, $extra)?).await
            }
        )*}
    };
}

requests! {
    runs.start_run(StartRunRequest, traceparent) -> pb::StartRunResponse;
    runs.retry_run(RetryRunRequest, traceparent) -> pb::RetryRunResponse;
    runs.fork_session(ForkSessionRequest, traceparent) -> pb::ForkSessionResponse;
    runs.call_tool(CallToolRequest, traceparent) -> pb::CallToolResponse;
    accounts.get_usage(GetUsageRequest) -> pb::GetUsageResponse;
    accounts.list_schedules(ListSchedulesRequest) -> pb::ListSchedulesResponse;
    runs.cancel_run(CancelRunRequest) -> pb::CancelRunResponse;
    answers.submit_tool_result(SubmitToolResultRequest) -> pb::SubmitToolResultResponse;
    reads.get_session(GetSessionRequest) -> pb::GetSessionResponse;
    reads.list_sessions(ListSessionsRequest) -> pb::ListSessionsResponse;
    reads.list_runs(ListRunsRequest) -> pb::ListRunsResponse;
    reads.list_decisions(ListDecisionsRequest) -> pb::ListDecisionsResponse;
    directory.get_agent(GetAgentRequest) -> pb::GetAgentResponse;
    directory.list_workers(ListWorkersRequest) -> pb::ListWorkersResponse;
    reads.list_approvals(ListApprovalsRequest) -> pb::ListApprovalsResponse;
    directory.list_agents(ListAgentsRequest) -> pb::ListAgentsResponse;
    directory.put_agent(PutAgentRequest) -> pb::PutAgentResponse;
    directory.delete_agent(DeleteAgentRequest) -> pb::DeleteAgentResponse;
    work.work(WorkRequest) -> Replies<pb::WorkResponse>;
    work.report_work(ReportWorkRequest) -> pb::ReportWorkResponse;
    reads.wait_run(WaitRunRequest) -> pb::WaitRunResponse;
    reads.watch_session(WatchSessionRequest) -> Replies<pb::WatchSessionResponse>;
    reads.watch_approvals(WatchApprovalsRequest) -> Replies<pb::WatchApprovalsResponse>;
}
