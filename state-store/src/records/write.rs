//! Writes of records.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, Ordering},
};

use fermata_common::{Host, Result, Time};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch;

use super::{
    Batch, Records,
    keys::{self, Path},
};
use crate::{
    engine::{Engine, Stamp, Written},
    hints::{Hints, resync},
};

/// Clones share it.
#[derive(Clone)]
pub struct Writer {
    pub records: Records,
    pub hints: Arc<Hints>,
    pub failures: Counter,
    /// Since this store started, the indexes have been brought up to date, or had nothing to cover.
    pub has_indexed: Arc<AtomicBool>,
    /// The tenant of a commit that was picked at random. Most are of those with many commits.
    pub sampled_tenant: watch::Sender<String>,
    /// The data is known to be marked for this level, and no older store to use it.
    pub(super) allowed_level: Arc<AtomicU32>,
    host: Arc<dyn Host>,
    /// The latest write worked.
    writable: Arc<AtomicBool>,
}

impl Writer {
    pub fn new(engine: Arc<dyn Engine>, host: Arc<dyn Host>) -> Self {
        let (hints, writable) = (Hints::new(engine.clone()).into(), Arc::new(true.into()));
        let (failures, has_indexed, sampled_tenant, allowed_level) = Default::default();
        Self {
            records: Records { engine },
            hints,
            failures,
            has_indexed,
            sampled_tenant,
            allowed_level,
            host,
            writable,
        }
    }

    pub fn now(&self) -> Time {
        self.host.now()
    }

    pub fn is_writable(&self) -> bool {
        self.writable.load(Ordering::Relaxed)
    }

    pub fn new_incarnation(&self) -> String {
        keys::incarnation(self.host.now(), self.host.random())
    }

    pub fn batch(&self) -> Batch {
        Batch::new(self.host.random())
    }

    pub async fn write(&self, batch: Batch) -> Result<Written> {
        let written = self.records.engine.write(batch.into_write()).await;
        if !self.writable.swap(written.is_ok(), Ordering::Relaxed) && written.is_ok() {
            // A write that failed may have landed all the same, with no hint of it.
            self.hints.send(resync());
        }
        if written.is_err() {
            self.failures.inc();
        }
        Ok(written?)
    }

    /// False if the record has changed.
    pub async fn delete(&self, path: Path, stamp: Stamp) -> Result<bool> {
        let mut batch = self.batch();
        batch.guard(&path, Some(stamp));
        batch.delete(path);
        Ok(self.write(batch).await? == Written::Synced)
    }
}
