//! One runner's way to the stores. Like the gRPC client, it keeps one connection until that fails, and
//! then tries the same store if it had answered, or else the next.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use async_trait::async_trait;
use fermata_common::{Error, Reason, Result, StoreApi};
use fermata_proto as pb;
use fermata_state_store::Store;
use futures::{StreamExt, future::BoxFuture, stream::BoxStream};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    process::Process,
    sim::Sim,
    world::{Node, Slots},
};

const CALL_DEADLINE: Duration = Duration::from_secs(30);
/// How long the network may hold a request whose sender has given up on it.
pub const LATEST: Duration = Duration::from_millis(1500);

#[derive(Clone)]
pub struct Network(Arc<Shared>);

struct Shared {
    process: Arc<Process>,
    stores: Arc<Slots<Store>>,
    current: Mutex<Arc<Connection>>,
    linked: Mutex<Weak<Connection>>,
}

struct Connection {
    sim: Arc<Sim>,
    slot: usize,
    /// Shared by all of the runner's connections.
    partitioned_until: Arc<Mutex<Instant>>,
    silent_until: Mutex<Instant>,
    last_answer: Mutex<Option<Instant>>,
    abandoned: CancellationToken,
}

#[derive(Clone, Copy, PartialEq)]
enum Mishap {
    RequestLost,
    ReplyLost,
    Duplicated,
    Late,
    /// The store drops the handler, as it does when a caller hangs up.
    CutShort,
}

const MISHAPS: &[(Mishap, &str)] = &[
    (Mishap::RequestLost, "requests lost"),
    (Mishap::ReplyLost, "replies lost"),
    (Mishap::Duplicated, "requests duplicated"),
    (Mishap::Late, "requests delivered late"),
    (Mishap::CutShort, "requests cut short"),
];

type Handler<R, T> = fn(&Store, R) -> BoxFuture<'_, Result<T>>;

fn out_of_reach() -> Error {
    Reason::StoreUnavailable.because("the simulated network failed")
}

impl Connection {
    fn new(sim: &Arc<Sim>, slot: usize, partitioned_until: Arc<Mutex<Instant>>) -> Arc<Self> {
        let (silent_until, abandoned) = (Mutex::new(Instant::now()), CancellationToken::new());
        Arc::new(Self {
            sim: sim.clone(),
            slot,
            partitioned_until,
            silent_until,
            last_answer: Mutex::default(),
            abandoned,
        })
    }

    /// Returns when a message, or the connection's end, has reached the other side.
    async fn travel(&self) {
        self.sim.pause(0..=2).await;
        loop {
            let open_at = (*self.partitioned_until.lock()).max(*self.silent_until.lock());
            if open_at <= Instant::now() {
                return;
            }
            sleep_until(open_at).await;
        }
    }
}

impl Network {
    pub fn new(process: &Arc<Process>, stores: &Arc<Slots<Store>>, slot: usize) -> Self {
        let partitioned_until = Arc::new(Mutex::new(Instant::now()));
        Self(Arc::new(Shared {
            current: Mutex::new(Connection::new(&process.sim, slot, partitioned_until)),
            process: process.clone(),
            stores: stores.clone(),
            linked: Mutex::default(),
        }))
    }

    /// Holds up everything between this runner and every store.
    pub fn partition(&self, time: Duration) {
        self.note("partitions");
        *self.current().partitioned_until.lock() = Instant::now() + time;
    }

    /// Holds up the current connection, with no sign to either side.
    pub fn silence(&self, time: Duration) {
        self.note("links that go silent");
        *self.current().silent_until.lock() = Instant::now() + time;
    }

    pub fn reset(&self) {
        self.note("links that break");
        self.abandon(&self.current());
    }

    fn note(&self, what: &'static str) {
        self.0.process.sim.note(what, &self.0.process.name);
    }

    fn current(&self) -> Arc<Connection> {
        self.0.current.lock().clone()
    }

    fn abandon(&self, connection: &Connection) -> Error {
        let has_answered = connection.last_answer.lock().is_some();
        self.replace(connection, connection.slot + usize::from(!has_answered))
    }

    fn replace(&self, connection: &Connection, slot: usize) -> Error {
        let mut current = self.0.current.lock();
        if std::ptr::eq(&**current, connection) {
            let next = slot % self.0.stores.count();
            *current = Connection::new(&connection.sim, next, connection.partitioned_until.clone());
            connection.abandoned.cancel();
        }
        out_of_reach()
    }

    async fn connect(&self) -> Result<(Arc<Connection>, Node<Store>)> {
        self.0.process.unless_dead().await;
        let connection = self.current();
        match self.0.stores.get(connection.slot) {
            Some(store) => Ok((connection, store)),
            None => {
                connection.sim.pause(1..=2).await;
                Err(self.abandon(&connection))
            }
        }
    }

    async fn call<R, T>(&self, request: R, handler: Handler<R, T>) -> Result<T>
    where
        R: Clone + Send + 'static,
        T: Send + 'static,
    {
        let (connection, store) = self.connect().await?;
        let (sim, faults) = (&connection.sim, connection.sim.faults());
        let mishap = sim.chance(faults.mishap).then(|| sim.pick(MISHAPS));
        let mishap = mishap.inspect(|(_, name)| self.note(name)).map(|(mishap, _)| mishap);
        let deliver = |request: R, delay: Duration, allowed: Option<Duration>| {
            let (reply, replied) = oneshot::channel();
            let (connection, service) = (connection.clone(), store.service.clone());
            store.process.serve(async move {
                if !delay.is_zero() {
                    sleep(delay).await;
                }
                connection.travel().await;
                let handling = handler(&service, request);
                match allowed {
                    Some(time) => _ = timeout(time, handling).await,
                    None => _ = reply.send(handling.await),
                }
            });
            replied
        };
        let late = || sim.millis(1..=LATEST.as_millis() as u64);
        if matches!(mishap, Some(Mishap::Duplicated | Mishap::Late)) {
            drop(deliver(request.clone(), late(), None));
        }
        let delay = if sim.chance(faults.slowness) { sim.millis(1..=150) } else { Duration::ZERO };
        let allowed = (mishap == Some(Mishap::CutShort)).then(|| sim.millis(0..=6));
        let replied = (!matches!(mishap, Some(Mishap::RequestLost | Mishap::Late)))
            .then(|| deliver(request, delay, allowed));
        let exchange = async {
            let reply = replied?.await.ok();
            if sim.chance(faults.slowness) {
                sim.pause(1..=150).await;
            }
            connection.travel().await;
            reply.filter(|_| mishap != Some(Mishap::ReplyLost))
        };
        let reply = tokio::select! {
            biased;
            () = connection.abandoned.cancelled() => None,
            reply = timeout(CALL_DEADLINE, exchange) => reply.ok().flatten(),
        };
        if reply.as_ref().is_some_and(|reply| !reply.as_ref().is_err_and(Error::is_transient)) {
            *connection.last_answer.lock() = Some(Instant::now());
        }
        reply.unwrap_or_else(|| Err(self.abandon(&connection)))
    }
}

#[async_trait]
impl StoreApi for Network {
    async fn save_checkpoint(&self, request: pb::SaveCheckpointRequest) -> Result<()> {
        let epoch = request.lease.as_ref().unwrap().epoch;
        self.0.process.sim.witness.lock().commits.insert(request.commit_id, epoch);
        let saved = self.call(request, |store, request| store.save_checkpoint(request)).await;
        match saved.as_ref().map_err(|error| error.reason) {
            Err(Reason::StaleEpoch) => self.note("commits refused as stale"),
            Err(Reason::Conflict) => self.note("commits overtaken by an input"),
            _ => {}
        }
        saved
    }

    async fn load_checkpoint(
        &self,
        request: pb::LoadCheckpointRequest,
    ) -> Result<pb::LoadCheckpointResponse> {
        self.call(request, |store, request| store.load_checkpoint(request)).await
    }

    async fn delete_then_continue(
        &self,
        request: pb::DeleteThenContinueRequest,
    ) -> Result<pb::Accepted> {
        self.call(request, |store, request| store.delete_then_continue(request)).await
    }

    async fn submit_input(&self, request: pb::SubmitInputRequest) -> Result<pb::Accepted> {
        self.call(request, |store, request| store.submit_input(request)).await
    }

    async fn claim_sessions(
        &self,
        request: pb::ClaimSessionsRequest,
    ) -> Result<pb::ClaimSessionsResponse> {
        self.call(request, |store, request| store.claim_sessions(request)).await
    }

    async fn abandon_run(&self, request: pb::AbandonRunRequest) -> Result<()> {
        self.call(request, |store, request| store.abandon_run(request)).await
    }

    async fn find_session(
        &self,
        request: pb::FindSessionRequest,
    ) -> Result<pb::FindSessionResponse> {
        self.call(request, |store, request| store.find_session(request)).await
    }

    async fn find_approvals(
        &self,
        request: pb::FindApprovalsRequest,
    ) -> Result<pb::ListApprovalsResponse> {
        self.call(request, |store, request| store.find_approvals(request)).await
    }

    async fn take_notices(
        &self,
        request: pb::TakeNoticesRequest,
    ) -> Result<pb::TakeNoticesResponse> {
        self.call(request, |store, request| store.take_notices(request)).await
    }

    async fn save_agent(&self, request: pb::SaveAgentRequest) -> Result<pb::SaveAgentResponse> {
        self.call(request, |store, request| store.save_agent(request)).await
    }

    async fn find_agents(&self, request: pb::FindAgentsRequest) -> Result<pb::FindAgentsResponse> {
        self.call(request, |store, request| store.find_agents(request)).await
    }

    async fn find_records(
        &self,
        request: pb::FindRecordsRequest,
    ) -> Result<pb::FindRecordsResponse> {
        self.call(request, |store, request| store.find_records(request)).await
    }

    async fn find_usage(&self, request: pb::FindUsageRequest) -> Result<pb::FindUsageResponse> {
        self.call(request, |store, request| store.find_usage(request)).await
    }

    async fn fire_schedule(
        &self,
        request: pb::FireScheduleRequest,
    ) -> Result<pb::FireScheduleResponse> {
        self.call(request, |store, request| store.fire_schedule(request)).await
    }

    async fn link(
        &self,
        requests: BoxStream<'static, pb::LinkRequest>,
    ) -> Result<BoxStream<'static, Result<pb::LinkResponse>>> {
        let (connection, store) = self.connect().await?;
        *self.0.linked.lock() = Arc::downgrade(&connection);
        let mut requests =
            requests.take_until(connection.abandoned.clone().cancelled_owned()).boxed();
        let way_there = connection.clone();
        let arriving = async_stream::stream! {
            loop {
                let request = requests.next().await;
                way_there.travel().await;
                let Some(request) = request else { break };
                yield request;
            }
        };
        let (sender, mut responses) = mpsc::unbounded_channel();
        store.process.serve(async move {
            let mut link = store.service.link(arriving.boxed()).await.unwrap();
            while let Some(response) = link.next().await {
                _ = sender.send(response);
            }
        });
        let this = self.clone();
        Ok(Box::pin(async_stream::try_stream! {
            loop {
                let next = async {
                    let response = responses.recv().await;
                    connection.travel().await;
                    response
                };
                let next = tokio::select! {
                    biased;
                    () = connection.abandoned.cancelled() => None,
                    next = next => next,
                };
                let mut response = next.ok_or_else(|| this.abandon(&connection))??;
                *connection.last_answer.lock() = Some(Instant::now());
                if !response.hints.is_empty() && connection.sim.chance(connection.sim.faults().hint_loss) {
                    this.note("hints lost unnoticed");
                    response.hints.clear();
                }
                yield response;
            }
        }))
    }

    fn fail_over(&self) {
        let linked = self.0.linked.lock().upgrade();
        if let Some(connection) = linked {
            self.note("failovers");
            self.replace(&connection, connection.slot + 1);
        }
    }

    fn has_other_stores(&self) -> bool {
        self.0.stores.count() > 1
    }

    fn answered_within(&self, time: Duration) -> bool {
        self.current().last_answer.lock().is_some_and(|at| at.elapsed() < time)
    }
}
