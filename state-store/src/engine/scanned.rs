//! Where a scan stops, decided once for every engine.

use super::{Key, Record, Scan};

/// The records that a scan has gathered so far.
pub(super) struct Scanned {
    records: Vec<(Key, Record)>,
    bytes: usize,
    max_records: usize,
    max_bytes: usize,
}

impl Scanned {
    /// The page for an empty or inverted range is full from the start.
    pub(super) fn new(scan: &Scan) -> Self {
        let max_records = if scan.from < scan.until { scan.max_records } else { 0 };
        Self { records: Vec::new(), bytes: 0, max_records, max_bytes: scan.max_bytes.max(1) }
    }

    pub(super) fn is_full(&self) -> bool {
        self.records.len() >= self.max_records || self.bytes >= self.max_bytes
    }

    /// How many more records, and bytes, would fill it.
    pub(super) fn room(&self) -> (usize, usize) {
        (self.max_records - self.records.len(), self.max_bytes.saturating_sub(self.bytes))
    }

    pub(super) fn push(&mut self, key: Key, record: Record) {
        self.bytes += record.value.len();
        self.records.push((key, record));
    }

    pub(super) fn into_records(self) -> Vec<(Key, Record)> {
        self.records
    }
}
