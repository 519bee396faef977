//! Workers, as the SDKs make them, and the agent whose tools they run. Each request goes to any runner.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fermata_common::{Result, duration_to_proto};
use fermata_proto::{self as pb, Action, IfUnknown};
use fermata_runner::Runner;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, mpsc},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    agents::{INSTRUCTIONS, MAX_STEPS, result_of},
    clients::principal,
    process::Process,
    promises::Execution,
    sim::Promise,
    world::World,
};

pub const AGENT: &str = "remote";
/// The token of every worker.
pub const ACTOR: &str = "worker";
const PATIENCE: Duration = Duration::from_secs(2);
const HEARTBEAT: Duration = Duration::from_secs(1);

/// As the configured agents. Versions differ only in `description`.
fn definition(description: &str) -> pb::AgentDefinition {
    let tool = |name: &str, if_unknown: IfUnknown| pb::WorkerTool {
        name: name.into(),
        if_unknown: if_unknown.into(),
        sequential: name == "pay",
        ..Default::default()
    };
    let rule = |tool: &str, action: Action| pb::Rule {
        tool: tool.into(),
        action: action.into(),
        ..Default::default()
    };
    let expires_after = Some(duration_to_proto(Duration::from_millis(1500)));
    let plain = ["lookup", "pay", "wipe"].map(|name| tool(name, IfUnknown::Report));
    pb::AgentDefinition {
        name: AGENT.into(),
        description: description.into(),
        model: "simulated".into(),
        instructions: INSTRUCTIONS.into(),
        worker_tools: plain
            .into_iter()
            .chain([tool("sync", IfUnknown::Retry), tool("ship", IfUnknown::Ask)])
            .collect(),
        tools: vec!["confirm".into()],
        rules: vec![
            rule("{lookup,sync,confirm,client.pick,wipe}", Action::Allow),
            pb::Rule { when: "args.amount > 100".into(), quorum: 2, ..rule("pay", Action::Ask) },
            pb::Rule { expires_after, rememberable: true, ..rule("ship", Action::Ask) },
        ],
        budget: Some(pb::Budget { max_steps: MAX_STEPS, ..Default::default() }),
        ..Default::default()
    }
}

pub struct Worker {
    pub process: Arc<Process>,
    world: World,
    own: Mutex<pb::Worker>,
    room: Semaphore,
    max_calls: u32,
    calls: TaskTracker,
    /// By offer, the calls that run, each with what stops it.
    running: Mutex<BTreeMap<String, (pb::CallRef, CancellationToken)>>,
}

impl World {
    /// Gives the version.
    pub async fn deploy(&self, description: &str) -> String {
        self.put(description, false).await.version
    }

    pub async fn put(&self, description: &str, take_over: bool) -> pb::PutAgentResponse {
        let agent = Some(definition(description));
        let request = pb::PutAgentRequest { agent, keep_newer: true, take_over };
        let put =
            async |runner: Runner| runner.put_agent(&principal("deployer"), request.clone()).await;
        self.sim.note("agents put", description);
        self.until_answered(put).await
    }

    pub async fn keep_worker(self, slot: u64, version: String) {
        for life in 0.. {
            let process =
                Process::start(&self.sim, format!("worker {slot}.{life}"), Duration::ZERO);
            let max_calls = self.sim.pick(&[1, 2, 8]);
            let worker = Arc::new(Worker {
                own: Mutex::new(pb::Worker {
                    id: process.name.clone(),
                    versions: vec![version.clone()],
                    ..Default::default()
                }),
                process: process.clone(),
                world: self.clone(),
                room: Semaphore::new(max_calls as usize),
                max_calls,
                calls: TaskTracker::new(),
                running: Mutex::default(),
            });
            process.serve(worker.clone().listen());
            process.serve(worker.clone().beat());
            self.workers.lock().push(Arc::downgrade(&worker));
            process.died().await;
            self.sim.pause(self.sim.faults().restart_millis).await;
        }
    }

    pub fn any_worker(&self) -> Option<Arc<Worker>> {
        let listed = self.workers.lock();
        let workers: Vec<_> = listed
            .iter()
            .filter_map(|it| it.upgrade())
            .filter(|it| !it.process.is_dead())
            .collect();
        (!workers.is_empty()).then(|| self.sim.pick(&workers))
    }

    /// One try, whose reply may be lost.
    async fn try_any<T, F: Future<Output = Result<T>>>(
        &self,
        call: impl Fn(Runner) -> F,
    ) -> Option<T> {
        let (sim, node) = (&self.sim, self.runners.any(&self.sim)?);
        sim.pause(0..=2).await;
        let reply =
            timeout(PATIENCE, node.process.run(Box::pin(call(node.service.runner.clone()))))
                .await
                .ok()??;
        if let Err(error) = &reply {
            sim.require(error.is_transient(), Promise::NoStrangeError, error);
        }
        reply.ok().filter(|_| !sim.chance(sim.faults().mishap))
    }

    async fn until_answered<T, F: Future<Output = Result<T>>>(
        &self,
        call: impl Fn(Runner) -> F,
    ) -> T {
        loop {
            match self.try_any(&call).await {
                Some(reply) => return reply,
                None => self.sim.pause(20..=200).await,
            }
        }
    }
}

impl Worker {
    /// Finishes its calls, and then ends.
    pub fn drain(self: Arc<Self>) {
        self.own.lock().draining = true;
        self.process.clone().serve(async move {
            self.report(pb::ReportWorkRequest::default()).await;
            self.calls.close();
            self.calls.wait().await;
            self.process.kill("graceful stops of workers");
        });
    }

    async fn listen(self: Arc<Self>) {
        let sim = &self.world.sim;
        loop {
            let Some(node) = self.world.runners.any(sim) else {
                sim.pause(20..=100).await;
                continue;
            };
            self.own.lock().link += 1;
            let (worker, agents) = (Some(self.own.lock().clone()), vec![definition("")]);
            let request = pb::WorkRequest { worker, agents, max_calls: self.max_calls };
            let ((sender, mut responses), process) =
                (mpsc::unbounded_channel(), self.process.clone());
            // The stream closes with the worker's death, and not with its freeze.
            node.process.serve(async move {
                let Ok(stream) = node.service.runner.work(&principal(ACTOR), request).await else {
                    return;
                };
                let mut stream = stream.take_until(Box::pin(process.died()));
                while let Some(Ok(response)) = stream.next().await {
                    _ = sender.send(response);
                }
            });
            while let Some(pb::WorkResponse { offers }) = responses.recv().await {
                for offer in offers.into_iter().filter(|_| !self.own.lock().draining) {
                    self.process.serve(self.calls.track_future(self.clone().take(offer)));
                }
            }
            sim.pause(1..=100).await;
        }
    }

    async fn beat(self: Arc<Self>) {
        loop {
            sleep(HEARTBEAT).await;
            let running = self.running.lock().values().map(|(call, _)| call.clone()).collect();
            let request = self.signed(pb::ReportWorkRequest { running, ..Default::default() });
            let reply = self.world.try_any(|runner| send(runner, request.clone())).await;
            for closed in reply.into_iter().flat_map(|reply| reply.closed) {
                self.running.lock().get(&closed).inspect(|(_, stop)| stop.cancel());
            }
        }
    }

    async fn take(self: Arc<Self>, offer: pb::OfferedCall) {
        let (sim, call, _room) = (&self.world.sim, offer.call.unwrap(), self.room.acquire().await);
        let claim = pb::ReportWorkRequest { claims: vec![call.clone()], ..Default::default() };
        if self.report(claim).await.granted.is_empty() {
            return sim.note("claims that came too late", &call.call_id);
        }
        let execution = Execution {
            tool: offer.tool,
            key: call.call_id.clone(),
            arguments: offer.arguments_json,
        };
        sim.witness.lock().executed(sim, &call.session_id, execution);
        sim.note("calls run by workers", &self.process.name);

        let stop = CancellationToken::new();
        self.running.lock().insert(call.offer_id.clone(), (call.clone(), stop.clone()));
        let takes = if sim.chance(0.1) { 1000..=2500 } else { sim.faults().tool_millis };
        let ended = stop.run_until_cancelled(sim.pause(takes)).await;
        self.running.lock().remove(&call.offer_id);
        if ended.is_none() {
            return sim.note("calls stopped on workers", &call.call_id);
        }
        let result = pb::WorkerResult {
            text: result_of(&call.call_id),
            call: Some(call),
            ..Default::default()
        };
        self.report(pb::ReportWorkRequest { results: vec![result], ..Default::default() }).await;
    }

    fn signed(&self, request: pb::ReportWorkRequest) -> pb::ReportWorkRequest {
        let worker =
            pb::Worker { has_room: self.room.available_permits() > 0, ..self.own.lock().clone() };
        pb::ReportWorkRequest { worker: Some(worker), ..request }
    }

    async fn report(&self, request: pb::ReportWorkRequest) -> pb::ReportWorkResponse {
        self.world.until_answered(|runner| send(runner, self.signed(request.clone()))).await
    }
}

async fn send(runner: Runner, request: pb::ReportWorkRequest) -> Result<pb::ReportWorkResponse> {
    runner.report_work(&principal(ACTOR), request).await
}
