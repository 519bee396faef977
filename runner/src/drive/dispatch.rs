//! One driver's calls for workers: their room, their offers, and whether their workers still live.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fermata_proto as pb;
use fermata_session::{
    CallId, Offer, State, TenantId,
    plan::{self, Place},
};
use humantime::format_duration;
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use crate::workers::{SILENCE, Ticket, Workers};

/// Time is counted in these, so that a runner that was frozen, or cut off, blames no worker for it.
const TICK: Duration = Duration::from_millis(100);
/// A call whose workers are busy for longer waits in the store, where another runner's can take it.
const LONGEST_HELD_WAIT: Duration = Duration::from_secs(2);

pub struct Dispatch {
    workers: Arc<Workers>,
    tenant: TenantId,
    seated: Arc<Notify>,
    /// The calls that are on offer to nobody.
    wanted: Mutex<BTreeMap<CallId, Wanted>>,
    /// By their offer's id, the others.
    watched: BTreeMap<String, Watch>,
    /// The calls that were queued when the driver began.
    have_waited: Option<Vec<CallId>>,
    next_tick: Instant,
}

struct Wanted {
    tool: String,
    ticket: Ticket,
    waited: Duration,
}

struct Watch {
    ticket: Ticket,
    /// Set once the call is claimed.
    timeout: Option<Duration>,
    /// Since the offer, and then since the claim.
    age: Duration,
    beats: u64,
    silence: Duration,
    lapse: Option<String>,
}

impl Dispatch {
    pub fn new(workers: Arc<Workers>, tenant: TenantId) -> Self {
        let (seated, wanted, watched, have_waited) = Default::default();
        Self { workers, tenant, seated, wanted, watched, have_waited, next_tick: Instant::now() }
    }

    /// Lets go of what the stored calls no longer need, and watches the worker of each claimed one.
    pub fn follow(&mut self, state: &State) {
        let calls = state.calls();
        let queued =
            || calls.iter().filter(|call| call.queued_for().is_some()).map(|call| &call.id);
        self.have_waited.get_or_insert_with(|| queued().cloned().collect());
        self.wanted.get_mut().retain(|id, _| queued().any(|queued| queued == id));
        self.watched
            .retain(|id, _| calls.iter().any(|it| it.offer().is_some_and(|it| it.id == *id)));
        for offer in calls.iter().filter(|call| call.is_claimed()).filter_map(|call| call.offer()) {
            let adopt = || Watch::of(self.workers.adopt(&self.tenant, &offer.worker_id, &offer.id));
            let watch = self.watched.entry(offer.id.clone()).or_insert_with(adopt);
            if watch.timeout.replace(offer.timeout).is_none() {
                (watch.age, watch.lapse) = (Duration::ZERO, None);
            }
        }
    }

    /// Call once the offer is stored.
    pub fn offer(&mut self, call: &CallId, offer: &Offer, offered: pb::OfferedCall) {
        if let Some(Wanted { mut ticket, .. }) = self.wanted.get_mut().remove(call) {
            ticket.offer(&offer.id, offered);
            self.watched.insert(offer.id.clone(), Watch::of(ticket));
        }
    }

    /// Returns once there is something to plan anew for, and never if no call is for a worker.
    pub async fn any_news(&mut self, is_linked: impl Fn() -> bool) {
        if self.wanted.get_mut().is_empty() && self.watched.is_empty() {
            return std::future::pending().await;
        }
        loop {
            tokio::select! {
                biased;
                () = self.seated.notified() => return,
                () = sleep_until(self.next_tick) => self.next_tick = Instant::now() + TICK,
            }
            // Without the store, no claim can be stored, and other runners' hints do not come.
            if is_linked() && self.tick() {
                return;
            }
        }
    }

    fn tick(&mut self) -> bool {
        let mut is_news = false;
        for wanted in self.wanted.get_mut().values_mut().filter(|it| it.waited < LONGEST_HELD_WAIT)
        {
            wanted.waited += if wanted.ticket.has_prospects() { TICK } else { LONGEST_HELD_WAIT };
            is_news |= wanted.waited >= LONGEST_HELD_WAIT;
        }
        for watch in self.watched.values_mut().filter(|watch| watch.lapse.is_none()) {
            watch.lapse = watch.tick();
            is_news |= watch.lapse.is_some();
        }
        is_news
    }
}

impl Watch {
    fn of(ticket: Ticket) -> Self {
        let (age, silence) = Default::default();
        Self { ticket, timeout: None, age, beats: 0, silence, lapse: None }
    }

    /// Gives why the worker is given up, if it is.
    fn tick(&mut self) -> Option<String> {
        let sign = self.ticket.sign();
        self.age += TICK;
        self.silence = if sign.beats == self.beats { self.silence + TICK } else { Duration::ZERO };
        self.beats = sign.beats;
        match self.timeout {
            None if self.age <= sign.patience => None,
            None => {
                self.ticket.pass();
                Some("the offer was not claimed.".to_owned())
            }
            Some(_) if sign.is_gone => {
                Some("its worker went away before the result came.".to_owned())
            }
            Some(_) if self.silence >= SILENCE => {
                Some(format!("its worker has been silent for {}.", format_duration(SILENCE)))
            }
            Some(timeout) => (self.age > timeout)
                .then(|| format!("its worker gave no result within {}.", format_duration(timeout))),
        }
    }
}

impl plan::Workers for Dispatch {
    fn place(&self, call: &CallId, tool: &str) -> Place {
        let mut all = self.wanted.lock();
        all.retain(|id, wanted| id != call || wanted.tool == tool);
        let wanted = all.entry(call.clone()).or_insert_with(|| {
            let has_waited = self.have_waited.iter().flatten().any(|id| id == call);
            let ticket = self.workers.wait_for(&self.tenant, tool, has_waited, self.seated.clone());
            Wanted { tool: tool.to_owned(), ticket, waited: Duration::ZERO }
        });
        match wanted.ticket.worker() {
            Some(worker_id) => Place::At(worker_id),
            None if wanted.waited < LONGEST_HELD_WAIT && wanted.ticket.has_prospects() => {
                Place::Soon
            }
            None => Place::Nowhere,
        }
    }

    fn lapse(&self, offer: &Offer) -> Option<String> {
        match self.watched.get(&offer.id) {
            Some(watch) => watch.lapse.clone(),
            None => Some("the offer was an earlier runner's.".to_owned()),
        }
    }
}
