//! Records in sled, stored and synced so as to stay clear of its traps.
//!
//! Under a record's own key lies its head: stamp, length and the value's first chunk. Further
//! chunks lie under keys that begin with a zero byte.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut};
use parking_lot::{Mutex, RwLock};
use prost::Message;
use sled::IVec;

use super::journal::{Change, Generation};
use super::space::Usage;
use super::{EngineError, OrCannot, Record, Result, damaged, folder};
use crate::engine::Stamp;

/// A leaf holds up to 17 values, and sled puts one above 128 KiB in a file that it never syncs.
const CHUNK_BYTES: usize = 4096;
const HEAD_BYTES: usize = 8 + 4;
const CHUNK_PREFIX: &[u8] = b"\0c";
/// The last generation of the journal that the tree holds.
const FOLDED: &[u8] = b"\0folded";
const USAGE: &[u8] = b"\0usage";
/// sled uses several times this, and a compaction has two trees open.
const CACHE_BYTES: u64 = 4 << 20;
/// A smaller value costs less to write twice than to reserve a place for.
const RESERVE_FROM_BYTES: usize = 128;
/// Which new keys get a place reserved. A split leaves 9 keys in a leaf, and the others then fill it
/// to 15 of its 16. Fuller leaves mean fewer splits, each of which rewrites an index node.
const RESERVED: [bool; 5] = [true, false, true, false, true];
/// So many changes in key order lie on few enough leaves to stay cached.
const NEIGHBOURS: usize = 256;
/// sled's threads may hold on to its file for a moment after it is dropped.
const CLOSE_WAIT: Duration = Duration::from_secs(10);

pub(super) struct Tree {
    db: sled::Db,
    /// sled's own data file, opened again to sync it.
    file: File,
    path: PathBuf,
    /// Held to replace a value of several chunks, and shared to read one.
    chunks: RwLock<()>,
    /// Stored with each seal.
    pub(super) usage: Mutex<Usage>,
}

pub(super) struct Head {
    key: IVec,
    stored: IVec,
}

pub(super) fn is_record_key(key: &[u8]) -> bool {
    key.first().is_some_and(|kind| *kind != 0)
}

impl Tree {
    pub(super) fn open(path: &Path) -> Result<Self> {
        let file = prepare(path).or_cannot("open", path)?;
        let config = sled::Config::new().path(path).cache_capacity(CACHE_BYTES);
        let config = config.flush_every_ms(None);
        let db = match guarded(path, || config.open()) {
            // A snapshot only spares reading the log. If the log is damaged too, it fails again.
            Err(EngineError::Damaged(_)) if remove_snapshots(path).or_cannot("tidy", path)? => {
                tracing::warn!(path = %path.display(), "sled's snapshot is damaged; reading its log");
                wait_until_closed(&file).or_cannot("open", path)?;
                guarded(path, || config.open())
            }
            opened => opened,
        }?;
        let usage = match guarded(path, || db.get(USAGE))? {
            Some(stored) => Usage::decode(&stored[..]).unwrap_or_default(),
            None => Usage {
                live_bytes: guarded(path, || db.first())?.is_none().then_some(0),
                ..Usage::default()
            },
        };
        let tree =
            Self { db, file, path: path.to_owned(), chunks: RwLock::new(()), usage: usage.into() };
        folder::sync(&path.join("conf")).or_cannot("sync", path)?;
        tree.sync()?;
        folder::sync(path).or_cannot("sync", path)?;
        Ok(tree)
    }

    /// Returns once sled's threads have let go of its files.
    pub(super) fn close(self) -> Result<()> {
        let Self { db, file, path, .. } = self;
        drop(db);
        wait_until_closed(&file).or_cannot("close", &path)
    }

    pub(super) fn file_bytes(&self) -> Result<u64> {
        Ok(self.file.metadata().or_cannot("measure", &self.path)?.len())
    }

    /// The time since it was made. sled never writes `conf` again.
    pub(super) fn age(&self) -> Duration {
        let made = fs::metadata(self.path.join("conf")).and_then(|conf| conf.modified());
        made.ok().and_then(|made| made.elapsed().ok()).unwrap_or(Duration::MAX)
    }

    /// What the record under this key counts as in [`Usage`].
    pub(super) fn bytes_of(&self, key: &[u8]) -> Result<u64> {
        Ok(self.head(key)?.map_or(0, |head| Usage::of_record(key, head.length())))
    }

    /// After a write error, makes the next opening go by what really reached the disk.
    pub(super) fn distrust_cache(path: &Path) {
        if let Ok(file) = File::open(path.join("db")) {
            let _ = file.sync_data();
            folder::forget_cached(&file);
        }
    }

    pub(super) fn folded(&self) -> Result<Option<Generation>> {
        let Some(stored) = self.sled(|db| db.get(FOLDED))? else { return Ok(None) };
        match stored[..].try_into().map(Generation::from_be_bytes) {
            Ok(generation) if generation < Generation::MAX - 3 => Ok(Some(generation)),
            _ => Err(damaged(&self.path, "its place in the journal cannot be read")),
        }
    }

    pub(super) fn get(&self, key: &[u8]) -> Result<Option<Record>> {
        let Some(head) = self.head(key)? else { return Ok(None) };
        match self.read(&head)? {
            Some((_, false)) => {
                let how = format!("a part of the record \"{}\" is missing", key.escape_ascii());
                Err(damaged(&self.path, how))
            }
            read => Ok(read.map(|(record, _)| record)),
        }
    }

    pub(super) fn stamp(&self, key: &[u8]) -> Result<Option<Stamp>> {
        Ok(self.head(key)?.map(|head| head.stamp()))
    }

    pub(super) fn heads(&self, from: &[u8], until: &[u8]) -> impl Iterator<Item = Result<Head>> {
        let mut range = self.db.range(from..until);
        std::iter::from_fn(move || self.sled(|_| range.next().transpose()).transpose())
            .filter_map(|found| found.map(|(key, stored)| Head::new(key, stored)).transpose())
    }

    /// A record with whatever bytes it still has, or nothing if it has just been deleted.
    pub(super) fn salvage(&self, head: &Head) -> Result<Option<Record>> {
        // sled evicts only every so many lookups, and a range counts as one for each leaf. Looking
        // up each record keeps a long scan from filling memory with leaves.
        let Some(head) = self.head(head.key())? else { return Ok(None) };
        Ok(self.read(&head)?.map(|(record, _)| record))
    }

    /// Stores changes, given in key order, without syncing them. It need not be atomic: until
    /// [`Tree::seal`], the overlay hides these keys and the journal can redo them.
    pub(super) fn apply(&self, changes: &[Change]) -> Result<()> {
        self.store(changes, RESERVE_FROM_BYTES)
    }

    /// The same for a copy's records. Reserving for small ones too is slower, but halves their space.
    pub(super) fn fill(&self, records: &[Change]) -> Result<()> {
        self.store(records, 0)
    }

    fn store(&self, changes: &[Change], reserve_from_bytes: usize) -> Result<()> {
        // sled writes a leaf out again, values and all, each time it splits. Adding new keys first,
        // with empty values, lets it split while the leaves are small.
        let (mut planned, mut reserves) = (Vec::new(), RESERVED.into_iter().cycle());
        let (mut gained, mut lost) = (0, 0);
        for (key, record) in changes {
            let stored = self.stored(key)?;
            // It came and went within the journal.
            if stored.is_none() && record.is_none() {
                continue;
            }
            let before = stored.and_then(|stored| Head::new(IVec::default(), stored));
            let bytes = record.as_ref().map_or(0, |record| record.value.len());
            if before.is_none() && bytes >= reserve_from_bytes && reserves.next() == Some(true) {
                self.sled(|db| db.insert(key, IVec::default()))?;
            }
            let size = |length| Usage::of_record(key, length);
            gained += record.as_ref().map_or(0, |_| size(bytes));
            lost += before.as_ref().map_or(0, |head| size(head.length()));
            planned.push((bytes, key, record, before.map_or(0, |head| chunk_count(head.length()))));
        }
        self.usage.lock().note_change(gained, lost);
        // It also writes a leaf out again at its tenth change, so the large values come after that.
        planned.chunks_mut(NEIGHBOURS).for_each(|near| near.sort_by_key(|(bytes, ..)| *bytes));
        (planned.into_iter())
            .try_for_each(|(_, key, record, before)| self.replace(key, record.as_ref(), before))
    }

    /// Makes all that was applied durable, and notes how much of the journal that covers.
    pub(super) fn seal(&self, generation: Generation) -> Result<()> {
        let usage = self.usage.lock().encode_to_vec();
        self.sled(|db| db.insert(USAGE, usage))?;
        // sled recovers a prefix of its log, so it cannot keep this note without what came before.
        self.sled(|db| db.insert(FOLDED, &generation.to_be_bytes()))?;
        self.sync()
    }

    fn replace(&self, key: &[u8], record: Option<&Record>, chunks_before: usize) -> Result<()> {
        let chunks = record.map_or(0, |record| chunk_count(record.value.len()));
        if chunks.max(chunks_before) <= 1 {
            return self.set(key, record.map(encode_head));
        }
        let _replacing = self.chunks.write();
        // In this order the head counts every chunk that exists, wherever a crash falls, so that
        // doing it again leaves none behind.
        for index in chunks.max(1)..chunks_before {
            self.set(&chunk_key(key, index), None)?;
        }
        self.set(key, record.map(encode_head))?;
        let Some(record) = record else { return Ok(()) };
        for index in chunks_before.max(1)..chunks {
            self.set(&chunk_key(key, index), Some(IVec::default()))?;
        }
        let mut rest = record.value.chunks(CHUNK_BYTES).enumerate().skip(1);
        rest.try_for_each(|(index, chunk)| self.set(&chunk_key(key, index), Some(chunk.into())))
    }

    fn set(&self, key: &[u8], value: Option<IVec>) -> Result<()> {
        self.sled(|db| value.map_or_else(|| db.remove(key), |value| db.insert(key, value)))?;
        Ok(())
    }

    fn stored(&self, key: &[u8]) -> Result<Option<IVec>> {
        if is_record_key(key) { self.sled(|db| db.get(key)) } else { Ok(None) }
    }

    fn head(&self, key: &[u8]) -> Result<Option<Head>> {
        Ok(self.stored(key)?.and_then(|stored| Head::new(key.into(), stored)))
    }

    /// The record, and whether it is whole.
    fn read(&self, head: &Head) -> Result<Option<(Record, bool)>> {
        if head.length() <= CHUNK_BYTES {
            return Ok(Some(head.with_value(head.first_chunk().to_vec())));
        }
        let _reading = self.chunks.read();
        let Some(head) = self.head(head.key())? else { return Ok(None) };
        let mut value = head.first_chunk().to_vec();
        for index in 1..chunk_count(head.length()) {
            let Some(chunk) = self.sled(|db| db.get(chunk_key(head.key(), index)))? else { break };
            value.put_slice(&chunk);
        }
        Ok(Some(head.with_value(value)))
    }

    /// On Linux, sled's `flush` hands data to the disk without making it durable.
    fn sync(&self) -> Result<()> {
        self.sled(|db| db.flush())?;
        self.file.sync_data().or_cannot("sync", &self.path)?;
        sync_blobs(&self.path.join("blobs")).or_cannot("sync", &self.path)
    }

    fn sled<T>(&self, call: impl FnOnce(&sled::Db) -> sled::Result<T>) -> Result<T> {
        guarded(&self.path, || call(&self.db))
    }
}

impl Head {
    /// An empty value only reserves a place.
    fn new(key: IVec, stored: IVec) -> Option<Self> {
        (!stored.is_empty()).then_some(Self { key, stored })
    }

    pub(super) fn key(&self) -> &[u8] {
        &self.key
    }

    fn stamp(&self) -> Stamp {
        self.stored.as_ref().try_get_u64().unwrap_or(0)
    }

    fn length(&self) -> usize {
        self.stored.get(8..HEAD_BYTES).map_or(0, |mut length| length.get_u32() as usize)
    }

    fn first_chunk(&self) -> &[u8] {
        self.stored.get(HEAD_BYTES..).unwrap_or(&self.stored)
    }

    fn with_value(&self, value: Vec<u8>) -> (Record, bool) {
        let is_whole = value.len() == self.length();
        (Record { stamp: self.stamp(), value: value.into() }, is_whole)
    }
}

fn encode_head(record: &Record) -> IVec {
    let first_chunk = &record.value[..record.value.len().min(CHUNK_BYTES)];
    let length = record.value.len() as u32;
    [&record.stamp.to_be_bytes()[..], &length.to_be_bytes(), first_chunk].concat().into()
}

fn chunk_count(length: usize) -> usize {
    length.div_ceil(CHUNK_BYTES).max(1)
}

/// The key's length keeps one record's chunks apart from those of a record whose key extends it.
fn chunk_key(key: &[u8], index: usize) -> Vec<u8> {
    [CHUNK_PREFIX, &(key.len() as u16).to_be_bytes(), key, &(index as u32).to_be_bytes()].concat()
}

/// Calls into sled, which meets some kinds of damage with a panic.
fn guarded<T>(path: &Path, call: impl FnOnce() -> sled::Result<T>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(error))) if error.kind() != io::ErrorKind::UnexpectedEof => {
            Err(EngineError::Unavailable(format!("cannot use {}: {error}", path.display())))
        }
        Ok(Err(error)) => Err(damaged(path, format!("sled reports: {error}"))),
        Err(_) => Err(damaged(path, "sled cannot make sense of it")),
    }
}

/// Readies sled's folder for opening, and returns its data file.
fn prepare(path: &Path) -> io::Result<File> {
    folder::create(path)?;
    let mut options = OpenOptions::new();
    let file = options.write(true).create(true).truncate(false).open(path.join("db"))?;
    wait_until_closed(&file)?;
    for entry in fs::read_dir(path)? {
        let entry = entry?.path();
        // Left by a crash while opening, it would be taken for the newest snapshot.
        if entry.extension().is_some_and(|extension| extension == "generating") {
            fs::remove_file(entry)?;
        }
    }
    // Opening writes a snapshot that points into this file, unsynced parts included.
    file.sync_data()?;
    static WARNED: AtomicBool = AtomicBool::new(false);
    if let Err(error) = sync_every_write(&file)
        && !WARNED.swap(true, Ordering::Relaxed)
    {
        tracing::warn!(
            path = %path.display(),
            %error,
            "this file system refuses `chattr +S`, so a power cut may damage older data; keep backups"
        );
    }
    Ok(file)
}

fn wait_until_closed(file: &File) -> io::Result<()> {
    let deadline = Instant::now() + CLOSE_WAIT;
    while let Err(error) = file.try_lock() {
        if Instant::now() > deadline {
            return Err(io::Error::other(format!("sled has not let go of it: {error}")));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    file.unlock()
}

/// Gives whether there was one.
fn remove_snapshots(path: &Path) -> io::Result<bool> {
    let mut any = false;
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        if entry.file_name().as_encoded_bytes().starts_with(b"snap.") {
            fs::remove_file(entry.path())?;
            any = true;
        }
    }
    Ok(any)
}

/// sled reuses a segment once it believes that the pages moved out of it are durable. Where the
/// file system has `chattr +S`, that makes it so.
fn sync_every_write(_file: &File) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
        ioctl_setflags(_file, ioctl_getflags(_file)? | IFlags::SYNC)?;
    }
    Ok(())
}

/// Chunks keep leaves out of blobs, but an index node full of long keys can still become one.
fn sync_blobs(path: &Path) -> io::Result<()> {
    let blobs = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
    for blob in &blobs {
        folder::unless_missing(folder::sync(&blob.path()))?;
    }
    if blobs.is_empty() { Ok(()) } else { folder::sync(path) }
}
