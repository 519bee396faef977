//! The engines, through their public API: one suite for all, and each one's own faults.

#[path = "../support/postgres.rs"]
mod cluster;
mod conformance;
mod ledger;
mod postgres;
mod postgres_pooler;
mod postgres_tls;
mod sled_faults;
mod sled_folder;
mod sled_space;

use std::time::{Duration, Instant};

use bytes::Bytes;
use fermata_state_store::engine::{Engine, Heard, Key, Record, Scan, Stamp, Write, Written};
use futures::StreamExt;
use futures::stream::BoxStream;

const PATIENCE: Duration = Duration::from_secs(90);

fn key(text: &str) -> Key {
    text.into()
}

fn record(stamp: Stamp, value: impl Into<Bytes>) -> Record {
    Record { stamp, value: value.into() }
}

fn put(name: &str, stamp: Stamp, value: impl Into<Bytes>) -> Write {
    Write { guards: Vec::new(), changes: vec![(key(name), Some(record(stamp, value)))] }
}

fn guarded(name: &str, stamp: Option<Stamp>, mut write: Write) -> Write {
    write.guards.push((key(name), stamp));
    write
}

fn under(prefix: &str) -> Scan {
    let until = [prefix.as_bytes(), &[0xff]].concat();
    Scan { from: key(prefix), until, max_records: usize::MAX, max_bytes: usize::MAX }
}

/// Bytes that differ with the seed and along their length, so that a mixed-up value shows.
fn noise(seed: u64, length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.into()
}

async fn store(engine: &dyn Engine, write: Write) {
    assert_eq!(engine.write(write).await.unwrap(), Written::Synced);
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn hear(heard: &mut BoxStream<'static, Heard>) -> Heard {
    tokio::time::timeout(PATIENCE, heard.next()).await.expect("heard nothing").unwrap()
}
