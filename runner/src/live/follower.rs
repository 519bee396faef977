//! One reader's way through a session: every event once and in order, with deltas between them.

use std::{sync::Arc, time::Duration};

use fermata_common::{Reason, Result};
use fermata_proto::{self as pb, SessionState, event::Kind};
use fermata_session::{Run, Seq, SessionKey, State};

use super::{Backlog, Topic, Topics, backlog::Page, live_turn::Mark};
use crate::store::{Reader, retry};

/// How often a watcher reads the store although no hint came.
const LOOK_EVERY: Duration = Duration::from_secs(5);
const DELTA_BYTES: usize = 64 * 1024;

/// An event or a delta.
pub type Item = pb::watch_session_response::Response;

pub struct Follower {
    store: Reader,
    backlog: Backlog,
    topic: Arc<Topic>,
    /// The last event given out.
    cursor: u64,
    /// Events read from the store, and not yet given out.
    page: Page<pb::Event>,
    /// `None` until the first read.
    incarnation: Option<String>,
    /// The furthest known end of the log, and whether the session was running there.
    end: (u64, bool),
    /// The topic's generation at the latest read. `None` forces another.
    generation: Option<u64>,
    /// Model calls that began before this event are over.
    turn_boundary: u64,
    mark: Mark,
}

impl Follower {
    /// From here on the session's deltas are kept for it. A `start_` method says where it begins.
    pub fn new(store: &Reader, topics: &Topics, backlog: &Backlog, session: &SessionKey) -> Self {
        let follower = Self::of_events(store, topics, backlog, session);
        follower.topic.relay.ask_for_deltas(session, true);
        follower
    }

    /// For a run with no model.
    pub fn of_events(
        store: &Reader,
        topics: &Topics,
        backlog: &Backlog,
        session: &SessionKey,
    ) -> Self {
        let topic = topics.get(session);
        topic.state.lock().followers += 1;
        Self {
            store: store.clone(),
            backlog: backlog.clone(),
            topic,
            cursor: 0,
            page: Page::default(),
            incarnation: None,
            end: (0, true),
            generation: None,
            turn_boundary: 0,
            mark: Mark::default(),
        }
    }

    pub fn session(&self) -> &SessionKey {
        &self.topic.session
    }

    /// Begins with an input that was accepted after this follower was made.
    pub fn start_at_input(&mut self, after_seq: u64) {
        self.cursor = after_seq;
    }

    /// Begins after the input with which this runner was just granted the session. Its driver's commits
    /// then come with no read of the store.
    pub fn start_at_grant(&mut self, lease: pb::Lease, seq: u64) {
        (self.cursor, self.end, self.incarnation) = (seq, (seq, true), Some(lease.incarnation));
        // A driver that has ended already took what it knew with it.
        let is_driven = Arc::strong_count(&self.topic) > 1;
        self.generation = is_driven.then(|| self.topic.state.lock().generation);
    }

    /// Begins in the stored log, which must exist. Gives its end.
    pub async fn start_in_log(&mut self, after_seq: u64) -> Result<u64> {
        self.cursor = after_seq;
        let state = self.read(false).await?;
        self.turn_boundary = last_turn_boundary(&state);
        Ok(state.seq.0)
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
    pub fn invalidate(&mut self) {
        self.generation = None;
    }

    /// The next item. With `until_settled` it gives `None`, instead of waiting, once the session is
    /// idle or waits for someone. Safe to cancel.
    pub async fn next(&mut self, until_settled: bool) -> Result<Option<Item>> {
        let topic = self.topic.clone();
        loop {
            let changed = topic.changed.notified();
            if let Some(item) = self.next_at_hand() {
                return Ok(Some(item));
            }
            if self.cursor < self.end.0 || self.generation != Some(topic.state.lock().generation) {
                self.read(true).await?;
            } else if until_settled && !self.end.1 {
                return Ok(None);
            } else if tokio::time::timeout(LOOK_EVERY, changed).await.is_err() {
                self.invalidate();
            }
        }
    }

    /// The next stored event, with no deltas. Only while the log is known to have one.
    pub async fn next_stored(&mut self) -> Result<Option<pb::Event>> {
        loop {
            if let Some(event) = self.page.pop() {
                self.cursor = event.seq;
                return Ok(Some(event));
            }
            if self.read(false).await?.seq.0 <= self.cursor {
                return Ok(None);
            }
        }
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
        let event = self.page.pop().or_else(|| {
            state.recent_event(self.cursor.saturating_add(1)).filter(|_| same_session).cloned()
        })?;
        self.cursor = event.seq;
        if let Some(Kind::ModelResponded(_) | Kind::RunStarted(_)) = event.kind {
            self.turn_boundary = self.turn_boundary.max(event.seq);
        }
        Some(Item::Event(event))
    }

    async fn read(&mut self, patiently: bool) -> Result<State> {
        let generation = self.topic.state.lock().generation;
        let (store, session, after) = (self.store.clone(), self.topic.session.clone(), self.cursor);
        let read = move || {
            let (store, session) = (store.clone(), session.clone());
            async move {
                let mut page = store.page(&session, Seq(after), 0).await?;
                Ok((std::mem::take(&mut page.events), page))
            }
        };
        let load = || self.backlog.fetch(read.clone());
        let (events, page) =
            if patiently { retry::patiently(load).await } else { retry::briefly(load).await }?;

        let state = page.state;
        if self.incarnation.is_none() {
            // Turns that began after the cursor are still shown, however far the run has got since.
            self.turn_boundary = last_turn_boundary(&state).min(self.cursor);
        }
        let incarnation = page.lease.incarnation;
        if *self.incarnation.get_or_insert_with(|| incarnation.clone()) != incarnation {
            return Err(Reason::SessionNotFound
                .because("the session was deleted, or restored from a backup"));
        }
        self.page = events;
        self.end = (state.seq.0, state.summary() == SessionState::Running);
        self.generation = Some(generation);
        Ok(state)
    }
}

/// Returns once the run has ended or its session is no longer running. Once the first look has
/// worked, it waits out any outage of the store.
pub async fn until_settled(
    store: &Reader,
    topics: &Topics,
    session: &SessionKey,
    run_id: &str,
) -> Result<pb::FindSessionResponse> {
    let is_running = |found: &pb::FindSessionResponse| {
        found.finished.is_none()
            && found.session.as_ref().is_some_and(|it| it.state() == SessionState::Running)
    };
    let (topic, mut first) = (topics.get(session), true);
    loop {
        let settled = topic.settled.notified();
        match store.session(session, run_id).await {
            Ok(found) if !is_running(&found) => return Ok(found),
            Err(error) if first || !error.is_transient() => return Err(error),
            _ => _ = tokio::time::timeout(LOOK_EVERY, settled).await,
        }
        first = false;
    }
}

fn last_turn_boundary(state: &State) -> u64 {
    state.run.as_ref().map_or(state.seq, Run::turn_boundary).0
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
