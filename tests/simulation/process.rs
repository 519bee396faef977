//! A simulated process: a `Host` whose tasks can be killed or frozen together.

use std::{
    future::{pending, poll_fn},
    panic::AssertUnwindSafe,
    pin::pin,
    sync::{Arc, Weak},
    task::{Poll, Waker},
    time::Duration,
};

use fermata_common::{Host, Time};
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::sim::{Promise, Sim};

/// Some day in 2027.
pub const START_MILLIS: u64 = 1_800_000_000_000;
/// A process that is polled this often within one instant spins, and would stop the clock for good.
const POLLS_PER_INSTANT: u32 = 20_000;

pub struct Process {
    pub name: String,
    pub sim: Arc<Sim>,
    this: Weak<Self>,
    clock_ahead: Duration,
    dead: CancellationToken,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    freezes: u32,
    sleepers: Vec<Waker>,
    tasks: usize,
    minted: u32,
    runner_id: Option<String>,
    polls: (Duration, u32),
}

impl Process {
    pub fn start(sim: &Arc<Sim>, name: String, clock_ahead: Duration) -> Arc<Self> {
        let process = Arc::new_cyclic(|this| Self {
            name,
            sim: sim.clone(),
            this: this.clone(),
            clock_ahead,
            dead: CancellationToken::new(),
            state: Mutex::default(),
        });
        sim.processes.lock().push(Arc::downgrade(&process));
        process
    }

    /// Does `work` as a part of this process. `None` if the process dies first.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut died) = (pin!(work), pin!(self.died()));
        poll_fn(|context| {
            if died.as_mut().poll(context).is_ready() {
                return Poll::Ready(None);
            }
            let mut state = self.state.lock();
            if state.freezes > 0 {
                state.sleepers.push(context.waker().clone());
                return Poll::Pending;
            }
            let now = self.sim.elapsed();
            state.polls = (now, if state.polls.0 == now { state.polls.1 + 1 } else { 0 });
            if state.polls.1 == POLLS_PER_INSTANT {
                self.sim.broke(Promise::NoStrangeError, format_args!("{} spins", self.name));
                self.dead.cancel();
            }
            drop(state);
            work.as_mut().poll(context).map(Some)
        })
        .await
    }

    /// Starts a task that is the harness's own, such as a request's handler.
    pub fn serve(&self, task: impl Future<Output = ()> + Send + 'static) {
        let this = self.this.upgrade().unwrap();
        tokio::spawn(async move {
            if let Some(Err(_)) = this.run(AssertUnwindSafe(task).catch_unwind()).await {
                this.sim.broke(Promise::NoStrangeError, format_args!("{} panicked", this.name));
            }
        });
    }

    pub fn kill(&self, what: &'static str) {
        if !self.is_dead() {
            self.sim.note(what, &self.name);
            self.dead.cancel();
        }
    }

    pub fn freeze(&self, what: &'static str, time: Duration) {
        self.sim.note(what, format_args!("{} for {time:?}", self.name));
        self.state.lock().freezes += 1;
        let this = self.this.upgrade().unwrap();
        tokio::spawn(async move {
            tokio::time::sleep(time).await;
            let mut state = this.state.lock();
            state.freezes -= 1;
            // Which task is the first to wake matters, so it varies.
            while !state.sleepers.is_empty() {
                let next = this.sim.within(0..=state.sleepers.len() as u64 - 1);
                state.sleepers.swap_remove(next as usize).wake();
            }
        });
    }

    pub fn is_dead(&self) -> bool {
        self.dead.is_cancelled()
    }

    pub async fn died(&self) {
        self.dead.cancelled().await;
    }

    /// A task may outlive its process until it next waits. This keeps it from the outside world.
    pub async fn unless_dead(&self) {
        if self.is_dead() {
            pending().await
        }
    }

    /// The live tasks that the product has spawned.
    pub fn tasks(&self) -> usize {
        self.state.lock().tasks
    }

    pub fn runner_id(&self) -> Option<String> {
        self.state.lock().runner_id.clone()
    }
}

impl Host for Process {
    fn now(&self) -> Time {
        Time::from_millis(START_MILLIS) + (self.sim.elapsed() + self.clock_ahead)
    }

    fn random(&self) -> u64 {
        self.sim.within(0..=u64::MAX)
    }

    fn mint(&self, prefix: &str) -> String {
        let mut state = self.state.lock();
        state.minted += 1;
        let (millis, count, salt) = (self.now().millis(), state.minted, self.random() >> 8);
        let id = format!("{prefix}_{millis:012x}{count:06x}{salt:014x}");
        if prefix == "runner" {
            state.runner_id = Some(id.clone());
        }
        id
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        self.state.lock().tasks += 1;
        let this = self.this.upgrade().unwrap();
        self.serve(async move {
            task.await;
            this.state.lock().tasks -= 1;
        });
    }
}
