//! The store in this process, cut off before each write of a restore and of a deletion.

use std::sync::{
    Arc,
    atomic::{AtomicIsize, Ordering},
};

use fermata_common::{Principal, SystemHost};
use fermata_state_store::{
    Store,
    engine::{Engine, EngineError, Key, MemoryEngine, Record, Scan, Write, Written},
};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{back_office::*, backup::three_sessions, support::*};

struct Mortal {
    engine: MemoryEngine,
    writes_left: AtomicIsize,
}

#[async_trait::async_trait]
impl Engine for Mortal {
    fn name(&self) -> &'static str {
        "mortal"
    }

    async fn get(&self, key: &[u8]) -> Result<Option<Record>, EngineError> {
        self.engine.get(key).await
    }

    async fn scan(&self, scan: Scan) -> Result<Vec<(Key, Record)>, EngineError> {
        self.engine.scan(scan).await
    }

    async fn write(&self, write: Write) -> Result<Written, EngineError> {
        if self.writes_left.fetch_sub(1, Ordering::Relaxed) <= 0 {
            return Err(EngineError::Unavailable("cut off".to_owned()));
        }
        self.engine.write(write).await
    }

    async fn stored_bytes(&self) -> Result<u64, EngineError> {
        self.engine.stored_bytes().await
    }
}

/// A store whose writes fail after the first `writes`.
async fn store_on(engine: &MemoryEngine, writes: isize) -> Store {
    let mortal = Arc::new(Mortal { engine: engine.clone(), writes_left: isize::MAX.into() });
    let store = Store::start(mortal.clone(), Arc::new(SystemHost)).await.unwrap();
    mortal.writes_left.store(writes, Ordering::Relaxed);
    store
}

fn admin() -> Principal {
    Principal::anonymous("default")
}

async fn load(store: &Store, file: &[u8]) -> fermata_common::Result<pb::RestoreResponse> {
    store.restore(&admin(), stream::iter(pieces_of(file)).boxed()).await
}

/// How many records there are of each kind.
async fn shape(engine: &MemoryEngine) -> Vec<u8> {
    records(engine, &format!("{OF_SESSIONS}DI")).await.iter().map(|(key, _)| key[0]).collect()
}

async fn large_backup() -> Vec<u8> {
    let source = office().start().await;
    let run = begin(&source, "big", &"x".repeat(1_500_000)).await;
    run.finished().await;
    run.follow_up(&"y".repeat(1_500_000)).await.finished().await;
    three_sessions(&source).await
}

#[tokio::test]
async fn a_restore_that_is_cut_off_anywhere_leaves_all_or_nothing() {
    let (file, whole) = (large_backup().await, MemoryEngine::new());
    load(&store_on(&whole, isize::MAX).await, &file).await.unwrap();
    let (whole, mut completed) = (shape(&whole).await, Vec::new());
    for writes in 0.. {
        let engine = MemoryEngine::new();
        let store = store_on(&engine, writes).await;
        let outcome = load(&store, &file).await;
        store.stop();
        store_on(&engine, isize::MAX).await.stop();

        let left = shape(&engine).await;
        assert!(left == whole || left.is_empty(), "after {writes} writes: {}", left.escape_ascii());
        completed.push(left == whole);
        if outcome.is_ok() {
            break;
        }
    }
    assert!(completed.is_sorted() && completed.ends_with(&[true; 3]), "{completed:?}");
}

#[tokio::test]
async fn a_deletion_that_is_cut_off_hides_its_approvals_and_is_finished_later() {
    let (source, engine) = (office().start().await, MemoryEngine::new());
    finish_one(&source, "old").await;
    load(&store_on(&engine, isize::MAX).await, &back_up(&source).await.unwrap()).await.unwrap();

    let store = store_on(&engine, 1).await;
    let approved = pb::ListApprovalsRequest {
        state: pb::ApprovalState::Approved.into(),
        ..Default::default()
    };
    let listed = async || store.list_approvals(&admin(), approved.clone()).await.unwrap().approvals;
    assert_eq!(listed().await.len(), 1);
    let request = pb::DeleteSessionRequest { session_id: "old".into(), ..Default::default() };
    store.delete_session(&admin(), request).await.unwrap();
    assert_eq!((records(&engine, "A").await.len(), listed().await.len()), (1, 0));

    store_on(&engine, isize::MAX).await;
    eventually("another store to finish it", async || {
        records(&engine, OF_SESSIONS).await.is_empty().then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_session_that_is_deleted_while_it_is_copied_is_left_out() {
    let (store, engine) = (store_on(&MemoryEngine::new(), isize::MAX).await, MemoryEngine::new());
    load(&store, &large_backup().await).await.unwrap();
    let mut pieces = store.backup(&admin()).await.unwrap();
    let mut file = pieces.try_next().await.unwrap().unwrap().data;
    let request = pb::DeleteSessionRequest { session_id: "big".into(), ..Default::default() };
    store.delete_session(&admin(), request).await.unwrap();
    while let Some(piece) = pieces.try_next().await.unwrap() {
        file.extend(piece.data);
    }

    let counts = load(&store_on(&engine, isize::MAX).await, &file).await.unwrap();
    assert_eq!((counts.sessions, counts.events), (3, records(&engine, "E").await.len() as u64));
}
