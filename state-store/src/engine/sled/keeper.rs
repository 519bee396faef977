//! Looks after the disk between commits: starts compactions, and keeps the reserve.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::folder::Folder;
use super::opened::Opened;
use super::records::Copying;
use super::{EngineError, OrCannot, Result, compact};

pub(super) const LOOK_EVERY: Duration = Duration::from_millis(500);
/// After a compaction has failed, or found no room.
const RETRY: Duration = Duration::from_secs(60);

pub(super) struct Keeper {
    folder: Arc<Folder>,
    /// Only deletions are taken.
    pub(super) is_full: bool,
    job: Option<JoinHandle<Result<()>>>,
    stop: Arc<AtomicBool>,
    next_look: Instant,
    next_job: Instant,
    next_warning: Instant,
}

impl Keeper {
    pub(super) fn new(folder: Arc<Folder>) -> Self {
        let now = Instant::now();
        let (next_look, next_job, next_warning) = (now, now, now);
        Self {
            folder,
            is_full: false,
            job: None,
            stop: Arc::default(),
            next_look,
            next_job,
            next_warning,
        }
    }

    pub(super) fn refusal(&self) -> EngineError {
        let path = self.folder.path().display();
        EngineError::Unavailable(format!(
            "cannot write to {path}: No space left on device; delete sessions, or make room on the disk"
        ))
    }

    /// On a full disk: whether the journal may take this much. If that needs a fold, the reserve goes.
    pub(super) fn make_room(&self, opened: &Opened, change_bytes: usize) -> Result<bool> {
        if opened.has_room_for(change_bytes) {
            return Ok(true);
        }
        self.folder.reserve(0);
        let disk = self.folder.disk()?;
        Ok(disk.free >= disk.fold_bytes())
    }

    /// Does what is due. With `now`, it looks at the disk whenever it last did.
    pub(super) fn look(&mut self, opened: &mut Opened, now: bool) -> Result<()> {
        if !now && Instant::now() < self.next_look {
            return Ok(());
        }
        self.next_look = Instant::now() + LOOK_EVERY;
        self.collect_job(opened)?;
        let (disk, file_bytes) = (self.folder.disk()?, opened.records().tree.read().file_bytes()?);
        // It takes some room to go on, or writes would stop and start at every fold.
        let least = if self.is_full { disk.fold_bytes() / 2 } else { 0 };
        let spare = disk.spare(file_bytes).filter(|spare| *spare >= least);
        match (std::mem::replace(&mut self.is_full, spare.is_none()), self.is_full) {
            (false, true) => tracing::error!(error = %self.refusal(), "the disk is full"),
            (true, false) => tracing::info!("the disk has room again; writes go on"),
            _ => {}
        }
        // Once sled has found the disk full, its reads fail until it is opened anew.
        if opened.records().read_failed.swap(false, Ordering::Relaxed) && self.is_full {
            return Err(self.refusal());
        }
        if self.job.is_some() || (self.is_full && opened.is_folding()) {
            return Ok(());
        }
        let reserve = disk.next_reserve(file_bytes);
        if reserve != disk.reserved {
            self.folder.reserve(reserve);
        }
        self.start_job(opened, file_bytes, spare.unwrap_or(disk.free + disk.reserved))
    }

    fn start_job(&mut self, opened: &mut Opened, file_bytes: u64, room: u64) -> Result<()> {
        let (folder, records, stop) = (self.folder.clone(), opened.records(), self.stop.clone());
        // A record that cannot be read is reported by whoever needs it.
        let Some(usage) =
            records.usage(self.is_full).ok().filter(|_| Instant::now() >= self.next_job)
        else {
            return Ok(());
        };
        if usage.live_bytes.is_none() {
            self.spawn(move || compact::count(&records, &stop));
            return Ok(());
        }
        if !usage.wants_copy(file_bytes, records.tree.read().age(), self.is_full) {
            return Ok(());
        }
        if usage.copy_bytes() > room {
            if Instant::now() >= self.next_warning {
                let (needed, path) = (usage.copy_bytes(), folder.path().display());
                tracing::warn!(%path, needed, room, "the disk has no room for a compaction");
                self.next_warning = Instant::now() + RETRY;
            }
            return Ok(());
        }
        let erases = if self.is_full {
            folder.reserve(0);
            0
        } else if usage.holds_deleted {
            opened.erase_journal()?
        } else {
            records.erased.load(Ordering::Relaxed)
        };
        self.spawn(move || {
            compact::compact(&folder, &records, erases, &stop)?;
            let after = records.tree.read().file_bytes()?;
            tracing::info!(before = file_bytes, after, "compacted the data folder");
            Ok(())
        });
        Ok(())
    }

    fn spawn(&mut self, job: impl FnOnce() -> Result<()> + Send + 'static) {
        let thread = std::thread::Builder::new().name("sled-compact".into()).spawn(job);
        let thread = thread.or_cannot("start a compaction of", self.folder.path());
        self.job = thread.inspect_err(|error| self.put_off(error)).ok();
    }

    fn collect_job(&mut self, opened: &Opened) -> Result<()> {
        let Some(job) = self.job.take_if(|job| job.is_finished()) else { return Ok(()) };
        let outcome =
            job.join().map_err(|_| EngineError::Unavailable("a compaction met a bug".into()))?;
        let Err(error) = outcome else { return Ok(()) };
        self.put_off(&error);
        if matches!(*opened.records().copying.lock(), Copying::Stuck(_)) {
            Err(error)
        } else {
            Ok(())
        }
    }

    fn put_off(&mut self, error: &EngineError) {
        tracing::warn!(%error, "could not compact the data folder; it is tried again later");
        self.next_job = Instant::now() + RETRY;
    }

    /// Gives up a compaction that is under way, so that the tree can be closed.
    pub(super) fn stop_job(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let _ = self.job.take().map(JoinHandle::join);
        self.stop.store(false, Ordering::Relaxed);
    }
}
