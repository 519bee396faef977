//! An engine that keeps nothing once the process ends. It has no threads and reads no clock, so a
//! simulation over it repeats exactly.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use parking_lot::Mutex;

use super::scanned::Scanned;
use super::{Engine, EngineError, Heard, Key, Record, Scan, Write, Written};

/// A listener that falls this far behind hears a gap instead.
const INBOX_MESSAGES: usize = 4096;

/// A clone is the same engine; [`MemoryEngine::handle`] is another store's.
#[derive(Clone, Default)]
pub struct MemoryEngine {
    shared: Arc<Mutex<Shared>>,
    handle: usize,
}

#[derive(Default)]
struct Shared {
    records: BTreeMap<Key, Record>,
    last_handle: usize,
    inboxes: Vec<(usize, Weak<Mutex<Inbox>>)>,
}

#[derive(Default)]
struct Inbox {
    heard: VecDeque<Heard>,
    listener: Option<Waker>,
}

impl MemoryEngine {
    pub fn new() -> Self {
        Self::default()
    }

    /// Another engine on the same records, like a second store on one database.
    pub fn handle(&self) -> Self {
        let mut shared = self.shared.lock();
        shared.last_handle += 1;
        Self { shared: self.shared.clone(), handle: shared.last_handle }
    }
}

#[async_trait]
impl Engine for MemoryEngine {
    fn name(&self) -> &'static str {
        "memory"
    }

    async fn get(&self, key: &[u8]) -> Result<Option<Record>, EngineError> {
        Ok(self.shared.lock().records.get(key).cloned())
    }

    async fn scan(&self, scan: Scan) -> Result<Vec<(Key, Record)>, EngineError> {
        let mut page = Scanned::new(&scan);
        if page.is_full() {
            return Ok(Vec::new());
        }
        for (key, record) in self.shared.lock().records.range(scan.from..scan.until) {
            page.push(key.clone(), record.clone());
            if page.is_full() {
                break;
            }
        }
        Ok(page.into_records())
    }

    async fn write(&self, write: Write) -> Result<Written, EngineError> {
        let records = &mut self.shared.lock().records;
        if write.guards.iter().any(|(key, stamp)| records.get(key).map(|r| r.stamp) != *stamp) {
            return Ok(Written::Conflict);
        }
        for (key, change) in write.changes {
            match change {
                Some(record) => records.insert(key, record),
                None => records.remove(&key),
            };
        }
        Ok(Written::Synced)
    }

    async fn stored_bytes(&self) -> Result<u64, EngineError> {
        let records = &self.shared.lock().records;
        Ok(records.iter().map(|(key, record)| (key.len() + record.value.len()) as u64).sum())
    }

    fn is_shared(&self) -> bool {
        self.shared.lock().last_handle > 0
    }

    fn tell(&self, message: Bytes) {
        self.shared.lock().inboxes.retain(|(handle, inbox)| {
            let Some(inbox) = inbox.upgrade() else { return false };
            if *handle != self.handle {
                inbox.lock().deliver(message.clone());
            }
            true
        });
    }

    fn listen(&self) -> BoxStream<'static, Heard> {
        let inbox = Arc::new(Mutex::new(Inbox::default()));
        self.shared.lock().inboxes.push((self.handle, Arc::downgrade(&inbox)));
        Box::pin(futures::stream::poll_fn(move |context| {
            let mut inbox = inbox.lock();
            inbox.listener = Some(context.waker().clone());
            inbox.heard.pop_front().map_or(Poll::Pending, |heard| Poll::Ready(Some(heard)))
        }))
    }
}

impl Inbox {
    fn deliver(&mut self, message: Bytes) {
        if self.heard.len() >= INBOX_MESSAGES {
            self.heard.clear();
            self.heard.push_back(Heard::Gap);
        }
        self.heard.push_back(Heard::Message(message));
        if let Some(listener) = self.listener.take() {
            listener.wake();
        }
    }
}
