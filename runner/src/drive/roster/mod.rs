//! The drivers that this runner has, and its room for more.

mod load;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use fermata_proto as pb;
use fermata_session::{Epoch, Lease, Seq, SessionKey, plan::Pace};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

pub use self::load::Limit;
use self::load::Load;
use crate::capacity::Capacity;

/// How many cancelled runs a full runner ends at once.
const CANCELS: usize = 2;

pub struct Roster {
    state: Mutex<State>,
    /// Room has come free after there was none, or there may be sessions to claim.
    pub claim_wanted: Notify,
    shrunk: Notify,
}

struct State {
    /// A new lease never displaces an old one's driver: the store tells each whether it still stands.
    drivers: BTreeMap<Lease, Arc<Signals>>,
    load: Load,
    /// How many of the drivers only end a cancelled run, or hand their lease back.
    surplus: usize,
    /// Since the last claim, something was left in the store for want of room.
    turned_away: bool,
    /// Of the latest session that was taken. The tenant after it has the next turn.
    last_tenant: String,
    pace: Pace,
    /// Since when the store has had this runner's latest heartbeat.
    linked: Option<Instant>,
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
    pub fn new(max_runs: usize, capacity: Capacity) -> Arc<Self> {
        let state = Mutex::new(State {
            drivers: BTreeMap::new(),
            load: Load::new(max_runs, capacity),
            surplus: 0,
            turned_away: false,
            last_tenant: String::new(),
            pace: Pace::Run,
            linked: None,
            quarantined: None,
        });
        Arc::new(Self { state, claim_wanted: Notify::new(), shrunk: Notify::new() })
    }

    /// The limits that it is at, and the memory that its sessions take.
    pub fn pressure(&self) -> (Vec<Limit>, usize) {
        let state = self.state.lock();
        (state.load.reached().collect(), state.load.bytes)
    }

    pub fn is_ready(&self) -> bool {
        self.state.lock().is_ready()
    }

    /// Gives whether it was linked before.
    pub fn set_linked(&self, linked: bool) -> bool {
        let mut state = self.state.lock();
        let since = linked.then(|| state.linked.unwrap_or_else(Instant::now));
        std::mem::replace(&mut state.linked, since).is_some()
    }

    pub fn is_linked(&self) -> bool {
        self.state.lock().linked.is_some()
    }

    pub fn linked_for(&self) -> Duration {
        self.state.lock().linked.map(|since| since.elapsed()).unwrap_or_default()
    }

    pub fn set_tenant_runs(&self, tenant_runs: BTreeMap<String, u32>) {
        self.state.lock().load.capacity.tenant_runs = tenant_runs;
    }

    /// How many more sessions of this tenant its cap allows.
    pub fn room_of(&self, tenant: &str) -> usize {
        let load = &self.state.lock().load;
        load.capacity
            .runs_of(tenant)
            .saturating_sub(load.by_tenant.get(tenant).map_or(0, |runs| *runs as usize))
    }

    pub fn set_pace(&self, pace: Pace) {
        let mut state = self.state.lock();
        state.pace = pace;
        state.wake_all();
    }

    /// Sets aside room for one lease of this tenant, if there is any.
    pub fn reserve(self: &Arc<Self>, tenant: &str) -> Option<Room> {
        let mut state = self.state.lock();
        if !state.takes_leases() || state.load.places() == 0 || state.load.is_at_cap(tenant) {
            state.turned_away |= state.load.places() == 0;
            return None;
        }
        state.load.reserved += 1;
        Some(Room { roster: self.clone(), size: 1 })
    }

    /// Sets aside room for up to `most` leases, and says what to ask the store for. A full runner
    /// names no agent, and so is given only what needs none: runs to cancel.
    pub fn reserve_claim(
        self: &Arc<Self>,
        most: usize,
        agents: impl Iterator<Item = String>,
    ) -> Option<(Room, pb::ClaimSessionsRequest)> {
        let mut state = self.state.lock();
        let places = state.load.places().min(most);
        state.turned_away = places == 0;
        let size = if places > 0 { places } else { CANCELS.saturating_sub(state.surplus) };
        if size == 0 || !state.takes_leases() {
            return None;
        }
        state.load.reserved += size;
        let request = pb::ClaimSessionsRequest {
            agents: agents.filter(|_| places > 0).collect(),
            limit: size as u32,
            running: state.load.by_tenant.clone(),
            max_runs: state.load.capacity.tenant_runs.clone(),
            after_tenant: state.last_tenant.clone(),
            ..Default::default()
        };
        Some((Room { roster: self.clone(), size }, request))
    }

    pub fn take_turns_after(&self, tenant: String) {
        self.state.lock().last_tenant = tenant;
    }

    /// `None` if the lease has a driver. One whose grant was lost may find its room taken, and its
    /// driver then only hands it back.
    pub fn enlist(self: &Arc<Self>, lease: &Lease, suspect: bool) -> Option<Slot> {
        let (key, signals) = (lease.clone(), Arc::<Signals>::default());
        let mut state = self.state.lock();
        if state.drivers.contains_key(&key) {
            return None;
        }
        let tenant = &*key.session.tenant;
        let surplus = if suspect { state.quarantined.is_some() } else { !state.load.fits(tenant) };
        if surplus {
            state.surplus += 1;
        } else {
            state.load.add_run(tenant);
            tenant.clone_into(&mut state.last_tenant);
        }
        state.load.unread += 1;
        state.drivers.insert(key.clone(), signals.clone());
        if suspect && !surplus {
            state.quarantined = Some(key.clone());
            state.wake_all();
        }
        let (bytes, has_progressed, is_leaving) = Default::default();
        Some(Slot {
            roster: self.clone(),
            key,
            signals,
            surplus,
            bytes,
            has_progressed,
            is_leaving,
        })
    }

    fn claim_if_freed(&self, state: &mut State) {
        if state.turned_away && state.load.places() > 0 {
            state.turned_away = false;
            self.claim_wanted.notify_one();
        }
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
        self.until(|state| state.drivers.is_empty() && state.load.reserved == 0).await;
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
        self.linked.is_some() && self.pace == Pace::Run
    }

    fn takes_leases(&self) -> bool {
        self.is_ready() && self.quarantined.is_none()
    }

    fn wake_all(&self) {
        self.drivers.values().for_each(|signals| signals.wake.notify_one());
    }
}

/// Reserved room. Enlist the leases that it was for before dropping it.
pub struct Room {
    roster: Arc<Roster>,
    size: usize,
}

impl Drop for Room {
    fn drop(&mut self) {
        let mut state = self.roster.state.lock();
        state.load.reserved -= self.size;
        self.roster.claim_if_freed(&mut state);
        self.roster.shrunk.notify_waiters();
    }
}

/// One driver's place on the roster.
pub struct Slot {
    roster: Arc<Roster>,
    key: Lease,
    signals: Arc<Signals>,
    surplus: bool,
    /// `None` until its log is read.
    bytes: Option<usize>,
    has_progressed: bool,
    /// It makes way, for the runner's memory is short.
    is_leaving: bool,
}

impl Slot {
    pub fn fits(&self) -> bool {
        !self.surplus
    }

    /// Notes the memory that the session now takes. If the runner is short, the session leaves after
    /// its step, but not before its first, or it might never get on.
    pub fn weigh(&mut self, bytes: usize) {
        let mut state = self.roster.state.lock();
        self.unload(&mut state.load);
        state.load.bytes += bytes;
        self.bytes = Some(bytes);
        self.is_leaving |= self.has_progressed && state.load.is_overgrown();
        state.load.leaving_bytes += if self.is_leaving { bytes } else { 0 };
        self.roster.claim_if_freed(&mut state);
    }

    fn unload(&self, load: &mut Load) {
        let Some(bytes) = self.bytes else { return load.unread -= 1 };
        load.bytes -= bytes;
        load.leaving_bytes -= if self.is_leaving { bytes } else { 0 };
    }

    pub fn pace(&self) -> Pace {
        if self.surplus {
            return Pace::Leave;
        }
        let state = self.roster.state.lock();
        let making_way = state.quarantined.as_ref().is_some_and(|suspect| *suspect != self.key);
        if making_way || self.is_leaving { state.pace.max(Pace::Drain) } else { state.pace }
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

    pub fn made_progress(&mut self) {
        self.has_progressed = true;
        if self.roster.state.lock().quarantined.take_if(|suspect| *suspect == self.key).is_some() {
            self.roster.claim_wanted.notify_one();
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.made_progress();
        let mut state = self.roster.state.lock();
        let tenant = &*self.key.session.tenant;
        if self.surplus || state.load.is_at_cap(tenant) {
            self.roster.claim_wanted.notify_one();
        }
        if self.surplus {
            state.surplus -= 1;
        } else {
            state.load.remove_run(tenant);
        }
        self.unload(&mut state.load);
        state.drivers.remove(&self.key);
        self.roster.claim_if_freed(&mut state);
        self.roster.shrunk.notify_waiters();
    }
}
