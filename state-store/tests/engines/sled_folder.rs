//! The data folder: what is refused, what damage looks like, growth and compaction.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::Path;

use fermata_state_store::engine::{EngineError, SledEngine};

use crate::*;

fn assert_refused(path: &Path, cause: &str) {
    let error = SledEngine::open(path).err().expect("it opened").to_string();
    assert!(error.contains(cause) && error.contains(path.to_str().unwrap()), "{error}");
}

fn assert_damaged(path: &Path) {
    let opened = SledEngine::open(path).map(drop);
    assert!(matches!(opened, Err(EngineError::Damaged(_))), "{opened:?}");
}

/// A closed folder whose records are all in sled.
async fn filled(writes_each: usize) -> (tempfile::TempDir, ledger::Progress) {
    let folder = tempfile::tempdir().unwrap();
    let progress = ledger::fill(&SledEngine::open(folder.path()).unwrap(), writes_each).await;
    drop(SledEngine::open(folder.path()).unwrap());
    (folder, progress)
}

#[test]
fn a_new_folder_is_private_and_has_one_holder() {
    let parent = tempfile::tempdir().unwrap();
    let path = parent.path().join("a/b");
    let engine = SledEngine::open(&path).unwrap();
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o700);
    assert_refused(&path, "in use by another store");
    assert!(SledEngine::compact(&path).unwrap_err().to_string().contains("in use"));
    drop(engine);
    SledEngine::open(&path).unwrap();
}

#[test]
fn a_path_that_is_not_ours_is_refused_and_left_alone() {
    let parent = tempfile::tempdir().unwrap();
    let notes = parent.path().join("notes.txt");
    fs::write(&notes, "mine").unwrap();
    assert_refused(&notes, "is a file");
    assert_refused(&notes.join("data"), "cannot create");
    assert_refused(parent.path(), "not a Fermata data folder");
    assert!(SledEngine::compact(&parent.path().join("missing")).is_err());
    assert_eq!(fs::read_dir(parent.path()).unwrap().count(), 1);
}

#[test]
fn a_fresh_volume_counts_as_empty() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("lost+found")).unwrap();
    SledEngine::open(folder.path()).unwrap();
}

#[tokio::test]
async fn a_newer_layout_is_refused() {
    let (folder, _) = filled(0).await;
    fs::write(folder.path().join("layout"), "fermata sled layout 2\n").unwrap();
    assert_refused(folder.path(), "upgrade Fermata");
}

#[tokio::test]
async fn a_snapshot_left_half_written_does_not_block_opening() {
    let (folder, progress) = filled(3).await;
    fs::write(folder.path().join("sled/snap.7FFFFFFFFFFFFFFF.generating"), "half").unwrap();
    ledger::audit(&SledEngine::open(folder.path()).unwrap(), progress).await;
}

#[tokio::test]
async fn a_torn_last_commit_is_dropped_and_writing_goes_on() {
    let (folder, progress) = filled(3).await;
    let engine = SledEngine::open(folder.path()).unwrap();
    let before = tempfile::tempdir().unwrap();
    // The tree as it was before these commits, whether or not they get folded.
    crate::sled_faults::run("cp", &[&"-R", &folder.path().join("sled"), &before.path()]);
    store(&engine, put("k", 1, "the last commit")).await;
    drop(engine);
    fs::remove_dir_all(folder.path().join("sled")).unwrap();
    fs::rename(before.path().join("sled"), folder.path().join("sled")).unwrap();
    let torn = ["journal.0", "journal.1"].map(|name| {
        let path = folder.path().join(name);
        let at = fs::read(&path).unwrap().windows(8).position(|bytes| bytes == b"t commit");
        let journal = fs::OpenOptions::new().write(true).open(path).unwrap();
        at.map(|at| journal.write_all_at(&[0; 8], at as u64).unwrap())
    });
    assert_eq!(torn.iter().flatten().count(), 1);

    let engine = SledEngine::open(folder.path()).unwrap();
    store(&engine, guarded("k", None, put("k", 2, "again"))).await;
    drop(engine);
    let engine = SledEngine::open(folder.path()).unwrap();
    assert_eq!(engine.get(b"k").await.unwrap(), Some(record(2, "again")));
    ledger::audit(&engine, progress).await;
}

#[tokio::test]
async fn a_missing_part_of_the_folder_is_damage_and_never_an_empty_store() {
    for part in ["sled", "journal.0", "journal.1"] {
        let (folder, _) = filled(2).await;
        fs::rename(folder.path().join(part), folder.path().join("elsewhere")).unwrap();
        assert_damaged(folder.path());
    }
}

#[tokio::test]
async fn a_scan_returns_what_is_left_of_a_damaged_record() {
    let folder = tempfile::tempdir().unwrap();
    let engine = SledEngine::open(folder.path()).unwrap();
    for name in ["k1", "k2", "k3"] {
        store(&engine, put(name, 1, noise(1, 6000))).await;
    }
    drop(engine);
    drop(SledEngine::open(folder.path()).unwrap());
    eventually("sled opens", async || {
        let Ok(db) = sled::open(folder.path().join("sled")) else { return false };
        db.remove(b"\0c\0\x02k2\0\0\0\x01").unwrap().unwrap();
        db.flush().is_ok()
    })
    .await;

    let engine = SledEngine::open(folder.path()).unwrap();
    assert!(matches!(engine.get(b"k2").await, Err(EngineError::Damaged(_))));
    let found = engine.scan(under("k")).await.unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|(_, r)| r.value.len())), [6000, 4096, 6000]);
    store(&engine, guarded("k2", Some(1), put("k2", 2, "mended"))).await;
}

#[tokio::test]
async fn overwritten_bytes_give_an_error_or_the_right_records() {
    let mut noticed = 0;
    for seed in 0..12 {
        let (folder, progress) = filled(8).await;
        // The journal mends what it still holds, so in half the rounds it has moved on.
        for stamp in 0..seed % 2 * 2 {
            store(&SledEngine::open(folder.path()).unwrap(), put("k", stamp, "")).await;
        }
        let path = folder.path().join("sled/db");
        let in_use = (0..).zip(fs::read(&path).unwrap()).filter(|(_, byte)| *byte != 0);
        let (at, _) = fastrand::Rng::with_seed(seed).choice(Vec::from_iter(in_use)).unwrap();
        let db = fs::OpenOptions::new().write(true).open(path).unwrap();
        db.write_all_at(&noise(seed, 64), at).unwrap();
        let read = async {
            let engine = SledEngine::open(folder.path())?;
            engine.scan(under("")).await.map(|_| engine)
        };
        match read.await {
            Ok(engine) => ledger::audit(&engine, progress).await,
            Err(EngineError::Damaged(_)) => noticed += 1,
            Err(other) => panic!("seed {seed}: {other}"),
        }
    }
    assert!(noticed > 0);
}

#[tokio::test]
async fn five_hundred_steps_take_under_two_megabytes_once_settled() {
    let folder = tempfile::tempdir().unwrap();
    let engine = SledEngine::open(folder.path()).unwrap();
    let before = engine.stored_bytes().await.unwrap();
    for number in 0..1000 {
        let mut write = put(&format!("h{:039}", 0), number, noise(number, 400));
        let sizes: &[usize] = if number % 2 == 0 { &[250, 250] } else { &[1200] };
        for (index, size) in sizes.iter().enumerate() {
            write.changes.extend(put(&format!("e{number:053}{index}"), 0, noise(0, *size)).changes);
        }
        store(&engine, write).await;
    }
    drop(engine);
    let grown = SledEngine::open(folder.path()).unwrap().stored_bytes().await.unwrap() - before;
    println!("grew by {grown} bytes");
    assert!((850_000..2_000_000).contains(&grown), "grew by {grown} bytes");
}

#[tokio::test]
async fn an_outsize_commit_is_folded_when_idle_and_the_journal_shrinks_back() {
    let folder = tempfile::tempdir().unwrap();
    let engine = SledEngine::open(folder.path()).unwrap();
    let size = |name: &str| fs::metadata(folder.path().join(name)).unwrap().len();
    let journal = size("journal.0") + size("journal.1");
    store(&engine, put("k", 1, noise(1, 4 << 20))).await;
    eventually("it shrinks", async || size("journal.0") + size("journal.1") == journal).await;
    assert!(size("sled/db") > 4 << 20);
    assert_eq!(fs::read_dir(folder.path().join("sled/blobs")).unwrap().count(), 0);
    assert!(engine.get(b"k").await.unwrap() == Some(record(1, noise(1, 4 << 20))));
}

#[tokio::test]
async fn compaction_gives_back_space_and_keeps_every_record() {
    let (folder, progress) = filled(20).await;
    store(&SledEngine::open(folder.path()).unwrap(), put("k", 1, noise(1, 4 << 20))).await;
    let delete = Write { guards: Vec::new(), changes: vec![(key("k"), None)] };
    store(&SledEngine::open(folder.path()).unwrap(), delete).await;

    let sizes = SledEngine::compact(folder.path()).unwrap();
    assert!(sizes.after + (3 << 20) < sizes.before, "{sizes:?}");
    let engine = SledEngine::open(folder.path()).unwrap();
    assert_eq!(engine.get(b"k").await.unwrap(), None);
    ledger::audit(&engine, progress).await;
}

#[tokio::test]
async fn a_compaction_cut_off_between_its_renames_is_undone() {
    let (folder, progress) = filled(3).await;
    fs::rename(folder.path().join("sled"), folder.path().join("sled.old")).unwrap();
    fs::create_dir(folder.path().join("sled.new")).unwrap();
    ledger::audit(&SledEngine::open(folder.path()).unwrap(), progress).await;
    assert!(!folder.path().join("sled.new").exists());
}
