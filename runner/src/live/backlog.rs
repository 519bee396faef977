//! What waits for watchers to read it, under one bound for them all.
//!
//! A watcher that has stopped is not polled, and so cannot let go of anything. It therefore leaves
//! what it holds here, where it is taken away if others need the room.

use std::{
    any::Any,
    collections::{BTreeMap, VecDeque},
    marker::PhantomData,
    sync::Arc,
    time::Duration,
};

use fermata_common::{Reason, Result, Tasks};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{Semaphore, oneshot},
    time::{Instant, sleep},
};

/// A read of no more than this never waits for room, so live watchers pass stalled ones.
pub const SMALL_BYTES: usize = 64 << 10;
/// How long an untouched page is safe. Losing one only costs another read.
const PAGE_PATIENCE: Duration = Duration::from_millis(250);
const LOOK_EVERY: Duration = Duration::from_millis(10);
/// One read from the store may be under way for each this much of the bound.
const BYTES_PER_READ: usize = 8 << 20;
/// What an item takes once decoded, beside its bytes.
const ITEM_BYTES: usize = 512;

/// Until when a value is safe, and a serial number.
type Ticket = (Instant, u64);

#[derive(Clone)]
pub struct Backlog(Arc<Shared>);

struct Shared {
    limit: usize,
    tasks: Tasks,
    held: Mutex<Held>,
    reads: Semaphore,
    /// Those who wait for room stand in line for this.
    line: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Held {
    values: BTreeMap<Ticket, (usize, Box<dyn Any + Send>)>,
    bytes: usize,
    serial: u64,
}

impl Backlog {
    pub fn new(limit: usize, tasks: Tasks) -> Self {
        let (held, line) = Default::default();
        let reads = Semaphore::new((limit / BYTES_PER_READ).max(2));
        Self(Arc::new(Shared { limit, tasks, held, reads, line }))
    }

    /// Keeps `value` for at least `patience`.
    pub fn park<T: Any + Send>(&self, value: T, bytes: usize, patience: Duration) -> Parked<T> {
        let mut held = self.0.held.lock();
        (held.serial, held.bytes) = (held.serial + 1, held.bytes + bytes);
        let ticket = (Instant::now() + patience, held.serial);
        held.values.insert(ticket, (bytes, Box::new(value)));
        Parked { backlog: self.clone(), ticket, value: PhantomData }
    }

    /// Reads a page of items from the store, with whatever else `read` gives, once there is room. It
    /// does so in a task of its own, which goes on though the watcher stalls meanwhile.
    pub async fn fetch<T, U, F>(
        &self,
        read: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<(Page<T>, U)>
    where
        T: Message + 'static,
        U: Send + 'static,
        F: Future<Output = Result<(Vec<T>, U)>> + Send,
    {
        let (this, (mut reply, replied)) = (self.clone(), oneshot::channel());
        self.0.tasks.spawn(async move {
            let page = tokio::select! {
                biased;
                () = reply.closed() => return,
                page = this.read_when_there_is_room(&read) => page,
            };
            drop(reply.send(page));
        });
        replied
            .await
            .unwrap_or_else(|_| Err(Reason::ShuttingDown.because("the runner is stopping")))
    }

    async fn read_when_there_is_room<T: Message + 'static, U, F>(
        &self,
        read: &impl Fn() -> F,
    ) -> Result<(Page<T>, U)>
    where
        F: Future<Output = Result<(Vec<T>, U)>>,
    {
        let mut turn = None;
        loop {
            let permit = self.0.reads.acquire().await;
            let (items, rest) = read().await?;
            let bytes = items.iter().map(size_of_item).sum();
            if self.make_room() || bytes <= SMALL_BYTES || turn.is_some() {
                return Ok((Page::of(self, items.into(), bytes), rest));
            }
            drop((items, rest, permit));
            turn = Some(self.0.line.lock().await);
            while !self.make_room() {
                sleep(LOOK_EVERY).await;
            }
        }
    }

    /// Takes away what has lain too long, until it is under its limit. Gives whether it is.
    fn make_room(&self) -> bool {
        loop {
            let mut held = self.0.held.lock();
            let oldest = held.values.keys().next().copied().filter(|it| it.0 <= Instant::now());
            let Some(ticket) = oldest.filter(|_| held.bytes >= self.0.limit) else {
                return held.bytes < self.0.limit;
            };
            let taken = held.remove(ticket);
            // The value may own others, whose drop takes the lock.
            drop(held);
            drop(taken);
        }
    }
}

impl Held {
    fn remove(&mut self, ticket: Ticket) -> Option<Box<dyn Any + Send>> {
        let (bytes, value) = self.values.remove(&ticket)?;
        self.bytes -= bytes;
        Some(value)
    }
}

pub struct Parked<T> {
    backlog: Backlog,
    ticket: Ticket,
    value: PhantomData<fn() -> T>,
}

impl<T: Any> Parked<T> {
    /// `None` if it was taken away.
    pub fn take(self) -> Option<T> {
        let value = self.backlog.0.held.lock().remove(self.ticket);
        Some(*value?.downcast().ok()?)
    }
}

impl<T> Drop for Parked<T> {
    fn drop(&mut self) {
        let value = self.backlog.0.held.lock().remove(self.ticket);
        drop(value);
    }
}

/// Items from the store that a watcher has yet to be given.
pub struct Page<T> {
    items: Option<Parked<VecDeque<T>>>,
    bytes: usize,
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self { items: None, bytes: 0 }
    }
}

impl<T: Message + 'static> Page<T> {
    fn of(backlog: &Backlog, items: VecDeque<T>, bytes: usize) -> Self {
        Self {
            items: (!items.is_empty()).then(|| backlog.park(items, bytes, PAGE_PATIENCE)),
            bytes,
        }
    }

    pub fn pop(&mut self) -> Option<T> {
        let parked = self.items.take()?;
        let (backlog, mut items) = (parked.backlog.clone(), parked.take()?);
        let item = items.pop_front()?;
        *self = Self::of(&backlog, items, self.bytes - size_of_item(&item));
        Some(item)
    }

    /// Once [`Self::pop`] gives nothing: whether the rest was taken away, and must be read again.
    pub fn was_cut_short(&self) -> bool {
        self.bytes > 0
    }
}

fn size_of_item(item: &impl Message) -> usize {
    item.encoded_len() + ITEM_BYTES
}
