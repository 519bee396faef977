//! Room for tool calls, which take descriptors and processes. A call that finds none waits before
//! its start is stored.

use std::{collections::VecDeque, sync::Arc};

use fermata_session::plan::Route;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::capacity::Capacity;

/// What all of a runner's calls share.
#[derive(Clone)]
pub struct CallRoom {
    pub connections: Arc<Semaphore>,
    pub commands: Arc<Semaphore>,
}

impl CallRoom {
    pub fn new(capacity: &Capacity) -> Self {
        let places = |count: usize| Arc::new(Semaphore::new(count.min(Semaphore::MAX_PERMITS)));
        Self { connections: places(capacity.connections()), commands: places(capacity.commands()) }
    }
}

/// One driver's places, from its plan to the sending of the calls.
#[derive(Default)]
pub struct Places(Arc<Mutex<Held>>);

#[derive(Default)]
struct Held {
    /// One for each call that the plan sends, previews or reconciles, in order.
    taken: VecDeque<OwnedSemaphorePermit>,
    /// What the plan found none of.
    wanted: Option<Arc<Semaphore>>,
    /// Won by waiting or left by a preview, and kept for the next plan.
    spares: Vec<OwnedSemaphorePermit>,
}

impl Places {
    /// Gives back what an earlier plan took and did not use.
    pub fn begin_plan(&mut self) {
        let mut held = self.0.lock();
        (held.taken, held.wanted) = (VecDeque::new(), None);
    }

    pub fn take(&self, room: &CallRoom, route: Route) -> bool {
        let source = match route {
            Route::Server => &room.connections,
            Route::Command => &room.commands,
            Route::Client { .. } | Route::Worker { .. } | Route::Pause | Route::Child => {
                return true;
            }
        };
        let mut held = self.0.lock();
        let spare =
            held.spares.extract_if(.., |spare| Arc::ptr_eq(spare.semaphore(), source)).next();
        let Some(place) = spare.or_else(|| source.clone().try_acquire_owned().ok()) else {
            held.wanted.get_or_insert_with(|| source.clone());
            return false;
        };
        held.taken.push_back(place);
        true
    }

    pub fn next_taken(&mut self) -> Option<OwnedSemaphorePermit> {
        self.0.lock().taken.pop_front()
    }

    /// Takes the next place for a preview or a `reconcile`. Calling what it gives hands the place on
    /// to the call itself, which on a full runner would otherwise find none, and be previewed for ever.
    pub fn lend_next(&mut self) -> impl FnOnce() + Send + use<> {
        let (place, held) = (self.next_taken(), self.0.clone());
        move || held.lock().spares.extend(place)
    }

    /// Returns once a call that found no room has its turn, and never if there is none.
    pub async fn any_free(&mut self) {
        self.0.lock().spares.clear();
        let Some(source) = self.0.lock().wanted.clone() else {
            return std::future::pending().await;
        };
        let won = source.acquire_owned().await;
        self.0.lock().spares.extend(won);
    }
}
