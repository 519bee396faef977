//! Compaction by copy, beside the store's work: sled gives little space back when records are deleted.
//!
//! Records are copied a page at a time, and folds in between go to both trees. The copy may be ahead
//! of the last fold, which does no harm: the journal holds all that came since, and redoes it.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::MutexGuard;

use super::folder::Folder;
use super::records::{Copying, Records};
use super::space::Usage;
use super::tree::Tree;
use super::{EngineError, Key, Record, Result, Scan};

const PAGE_BYTES: usize = 512 << 10;
const PAGE_RECORDS: usize = 2048;
/// A fold waits for so many pages. They are several times a fold, or under steady writes the copy
/// would gain waste faster than records.
const PAGES_PER_TURN: usize = 16;
/// Longer than any key, and so past the last.
const END: [u8; 2048] = [0xff; 2048];

/// The size of the data folder, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compacted {
    pub before: u64,
    pub after: u64,
}

/// Replaces the tree by a copy. A crash at any point leaves the one or the other. `erases` is how
/// many requests for erasure the journal is clean of.
pub(super) fn compact(
    folder: &Folder,
    records: &Records,
    erases: u64,
    stop: &AtomicBool,
) -> Result<()> {
    let copied =
        folder.begin_tree_copy().and_then(|link| copy(records, &link, stop).map(|()| link));
    let mut copying = records.copying.lock();
    let sealed = match (std::mem::replace(&mut *copying, Copying::No), copied) {
        (Copying::Failed(error), _) | (_, Err(error)) => Err(error),
        (Copying::Before(_, copy), Ok(link)) => seal(records, &copy, erases).map(|()| (copy, link)),
        _ => Err(given_up()),
    };
    let (copy, link) = sealed.inspect_err(|_| folder.discard_tree_copy())?;
    let old = std::mem::replace(&mut *records.tree.write(), copy);
    if let Err(error) =
        old.close().and_then(|()| folder.adopt_tree_copy(&link, || records.tree.write()))
    {
        *copying = Copying::Stuck(error.clone());
        return Err(error);
    }
    records.erased.fetch_max(erases, Ordering::Relaxed);
    drop(copying);
    folder.remove_replaced_tree()
}

fn copy(records: &Records, path: &Path, stop: &AtomicBool) -> Result<()> {
    let copy = Tree::open(path)?;
    *records.copying.lock() = Copying::Before(Key::new(), copy);
    while !stop.load(Ordering::Relaxed) {
        let mut copying = records.copying.lock();
        let Copying::Before(end, copy) = &mut *copying else { break };
        for _ in 0..PAGES_PER_TURN {
            let page = next_page(records, end)?.into_iter().map(|(key, it)| (key, Some(it)));
            copy.fill(&page.collect::<Vec<_>>())?;
            if *end == END {
                return Ok(());
            }
        }
        MutexGuard::unlock_fair(copying);
    }
    Err(given_up())
}

fn seal(records: &Records, copy: &Tree, erases: u64) -> Result<()> {
    let (file_bytes, earlier) = (copy.file_bytes()?, records.tree.read().usage.lock().clone());
    let mut usage = copy.usage.lock();
    usage.note_copy(file_bytes, &earlier);
    usage.holds_deleted = records.to_erase.load(Ordering::Relaxed) > erases;
    drop(usage);
    records.tree.read().folded()?.map_or(Ok(()), |generation| copy.seal(generation))
}

/// Finds how much a tree from an older release holds.
pub(super) fn count(records: &Records, stop: &AtomicBool) -> Result<()> {
    let (mut from, mut live) = (Key::new(), 0);
    while from != END {
        if stop.load(Ordering::Relaxed) {
            return Err(given_up());
        }
        let page = next_page(records, &mut from)?;
        live += page.iter().map(|(key, it)| Usage::of_record(key, it.value.len())).sum::<u64>();
    }
    let tree = records.tree.read();
    let dead_bytes = tree.file_bytes()?.saturating_sub(live);
    let mut usage = tree.usage.lock();
    (usage.live_bytes, usage.dead_bytes) = (Some(live), dead_bytes);
    Ok(())
}

/// Moves `from` past the page that it gives.
fn next_page(records: &Records, from: &mut Key) -> Result<Vec<(Key, Record)>> {
    let (until, max_records, max_bytes) = (END.to_vec(), PAGE_RECORDS, PAGE_BYTES);
    let page = records.scan(Scan { from: from.clone(), until, max_records, max_bytes })?;
    *from = page.last().map_or_else(|| END.to_vec(), |(last, _)| [last, &[0][..]].concat());
    Ok(page)
}

fn given_up() -> EngineError {
    EngineError::Unavailable("the compaction was given up".into())
}
