//! The redo journal: two preallocated files, filled in turn.
//!
//! Each filling is a generation. Its frames start at offset 0 and overwrite those of the generation
//! before last, so a commit changes no file metadata and its sync is cheap.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};

use super::{Key, OrCannot, Record, Result, damaged, folder};

pub(super) type Generation = u64;
pub(super) type Change = (Key, Option<Record>);

const SEGMENT_BYTES: u64 = 2 << 20;
/// The checksum of the rest of the frame, the generation, and the length of the changes.
const HEADER_BYTES: usize = 4 + 8 + 8;
/// In place of a value's length.
const DELETED: u32 = u32::MAX;

pub(super) struct Journal {
    segments: [Segment; 2],
    generation: Generation,
    position: u64,
}

struct Segment {
    file: File,
    path: PathBuf,
}

impl Journal {
    /// Opens the journal, and returns the changes of the generations after `folded`, in order.
    /// Without `folded` the tree is new, and so must the journal be.
    pub(super) fn recover(path: &Path, folded: Option<Generation>) -> Result<(Self, Vec<Change>)> {
        let segment =
            |index| Segment::open(path.join(format!("journal.{index}")), folded.is_none());
        let segments = [segment(0)?, segment(1)?];
        folder::sync(path).or_cannot("sync", path)?;
        let mut changes = Vec::new();
        let Some(folded) = folded else {
            for segment in &segments {
                if Frame::at(&segment.read()?).is_some() {
                    return Err(damaged(path, "its journal is in use, but its records are gone"));
                }
            }
            return Ok((Self { segments, generation: first_generation(), position: 0 }, changes));
        };
        for generation in [folded + 1, folded + 2] {
            let segment = &segments[(generation % 2) as usize];
            replay(&segment.read()?, generation, &mut changes)
                .map_err(|how| damaged(&segment.path, how))?;
        }
        // A generation that may end in a torn frame is never added to.
        Ok((Self { segments, generation: folded + 3, position: 0 }, changes))
    }

    pub(super) fn generation(&self) -> Generation {
        self.generation
    }

    pub(super) fn is_empty(&self) -> bool {
        self.position == 0
    }

    /// An empty segment takes a frame of any size, by growing.
    pub(super) fn has_room_for(&self, change_bytes: usize) -> bool {
        self.is_empty() || self.position + (HEADER_BYTES + change_bytes) as u64 <= SEGMENT_BYTES
    }

    pub(super) fn commit(&mut self, changes: &[Change]) -> Result<()> {
        let frame = encode(self.generation, changes);
        let Segment { file, path } = &self.segments[(self.generation % 2) as usize];
        file.write_all_at(&frame, self.position).or_cannot("write to", path)?;
        file.sync_data().or_cannot("sync", path)?;
        self.position += frame.len() as u64;
        Ok(())
    }

    /// Turns to the other segment, whose generation must have been folded.
    pub(super) fn turn(&mut self) {
        self.generation += 1;
        self.position = 0;
    }

    /// Overwrites every old frame. All must have been folded. One empty frame stays, by which a
    /// tree that is lost or behind is still noticed.
    pub(super) fn erase(&self) -> Result<()> {
        let folded = self.generation - 1;
        for (generation, mut bytes) in
            [(folded, encode(folded, &[])), (self.generation, Vec::new())]
        {
            let Segment { file, path } = &self.segments[(generation % 2) as usize];
            bytes.resize(SEGMENT_BYTES as usize, 0);
            file.write_all_at(&bytes, 0)
                .and_then(|()| file.sync_data())
                .or_cannot("erase", path)?;
            folder::forget_cached(file);
        }
        Ok(())
    }

    /// Gives back what an outsize frame added to a segment, once its generation has been folded.
    pub(super) fn shrink(&self, folded: Generation) -> Result<()> {
        let Segment { file, path } = &self.segments[(folded % 2) as usize];
        if file.metadata().or_cannot("measure", path)?.len() > SEGMENT_BYTES {
            file.set_len(SEGMENT_BYTES).or_cannot("shrink", path)?;
        }
        Ok(())
    }
}

impl Segment {
    fn open(path: PathBuf, is_new: bool) -> Result<Self> {
        if !is_new && !path.exists() {
            return Err(damaged(&path, "it is missing"));
        }
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(is_new).mode(0o600);
        let file = options.open(&path).or_cannot("open", &path)?;
        let length = file.metadata().or_cannot("measure", &path)?.len();
        if length < SEGMENT_BYTES && !is_new {
            return Err(damaged(&path, "it has been cut short"));
        }
        preallocate(&file, length).or_cannot("write to", &path)?;
        // A killed store may have left a frame unsynced, and nothing unsynced may be replayed.
        file.sync_all().or_cannot("sync", &path)?;
        folder::forget_cached(&file);
        Ok(Self { file, path })
    }

    fn read(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        (&self.file).read_to_end(&mut bytes).or_cannot("read", &self.path)?;
        // Reading ahead caches the file in large units, which make small writes dearer.
        folder::forget_cached(&self.file);
        Ok(bytes)
    }
}

/// Writes real zeros: the first write to a block that is only reserved still changes metadata.
fn preallocate(file: &File, from: u64) -> io::Result<()> {
    file.write_all_at(&vec![0; SEGMENT_BYTES.saturating_sub(from) as usize], from)
}

/// Unguessable, so that a stored value, lying in an old frame, cannot pose as a newer frame.
fn first_generation() -> Generation {
    use std::hash::{BuildHasher, RandomState};
    (RandomState::new().hash_one(()) >> 2) | (1 << 62)
}

struct Frame<'a> {
    generation: Generation,
    changes: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The whole, intact frame at the start of `bytes`.
    fn at(bytes: &'a [u8]) -> Option<Self> {
        let (mut header, rest) = bytes.split_at_checked(HEADER_BYTES)?;
        let (checksum, generation) = (header.get_u32(), header.get_u64());
        let changes = rest.get(..usize::try_from(header.get_u64()).ok()?)?;
        let is_intact = crc32fast::hash(&bytes[4..HEADER_BYTES + changes.len()]) == checksum;
        is_intact.then_some(Self { generation, changes })
    }
}

/// Adds the changes of one generation, or says how the segment is damaged.
fn replay(
    mut segment: &[u8],
    generation: Generation,
    changes: &mut Vec<Change>,
) -> std::result::Result<(), &'static str> {
    while let Some(mut frame) = Frame::at(segment) {
        if frame.generation > generation {
            return Err("it is ahead of the records in sled, which has lost some");
        }
        if frame.generation < generation {
            break;
        }
        segment = &segment[HEADER_BYTES + frame.changes.len()..];
        while !frame.changes.is_empty() {
            changes.push(decode(&mut frame.changes).ok_or("a commit cannot be decoded")?);
        }
    }
    // Each frame is synced before the next is written, so a crash can tear only the last.
    let mark = generation.to_be_bytes();
    let goes_on = (4..segment.len().saturating_sub(8)).any(|at| {
        segment[at] == mark[0]
            && segment[at..].starts_with(&mark)
            && Frame::at(&segment[at - 4..]).is_some()
    });
    if goes_on { Err("a commit in the middle of it fails its checksum") } else { Ok(()) }
}

fn frame_bytes(changes: &[Change]) -> usize {
    HEADER_BYTES + changes.iter().map(change_bytes).sum::<usize>()
}

pub(super) fn change_bytes((key, record): &Change) -> usize {
    4 + key.len() + 4 + record.as_ref().map_or(0, |record| 8 + record.value.len())
}

fn encode(generation: Generation, changes: &[Change]) -> Vec<u8> {
    let bytes = frame_bytes(changes);
    let mut frame = Vec::with_capacity(bytes);
    frame.put_u32(0);
    frame.put_u64(generation);
    frame.put_u64((bytes - HEADER_BYTES) as u64);
    for (key, record) in changes {
        frame.put_u32(key.len() as u32);
        frame.put_slice(key);
        frame.put_u32(record.as_ref().map_or(DELETED, |record| record.value.len() as u32));
        if let Some(record) = record {
            frame.put_u64(record.stamp);
            frame.put_slice(&record.value);
        }
    }
    let checksum = crc32fast::hash(&frame[4..]);
    frame[..4].copy_from_slice(&checksum.to_be_bytes());
    frame
}

fn decode(bytes: &mut &[u8]) -> Option<Change> {
    let key_length = bytes.try_get_u32().ok()?;
    let key = bytes.split_off(..key_length as usize)?.to_vec();
    let value_length = bytes.try_get_u32().ok()?;
    if value_length == DELETED {
        return Some((key, None));
    }
    let stamp = bytes.try_get_u64().ok()?;
    let value = Bytes::copy_from_slice(bytes.split_off(..value_length as usize)?);
    Some((key, Some(Record { stamp, value })))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Generation = (1 << 62) + 7;

    fn commit(n: u8) -> Vec<Change> {
        let record = Record { stamp: n.into(), value: vec![n; n.into()].into() };
        vec![(vec![1, n], Some(record)), (vec![2, n], None)]
    }

    fn frames(generation: Generation, commits: std::ops::Range<u8>) -> Vec<u8> {
        commits.flat_map(|n| encode(generation, &commit(n))).collect()
    }

    fn replayed(segment: &[u8]) -> std::result::Result<Vec<Change>, &'static str> {
        let mut changes = Vec::new();
        replay(segment, NOW, &mut changes).map(|()| changes)
    }

    #[test]
    fn a_commit_torn_at_any_byte_is_dropped_whole() {
        let (kept, written) = (frames(NOW, 0..2), frames(NOW, 0..3));
        for end in kept.len()..written.len() {
            let mut segment = frames(NOW - 2, 50..60);
            segment[..end].copy_from_slice(&written[..end]);
            assert_eq!(replayed(&segment), Ok([commit(0), commit(1)].concat()), "torn at {end}");
        }
    }

    #[test]
    fn frames_of_an_older_generation_are_not_replayed() {
        let segment = [frames(NOW, 0..1), frames(NOW - 2, 1..3)].concat();
        assert_eq!(replayed(&segment), Ok(commit(0)));
    }

    #[test]
    fn a_changed_byte_before_the_last_commit_is_damage() {
        for at in 0..frames(NOW, 0..2).len() {
            let mut segment = frames(NOW, 0..3);
            segment[at] ^= 0x10;
            assert!(replayed(&segment).is_err(), "changed at {at}");
        }
    }

    #[test]
    fn a_journal_ahead_of_the_tree_is_damage() {
        assert!(replayed(&frames(NOW + 2, 0..1)).is_err());
    }
}
