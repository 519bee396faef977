//! Finds a session's topic, and passes news between topics, approval watchers and other runners.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use fermata_common::limits;
use fermata_proto::{self as pb, hint};
use parking_lot::Mutex;
use prost::Message;
use tokio::{
    sync::{broadcast, mpsc},
    time::Instant,
};

use super::{
    Topic,
    approvals::News,
    live_turn::{LiveTurn, Mark},
};

const BACKLOG: usize = 4096;
/// With its envelope, a relayed delta must fit what stores can tell each other.
const RELAYED_BYTES: usize = 2048;
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// How long another runner's interest in deltas lasts unless it is renewed.
const INTEREST_LASTS: Duration = Duration::from_secs(8);
/// Larger approvals are not queued for watchers, who read them from the store.
const QUEUED_APPROVAL_BYTES: usize = 8 * 1024;

pub struct Hub {
    topics: Mutex<BTreeMap<String, Weak<Topic>>>,
    /// By session, the other runners that want its deltas, and until when.
    interests: Mutex<BTreeMap<String, BTreeMap<String, Instant>>>,
    renewed: Mutex<Instant>,
    hints: mpsc::Sender<pb::Hint>,
    approval_changes: mpsc::Sender<(pb::SessionKey, Vec<u64>)>,
    pub(super) news: broadcast::Sender<News>,
    /// Wakes the webhook.
    pub approval_requested: tokio::sync::Notify,
}

/// What the hub needs the runner's background tasks to do.
pub struct Errands {
    /// To go to other runners.
    pub hints: mpsc::Receiver<pb::Hint>,
    /// Events about approvals, to be read from the store.
    pub approval_changes: mpsc::Receiver<(pb::SessionKey, Vec<u64>)>,
}

pub(super) fn name_of(session: &pb::SessionKey) -> String {
    [&session.tenant, "\0", &session.session_id].concat()
}

impl Hub {
    pub fn new() -> (Arc<Self>, Errands) {
        let (hints, outgoing) = mpsc::channel(4 * BACKLOG);
        let (approval_changes, changes) = mpsc::channel(BACKLOG);
        let (news, _) = broadcast::channel(BACKLOG);
        let hub = Self {
            topics: Mutex::default(),
            interests: Mutex::default(),
            renewed: Mutex::new(Instant::now()),
            hints,
            approval_changes,
            news,
            approval_requested: Default::default(),
        };
        (Arc::new(hub), Errands { hints: outgoing, approval_changes: changes })
    }

    pub fn topic(self: &Arc<Self>, session: &pb::SessionKey) -> Arc<Topic> {
        let mut topics = self.topics.lock();
        let entry = topics.entry(name_of(session)).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let topic = Arc::new(Topic::new(self.clone(), session.clone()));
            *entry = Arc::downgrade(&topic);
            topic
        })
    }

    fn existing(&self, session: &pb::SessionKey) -> Option<Arc<Topic>> {
        self.topics.lock().get(&name_of(session))?.upgrade()
    }

    fn all(&self) -> Vec<Arc<Topic>> {
        self.topics.lock().values().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn forget(&self, name: &str) {
        let mut topics = self.topics.lock();
        if topics.get(name).is_some_and(|topic| topic.strong_count() == 0) {
            topics.remove(name);
        }
    }

    /// Takes word of a commit whose events are not at hand.
    pub fn changed(&self, session: &pb::SessionKey, changed: pb::SessionChanged) {
        if let Some(topic) = self.existing(session) {
            topic.doubt(changed.settled);
        }
        let wanted = !changed.approval_seqs.is_empty() && self.news.receiver_count() > 0;
        if wanted
            && self.approval_changes.try_send((session.clone(), changed.approval_seqs)).is_err()
        {
            _ = self.news.send(News::Gap);
        }
    }

    pub fn resync(&self) {
        for topic in self.all() {
            topic.doubt(true);
            topic.state.lock().has_gap = true;
        }
        _ = self.news.send(News::Gap);
    }

    pub fn approval_changed(&self, approval: &pb::Approval) {
        if approval.state() == pb::ApprovalState::Pending && approval.decisions.is_empty() {
            self.approval_requested.notify_one();
        }
        if self.news.receiver_count() > 0 {
            _ = self.news.send(match approval.encoded_len() <= QUEUED_APPROVAL_BYTES {
                true => News::Changed(Arc::new(approval.clone())),
                false => News::Large { tenant: approval.tenant.clone(), id: approval.id.clone() },
            });
        }
    }

    /// Asks whichever runner holds the session, now or later, for its deltas.
    pub(super) fn ask_for_deltas(&self, session: &pb::SessionKey, from_start: bool) {
        self.send(session, "", hint::Kind::Watching(from_start));
    }

    /// Renews this runner's interests, and drops those that others did not renew.
    pub fn renew_interests(&self) {
        let now = Instant::now();
        {
            let mut renewed = self.renewed.lock();
            if now < *renewed + RENEW_EVERY {
                return;
            }
            *renewed = now;
        }
        for topic in self.all() {
            let mut state = topic.state.lock();
            if state.followers > 0 {
                self.ask_for_deltas(&topic.session, std::mem::take(&mut state.has_gap));
            }
        }
        self.interests.lock().retain(|_, runners| {
            runners.retain(|_, until| *until > now);
            !runners.is_empty()
        });
    }

    pub fn watched_elsewhere(&self, session: &pb::SessionKey, runner_id: String, from_start: bool) {
        let is_new = {
            let mut interests = self.interests.lock();
            if interests.len() >= 16 * limits::STREAMS {
                return;
            }
            interests
                .entry(name_of(session))
                .or_default()
                .insert(runner_id.clone(), Instant::now() + INTEREST_LASTS)
                .is_none()
        };
        if let Some(topic) = self.existing(session).filter(|_| is_new || from_start)
            && let Some(turn) = topic.state.lock().turns.back()
        {
            self.relay(session, &runner_id, turn, Mark::default());
        }
    }

    pub(super) fn watchers_elsewhere(&self, session: &pb::SessionKey) -> Vec<String> {
        let interests = self.interests.lock();
        let runners = (!interests.is_empty()).then(|| interests.get(&name_of(session))).flatten();
        runners.map(|runners| runners.keys().cloned().collect()).unwrap_or_default()
    }

    pub(super) fn relay(
        &self,
        session: &pb::SessionKey,
        runner_id: &str,
        turn: &LiveTurn,
        mut mark: Mark,
    ) {
        while let Some(delta) = turn.delta_after(&mut mark, RELAYED_BYTES) {
            self.send(
                session,
                runner_id,
                hint::Kind::Delta(pb::RelayedDelta {
                    delta: Some(delta),
                    after_seq: turn.after_seq,
                }),
            );
        }
    }

    pub fn relayed(&self, session: &pb::SessionKey, delta: pb::RelayedDelta) {
        if let Some(topic) = self.existing(session) {
            topic.add_relayed(&delta);
        }
    }

    fn send(&self, session: &pb::SessionKey, to: &str, kind: hint::Kind) {
        _ = self.hints.try_send(pb::Hint {
            from: String::new(),
            to: to.to_owned(),
            session: Some(session.clone()),
            kind: Some(kind),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Channel;

    #[tokio::test(start_paused = true)]
    async fn deltas_are_relayed_only_while_someone_watches_from_elsewhere() {
        let (hub, mut errands) = Hub::new();
        let session = pb::SessionKey { tenant: "t".into(), session_id: "s".into() };
        let topic = hub.topic(&session);
        topic.state.lock().turns.push_back(LiveTurn::new("run", 1, 1, 1));
        let mut relayed_after = |piece| {
            topic.add_delta(Channel::Text, piece);
            let hints = std::iter::from_fn(|| errands.hints.try_recv().ok());
            hints.map(|hint| hint.to).collect::<Vec<_>>()
        };

        assert!(relayed_after("before").is_empty());
        hub.watched_elsewhere(&session, "other".into(), false);
        assert_eq!(relayed_after("during"), ["other", "other"], "the text so far, and the new");
        tokio::time::advance(INTEREST_LASTS).await;
        hub.renew_interests();
        assert!(relayed_after("after").is_empty());
    }
}
