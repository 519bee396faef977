//! The default engine: records in sled, behind a redo journal.
//!
//! A commit is one write and one sync of the `journal`, made by the `writer` thread for all who are
//! waiting. The `overlay` then serves those changes until a fold has settled them in the `tree`.
//! The `keeper` gives space back, by having the tree copied.

mod compact;
mod folder;
mod journal;
mod keeper;
mod opened;
mod overlay;
mod records;
mod space;
mod tree;
mod writer;

use std::fmt::Display;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use async_trait::async_trait;
use parking_lot::RwLock;
use tokio::runtime::{self, Runtime};
use tokio::sync::{Semaphore, oneshot};

pub use self::compact::Compacted;
use self::folder::Folder;
use self::opened::Opened;
use self::records::Records;
use self::writer::{Job, Message, Writer};
use super::{Engine, EngineError, Key, Record, Scan, Write, Written};

type Result<T> = std::result::Result<T, EngineError>;

/// Writers past this many wait their turn outside the queue.
const QUEUED_WRITES: usize = 4096;
/// Few, since each thread that has used sled keeps megabytes of the pages that it freed.
const SCAN_THREADS: usize = 2;
/// A scan of no more records reads a leaf or two, which is cheaper than a hand-off to those threads.
const SHORT_SCAN: usize = 16;

/// What reads go to, or why there is nothing to read from at the moment.
type Readable = RwLock<Result<Arc<Records>>>;

pub struct SledEngine {
    readable: Arc<Readable>,
    queue: mpsc::Sender<Message>,
    places: Arc<Semaphore>,
    /// Only its pool of blocking threads is used. `None` once dropped.
    scanners: Option<Runtime>,
    writer: Option<JoinHandle<()>>,
    folder: Arc<Folder>,
}

impl SledEngine {
    /// Creates the data folder if need be, and holds it until the engine is dropped. It blocks
    /// while it recovers from the last stop.
    pub fn open(path: &Path) -> Result<Self> {
        let folder = Arc::new(Folder::create_or_hold(path)?);
        let opened = Opened::recover(&folder)?;
        let readable = Arc::new(RwLock::new(Ok(opened.records())));
        let (queue, messages) = mpsc::channel();
        let writer = Writer::new(folder.clone(), readable.clone(), messages);
        let writer = std::thread::Builder::new()
            .name("sled-writer".into())
            .spawn(move || writer.run(opened))
            .or_cannot("start a writer for", path)?;
        let scanners = runtime::Builder::new_current_thread()
            .max_blocking_threads(SCAN_THREADS)
            .thread_name("sled-scan")
            .build()
            .or_cannot("start readers for", path)?;
        let places = Arc::new(Semaphore::new(QUEUED_WRITES));
        Ok(Self { readable, queue, places, scanners: Some(scanners), writer: Some(writer), folder })
    }

    /// Gives back the space of deleted records by copying the rest, as a running engine does by itself.
    /// No store may hold the folder.
    /// A crash at any point leaves the old copy or the new one.
    pub fn compact(path: &Path) -> Result<Compacted> {
        let folder = Folder::hold(path)?;
        let before = folder.bytes()?;
        folder.reserve(0);
        let mut opened = Opened::recover(&folder)?;
        let erases = opened.erase_journal()?;
        let copied = compact::compact(&folder, &opened.records(), erases, &AtomicBool::new(false));
        drop(opened);
        copied.and(folder.tidy())?;
        Ok(Compacted { before, after: folder.bytes()? })
    }

    fn records(&self) -> Result<Arc<Records>> {
        self.readable.read().clone()
    }

    fn stopped(&self) -> EngineError {
        EngineError::Unavailable(format!("the engine on {} stopped", self.folder.path().display()))
    }
}

#[async_trait]
impl Engine for SledEngine {
    fn name(&self) -> &'static str {
        "sled"
    }

    // One lookup is nearly always cached, and cheaper than a hand-off to another thread.
    async fn get(&self, key: &[u8]) -> Result<Option<Record>> {
        self.records()?.read(|records| records.get(key))
    }

    async fn scan(&self, scan: Scan) -> Result<Vec<(Key, Record)>> {
        let (records, scanners) =
            (self.records()?, self.scanners.as_ref().ok_or_else(|| self.stopped())?);
        if scan.max_records <= SHORT_SCAN {
            return records.read(|records| records.scan(scan));
        }
        let scanned = scanners.spawn_blocking(move || records.read(|records| records.scan(scan)));
        scanned.await.map_err(|_| self.stopped())?
    }

    async fn write(&self, write: Write) -> Result<Written> {
        if let Some((key, _)) = write.changes.iter().find(|(key, _)| !tree::is_record_key(key)) {
            let key = key.escape_ascii();
            return Err(EngineError::Unavailable(format!("the key \"{key}\" is reserved")));
        }
        let place = self.places.clone().acquire_owned().await.map_err(|_| self.stopped())?;
        let (reply, written) = oneshot::channel();
        let job = Job { write, reply, _place: place };
        self.queue.send(Message::Write(job)).map_err(|_| self.stopped())?;
        written.await.map_err(|_| self.stopped())?
    }

    async fn stored_bytes(&self) -> Result<u64> {
        self.folder.bytes()
    }

    fn erase_deleted(&self) {
        if let Ok(records) = self.records() {
            records.to_erase.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl Drop for SledEngine {
    fn drop(&mut self) {
        *self.readable.write() = Err(self.stopped());
        if let Some(scanners) = self.scanners.take() {
            scanners.shutdown_background();
        }
        let _ = self.queue.send(Message::Close);
        if let Some(writer) = self.writer.take() {
            let _ = writer.join();
        }
    }
}

/// Names the action and the path in a disk error.
trait OrCannot<T> {
    fn or_cannot(self, action: &str, path: &Path) -> Result<T>;
}

impl<T> OrCannot<T> for std::io::Result<T> {
    fn or_cannot(self, action: &str, path: &Path) -> Result<T> {
        self.map_err(|error| {
            EngineError::Unavailable(format!("cannot {action} {}: {error}", path.display()))
        })
    }
}

fn damaged(path: &Path, how: impl Display) -> EngineError {
    EngineError::Damaged(format!("{} is damaged: {how}; restore a backup", path.display()))
}
