//! The one thread that writes: it checks guards, commits all waiting writes with one sync, and
//! reopens the folder after a write error.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::folder::Folder;
use super::journal::change_bytes;
use super::opened::Opened;
use super::records::Records;
use super::tree::Tree;
use super::{EngineError, Readable, Result, Write, Written};
use crate::engine::Stamp;

/// A group takes no further write once it is this large.
const GROUP_BYTES: usize = 512 << 10;
/// After this long without a write, the journal is folded though it is not full.
const IDLE: Duration = Duration::from_millis(200);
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
    is_closing: bool,
}

impl Writer {
    pub(super) fn new(
        folder: Arc<Folder>,
        readable: Arc<Readable>,
        messages: Receiver<Message>,
    ) -> Self {
        Self { folder, readable, messages, is_closing: false }
    }

    pub(super) fn run(mut self, mut opened: Opened) {
        while let Err(error) = self.serve(&mut opened) {
            tracing::error!(%error, "writes are refused until the data folder can be reopened");
            let Some(reopened) = self.reopen(opened, error) else { return };
            tracing::info!(path = %self.folder.path().display(), "reopened; writes go on");
            opened = reopened;
        }
    }

    fn serve(&mut self, opened: &mut Opened) -> Result<()> {
        while !self.is_closing {
            let group = self.next_group((!opened.is_settled()).then_some(IDLE));
            if !group.is_empty() {
                commit(opened, group)?;
            } else if !self.is_closing {
                opened.settle()?;
            }
        }
        Ok(())
    }

    /// Refuses writes until the folder works again. Gives nothing if the engine closes first.
    fn reopen(&mut self, failed: Opened, mut error: EngineError) -> Option<Opened> {
        // What was acknowledged stays readable for as long as sled will serve it.
        let mut failed = Some(failed);
        let mut pause = FIRST_RETRY;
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
            for job in self.next_group(Some(left)) {
                let _ = job.reply.send(Err(error.clone()));
            }
        }
    }

    /// The writes that are waiting, or else the first to come within `patience`.
    fn next_group(&mut self, patience: Option<Duration>) -> Vec<Job> {
        let mut next = match self.messages.recv_timeout(patience.unwrap_or(Duration::MAX)) {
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
