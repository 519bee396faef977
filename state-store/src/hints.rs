//! Passes hints to the runners that are linked to this store, and to the other stores.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use fermata_proto::{self as pb, hint};
use futures::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::mpsc;

use crate::engine::{Engine, Heard};

/// Hints that may wait for one runner. Past that it is told to look again at everything.
const BACKLOG: usize = 4096;
/// What an engine will carry to other stores.
const MAX_HINT_BYTES: usize = 4096;

pub struct Hints {
    engine: Arc<dyn Engine>,
    /// By runner id.
    links: Mutex<BTreeMap<String, Link>>,
    /// The number of each runner's link that closed here, until the runner is back or gone.
    closed: Mutex<BTreeMap<String, u64>>,
}

struct Link {
    link_number: u64,
    sender: mpsc::Sender<pb::Hint>,
    overflowed: Arc<AtomicBool>,
}

/// The hints for one runner.
pub struct Inbox {
    receiver: mpsc::Receiver<pb::Hint>,
    overflowed: Arc<AtomicBool>,
}

impl Inbox {
    /// Waits for at least one hint. Empty once a newer link of the same runner has replaced this one.
    pub async fn next(&mut self) -> Vec<pb::Hint> {
        let mut hints = Vec::new();
        self.receiver.recv_many(&mut hints, 256).await;
        if self.overflowed.swap(false, Ordering::Relaxed) {
            hints.push(resync());
        }
        hints
    }
}

pub fn resync() -> pb::Hint {
    pb::Hint { kind: Some(hint::Kind::Resync(true)), ..Default::default() }
}

impl Hints {
    pub fn new(engine: Arc<dyn Engine>) -> Self {
        Self { engine, links: Mutex::default(), closed: Mutex::default() }
    }

    pub fn connect(&self, heartbeat: &pb::Heartbeat) -> Inbox {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        let overflowed = Arc::<AtomicBool>::default();
        let mut links = self.links.lock();
        if links
            .get(&heartbeat.runner_id)
            .is_none_or(|link| link.link_number <= heartbeat.link_number)
        {
            links.insert(
                heartbeat.runner_id.clone(),
                Link { link_number: heartbeat.link_number, sender, overflowed: overflowed.clone() },
            );
            self.closed.lock().remove(&heartbeat.runner_id);
        }
        Inbox { receiver, overflowed }
    }

    pub fn disconnect(&self, heartbeat: &pb::Heartbeat) {
        let mut links = self.links.lock();
        if links
            .get(&heartbeat.runner_id)
            .is_some_and(|link| link.link_number == heartbeat.link_number)
        {
            links.remove(&heartbeat.runner_id);
            self.closed.lock().insert(heartbeat.runner_id.clone(), heartbeat.link_number);
        }
    }

    pub fn is_linked(&self, runner_id: &str) -> bool {
        self.links.lock().contains_key(runner_id)
    }

    /// Whether the link that sent this heartbeat has closed.
    pub fn has_closed(&self, heartbeat: &pb::Heartbeat) -> bool {
        self.closed.lock().get(&heartbeat.runner_id) == Some(&heartbeat.link_number)
    }

    /// Forgets closed links, but for the runners that `keep` picks.
    pub fn forget_closed(&self, keep: impl Fn(&str) -> bool) {
        self.closed.lock().retain(|runner_id, _| keep(runner_id));
    }

    pub fn send(&self, hint: pb::Hint) {
        if self.engine.is_shared()
            && !self.is_linked(&hint.to)
            && hint.encoded_len() <= MAX_HINT_BYTES
        {
            self.engine.tell(hint.encode_to_vec().into());
        }
        self.deliver(&hint);
    }

    /// Passes on what the other stores say.
    pub async fn relay(&self, mut heard: BoxStream<'static, Heard>) {
        while let Some(heard) = heard.next().await {
            self.deliver(&match heard {
                Heard::Message(bytes) => pb::Hint::decode(bytes).unwrap_or_else(|_| resync()),
                Heard::Gap => resync(),
            });
        }
    }

    pub fn only_listener_is(&self, runner_id: &str) -> bool {
        !self.engine.is_shared() && self.links.lock().keys().all(|linked| linked == runner_id)
    }

    fn deliver(&self, hint: &pb::Hint) {
        let links = self.links.lock();
        let addressed = links.iter().filter(|(runner_id, _)| {
            **runner_id != hint.from && (hint.to.is_empty() || **runner_id == hint.to)
        });
        for (_, link) in addressed {
            if link.sender.try_send(hint.clone()).is_err() {
                link.overflowed.store(true, Ordering::Relaxed);
            }
        }
    }
}
