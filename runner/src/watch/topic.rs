//! What this runner knows of one session that it drives or that someone here watches.

use std::{collections::VecDeque, sync::Arc};

use fermata_common::checkpoint;
use fermata_proto as pb;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Notify;

use super::{Hub, hub::name_of, live_turn::LiveTurn};
use crate::{machine::ModelCall, model::Channel};

/// What is kept for followers that lag a little, of events and of turns each.
const RECENT_BYTES: usize = 64 * 1024;
const RECENT_TURNS: usize = 16;

pub struct Topic {
    hub: Arc<Hub>,
    pub session: pb::SessionKey,
    pub(super) state: Mutex<State>,
    /// There may be a new event or delta.
    pub(super) stirred: Notify,
    /// A run may have ended or paused.
    pub settled: Notify,
}

#[derive(Default)]
pub(super) struct State {
    pub followers: usize,
    /// Rises whenever the store may hold something that `recent` does not.
    pub doubts: u64,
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

impl State {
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
    pub(super) fn new(hub: Arc<Hub>, session: pb::SessionKey) -> Self {
        Self {
            hub,
            session,
            state: Mutex::default(),
            stirred: Notify::new(),
            settled: Notify::new(),
        }
    }

    /// Publishes a commit of this runner's, once it is synced.
    pub fn committed(
        &self,
        lease: &pb::Lease,
        checkpoint: &pb::Checkpoint,
        events: Vec<pb::Event>,
    ) {
        let settled = checkpoint::summarize(checkpoint, &events).settled;
        events
            .iter()
            .filter_map(checkpoint::approval_in)
            .for_each(|approval| self.hub.approval_changed(approval));
        let mut state = self.state.lock();
        if state.incarnation != lease.incarnation || state.committed.0 > checkpoint.seq {
            state.incarnation.clone_from(&lease.incarnation);
            state.recent.clear();
            state.recent_bytes = 0;
        }
        state.committed =
            (checkpoint.seq, checkpoint::state(checkpoint) == pb::SessionState::Running);
        if state.followers > 0 {
            state.recent_bytes += events.iter().map(Message::encoded_len).sum::<usize>();
            state.recent.extend(events);
            while state.recent_bytes > RECENT_BYTES
                && let Some(oldest) = state.recent.pop_front()
            {
                state.recent_bytes -= oldest.encoded_len();
            }
            self.stirred.notify_waiters();
        }
        if settled {
            self.settled.notify_waiters();
        }
    }

    /// Sends watchers back to the store.
    pub fn doubt(&self, settled: bool) {
        self.state.lock().doubts += 1;
        self.stirred.notify_waiters();
        if settled {
            self.settled.notify_waiters();
        }
    }

    pub fn begin_turn(&self, run_id: &str, call: &ModelCall) {
        self.state.lock().begin(LiveTurn::new(run_id, call.step, call.attempt, call.prompt_seq));
    }

    pub fn add_delta(&self, channel: Channel, piece: &str) {
        let watchers = self.hub.watchers_elsewhere(&self.session);
        let mut state = self.state.lock();
        let Some(turn) = state.turns.back_mut() else { return };
        let before = turn.end();
        turn.add(channel, piece);
        for runner_id in watchers {
            self.hub.relay(&self.session, &runner_id, turn, before);
        }
        self.stirred.notify_waiters();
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
        self.stirred.notify_waiters();
    }

    pub fn shown_text(&self) -> String {
        self.state.lock().turns.back().map(|turn| turn.text.clone()).unwrap_or_default()
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        self.hub.forget(&name_of(&self.session));
    }
}
