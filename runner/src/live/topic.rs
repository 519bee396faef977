//! What this runner knows of one session that it drives or that someone here watches.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Weak},
};

use fermata_proto as pb;
use fermata_session::{Lease, SessionKey, State, event};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;

use super::{Relay, live_turn::LiveTurn};
use crate::agent::{model::Channel, model_loop::ModelCall};

/// What is kept for followers that lag a little, of events and of turns each.
const RECENT_BYTES: usize = 64 * 1024;
const RECENT_TURNS: usize = 16;

pub(super) type Registry = Mutex<BTreeMap<SessionKey, Weak<Topic>>>;

pub struct Topic {
    pub session: SessionKey,
    registry: Arc<Registry>,
    pub(super) relay: Arc<Relay>,
    pub(super) state: Mutex<Known>,
    /// There may be a new event or delta.
    pub(super) changed: Notify,
    /// A run may have ended or paused.
    pub(super) settled: Notify,
}

#[derive(Default)]
pub(super) struct Known {
    pub followers: usize,
    /// Rises whenever the store may hold something that `recent` does not.
    pub generation: u64,
    /// The end of the latest commit from here, and whether the session was running after it.
    pub committed: (u64, bool),
    /// Of the session that `committed` and `recent` are about.
    pub incarnation: String,
    /// Committed here, in order but perhaps with gaps.
    recent: VecDeque<pb::Event>,
    recent_bytes: usize,
    /// Oldest first, one for each step.
    pub turns: VecDeque<LiveTurn>,
    /// A relayed delta was lost, so the text must be asked for anew.
    pub has_gap: bool,
}

impl Known {
    pub fn recent_event(&self, seq: u64) -> Option<&pb::Event> {
        self.recent.get(self.recent.binary_search_by_key(&seq, |event| event.seq).ok()?)
    }

    fn begin(&mut self, turn: LiveTurn) {
        self.turns.retain(|earlier| {
            earlier.after_seq < turn.after_seq
                && (&earlier.run_id, earlier.step) != (&turn.run_id, turn.step)
        });
        let keep = if self.followers == 0 { 0 } else { RECENT_TURNS };
        while self.turns.len() > keep
            || self.turns.iter().map(LiveTurn::bytes).sum::<usize>() > RECENT_BYTES
        {
            self.turns.pop_front();
        }
        self.turns.push_back(turn);
    }
}

impl Topic {
    pub(super) fn new(session: &SessionKey, registry: &Arc<Registry>, relay: &Arc<Relay>) -> Self {
        let (session, registry, relay) = (session.clone(), registry.clone(), relay.clone());
        let (state, changed, settled) = Default::default();
        Self { session, registry, relay, state, changed, settled }
    }

    /// Publishes a commit of this runner's, once it is synced.
    pub fn committed(&self, lease: &Lease, after: &State, events: Vec<pb::Event>) {
        let settled = event::summarize(after, &events).settled;
        let mut state = self.state.lock();
        if state.incarnation != lease.incarnation || state.committed.0 > after.seq.0 {
            state.incarnation.clone_from(&lease.incarnation);
            state.recent.clear();
            state.recent_bytes = 0;
        }
        state.committed = (after.seq.0, after.summary() == pb::SessionState::Running);
        if state.followers > 0 {
            state.recent_bytes += events.iter().map(Message::encoded_len).sum::<usize>();
            state.recent.extend(events);
            while state.recent_bytes > RECENT_BYTES
                && let Some(oldest) = state.recent.pop_front()
            {
                state.recent_bytes -= oldest.encoded_len();
            }
            self.changed.notify_waiters();
        }
        if settled {
            self.settled.notify_waiters();
        }
    }

    /// Sends watchers back to the store.
    pub(super) fn invalidate(&self, settled: bool) {
        self.state.lock().generation += 1;
        self.changed.notify_waiters();
        if settled {
            self.settled.notify_waiters();
        }
    }

    pub fn begin_turn(&self, run_id: &str, call: &ModelCall) {
        self.state.lock().begin(LiveTurn::new(run_id, call.step, call.attempt, call.prompt_seq.0));
    }

    pub fn add_delta(&self, channel: Channel, piece: &str) {
        let watchers = self.relay.interested_in(&self.session);
        let mut state = self.state.lock();
        let Some(turn) = state.turns.back_mut() else { return };
        let before = turn.end();
        turn.add(channel, piece);
        for runner_id in watchers {
            self.relay.send_turn(&self.session, &runner_id, turn, before);
        }
        self.changed.notify_waiters();
    }

    pub(super) fn add_relayed(&self, relayed: &pb::RelayedDelta) {
        let Some(delta) = &relayed.delta else { return };
        let mut state = self.state.lock();
        let position = (relayed.after_seq, delta.attempt);
        if state.turns.back().is_none_or(|latest| (latest.after_seq, latest.attempt) < position) {
            state.begin(LiveTurn::new(&delta.run_id, delta.step, delta.attempt, relayed.after_seq));
        }
        let turn = state.turns.iter_mut().rfind(|turn| (turn.after_seq, turn.attempt) == position);
        state.has_gap |= turn.is_some_and(|turn| !turn.merge(delta));
        self.changed.notify_waiters();
    }

    pub fn shown_text(&self) -> String {
        self.state.lock().turns.back().map(|turn| turn.text.clone()).unwrap_or_default()
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        let mut topics = self.registry.lock();
        if topics.get(&self.session).is_some_and(|topic| topic.strong_count() == 0) {
            topics.remove(&self.session);
        }
    }
}
