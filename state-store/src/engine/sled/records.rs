//! The records as readers see them: the overlay on top of the tree.
//!
//! A reader looks in the overlay first. A change leaves it only once the tree has it, so whatever
//! the reader then finds in the tree is no older, and was synced in the journal before.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};

use super::journal::{Change, Generation};
use super::overlay::Overlay;
use super::space::Usage;
use super::tree::{self, Tree};
use super::{Key, Record, Result, Scan};
use crate::engine::Stamp;
use crate::engine::scanned::Scanned;

pub(super) struct Records {
    overlay: RwLock<Overlay>,
    pub(super) tree: RwLock<Tree>,
    /// Held by whoever changes a tree.
    pub(super) copying: Mutex<Copying>,
    /// How often erasure was asked for, and how many of those times a copy has covered.
    pub(super) to_erase: AtomicU64,
    pub(super) erased: AtomicU64,
    /// A read has met an error of the disk, since the keeper last looked.
    pub(super) read_failed: AtomicBool,
}

/// How far a compaction has come.
pub(super) enum Copying {
    No,
    /// The copy has the records before this key, and each fold keeps it up to date.
    Before(Key, Tree),
    /// A fold could not write to the copy, which is therefore of no use.
    Failed(super::EngineError),
    /// The copy could not be put in place. Nothing may be folded until the folder is opened anew.
    Stuck(super::EngineError),
}

impl Records {
    pub(super) fn new(tree: Tree) -> Self {
        let to_erase = u64::from(tree.usage.lock().holds_deleted).into();
        let (overlay, erased, read_failed) = Default::default();
        let (tree, copying) = (tree.into(), Copying::No.into());
        Self { overlay, tree, copying, to_erase, erased, read_failed }
    }

    /// Reads for a caller, and notes a failure for the keeper.
    pub(super) fn read<T>(&self, read: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        read(self).inspect_err(|error| {
            let is_of_disk = matches!(error, super::EngineError::Unavailable(_));
            self.read_failed.fetch_or(is_of_disk, Ordering::Relaxed);
        })
    }

    pub(super) fn holds_deleted(&self) -> bool {
        self.to_erase.load(Ordering::Relaxed) > self.erased.load(Ordering::Relaxed)
    }

    /// With `exactly`, it also counts the deletions that are not folded yet.
    pub(super) fn usage(&self, exactly: bool) -> Result<Usage> {
        let deleted = if exactly { self.overlay.read().deleted_keys() } else { Vec::new() };
        let tree = self.tree.read();
        let gone = deleted.iter().map(|key| tree.bytes_of(key)).sum::<Result<u64>>()?;
        let mut usage = tree.usage.lock().clone();
        usage.note_change(0, gone);
        Ok(Usage { holds_deleted: self.holds_deleted(), ..usage })
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Record>> {
        let recent = self.overlay.read().get(key).cloned();
        recent.map_or_else(|| self.tree.read().get(key), Ok)
    }

    pub(super) fn stamp(&self, key: &[u8]) -> Result<Option<Stamp>> {
        let recent = self.overlay.read().get(key).map(|record| record.as_ref().map(|r| r.stamp));
        recent.map_or_else(|| self.tree.read().stamp(key), Ok)
    }

    pub(super) fn scan(&self, mut scan: Scan) -> Result<Vec<(Key, Record)>> {
        if !tree::is_record_key(&scan.from) {
            scan.from = vec![1];
        }
        let mut page = Scanned::new(&scan);
        if page.is_full() {
            return Ok(Vec::new());
        }
        let mut recent = self.overlay.read().scan(&scan).into_iter().peekable();
        let tree = self.tree.read();
        let mut heads = tree.heads(&scan.from, &scan.until);
        let mut settled = heads.next().transpose()?;
        while !page.is_full() {
            let comes_first =
                |(key, _): &Change| settled.as_ref().is_none_or(|head| key[..] <= *head.key());
            let (key, record) = match (recent.next_if(comes_first), &settled) {
                (Some(change), _) => change,
                (None, Some(head)) => (head.key().to_vec(), tree.salvage(head)?),
                (None, None) => break,
            };
            if settled.as_ref().is_some_and(|head| head.key() == key) {
                settled = heads.next().transpose()?;
            }
            if let Some(record) = record {
                page.push(key, record);
            }
        }
        Ok(page.into_records())
    }

    /// Shows readers the changes that the journal has just synced.
    pub(super) fn publish(&self, generation: Generation, changes: Vec<Change>) {
        self.overlay.write().add(generation, changes);
    }

    /// Settles a finished generation in the tree, after which the journal can do without it.
    pub(super) fn fold(&self, generation: Generation) -> Result<()> {
        let mut copying = self.copying.lock();
        if let Copying::Stuck(error) = &*copying {
            return Err(error.clone());
        }
        let changes = self.overlay.read().through(generation);
        let tree = self.tree.read();
        tree.apply(&changes)?;
        tree.usage.lock().holds_deleted = self.holds_deleted();
        tree.seal(generation)?;
        if let Copying::Before(end, copy) = &*copying
            && let Err(error) =
                copy.apply(&changes[..changes.partition_point(|(key, _)| key < end)])
        {
            *copying = Copying::Failed(error);
        }
        self.overlay.write().forget_through(generation);
        Ok(())
    }
}
