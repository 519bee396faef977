//! Sends deltas to the other runners that have a watcher for them.

use std::{collections::BTreeMap, time::Duration};

use fermata_common::limits;
use fermata_proto::{self as pb, hint};
use fermata_session::SessionKey;
use parking_lot::Mutex;
use tokio::{sync::mpsc, time::Instant};

use super::live_turn::{LiveTurn, Mark};

const BACKLOG: usize = 16_384;
/// With its envelope, a relayed delta must fit what stores can tell each other.
const RELAYED_BYTES: usize = 2048;
/// How long another runner's interest in deltas lasts unless it is renewed.
pub(super) const INTEREST_LASTS: Duration = Duration::from_secs(8);

pub struct Relay {
    /// By session, the other runners that want its deltas, and until when.
    interests: Mutex<BTreeMap<SessionKey, BTreeMap<String, Instant>>>,
    hints: mpsc::Sender<pb::Hint>,
}

impl Relay {
    /// Also gives the hints that are to go to other runners.
    pub fn new() -> (Self, mpsc::Receiver<pb::Hint>) {
        let (hints, outgoing) = mpsc::channel(BACKLOG);
        (Self { interests: Mutex::default(), hints }, outgoing)
    }

    /// For other hints to the other runners.
    pub fn hints(&self) -> mpsc::Sender<pb::Hint> {
        self.hints.clone()
    }

    /// Asks whichever runner holds the session, now or later, for its deltas.
    pub(super) fn ask_for_deltas(&self, session: &SessionKey, from_start: bool) {
        self.send(session, "", hint::Kind::Watching(from_start));
    }

    /// Gives whether the interest is new, or `None` if there is no room for it.
    pub(super) fn add_interest(&self, session: &SessionKey, runner_id: &str) -> Option<bool> {
        let mut interests = self.interests.lock();
        (interests.len() < 16 * limits::STREAMS).then(|| {
            let runners = interests.entry(session.clone()).or_default();
            runners.insert(runner_id.to_owned(), Instant::now() + INTEREST_LASTS).is_none()
        })
    }

    pub(super) fn drop_old_interests(&self) {
        let now = Instant::now();
        self.interests.lock().retain(|_, runners| {
            runners.retain(|_, until| *until > now);
            !runners.is_empty()
        });
    }

    pub(super) fn interested_in(&self, session: &SessionKey) -> Vec<String> {
        let interests = self.interests.lock();
        interests.get(session).into_iter().flat_map(BTreeMap::keys).cloned().collect()
    }

    /// Sends what follows `mark`.
    pub(super) fn send_turn(
        &self,
        session: &SessionKey,
        to: &str,
        turn: &LiveTurn,
        mut mark: Mark,
    ) {
        while let Some(delta) = turn.delta_after(&mut mark, RELAYED_BYTES) {
            let relayed = pb::RelayedDelta { delta: Some(delta), after_seq: turn.after_seq };
            self.send(session, to, hint::Kind::Delta(relayed));
        }
    }

    fn send(&self, session: &SessionKey, to: &str, kind: hint::Kind) {
        let (to, session, kind) = (to.to_owned(), Some(session.into()), Some(kind));
        _ = self.hints.try_send(pb::Hint { from: String::new(), to, session, kind });
    }
}
