//! One reader's way through a session: every event once and in order, with deltas between them.

use std::{collections::VecDeque, sync::Arc};

use fermata_common::{Reason, Result, checkpoint};
use fermata_proto::{self as pb, event::Kind};

use super::{LOOK_EVERY, Topic, live_turn::Mark};
use crate::{Runner, retry};

const DELTA_BYTES: usize = 64 * 1024;

/// An event or a delta.
pub type Item = pb::watch_session_response::Response;

pub struct Follower {
    runner: Runner,
    topic: Arc<Topic>,
    /// The last event given out.
    cursor: u64,
    /// Events read from the store, and not yet given out.
    page: VecDeque<pb::Event>,
    /// `None` until the first read.
    incarnation: Option<String>,
    /// The furthest known end of the log, and whether the session was running there.
    end: (u64, bool),
    /// The topic's doubts that reads have answered.
    doubts: Option<u64>,
    /// Model calls that began before this event are over.
    turn_boundary: u64,
    mark: Mark,
}

impl Follower {
    /// From here on the session's deltas are kept for this follower. `start` says where it begins.
    pub fn new(runner: &Runner, session: &pb::SessionKey) -> Self {
        let topic = runner.hub.topic(session);
        topic.state.lock().followers += 1;
        runner.hub.ask_for_deltas(session, true);
        Self {
            runner: runner.clone(),
            topic,
            cursor: 0,
            page: VecDeque::new(),
            incarnation: None,
            end: (0, true),
            doubts: None,
            turn_boundary: 0,
            mark: Mark::default(),
        }
    }

    pub fn session(&self) -> &pb::SessionKey {
        &self.topic.session
    }

    /// Begins with an input that was accepted after this follower was made.
    pub fn start_at_input(&mut self, after_seq: u64) {
        self.cursor = after_seq;
    }

    /// Begins in the stored log, which must exist. Gives its end.
    pub async fn start_in_log(&mut self, after_seq: u64) -> Result<u64> {
        self.cursor = after_seq;
        let checkpoint = self.read(false).await?;
        self.turn_boundary = last_turn_boundary(&checkpoint);
        Ok(checkpoint.seq)
    }

    /// As [`Self::start_in_log`], for a reader that will wait for new events. From beyond the log's
    /// end it would pass over the next ones unawares.
    pub async fn start_following(&mut self, after_seq: u64) -> Result<u64> {
        let end = self.start_in_log(after_seq).await?;
        if after_seq > end {
            return Err(Reason::SeqBeyondLog.because(format!(
                "the session's log ends at event {end}, before event {after_seq}: it may have been restored from a backup, or deleted and begun again; read it anew"
            )));
        }
        Ok(end)
    }

    /// Makes the next look go to the store, after an input that the topic may not have heard of yet.
    pub fn doubt(&mut self) {
        self.doubts = None;
    }

    /// The next item. With `until_settled` it gives `None`, instead of waiting, once the session is
    /// idle or waits for someone. Safe to cancel.
    pub async fn next(&mut self, until_settled: bool) -> Result<Option<Item>> {
        let topic = self.topic.clone();
        loop {
            let stirred = topic.stirred.notified();
            if let Some(item) = self.next_at_hand() {
                return Ok(Some(item));
            }
            if self.cursor < self.end.0 || self.doubts != Some(topic.state.lock().doubts) {
                self.read(true).await?;
            } else if until_settled && !self.end.1 {
                return Ok(None);
            } else if tokio::time::timeout(LOOK_EVERY, stirred).await.is_err() {
                self.doubt();
            }
        }
    }

    /// The next stored event, with no deltas. Only while the log is known to have one.
    pub async fn next_stored(&mut self) -> Result<Option<pb::Event>> {
        if self.page.is_empty() {
            self.read(false).await?;
        }
        Ok(self.page.pop_front().inspect(|event| self.cursor = event.seq))
    }

    fn next_at_hand(&mut self) -> Option<Item> {
        let state = self.topic.state.lock();
        let current = state
            .turns
            .iter()
            .find(|turn| (self.turn_boundary..=self.cursor).contains(&turn.after_seq));
        if let Some(delta) = current
            .filter(|_| self.incarnation.is_some())
            .and_then(|turn| turn.delta_after(&mut self.mark, DELTA_BYTES))
        {
            return Some(Item::Delta(delta));
        }
        let same_session = self.incarnation.as_ref() == Some(&state.incarnation);
        if same_session {
            self.end = later(self.end, state.committed);
        }
        let event = self.page.pop_front().or_else(|| {
            state.recent_event(self.cursor.saturating_add(1)).filter(|_| same_session).cloned()
        })?;
        self.cursor = event.seq;
        if let Some(Kind::ModelResponded(_) | Kind::RunStarted(_)) = event.kind {
            self.turn_boundary = self.turn_boundary.max(event.seq);
        }
        Some(Item::Event(event))
    }

    async fn read(&mut self, patiently: bool) -> Result<pb::Checkpoint> {
        let doubts = self.topic.state.lock().doubts;
        let request = pb::LoadCheckpointRequest {
            session: Some(self.topic.session.clone()),
            after_seq: self.cursor,
            max_events: 0,
        };
        let load = || self.runner.store.load_checkpoint(request.clone());
        let page =
            if patiently { retry::patiently(load).await } else { retry::briefly(load).await }?;

        let checkpoint = page.checkpoint.unwrap_or_default();
        if self.incarnation.is_none() {
            // Turns that began after the cursor are still shown, however far the run has got since.
            self.turn_boundary = last_turn_boundary(&checkpoint).min(self.cursor);
        }
        let incarnation = page.lease.unwrap_or_default().incarnation;
        if *self.incarnation.get_or_insert_with(|| incarnation.clone()) != incarnation {
            return Err(Reason::SessionNotFound
                .because("the session was deleted, or restored from a backup"));
        }
        self.page = page.events.into();
        self.end = (checkpoint.seq, checkpoint::state(&checkpoint) == pb::SessionState::Running);
        self.doubts = Some(doubts);
        Ok(checkpoint)
    }
}

fn last_turn_boundary(checkpoint: &pb::Checkpoint) -> u64 {
    checkpoint.run.as_ref().map_or(checkpoint.seq, |run| run.responded_seq.max(run.started_seq))
}

/// A pause can be committed with no new event, so at one `seq` it is the later state.
fn later(one: (u64, bool), other: (u64, bool)) -> (u64, bool) {
    std::cmp::max_by_key(one, other, |(seq, running)| (*seq, !*running))
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.topic.state.lock().followers -= 1;
    }
}
