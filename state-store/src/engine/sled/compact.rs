//! Compaction by copy: sled gives little space back when records are deleted.

use super::folder::Folder;
use super::opened::Opened;
use super::tree::Tree;
use super::{Result, Scan};

/// The size of the data folder, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compacted {
    pub before: u64,
    pub after: u64,
}

pub(super) fn compact(folder: &Folder) -> Result<Compacted> {
    let before = folder.bytes()?;
    if let Err(error) = copy(folder) {
        let _ = folder.tidy();
        return Err(error);
    }
    folder.adopt_tree_copy()?;
    Ok(Compacted { before, after: folder.bytes()? })
}

/// Recovery empties the journal, so both trees agree with it, and either may end up in place.
fn copy(folder: &Folder) -> Result<()> {
    let records = Opened::recover(folder)?.records();
    let copy = Tree::open(&folder.tree_copy())?;
    // Longer than any key, and so past the last.
    let until = vec![0xff; 2048];
    let mut scan = Scan { from: Vec::new(), until, max_records: 4096, max_bytes: 2 << 20 };
    loop {
        let page = records.scan(scan.clone())?;
        let Some((last, _)) = page.last() else { break };
        scan.from = [last, &[0][..]].concat();
        copy.apply(&page.into_iter().map(|(key, record)| (key, Some(record))).collect::<Vec<_>>())?;
    }
    records.tree().folded()?.map_or(Ok(()), |generation| copy.seal(generation))
}
