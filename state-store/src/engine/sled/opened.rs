//! The journal and the tree, from one recovery until the next write error.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;

use super::folder::Folder;
use super::journal::{Change, Generation, Journal, change_bytes};
use super::records::Records;
use super::tree::Tree;
use super::{EngineError, Result};

/// A deletion of this key, which no record has, is the journal's note that erasure was asked for.
const ERASURE: &[u8] = b"\0erase";

pub(super) struct Opened {
    journal: Journal,
    records: Arc<Records>,
    /// The fold of the generation before the journal's present one, until its outcome is taken.
    fold: Option<JoinHandle<Result<Generation>>>,
    /// How many requests for erasure the journal has a note of.
    noted_erases: u64,
}

impl Opened {
    /// Opens the tree, and settles in it whatever the journal still holds.
    pub(super) fn recover(folder: &Folder) -> Result<Self> {
        folder.tidy()?;
        // Opening writes a snapshot, and folds the journal.
        let disk = folder.disk()?;
        if disk.free < disk.reserved {
            folder.reserve(0);
        }
        let tree = Tree::open(&folder.tree())?;
        let (journal, changes) = Journal::recover(folder.path(), tree.folded()?)?;
        let records = Arc::new(Records::new(tree));
        let replayed = journal.generation() - 1;
        if changes.iter().any(|(key, _)| key == ERASURE) {
            records.to_erase.fetch_add(1, Ordering::Relaxed);
        }
        let noted_erases = records.to_erase.load(Ordering::Relaxed);
        records.publish(replayed, changes);
        records.fold(replayed)?;
        journal.shrink(replayed - 1)?;
        journal.shrink(replayed)?;
        Ok(Self { journal, records, fold: None, noted_erases })
    }

    pub(super) fn records(&self) -> Arc<Records> {
        self.records.clone()
    }

    /// Makes changes durable, and only then visible.
    pub(super) fn commit(&mut self, mut changes: Vec<Change>) -> Result<()> {
        if self.fold.as_ref().is_some_and(JoinHandle::is_finished) {
            self.finish_fold()?;
        }
        if !self.has_room_for(changes.iter().map(change_bytes).sum()) {
            self.start_fold()?;
        }
        let erases = self.records.to_erase.load(Ordering::Relaxed);
        if std::mem::replace(&mut self.noted_erases, erases) < erases {
            changes.push((ERASURE.into(), None));
        }
        self.journal.commit(&changes)?;
        self.records.publish(self.journal.generation(), changes);
        Ok(())
    }

    /// Whether it can commit this much without beginning a fold.
    pub(super) fn has_room_for(&self, bytes: usize) -> bool {
        self.journal.has_room_for(bytes + change_bytes(&(ERASURE.into(), None)))
    }

    pub(super) fn is_folding(&self) -> bool {
        self.fold.as_ref().is_some_and(|fold| !fold.is_finished())
    }

    /// Folds everything, and overwrites the journal, which may still hold deleted records. Gives how
    /// many requests for erasure that covers.
    pub(super) fn erase_journal(&mut self) -> Result<u64> {
        let erases = self.records.to_erase.load(Ordering::Relaxed);
        if !self.journal.is_empty() {
            self.start_fold()?;
        }
        self.finish_fold()?;
        self.journal.erase().map(|()| erases)
    }

    pub(super) fn is_settled(&self) -> bool {
        self.journal.is_empty() && self.fold.is_none()
    }

    /// Takes one step towards having everything in the tree, without keeping a write waiting.
    pub(super) fn settle(&mut self) -> Result<()> {
        match &self.fold {
            Some(fold) if !fold.is_finished() => Ok(()),
            _ if self.journal.is_empty() => self.finish_fold(),
            _ => self.start_fold(),
        }
    }

    /// Waiting for the fold before it is what bounds the overlay when writes outrun sled.
    fn start_fold(&mut self) -> Result<()> {
        self.finish_fold()?;
        let (records, generation) = (self.records(), self.journal.generation());
        let fold = std::thread::Builder::new()
            .name("sled-fold".into())
            .spawn(move || records.fold(generation).map(|()| generation))
            .map_err(|error| EngineError::Unavailable(format!("cannot start a thread: {error}")))?;
        self.fold = Some(fold);
        self.journal.turn();
        Ok(())
    }

    fn finish_fold(&mut self) -> Result<()> {
        let Some(fold) = self.fold.take() else { return Ok(()) };
        let panicked = |_| EngineError::Unavailable("moving the journal into sled failed".into());
        self.journal.shrink(fold.join().map_err(panicked)??)
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        let _ = self.finish_fold();
    }
}
