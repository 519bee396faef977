//! Engines store ordered records and write them atomically. They know nothing of sessions or leases.

mod memory;
mod postgres;
mod scanned;
mod sled;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;

pub use self::memory::MemoryEngine;
pub use self::postgres::{PostgresEngine, PostgresOptions};
pub use self::sled::{Compacted, SledEngine};

/// At most 1 KiB. The first byte names the kind of record and is never zero, which leaves such keys
/// to an engine's own bookkeeping.
pub type Key = Vec<u8>;

/// Chosen by the writer, anew for each version of a record, so that a guard can name that version.
pub type Stamp = u64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub stamp: Stamp,
    /// From empty up to 4 MiB.
    pub value: Bytes,
}

/// The records with `from <= key < until`, in key order.
#[derive(Clone, Debug)]
pub struct Scan {
    pub from: Key,
    pub until: Key,
    pub max_records: usize,
    /// The scan stops after the record with which the values reach this size.
    pub max_bytes: usize,
}

/// Changes that land together or not at all. A key appears at most once among the changes.
#[derive(Clone, Debug, Default)]
pub struct Write {
    /// Each record must have this stamp or, for `None`, be absent.
    pub guards: Vec<(Key, Option<Stamp>)>,
    /// `None` deletes.
    pub changes: Vec<(Key, Option<Record>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    Synced,
    /// A guard did not hold, and nothing was written. A read that follows sees what won.
    Conflict,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum EngineError {
    /// The disk or the database failed. A write may have landed.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Damaged(String),
}

/// What the other stores on the same database said.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Heard {
    Message(Bytes),
    /// Messages may have been lost.
    Gap,
}

/// Reads see every write that was acknowledged before they began, and nothing that is not yet
/// synced. Each record is read whole, but a read of several need not be a snapshot.
#[async_trait]
pub trait Engine: Send + Sync + 'static {
    fn name(&self) -> &'static str;

    async fn get(&self, key: &[u8]) -> Result<Option<Record>, EngineError>;

    async fn scan(&self, scan: Scan) -> Result<Vec<(Key, Record)>, EngineError>;

    /// Guards and changes take effect as one step, also among several stores. Dropping the future
    /// leaves the write either whole or undone.
    async fn write(&self, write: Write) -> Result<Written, EngineError>;

    async fn stored_bytes(&self) -> Result<u64, EngineError>;

    /// Asks that what has been deleted so far also leave the engine's files, in good time.
    fn erase_deleted(&self) {}

    /// Whether other stores may be using the same records.
    fn is_shared(&self) -> bool {
        false
    }

    /// Whether a store of a lower feature level is using the same records.
    async fn has_older_peers(&self) -> Result<bool, EngineError> {
        Ok(false)
    }

    /// Tells the other stores, in order and without waiting. At most 4 KiB; it may be lost.
    fn tell(&self, _message: Bytes) {}

    /// What the other stores tell; never this one's own messages. Called once.
    fn listen(&self) -> BoxStream<'static, Heard> {
        Box::pin(futures::stream::pending())
    }
}
