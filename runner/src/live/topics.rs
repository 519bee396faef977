//! Finds a session's topic, for as long as a driver or a watcher holds it.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use fermata_proto as pb;
use fermata_session::SessionKey;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    Relay,
    live_turn::Mark,
    topic::{Registry, Topic},
};

const RENEW_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Topics {
    registry: Arc<Registry>,
    relay: Arc<Relay>,
    renewed: Arc<Mutex<Instant>>,
}

impl Topics {
    pub fn new(relay: Relay) -> Self {
        let renewed = Arc::new(Mutex::new(Instant::now()));
        Self { registry: Arc::default(), relay: Arc::new(relay), renewed }
    }

    pub fn get(&self, session: &SessionKey) -> Arc<Topic> {
        let mut topics = self.registry.lock();
        let entry = topics.entry(session.clone()).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let topic = Arc::new(Topic::new(session, &self.registry, &self.relay));
            *entry = Arc::downgrade(&topic);
            topic
        })
    }

    fn existing(&self, session: &SessionKey) -> Option<Arc<Topic>> {
        self.registry.lock().get(session)?.upgrade()
    }

    fn all(&self) -> Vec<Arc<Topic>> {
        self.registry.lock().values().filter_map(Weak::upgrade).collect()
    }

    pub fn invalidate(&self, session: &SessionKey, settled: bool) {
        if let Some(topic) = self.existing(session) {
            topic.invalidate(settled);
        }
    }

    pub(super) fn invalidate_all(&self) {
        for topic in self.all() {
            topic.invalidate(true);
            topic.state.lock().has_gap = true;
        }
    }

    /// Renews this runner's interests in deltas, and drops those that others did not renew.
    pub fn renew_interests(&self) {
        if self.renewed.lock().elapsed() < RENEW_EVERY {
            return;
        }
        *self.renewed.lock() = Instant::now();
        for topic in self.all() {
            let mut state = topic.state.lock();
            if state.followers > 0 {
                self.relay.ask_for_deltas(&topic.session, std::mem::take(&mut state.has_gap));
            }
        }
        self.relay.drop_old_interests();
    }

    pub fn watched_elsewhere(&self, session: &SessionKey, runner_id: &str, from_start: bool) {
        if self.relay.add_interest(session, runner_id).is_some_and(|is_new| is_new || from_start)
            && let Some(topic) = self.existing(session)
            && let Some(turn) = topic.state.lock().turns.back()
        {
            self.relay.send_turn(session, runner_id, turn, Mark::default());
        }
    }

    pub fn relayed(&self, session: &SessionKey, delta: &pb::RelayedDelta) {
        if let Some(topic) = self.existing(session) {
            topic.add_relayed(delta);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        agent::model::Channel,
        live::{live_turn::LiveTurn, relay::INTEREST_LASTS},
    };

    #[tokio::test(start_paused = true)]
    async fn deltas_are_relayed_only_while_someone_watches_from_elsewhere() {
        let (relay, mut hints) = Relay::new();
        let (topics, session) = (Topics::new(relay), SessionKey::new("t", "s").unwrap());
        let topic = topics.get(&session);
        topic.state.lock().turns.push_back(LiveTurn::new("run", 1, 1, 1));
        let mut relayed_after = |piece| {
            topic.add_delta(Channel::Text, piece);
            let hints = std::iter::from_fn(|| hints.try_recv().ok());
            hints.map(|hint| hint.to).collect::<Vec<_>>()
        };

        assert!(relayed_after("before").is_empty());
        topics.watched_elsewhere(&session, "other", false);
        assert_eq!(relayed_after("during"), ["other", "other"], "the text so far, and the new");
        tokio::time::advance(INTEREST_LASTS).await;
        topics.renew_interests();
        assert!(relayed_after("after").is_empty());
    }
}
