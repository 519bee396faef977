//! The drivers that this runner has, and its room for more.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use fermata_proto as pb;
use fermata_session::{Epoch, Lease, Seq, SessionKey, plan::Pace};
use parking_lot::Mutex;
use tokio::sync::Notify;

pub struct Roster {
    max_runs: usize,
    state: Mutex<State>,
    /// Room has come free after there was none, or there may be sessions to claim.
    pub claim_wanted: Notify,
    shrunk: Notify,
}

#[derive(Default)]
struct State {
    /// A new lease never displaces an old one's driver: the store tells each whether it still stands.
    drivers: BTreeMap<Lease, Arc<Signals>>,
    /// Room that is set aside for leases on their way.
    reserved: usize,
    /// How many of the drivers only hand their lease back.
    surplus: usize,
    pace: Pace,
    /// The store has this runner's latest heartbeat.
    linked: bool,
    /// A suspect session, which must run alone.
    quarantined: Option<Lease>,
}

#[derive(Default)]
struct Signals {
    /// The log is known to reach this far.
    log_end: AtomicU64,
    /// The store's latest list of this runner's leases lacks this one.
    unlisted: AtomicBool,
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

    pub fn is_ready(&self) -> bool {
        self.state.lock().is_ready()
    }

    /// Gives whether it was linked before.
    pub fn set_linked(&self, linked: bool) -> bool {
        std::mem::replace(&mut self.state.lock().linked, linked)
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
        if size == 0 || !state.is_ready() || state.quarantined.is_some() {
            return None;
        }
        state.reserved += size;
        Some(Room { roster: self.clone(), size })
    }

    /// `None` if the lease has a driver. One whose grant was lost may find its room taken, and its
    /// driver then only hands it back.
    pub fn enlist(self: &Arc<Self>, lease: &Lease, suspect: bool) -> Option<Slot> {
        let (key, signals) = (lease.clone(), Arc::<Signals>::default());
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
        Some(Slot { roster: self.clone(), key, signals, surplus })
    }

    /// Tells the session's driver, if it has one here, that the log reaches `seq`.
    pub fn log_reaches(&self, session: &SessionKey, seq: u64) {
        let first = Lease { session: session.clone(), incarnation: String::new(), epoch: Epoch(0) };
        let state = self.state.lock();
        let drivers = state.drivers.range(first..).take_while(|(key, _)| key.session == *session);
        drivers.for_each(|(_, signals)| signals.log_reaches(seq));
    }

    /// Holds the drivers against the store's list of this runner's leases, and gives those with no driver.
    pub fn reconcile(&self, held: Vec<pb::HeldLease>) -> Vec<pb::HeldLease> {
        let state = self.state.lock();
        let (mut listed, mut undriven) = (BTreeSet::new(), Vec::new());
        for held in held {
            let Ok(key) = Lease::try_from(held.lease.clone()) else { continue };
            match state.drivers.get(&key) {
                Some(signals) => signals.log_reaches(held.input_seq),
                None => undriven.push(held),
            }
            listed.insert(key);
        }
        for (_, signals) in state.drivers.iter().filter(|(key, _)| !listed.contains(*key)) {
            signals.unlisted.store(true, Ordering::Relaxed);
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
    /// A lease is safe to take only while the store knows this runner to be alive.
    fn is_ready(&self) -> bool {
        self.linked && self.pace == Pace::Run
    }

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
pub struct Slot {
    roster: Arc<Roster>,
    key: Lease,
    signals: Arc<Signals>,
    surplus: bool,
}

impl Slot {
    pub fn pace(&self) -> Pace {
        if self.surplus {
            return Pace::Leave;
        }
        let state = self.roster.state.lock();
        let making_way = state.quarantined.as_ref().is_some_and(|suspect| *suspect != self.key);
        if making_way { state.pace.max(Pace::Drain) } else { state.pace }
    }

    /// Whether the store may know something that a driver at `log_seq` does not.
    pub fn must_look(&self, log_seq: Seq) -> bool {
        self.signals.unlisted.swap(false, Ordering::Relaxed)
            | (self.signals.log_end.swap(0, Ordering::Relaxed) > log_seq.0)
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

impl Drop for Slot {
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
