//! A worker over gRPC, whose functions call the HTTP tools of the same names, and so keep the ledger.
//! It lives in one task: dropping it is a kill, and not polling it a freeze.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fermata_proto::runner_service_client::RunnerServiceClient;
use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;
use tonic::transport::Endpoint;

use super::{
    Background, Credentials, INSTRUCTIONS, RunnerClient, World, eventually, http_client, pb,
};

const PAUSE: Duration = Duration::from_millis(20);
const PATIENCE: Duration = Duration::from_secs(3);

/// The agent `remote`, with these tools on workers. Only `lookup` is allowed unasked.
pub fn remote(tools: &[&str]) -> pb::AgentDefinition {
    let tool = |name: &&str| pb::WorkerTool { name: name.to_string(), ..Default::default() };
    let rules = tools.iter().filter(|it| **it == "lookup").map(|it| rule(it, pb::Action::Allow));
    pb::AgentDefinition {
        name: "remote".into(),
        model: "main".into(),
        instructions: INSTRUCTIONS.into(),
        worker_tools: tools.iter().map(tool).collect(),
        rules: rules.collect(),
        ..Default::default()
    }
}

pub fn rule(tool: &str, action: pb::Action) -> pb::Rule {
    pb::Rule { tool: tool.into(), action: action.into(), ..Default::default() }
}

/// A message for `remote`, in a new session.
pub fn to_remote(text: &str) -> pb::StartRunRequest {
    pb::StartRunRequest { agent: "remote".into(), text: text.into(), ..Default::default() }
}

/// What a worker is started with.
#[derive(Clone)]
pub struct Hire {
    pub agent: pb::AgentDefinition,
    pub versions: Vec<String>,
    pub max_calls: u32,
    pub credentials: Credentials,
    /// Its stream goes to the first of these that answers.
    pub runners: Vec<String>,
    /// And its reports to the first of these, if there are any.
    pub report_to: Vec<String>,
    tools: String,
}

pub struct Worker {
    pub id: String,
    shared: Arc<Shared>,
    frozen: watch::Sender<bool>,
    _task: Background,
}

struct Shared {
    hire: Hire,
    own: Mutex<pb::Worker>,
    running: Mutex<BTreeMap<String, (pb::CallRef, CancellationToken)>>,
    seen: Mutex<Seen>,
    reporting: Mutex<(usize, RunnerClient)>,
}

#[derive(Clone, Default)]
pub struct Seen {
    pub streams: usize,
    pub offers: Vec<pb::OfferedCall>,
    pub started: usize,
    pub stopped: usize,
    /// Claims and results that came too late.
    pub refused: usize,
}

impl World {
    /// For the newest runner.
    pub fn hire(&self, agent: &pb::AgentDefinition) -> Hire {
        Hire {
            agent: agent.clone(),
            versions: Vec::new(),
            max_calls: 0,
            credentials: self.credentials(),
            runners: vec![self.runner().url],
            report_to: Vec::new(),
            tools: self.tools.url.clone(),
        }
    }
}

impl Hire {
    /// Waits until its stream is open.
    pub async fn start(mut self) -> Worker {
        if self.report_to.is_empty() {
            self.report_to = self.runners.clone();
        }
        let (id, frozen) = (format!("worker {:x}", fastrand::u64(..)), watch::Sender::new(false));
        let own = pb::Worker {
            id: id.clone(),
            versions: self.versions.clone(),
            has_room: true,
            ..Default::default()
        };
        let reporting = Mutex::new((0, self.client(&self.report_to, 0)));
        let (running, seen) = Default::default();
        let shared = Arc::new(Shared { hire: self, own: own.into(), running, seen, reporting });
        let (mut life, mut is_frozen) = (Box::pin(shared.clone().live()), frozen.subscribe());
        let task = tokio::spawn(async move {
            while is_frozen.wait_for(|frozen| !frozen).await.is_ok() {
                tokio::select! {
                    biased;
                    _ = is_frozen.changed() => {}
                    () = &mut life => {}
                }
            }
        });
        let worker = Worker { id, shared, frozen, _task: Background::new(task) };
        worker.until("its stream", |seen| seen.streams > 0).await;
        worker
    }

    fn client(&self, urls: &[String], turn: usize) -> RunnerClient {
        let channel =
            Endpoint::from_shared(urls[turn % urls.len()].clone()).unwrap().connect_lazy();
        RunnerServiceClient::with_interceptor(channel, self.credentials.clone())
    }
}

impl Worker {
    pub fn seen(&self) -> Seen {
        self.shared.seen.lock().clone()
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&Seen) -> bool) {
        eventually(what, async || holds(&self.shared.seen.lock()).then_some(())).await;
    }

    pub fn set_frozen(&self, frozen: bool) {
        self.frozen.send_replace(frozen);
    }

    /// Returns once a runner has heard that it takes no more calls.
    pub async fn drain(&self) {
        self.shared.own.lock().draining = true;
        self.shared.report(pb::ReportWorkRequest::default()).await;
    }
}

impl Shared {
    async fn live(self: Arc<Self>) {
        let (sender, mut offers) = tokio::sync::mpsc::unbounded_channel();
        let work = async {
            let mut calls = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Some(offer) = offers.recv() => calls.push(self.take(offer)),
                    Some(()) = calls.next() => {}
                }
            }
        };
        tokio::join!(self.listen(|offer| sender.send(offer).unwrap()), self.beat(), work);
    }

    async fn listen(&self, offered: impl Fn(pb::OfferedCall)) {
        let Hire { agent, max_calls, runners, .. } = &self.hire;
        for turn in 0.. {
            self.own.lock().link += 1;
            let worker = Some(self.own.lock().clone());
            let request =
                pb::WorkRequest { worker, agents: vec![agent.clone()], max_calls: *max_calls };
            if let Ok(Ok(opened)) =
                timeout(PATIENCE, self.hire.client(runners, turn).work(request)).await
            {
                self.seen.lock().streams += 1;
                let mut stream = opened.into_inner();
                while let Ok(Ok(Some(response))) = timeout(2 * PATIENCE, stream.message()).await {
                    self.seen.lock().offers.extend(response.offers.clone());
                    response.offers.into_iter().for_each(&offered);
                }
            }
            sleep(PAUSE).await;
        }
    }

    async fn beat(&self) {
        loop {
            sleep(Duration::from_millis(500)).await;
            let running = self.running.lock().values().map(|(call, _)| call.clone()).collect();
            for closed in
                self.report(pb::ReportWorkRequest { running, ..Default::default() }).await.closed
            {
                self.running.lock().get(&closed).inspect(|(_, stop)| stop.cancel());
            }
        }
    }

    async fn take(&self, offer: pb::OfferedCall) {
        let (call, stop) = (offer.call.unwrap(), CancellationToken::new());
        let claim = pb::ReportWorkRequest { claims: vec![call.clone()], ..Default::default() };
        if self.report(claim).await.granted.is_empty() {
            return self.seen.lock().refused += 1;
        }
        self.seen.lock().started += 1;
        self.running.lock().insert(call.offer_id.clone(), (call.clone(), stop.clone()));
        let request = http_client().post(format!("{}/{}", self.hire.tools, offer.tool));
        let request = request.header("idempotency-key", &call.call_id).body(offer.arguments_json);
        let reply = stop.run_until_cancelled(request.send()).await;
        self.running.lock().remove(&call.offer_id);
        let Some(reply) = reply.map(Result::unwrap) else { return self.seen.lock().stopped += 1 };
        let (is_error, text) = (!reply.status().is_success(), reply.text().await.unwrap());
        let results =
            vec![pb::WorkerResult { call: Some(call), text, is_error, attachments: vec![] }];
        let closed =
            self.report(pb::ReportWorkRequest { results, ..Default::default() }).await.closed;
        self.seen.lock().refused += closed.len();
    }

    async fn report(&self, mut request: pb::ReportWorkRequest) -> pb::ReportWorkResponse {
        loop {
            request.worker = Some(self.own.lock().clone());
            let (turn, mut client) = self.reporting.lock().clone();
            if let Ok(Ok(reply)) = timeout(PATIENCE, client.report_work(request.clone())).await {
                return reply.into_inner();
            }
            *self.reporting.lock() = (turn + 1, self.hire.client(&self.hire.report_to, turn + 1));
            sleep(PAUSE).await;
        }
    }
}
