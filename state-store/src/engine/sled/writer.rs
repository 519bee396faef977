//! The one thread that writes: it checks guards, commits all waiting writes with one sync, and
//! reopens the folder after a write error.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::folder::Folder;
use super::journal::change_bytes;
use super::keeper::{Keeper, LOOK_EVERY};
use super::opened::Opened;
use super::records::Records;
use super::tree::Tree;
use super::{EngineError, Readable, Result, Write, Written};
use crate::engine::Stamp;

/// A group takes no further write once it is this large.
const GROUP_BYTES: usize = 512 << 10;
/// After this long without a write, the journal is folded though it is not full.
const IDLE: Duration = Duration::from_millis(200);
/// The most that a write may add beside its deletions, on a full disk.
const DELETION_BYTES: usize = 4 << 10;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(4);
/// Reopening stops reads, so it is not tried before the disk has this much room.
const ROOM_TO_REOPEN: usize = 8 << 20;

pub(super) enum Message {
    Write(Job),
    Close,
}

pub(super) struct Job {
    pub(super) write: Write,
    pub(super) reply: oneshot::Sender<Result<Written>>,
    pub(super) _place: OwnedSemaphorePermit,
}

pub(super) struct Writer {
    folder: Arc<Folder>,
    readable: Arc<Readable>,
    messages: Receiver<Message>,
    keeper: Keeper,
    is_closing: bool,
}

impl Writer {
    pub(super) fn new(
        folder: Arc<Folder>,
        readable: Arc<Readable>,
        messages: Receiver<Message>,
    ) -> Self {
        Self { keeper: Keeper::new(folder.clone()), folder, readable, messages, is_closing: false }
    }

    pub(super) fn run(mut self, mut opened: Opened) {
        while let Err(error) = self.serve(&mut opened) {
            tracing::error!(%error, "writes are refused until the data folder can be reopened");
            self.keeper.stop_job();
            let Some(reopened) = self.reopen(opened, error) else { return };
            tracing::info!(path = %self.folder.path().display(), "reopened; writes go on");
            opened = reopened;
        }
        self.keeper.stop_job();
        drop(opened);
        let _ = self.folder.tidy();
    }

    fn serve(&mut self, opened: &mut Opened) -> Result<()> {
        self.keeper.look(opened, true)?;
        while !self.is_closing {
            let mut group = self.next_group(if opened.is_settled() { LOOK_EVERY } else { IDLE });
            let is_idle = group.is_empty() && !self.is_closing;
            let may_fold = is_idle || !opened.has_room_for(bytes_of(&group));
            let admitted =
                self.keeper.look(opened, may_fold).and_then(|()| self.admit(opened, &mut group));
            if let Err(error) = admitted {
                refuse(group, &error);
                return Err(error);
            }
            if !group.is_empty() {
                commit(opened, group)?;
            } else if is_idle && !self.keeper.is_full {
                opened.settle()?;
            }
        }
        Ok(())
    }

    /// On a full disk, refuses all but deletions, and those too if they would need a fold that has
    /// no room. A write error would cost reads as well.
    fn admit(&mut self, opened: &Opened, group: &mut Vec<Job>) -> Result<()> {
        if self.keeper.is_full {
            refuse(group.extract_if(.., |job| !is_deletion(&job.write)), &self.keeper.refusal());
            if !group.is_empty() && !self.keeper.make_room(opened, bytes_of(group))? {
                refuse(group.drain(..), &self.keeper.refusal());
            }
        }
        Ok(())
    }

    /// Refuses writes until the folder works again. Gives nothing if the engine closes first.
    fn reopen(&mut self, failed: Opened, mut error: EngineError) -> Option<Opened> {
        // What was acknowledged stays readable for as long as sled will serve it.
        let mut failed = Some(failed);
        let mut pause = FIRST_RETRY;
        self.folder.reserve(0);
        loop {
            self.refuse_writes(pause, &error);
            if self.is_closing {
                return None;
            }
            pause = SLOWEST_RETRY.min(pause * 2);
            if self.folder.probe(ROOM_TO_REOPEN).is_err() {
                continue;
            }
            *self.readable.write() = Err(error);
            drop(failed.take());
            Tree::distrust_cache(&self.folder.tree());
            match Opened::recover(&self.folder) {
                Ok(opened) => {
                    *self.readable.write() = Ok(opened.records());
                    return Some(opened);
                }
                Err(next) => error = next,
            }
            tracing::error!(%error, "cannot reopen the data folder yet");
        }
    }

    fn refuse_writes(&mut self, period: Duration, error: &EngineError) {
        let end = Instant::now() + period;
        while let Some(left) = end.checked_duration_since(Instant::now())
            && !self.is_closing
        {
            refuse(self.next_group(left), error);
        }
    }

    /// The writes that are waiting, or else the first to come within `patience`.
    fn next_group(&mut self, patience: Duration) -> Vec<Job> {
        let mut next = match self.messages.recv_timeout(patience) {
            Ok(message) => Some(message),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Message::Close),
        };
        let (mut group, mut bytes) = (Vec::new(), 0);
        while let Some(Message::Write(job)) = next {
            bytes += job.write.changes.iter().map(change_bytes).sum::<usize>();
            group.push(job);
            next = if bytes < GROUP_BYTES { self.messages.try_recv().ok() } else { None };
        }
        self.is_closing = next.is_some();
        group
    }
}

fn refuse(jobs: impl IntoIterator<Item = Job>, error: &EngineError) {
    jobs.into_iter().for_each(|job| drop(job.reply.send(Err(error.clone()))));
}

fn bytes_of(group: &[Job]) -> usize {
    group.iter().flat_map(|job| &job.write.changes).map(change_bytes).sum()
}

/// Whether it removes more records than it writes, and writes little.
fn is_deletion(write: &Write) -> bool {
    let puts = || write.changes.iter().filter(|(_, record)| record.is_some());
    2 * puts().count() < write.changes.len()
        && puts().map(change_bytes).sum::<usize>() <= DELETION_BYTES
}

/// A conflict, too, is reported only after the sync, since what won may be in the same group.
fn commit(opened: &mut Opened, group: Vec<Job>) -> Result<()> {
    let verdicts = judge(&opened.records(), &group);
    let mut changes = Vec::new();
    let mut replies = Vec::with_capacity(group.len());
    for (job, verdict) in group.into_iter().zip(verdicts) {
        if matches!(verdict, Ok(Written::Synced)) {
            changes.extend(job.write.changes);
        }
        replies.push((job.reply, verdict));
    }
    let committed = if changes.is_empty() { Ok(()) } else { opened.commit(changes) };
    for (reply, verdict) in replies {
        let _ = reply.send(committed.clone().and(verdict));
    }
    committed
}

/// Checks each write's guards as if the writes before it had landed.
fn judge(records: &Records, group: &[Job]) -> Vec<Result<Written>> {
    let mut pending: HashMap<&[u8], Option<Stamp>> = HashMap::new();
    let verdicts = group.iter().map(|Job { write, .. }| {
        for (key, expected) in &write.guards {
            let found = pending.get(&key[..]).map_or_else(|| records.stamp(key), |s| Ok(*s))?;
            if found != *expected {
                return Ok(Written::Conflict);
            }
        }
        for (key, record) in &write.changes {
            pending.insert(key, record.as_ref().map(|record| record.stamp));
        }
        Ok(Written::Synced)
    });
    verdicts.collect()
}
