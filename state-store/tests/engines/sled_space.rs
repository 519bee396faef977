//! Space that a running engine gives back.

use std::fs;
use std::path::Path;
use std::time::SystemTime;

use fermata_state_store::engine::SledEngine;

use crate::*;

const MIB: u64 = 1 << 20;

/// Makes an erasure due at once, which otherwise waits for the tree's age.
pub fn erase_soon(engine: &SledEngine, folder: &Path) {
    engine.erase_deleted();
    // It is missing for a moment while a copy is put in place.
    if let Ok(conf) = fs::File::open(folder.join("sled/conf")) {
        conf.set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
}

pub fn delete(name: &str) -> Write {
    Write { guards: Vec::new(), changes: vec![(key(name), None)] }
}

fn any_file_holds(path: &Path, text: &str) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| any_file_holds(&entry.path(), text)),
        Err(_) => fs::read(path).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(text)),
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_engine_gives_back_what_was_deleted_while_writes_go_on() {
    let folder = tempfile::tempdir().unwrap();
    let engine = SledEngine::open(folder.path()).unwrap();
    for round in 0..2 {
        for number in 0..48 {
            store(&engine, put(&format!("k{number}"), round, noise(number, 1 << 20))).await;
        }
        assert!(engine.stored_bytes().await.unwrap() > 44 * MIB);
        for number in 0..48 {
            store(&engine, delete(&format!("k{number}"))).await;
        }
        let is_small = async || {
            ledger::fill(&engine, 1).await;
            engine.stored_bytes().await.unwrap() < 30 * MIB
        };
        eventually("the folder shrinks", is_small).await;
    }
    let progress = ledger::fill(&engine, 3).await;
    ledger::audit(&engine, progress).await;
    drop(engine);
    let engine = SledEngine::open(folder.path()).unwrap();
    ledger::audit(&engine, progress).await;
    assert_eq!(engine.scan(under("k")).await.unwrap(), []);
}

#[tokio::test]
async fn deleted_text_leaves_every_file_by_itself_or_by_the_command() {
    const SECRET: &str = "a sentence that must go";
    for is_running in [true, false] {
        let folder = tempfile::tempdir().unwrap();
        let engine = SledEngine::open(folder.path()).unwrap();
        let progress = ledger::fill(&engine, 3).await;
        store(&engine, put("k", 1, SECRET.repeat(1000))).await;
        let tree = folder.path().join("sled");
        eventually("it is folded", async || any_file_holds(&tree, SECRET)).await;
        store(&engine, delete("k")).await;
        if is_running {
            erase_soon(&engine, folder.path());
            eventually("it is gone", async || !any_file_holds(folder.path(), SECRET)).await;
        }
        drop(engine);
        if !is_running {
            SledEngine::compact(folder.path()).unwrap();
        }
        assert!(!any_file_holds(folder.path(), SECRET));
        ledger::audit(&SledEngine::open(folder.path()).unwrap(), progress).await;
    }
}

#[tokio::test]
async fn an_erasure_outlasts_a_restart_and_a_copy_that_follows_links() {
    const SECRET: &str = "a sentence that must go";
    let folder = tempfile::tempdir().unwrap();
    let engine = SledEngine::open(folder.path()).unwrap();
    store(&engine, put("k", 1, SECRET)).await;
    let tree = folder.path().join("sled");
    eventually("it is folded", async || any_file_holds(&tree, SECRET)).await;
    engine.erase_deleted();
    store(&engine, delete("k")).await;
    drop(engine);

    fs::create_dir_all(folder.path().join("link.0/blobs")).unwrap();
    fs::File::open(tree.join("conf")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let _engine = SledEngine::open(folder.path()).unwrap();
    eventually("it is gone", async || !any_file_holds(folder.path(), SECRET)).await;
}

/// The journal is how a store knows that its folder is not new.
#[tokio::test]
async fn a_tree_that_goes_missing_after_an_erasure_is_still_noticed() {
    let folder = tempfile::tempdir().unwrap();
    ledger::fill(&SledEngine::open(folder.path()).unwrap(), 2).await;
    SledEngine::compact(folder.path()).unwrap();
    fs::remove_dir_all(folder.path().join("sled")).unwrap();
    assert!(
        SledEngine::open(folder.path()).err().unwrap().to_string().contains("records are gone")
    );
}

#[tokio::test]
async fn a_damaged_snapshot_costs_no_record() {
    let folder = tempfile::tempdir().unwrap();
    for damage in
        [|bytes: &mut Vec<u8>| bytes[20] ^= 1, Vec::clear, |bytes: &mut Vec<u8>| bytes.truncate(40)]
    {
        // Enough for sled to reuse segments, which leaves gaps in its log.
        let progress = ledger::fill(&SledEngine::open(folder.path()).unwrap(), 60).await;
        drop(SledEngine::open(folder.path()).unwrap());
        let files = fs::read_dir(folder.path().join("sled")).unwrap().map(|it| it.unwrap().path());
        let snapshot =
            files.into_iter().find(|it| it.to_str().unwrap().contains("/snap.")).unwrap();
        let mut bytes = fs::read(&snapshot).unwrap();
        damage(&mut bytes);
        fs::write(snapshot, bytes).unwrap();
        ledger::audit(&SledEngine::open(folder.path()).unwrap(), progress).await;
    }
}
