//! Decides about space: when the tree is worth copying, and when the disk counts as full.

use std::time::Duration;

const MIB: u64 = 1 << 20;
/// Waste up to this is never worth a copy.
const SLACK_BYTES: u64 = 24 * MIB;
/// What even an empty tree takes.
const EMPTY_BYTES: u64 = 2 * MIB;
/// A tree is copied once it is this many times its records, in percent.
const WASTEFUL_PERCENT: u64 = 220;
/// But not before it has lost this much of their size. Tiny records take more in sled, and a copy
/// that gains nothing would be made again and again.
const DEAD_PERCENT: u64 = 20;
/// What a copy takes of its records, until one has been measured.
const USUAL_COPY_PERCENT: u64 = 130;
/// To erase deleted records, a tree is copied when it is a second old for each MiB, within these.
const ERASE_AFTER: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(24 * 3600));

/// What a tree knows of its own use of space. Only estimates: a crash, or an older release, can put
/// them off until the next copy.
#[derive(Clone, prost::Message)]
pub(super) struct Usage {
    /// Of its records. Unset in a tree from an older release, until they are counted.
    #[prost(uint64, optional, tag = "1")]
    pub live_bytes: Option<u64>,
    /// What it took of them when it was copied.
    #[prost(uint64, optional, tag = "2")]
    pub copy_percent: Option<u64>,
    /// Its files may hold something that was to be erased.
    #[prost(bool, tag = "3")]
    pub holds_deleted: bool,
    /// Of the records that were deleted or replaced in it.
    #[prost(uint64, tag = "4")]
    pub dead_bytes: u64,
}

impl Usage {
    /// With a stamp, a length and sled's own framing.
    pub(super) fn of_record(key: &[u8], value_length: usize) -> u64 {
        (key.len() + value_length) as u64 + 16
    }

    pub(super) fn note_change(&mut self, gained: u64, lost: u64) {
        self.live_bytes =
            self.live_bytes.map(|live| live.saturating_add(gained).saturating_sub(lost));
        self.dead_bytes = self.dead_bytes.saturating_add(lost);
    }

    /// A copy that was small, or made under many changes, says little of what the next will take.
    pub(super) fn note_copy(&mut self, file_bytes: u64, earlier: &Self) {
        let live = self.live_bytes.filter(|live| *live > EMPTY_BYTES && !self.has_lost_much());
        let measured = live.map(|live| file_bytes.saturating_sub(EMPTY_BYTES) * 100 / live);
        self.copy_percent = measured.or(earlier.copy_percent);
    }

    fn has_lost_much(&self) -> bool {
        self.dead_bytes > self.percent_of_live(DEAD_PERCENT)
    }

    fn percent_of_live(&self, percent: u64) -> u64 {
        (self.live_bytes.unwrap_or(0) / 100).saturating_mul(percent)
    }

    pub(super) fn copy_bytes(&self) -> u64 {
        self.percent_of_live(self.copy_percent.unwrap_or(USUAL_COPY_PERCENT))
            .saturating_add(EMPTY_BYTES)
    }

    pub(super) fn wants_copy(&self, file_bytes: u64, age: Duration, is_disk_full: bool) -> bool {
        let wasteful = self.percent_of_live(WASTEFUL_PERCENT).saturating_add(SLACK_BYTES);
        let rest = Duration::from_secs(file_bytes / MIB).clamp(ERASE_AFTER.0, ERASE_AFTER.1);
        match is_disk_full {
            true => {
                self.dead_bytes > 0
                    && file_bytes > self.copy_bytes().saturating_add(2 * EMPTY_BYTES)
            }
            false => {
                (file_bytes > wasteful && self.has_lost_much())
                    || (self.holds_deleted && age >= rest)
            }
        }
    }
}

/// The disk, as of one look.
#[derive(Clone, Copy, Debug)]
pub(super) struct Disk {
    pub total: u64,
    pub free: u64,
    /// What the reserve file holds now.
    pub reserved: u64,
}

impl Disk {
    /// Enough for one fold of the journal.
    pub(super) fn fold_bytes(self) -> u64 {
        (8 * MIB).min(self.total / 12)
    }

    /// Enough to open a tree of this size, which writes a snapshot, and to fold deletions into it.
    pub(super) fn wanted_reserve(self, file_bytes: u64) -> u64 {
        (file_bytes / 32).max(1).next_multiple_of(16 * MIB).min(self.total / 4)
    }

    /// What the reserve should hold now. It never grows into the last free bytes, since sled also
    /// writes while it is read.
    pub(super) fn next_reserve(self, file_bytes: u64) -> u64 {
        let growth = self.free.saturating_sub(self.fold_bytes() / 2);
        self.wanted_reserve(file_bytes).min(self.reserved + growth)
    }

    /// What is left beside the reserve and one fold. `None` if the disk counts as full.
    pub(super) fn spare(self, file_bytes: u64) -> Option<u64> {
        (self.free + self.reserved).checked_sub(self.wanted_reserve(file_bytes) + self.fold_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fresh_copy_is_never_worth_another_and_deletions_wait_for_a_large_tree() {
        for (live, file) in [(0, MIB), (100 * MIB, 120 * MIB), (100 * MIB, 400 * MIB)] {
            let mut usage = Usage { live_bytes: Some(live), ..Usage::default() };
            usage.note_copy(file, &Usage::default());
            assert!(!usage.wants_copy(file, Duration::MAX, false), "{live} in {file}");
            assert!(!usage.wants_copy(file, Duration::MAX, true), "{live} in {file}");
            usage.holds_deleted = true;
            assert_eq!(usage.wants_copy(file, Duration::from_secs(60), false), live == 0);
            assert!(usage.wants_copy(file, Duration::from_secs(400), false));
            usage.note_change(30 * MIB, 30 * MIB);
            assert!(usage.wants_copy(2 * file + 30 * MIB, Duration::ZERO, false));
        }
    }

    #[test]
    fn the_reserve_leaves_room_for_reads_and_keeps_what_it_has() {
        let next = |free, reserved| Disk { total: 96 * MIB, free, reserved }.next_reserve(MIB);
        assert_eq!(next(60 * MIB, 0), 16 * MIB);
        assert_eq!(next(14 * MIB, 0), 10 * MIB);
        assert_eq!(next(0, 16 * MIB), 16 * MIB);
    }

    #[test]
    fn the_waste_of_a_copy_made_under_load_does_not_pass_for_its_size() {
        let mut usage = Usage { live_bytes: Some(0), ..Usage::default() };
        usage.note_change(70 * MIB, 50 * MIB);
        usage.note_copy(140 * MIB, &Usage::default());
        assert!(usage.copy_bytes() < 30 * MIB);
        assert!(usage.wants_copy(140 * MIB, Duration::ZERO, false));
    }
}
