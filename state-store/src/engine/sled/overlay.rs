//! Changes that are synced in the journal, and not yet in the tree. They hide whatever the tree
//! holds for their keys, so nobody reads a fold that is under way.

use std::collections::BTreeMap;

use super::journal::{Change, Generation};
use super::{Key, Record, Scan};

#[derive(Default)]
pub(super) struct Overlay {
    changes: BTreeMap<Key, (Generation, Option<Record>)>,
}

impl Overlay {
    pub(super) fn add(&mut self, generation: Generation, changes: Vec<Change>) {
        self.changes.extend(changes.into_iter().map(|(key, record)| (key, (generation, record))));
    }

    /// `Some(None)` is a deletion.
    pub(super) fn get(&self, key: &[u8]) -> Option<&Option<Record>> {
        self.changes.get(key).map(|(_, record)| record)
    }

    /// The changes in a scan's range, as far as the scan can get.
    pub(super) fn scan(&self, scan: &Scan) -> Vec<Change> {
        let mut changes = Vec::new();
        let mut records = 0;
        for (key, (_, record)) in self.changes.range::<Key, _>(&scan.from..&scan.until) {
            changes.push((key.clone(), record.clone()));
            records += usize::from(record.is_some());
            if records >= scan.max_records {
                break;
            }
        }
        changes
    }

    /// What a fold has to store, in key order. A key that has changed again since is left out, as
    /// the journal still holds that later change.
    pub(super) fn through(&self, generation: Generation) -> Vec<Change> {
        let due = self.changes.iter().filter(|(_, (changed, _))| *changed <= generation);
        due.map(|(key, (_, record))| (key.clone(), record.clone())).collect()
    }

    pub(super) fn deleted_keys(&self) -> Vec<Key> {
        let deleted = self.changes.iter().filter(|(_, (_, record))| record.is_none());
        deleted.map(|(key, _)| key.clone()).collect()
    }

    pub(super) fn forget_through(&mut self, generation: Generation) {
        self.changes.retain(|_, (changed, _)| *changed > generation);
    }
}
