//! One tenant's workers, and the calls that wait for them. It is told the time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fermata_common::limits;
use fermata_proto as pb;
use tokio::{sync::Notify, time::Instant};

use super::presence::{Presence, Stream};

/// How often an agent's queue in the store is looked into with no hint.
const LOOK_EVERY: Duration = Duration::from_secs(2);
/// How long room is kept for a session that was granted, while its driver reads the log.
const EXPECTED_FOR: Duration = Duration::from_secs(1);

/// A ticket's, in the order of the line: those that have waited in the store sort first.
pub type Number = (bool, u64);

#[derive(Default)]
pub struct Pool {
    /// By id.
    pub workers: BTreeMap<String, Presence>,
    /// The tickets that have no room yet, each with its tool's fingerprint.
    line: BTreeMap<Number, (String, Arc<Notify>)>,
    /// The others, each with its worker's id.
    pub seats: BTreeMap<Number, String>,
    /// The ids of their offers.
    pub offers: BTreeSet<String>,
    /// By agent, when to look for its sessions that wait in the store.
    queues: BTreeMap<String, Instant>,
    count: u64,
    /// Room that has come free since the last claim. The line would take it all, and starve the store's queues.
    freed: usize,
    /// When each session was granted whose driver has yet to ask for room.
    expected: Vec<Instant>,
}

impl Pool {
    /// `None` if it is new, and there are too many.
    pub fn admit(&mut self, id: &str) -> Option<&mut Presence> {
        if !self.workers.contains_key(id) && self.workers.len() < limits::WORKERS_PER_TENANT {
            self.workers.insert(id.to_owned(), Presence::default());
        }
        self.workers.get_mut(id)
    }

    pub fn connect(&mut self, id: &str, stream: Stream, now: Instant) {
        self.queues.extend(stream.tools.values().map(|agent| (agent.clone(), now)));
        self.workers.entry(id.to_owned()).or_default().connect(stream);
    }

    /// Takes away the stream whose receiver has closed, if that is still the worker's. Gives whether it was.
    pub fn disconnect(&mut self, id: &str, closed_link: Option<u32>, now: Instant) -> bool {
        let Some(worker) = self.workers.get_mut(id) else { return false };
        let was_current = worker.stream.take_if(|stream| stream.offers.is_closed()).is_some();
        closed_link.filter(|_| was_current).into_iter().for_each(|link| worker.close(link, now));
        was_current
    }

    pub fn serves(&self, version: &str, now: Instant) -> bool {
        self.workers.values().any(|worker| worker.serves(version, now))
    }

    pub fn add_waiting(&mut self, tool: &str, has_waited: bool, wake: Arc<Notify>) -> Number {
        self.count += 1;
        if has_waited {
            self.expected.pop();
        }
        self.line.insert((!has_waited, self.count), (tool.to_owned(), wake));
        (!has_waited, self.count)
    }

    pub fn add_seated(&mut self, worker_id: &str, offer_id: &str) -> Number {
        self.count += 1;
        self.workers.entry(worker_id.to_owned()).or_default().calls += 1;
        self.seats.insert((true, self.count), worker_id.to_owned());
        self.offers.insert(offer_id.to_owned());
        (true, self.count)
    }

    pub fn remove(&mut self, number: Number, offer_id: Option<&str>) {
        self.line.remove(&number);
        offer_id.map(|id| self.offers.remove(id));
        if let Some(worker) = self.seats.remove(&number).and_then(|id| self.workers.get_mut(&id)) {
            worker.calls -= 1;
            self.freed += 1;
        }
    }

    /// Gives each ticket in turn to the worker with the most room, or else the longest without a call.
    pub fn seat_waiting(&mut self, now: Instant) {
        if self.line.is_empty() {
            return;
        }
        let mut room: usize = self.workers.values().map(|worker| worker.room(now)).sum();
        let mut seated = Vec::new();
        for (number, (tool, wake)) in &self.line {
            if room == 0 {
                break;
            }
            let able =
                self.workers.iter_mut().filter(|(_, it)| it.room(now) > 0 && has(it, tool, now));
            if let Some((id, worker)) =
                able.min_by_key(|(_, it)| (usize::MAX - it.room(now), it.turn))
            {
                self.count += 1;
                (worker.calls, worker.turn, room) = (worker.calls + 1, self.count, room - 1);
                self.seats.insert(*number, id.clone());
                seated.push(*number);
                wake.notify_one();
            }
        }
        seated.iter().for_each(|number| _ = self.line.remove(number));
    }

    pub fn has_prospects(&self, number: Number, now: Instant) -> bool {
        let tool = self.line.get(&number).map(|(tool, _)| tool);
        tool.is_some_and(|tool| self.workers.values().any(|worker| has(worker, tool, now)))
    }

    pub fn stream_of(&mut self, number: Number) -> Option<&mut Stream> {
        self.workers.get_mut(self.seats.get(&number)?)?.stream.as_mut()
    }

    pub fn look_soon(&mut self, agent: &str, now: Instant) {
        if let Some(due) = self.queues.get_mut(agent) {
            *due = now.min(*due);
        }
    }

    pub fn expect(&mut self, agent: &str, now: Instant) {
        self.expected.push(now);
        self.look_soon(agent, now);
    }

    pub fn looked(&mut self, agent: &str, now: Instant) {
        self.queues.get_mut(agent).into_iter().for_each(|due| *due = now + LOOK_EVERY);
        self.freed = 0;
    }

    pub fn wants_claim(&self, now: Instant) -> bool {
        self.queues.iter().any(|(agent, due)| *due <= now && self.limit_for(agent, now) > 0)
    }

    /// Each with the time since which it is due, and with no tenant.
    pub fn due_queues(&self, now: Instant) -> impl Iterator<Item = (Instant, pb::WorkerQueue)> {
        self.queues.iter().filter(move |(_, due)| **due <= now).map(move |(agent, due)| {
            let streams = self.workers.values().filter_map(|worker| worker.listening(now));
            let tools = streams.flat_map(|stream| &stream.tools).filter(|(_, its)| *its == agent);
            let tools: BTreeSet<_> = tools.map(|(tool, _)| tool.clone()).collect();
            let (tools, limit) = (tools.into_iter().collect(), self.limit_for(agent, now) as u32);
            (*due, pb::WorkerQueue { tenant: String::new(), agent: agent.clone(), tools, limit })
        })
    }

    /// How many of the agent's waiting sessions its workers could soon take.
    fn limit_for(&self, agent: &str, now: Instant) -> usize {
        let (mut room, mut most) = (0, 0);
        for worker in self.workers.values() {
            if let Some(stream) =
                worker.listening(now).filter(|it| it.tools.values().any(|its| its == agent))
            {
                (room, most) = (room + worker.room(now), most + stream.max_calls);
            }
        }
        let has_waited = self.line.keys().take_while(|(is_fresh, _)| !is_fresh).count();
        room.max(self.freed.min(most)).saturating_sub(self.expected.len() + has_waited)
    }

    /// Forgets what is gone. Gives whether anything is left.
    pub fn tidy(&mut self, now: Instant) -> bool {
        self.workers.retain(|_, worker| worker.is_worth_keeping(now));
        self.expected.retain(|granted| now - *granted < EXPECTED_FOR);
        let streams = || self.workers.values().filter_map(|worker| worker.stream.as_ref());
        self.queues
            .retain(|agent, _| streams().any(|it| it.tools.values().any(|its| its == agent)));
        !(self.workers.is_empty() && self.line.is_empty())
    }
}

fn has(worker: &Presence, tool: &str, now: Instant) -> bool {
    worker.listening(now).is_some_and(|stream| stream.tools.contains_key(tool))
}
