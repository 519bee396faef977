//! The drivers that this runner has, and its room for more.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use fermata_proto as pb;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::machine::Pace;

/// Tenant, session id, incarnation and epoch. A new lease never displaces an old one's driver: the
/// store tells each whether it still stands.
type LeaseKey = (String, String, String, u64);

fn key_of(lease: &pb::Lease) -> LeaseKey {
    let session = lease.session.clone().unwrap_or_default();
    (session.tenant, session.session_id, lease.incarnation.clone(), lease.epoch)
}

pub struct Roster {
    max_runs: usize,
    state: Mutex<State>,
    /// Room has come free after there was none, or there may be sessions to claim.
    pub claim_wanted: Notify,
    shrunk: Notify,
}

#[derive(Default)]
struct State {
    drivers: BTreeMap<LeaseKey, Arc<Signals>>,
    /// Room that is set aside for leases on their way.
    reserved: usize,
    /// How many of the drivers only hand their lease back.
    surplus: usize,
    pace: Pace,
    /// A suspect session, which must run alone.
    quarantined: Option<LeaseKey>,
}

#[derive(Default)]
struct Signals {
    /// The log is known to reach this far.
    log_end: AtomicU64,
    doubted: AtomicBool,
    wake: Notify,
}

impl Signals {
    fn log_reaches(&self, seq: u64) {
        if self.log_end.fetch_max(seq, Ordering::Relaxed) < seq {
            self.wake.notify_one();
        }
    }
}

impl Roster {
    pub fn new(max_runs: usize) -> Arc<Self> {
        Arc::new(Self {
            max_runs,
            state: Mutex::default(),
            claim_wanted: Notify::new(),
            shrunk: Notify::new(),
        })
    }

    pub fn pace(&self) -> Pace {
        self.state.lock().pace
    }

    pub fn set_pace(&self, pace: Pace) {
        let mut state = self.state.lock();
        state.pace = pace;
        state.wake_all();
    }

    /// Sets aside room for up to `most` leases, if there is any.
    pub fn reserve(self: &Arc<Self>, most: usize) -> Option<Room> {
        let mut state = self.state.lock();
        let size = most.min(self.max_runs.saturating_sub(state.load()));
        if size == 0 || state.pace != Pace::Run || state.quarantined.is_some() {
            return None;
        }
        state.reserved += size;
        Some(Room { roster: self.clone(), size })
    }

    /// `None` if the lease has a driver. One whose grant was lost may find its room taken, and its
    /// driver then only hands it back.
    pub fn enlist(self: &Arc<Self>, lease: &pb::Lease, suspect: bool) -> Option<Post> {
        let (key, signals) = (key_of(lease), Arc::<Signals>::default());
        let mut state = self.state.lock();
        if state.drivers.contains_key(&key) {
            return None;
        }
        let surplus = if suspect {
            state.quarantined.is_some()
        } else {
            state.drivers.len() - state.surplus >= self.max_runs
        };
        state.surplus += usize::from(surplus);
        state.drivers.insert(key.clone(), signals.clone());
        if suspect && !surplus {
            state.quarantined = Some(key.clone());
            state.wake_all();
        }
        Some(Post { roster: self.clone(), key, signals, surplus })
    }

    /// Tells the session's driver, if it has one here, that the log reaches `seq`.
    pub fn log_reaches(&self, session: &pb::SessionKey, seq: u64) {
        let first = (session.tenant.clone(), session.session_id.clone(), String::new(), 0);
        let state = self.state.lock();
        for (_, signals) in state
            .drivers
            .range(&first..)
            .take_while(|(key, _)| (&key.0, &key.1) == (&first.0, &first.1))
        {
            signals.log_reaches(seq);
        }
    }

    /// Holds the drivers against the store's list of this runner's leases, and gives those with no driver.
    pub fn reconcile(&self, held: Vec<pb::HeldLease>) -> Vec<pb::HeldLease> {
        let state = self.state.lock();
        let (mut listed, mut undriven) = (BTreeSet::new(), Vec::new());
        for held in held {
            let Some(key) = held.lease.as_ref().map(key_of) else { continue };
            match state.drivers.get(&key) {
                Some(signals) => signals.log_reaches(held.input_seq),
                None => undriven.push(held),
            }
            listed.insert(key);
        }
        for (_, signals) in state.drivers.iter().filter(|(key, _)| !listed.contains(*key)) {
            signals.doubted.store(true, Ordering::Relaxed);
            signals.wake.notify_one();
        }
        undriven
    }

    pub async fn until_empty(&self) {
        self.until(|state| state.load() == 0).await;
    }

    async fn until(&self, done: impl Fn(&State) -> bool) {
        loop {
            let shrunk = self.shrunk.notified();
            if done(&self.state.lock()) {
                return;
            }
            shrunk.await;
        }
    }
}

impl State {
    fn load(&self) -> usize {
        self.drivers.len() + self.reserved
    }

    fn wake_all(&self) {
        self.drivers.values().for_each(|signals| signals.wake.notify_one());
    }
}

/// Reserved room. Enlist the leases that it was for before dropping it.
pub struct Room {
    roster: Arc<Roster>,
    pub size: usize,
}

impl Drop for Room {
    fn drop(&mut self) {
        self.roster.state.lock().reserved -= self.size;
        self.roster.shrunk.notify_waiters();
    }
}

/// One driver's place on the roster.
pub struct Post {
    roster: Arc<Roster>,
    key: LeaseKey,
    signals: Arc<Signals>,
    surplus: bool,
}

impl Post {
    pub fn pace(&self) -> Pace {
        if self.surplus {
            return Pace::Leave;
        }
        let state = self.roster.state.lock();
        let making_way = state.quarantined.as_ref().is_some_and(|suspect| *suspect != self.key);
        if making_way { state.pace.max(Pace::Drain) } else { state.pace }
    }

    /// Whether the store may know something that a driver at `log_seq` does not.
    pub fn must_look(&self, log_seq: u64) -> bool {
        self.signals.doubted.swap(false, Ordering::Relaxed)
            | (self.signals.log_end.swap(0, Ordering::Relaxed) > log_seq)
    }

    pub async fn signalled(&self) {
        self.signals.wake.notified().await;
    }

    pub fn must_run_alone(&self) -> bool {
        self.roster.state.lock().quarantined.as_ref() == Some(&self.key)
    }

    pub async fn until_alone(&self) {
        self.roster.until(|state| state.drivers.len() == 1).await;
    }

    pub fn made_progress(&self) {
        if self.roster.state.lock().quarantined.take_if(|suspect| *suspect == self.key).is_some() {
            self.roster.claim_wanted.notify_one();
        }
    }
}

impl Drop for Post {
    fn drop(&mut self) {
        self.made_progress();
        let mut state = self.roster.state.lock();
        if state.load() >= self.roster.max_runs {
            self.roster.claim_wanted.notify_one();
        }
        state.drivers.remove(&self.key);
        state.surplus -= usize::from(self.surplus);
        self.roster.shrunk.notify_waiters();
    }
}
