//! The workers that a runner knows. It offers calls only to those whose stream it has, and hears of
//! the others through hints. None of this is stored: the checkpoint says who has which call.

mod pool;
mod presence;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fermata_common::{Reason, Result, Time, limits};
use fermata_proto::{self as pb, hint};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

pub use self::presence::{MISSED_FOR, SILENCE, Sign};
use self::{
    pool::{Number, Pool},
    presence::Stream,
};

/// How long a runner must have been linked before it has heard of every live worker.
pub const HEARD_OF_ALL: Duration = Duration::from_secs(3);
/// The most that the store takes in one claim.
const QUEUES_PER_CLAIM: usize = 64;

pub struct Workers {
    /// By tenant.
    pools: Mutex<BTreeMap<String, Pool>>,
    hints: mpsc::Sender<pb::Hint>,
    /// A worker has room, and sessions may wait for it in the store.
    pub claim_wanted: Notify,
    /// Cancelled when the runner begins to stop, so that its workers move to another.
    pub leaving: CancellationToken,
}

impl Workers {
    pub fn new(hints: mpsc::Sender<pb::Hint>) -> Arc<Self> {
        let (pools, claim_wanted, leaving) = Default::default();
        Arc::new(Self { pools, hints, claim_wanted, leaving })
    }

    /// Changes a tenant's pool, and then gives out the room that it has.
    fn change<T>(&self, tenant: &str, change: impl FnOnce(&mut Pool, Instant) -> T) -> T {
        let (mut pools, now) = (self.pools.lock(), Instant::now());
        let pool = match pools.get_mut(tenant) {
            Some(pool) => pool,
            None => pools.entry(tenant.to_owned()).or_default(),
        };
        let changed = change(pool, now);
        pool.seat_waiting(now);
        if pool.wants_claim(now) {
            self.claim_wanted.notify_one();
        }
        changed
    }

    fn tell(&self, tenant: &str, worker: pb::Worker, closed: bool) {
        let news = pb::WorkerNews { tenant: tenant.to_owned(), worker: Some(worker), closed };
        _ = self
            .hints
            .try_send(pb::Hint { kind: Some(hint::Kind::Worker(news)), ..Default::default() });
    }

    /// Takes a sign of life from the worker itself.
    pub fn hear(&self, tenant: &str, worker: &pb::Worker) -> Result<()> {
        let is_news = self
            .change(tenant, |pool, now| Some(pool.admit(&worker.id)?.hear_first_hand(worker, now)));
        let too_many = || {
            let limit = limits::WORKERS_PER_TENANT;
            Reason::TooManyWorkers.because(format!("the tenant has its limit of {limit} workers"))
        };
        if is_news.ok_or_else(too_many)? {
            self.tell(tenant, worker.clone(), false);
        }
        Ok(())
    }

    /// Takes another runner's word.
    pub fn hear_of(&self, news: pb::WorkerNews) {
        let Some(worker) = news.worker else { return };
        self.change(&news.tenant, |pool, now| match pool.admit(&worker.id) {
            Some(known) if news.closed => known.close(worker.link, now),
            Some(known) => known.hear(&worker, now),
            None => {}
        });
    }

    /// `tools` gives the agent of each of its tools, by fingerprint.
    pub fn connect(
        self: &Arc<Self>,
        tenant: &str,
        worker: pb::Worker,
        tools: BTreeMap<String, String>,
        max_calls: usize,
    ) -> Result<Connection> {
        self.hear(tenant, &worker)?;
        let (sender, offers) = mpsc::channel(limits::WORKER_CALLS);
        let stream = Stream::new(worker.link, tools, max_calls, sender);
        self.change(tenant, |pool, now| pool.connect(&worker.id, stream, now));
        Ok(Connection { workers: self.clone(), tenant: tenant.to_owned(), worker, offers })
    }

    /// Whether a live worker was deployed with this version of an agent.
    pub fn serves(&self, tenant: &str, version: &str) -> bool {
        self.pools.lock().get(tenant).is_some_and(|pool| pool.serves(version, Instant::now()))
    }

    /// Whether one was alive within [`MISSED_FOR`].
    pub fn served_lately(&self, tenant: &str, version: &str) -> bool {
        let (pools, now) = (self.pools.lock(), Instant::now());
        let mut workers = pools.get(tenant).into_iter().flat_map(|pool| pool.workers.values());
        workers.any(|worker| worker.served_lately(version, now))
    }

    /// Those heard of within [`MISSED_FOR`]. `time` is the present.
    pub fn list(&self, tenant: &str, time: Time) -> Vec<pb::WorkerStatus> {
        let (pools, now) = (self.pools.lock(), Instant::now());
        let workers = pools.get(tenant).into_iter().flat_map(|pool| &pool.workers);
        workers.filter_map(|(id, worker)| worker.status(id, now, time)).collect()
    }

    /// Whether a driver here waits for the call of this offer.
    pub fn is_awaited(&self, tenant: &str, offer_id: &str) -> bool {
        self.pools.lock().get(tenant).is_some_and(|pool| pool.offers.contains(offer_id))
    }

    /// Asks for room at a worker with the tool. `wake` is notified once there is some. A call that
    /// `has_waited` in the store goes before the others.
    pub fn wait_for(
        self: &Arc<Self>,
        tenant: &str,
        tool: &str,
        has_waited: bool,
        wake: Arc<Notify>,
    ) -> Ticket {
        let number = self.change(tenant, |pool, _| pool.add_waiting(tool, has_waited, wake));
        Ticket { workers: self.clone(), tenant: tenant.to_owned(), number, offer_id: None }
    }

    /// For a call that a worker claimed under an earlier lease.
    pub fn adopt(self: &Arc<Self>, tenant: &str, worker_id: &str, offer_id: &str) -> Ticket {
        let number = self.change(tenant, |pool, _| pool.add_seated(worker_id, offer_id));
        Ticket {
            workers: self.clone(),
            tenant: tenant.to_owned(),
            number,
            offer_id: Some(offer_id.to_owned()),
        }
    }

    /// A session of this agent has begun to wait in the store.
    pub fn note_waiting(&self, tenant: &str, agent: &str) {
        if self.pools.lock().contains_key(tenant) {
            self.change(tenant, |pool, now| pool.look_soon(agent, now));
        }
    }

    /// What to ask the store for now, the longest neglected first. `room_of` gives how many more
    /// sessions a tenant may have here. It also forgets the workers that are long gone.
    pub fn queues_to_claim(&self, room_of: impl Fn(&str) -> usize) -> Vec<pb::WorkerQueue> {
        let (mut pools, now) = (self.pools.lock(), Instant::now());
        pools.retain(|_, pool| pool.tidy(now));
        let mut due = Vec::new();
        for (tenant, pool) in pools.iter() {
            let mut room = room_of(tenant);
            for (since, mut queue) in pool.due_queues(now) {
                (queue.tenant, queue.limit) =
                    (tenant.clone(), room.min(queue.limit as usize) as u32);
                room -= queue.limit as usize;
                due.extend((queue.limit > 0).then_some((since, queue)));
            }
        }
        due.sort_by_key(|(since, _)| *since);
        due.truncate(QUEUES_PER_CLAIM);
        for (_, queue) in &due {
            pools
                .get_mut(&queue.tenant)
                .into_iter()
                .for_each(|pool| pool.looked(&queue.agent, now));
        }
        due.into_iter().map(|(_, queue)| queue).collect()
    }

    /// The store gave a session from such a queue, so more may wait there.
    pub fn note_granted(&self, tenant: &str, agent: &str) {
        self.change(tenant, |pool, now| pool.expect(agent, now));
    }
}

/// A worker's stream. Dropping it tells the fleet that the stream has closed.
pub struct Connection {
    workers: Arc<Workers>,
    tenant: String,
    worker: pb::Worker,
    offers: mpsc::Receiver<pb::OfferedCall>,
}

impl Connection {
    /// `None` once a newer stream of the same worker has replaced this one.
    pub async fn recv(&mut self) -> Option<pb::OfferedCall> {
        self.offers.recv().await
    }

    pub fn try_recv(&mut self) -> Option<pb::OfferedCall> {
        self.offers.try_recv().ok()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.offers.close();
        // A runner that sends its workers away says nothing about them.
        let closed = !self.workers.leaving.is_cancelled();
        let pb::Worker { id, link, .. } = &self.worker;
        if self
            .workers
            .change(&self.tenant, |pool, now| pool.disconnect(id, closed.then_some(*link), now))
            && closed
        {
            self.workers.tell(&self.tenant, self.worker.clone(), true);
        }
    }
}

/// A call's place in the line for a worker, and then its room at one, until it is dropped.
pub struct Ticket {
    workers: Arc<Workers>,
    tenant: String,
    number: Number,
    offer_id: Option<String>,
}

impl Ticket {
    fn read<T>(&self, read: impl FnOnce(&Pool, Instant) -> Option<T>) -> Option<T> {
        read(self.workers.pools.lock().get(&self.tenant)?, Instant::now())
    }

    /// The id of the worker at which it has room.
    pub fn worker(&self) -> Option<String> {
        self.read(|pool, _| pool.seats.get(&self.number).cloned())
    }

    /// Whether a worker here could take the call once it has room.
    pub fn has_prospects(&self) -> bool {
        self.read(|pool, now| Some(pool.has_prospects(self.number, now))).unwrap_or_default()
    }

    pub fn sign(&self) -> Sign {
        self.read(|pool, now| Some(pool.workers.get(pool.seats.get(&self.number)?)?.sign(now)))
            .unwrap_or_default()
    }

    /// An offer that cannot be sent lapses like one that is not claimed.
    pub fn offer(&mut self, offer_id: &str, call: pb::OfferedCall) {
        self.offer_id = Some(offer_id.to_owned());
        self.workers.change(&self.tenant, |pool, _| {
            pool.offers.insert(offer_id.to_owned());
            pool.stream_of(self.number).map(|stream| stream.offers.try_send(call).is_ok())
        });
    }

    /// Its worker let the offer pass, and gets no more until it says that it has room.
    pub fn pass(&self) {
        self.workers.change(&self.tenant, |pool, _| pool.stream_of(self.number).map(Stream::pass));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.workers
            .change(&self.tenant, |pool, _| pool.remove(self.number, self.offer_id.as_deref()));
    }
}
