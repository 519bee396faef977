//! The records as readers see them: the overlay on top of the tree.
//!
//! A reader looks in the overlay first. A change leaves it only once the tree has it, so whatever
//! the reader then finds in the tree is no older, and was synced in the journal before.

use parking_lot::RwLock;

use super::journal::{Change, Generation};
use super::overlay::Overlay;
use super::tree::{self, Tree};
use super::{Key, Record, Result, Scan};
use crate::engine::Stamp;
use crate::engine::scanned::Scanned;

pub(super) struct Records {
    overlay: RwLock<Overlay>,
    tree: Tree,
}

impl Records {
    pub(super) fn new(tree: Tree) -> Self {
        Self { overlay: RwLock::default(), tree }
    }

    pub(super) fn tree(&self) -> &Tree {
        &self.tree
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Record>> {
        let recent = self.overlay.read().get(key).cloned();
        recent.map_or_else(|| self.tree.get(key), Ok)
    }

    pub(super) fn stamp(&self, key: &[u8]) -> Result<Option<Stamp>> {
        let recent = self.overlay.read().get(key).map(|record| record.as_ref().map(|r| r.stamp));
        recent.map_or_else(|| self.tree.stamp(key), Ok)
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
        let mut heads = self.tree.heads(&scan.from, &scan.until);
        let mut settled = heads.next().transpose()?;
        while !page.is_full() {
            let comes_first =
                |(key, _): &Change| settled.as_ref().is_none_or(|head| key[..] <= *head.key());
            let (key, record) = match (recent.next_if(comes_first), &settled) {
                (Some(change), _) => change,
                (None, Some(head)) => (head.key().to_vec(), self.tree.salvage(head)?),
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
        let changes = self.overlay.read().through(generation);
        self.tree.apply(&changes)?;
        self.tree.seal(generation)?;
        self.overlay.write().forget_through(generation);
        Ok(())
    }
}
