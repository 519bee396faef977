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
pub struct Places(Mutex<Held>);

#[derive(Default)]
struct Held {
    /// One for each call that the plan sends, in order.
    taken: VecDeque<OwnedSemaphorePermit>,
    /// What the plan found none of.
    wanted: Option<Arc<Semaphore>>,
    /// Won by waiting, and kept for the next plan.
    spare: Option<OwnedSemaphorePermit>,
}

impl Places {
    /// Gives back what an earlier plan took and did not use.
    pub fn begin_plan(&mut self) {
        let held = self.0.get_mut();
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
        let spare = held.spare.take_if(|spare| Arc::ptr_eq(spare.semaphore(), source));
        let Some(place) = spare.or_else(|| source.clone().try_acquire_owned().ok()) else {
            held.wanted.get_or_insert_with(|| source.clone());
            return false;
        };
        held.taken.push_back(place);
        true
    }

    pub fn next_taken(&mut self) -> Option<OwnedSemaphorePermit> {
        self.0.get_mut().taken.pop_front()
    }

    /// Returns once a call that found no room has its turn, and never if there is none.
    pub async fn any_free(&mut self) {
        let held = self.0.get_mut();
        held.spare = None;
        match held.wanted.clone() {
            Some(source) => held.spare = source.acquire_owned().await.ok(),
            None => std::future::pending().await,
        }
    }
}
