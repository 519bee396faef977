//! Stores one session's change, and what follows from it for its relatives, as one guarded write, and tells the runners.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use fermata_common::{Reason, Result};
use fermata_proto::{self as pb, hint};
use fermata_session::{SessionKey, event};
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use super::tree;
use crate::{
    engine::Written,
    records::{Batch, Change, Head, Records, Stamped, Writer},
};

/// Lost races after which a write gives up. Racers within one store take turns, so few are needed.
const MAX_RACES: usize = 64;
/// Stamps are random, and so serve to pick commits.
const SAMPLE_ONE_IN: u64 = 128;
const LOCKS: usize = 64;
/// Entries go stale when a session moves on through another store.
const MAX_CACHED_HEADS: usize = 16_384;

/// Clones share it.
#[derive(Clone)]
pub struct Committer {
    pub records: Records,
    pub writer: Writer,
    pub seconds: Histogram,
    /// The heads of held sessions, as last written here. Only a guess: every write is guarded.
    cached_heads: Arc<Mutex<HashMap<SessionKey, Stamped<Head>>>>,
    locks: Arc<[tokio::sync::Mutex<()>; LOCKS]>,
}

impl Committer {
    pub fn new(writer: Writer) -> Self {
        Self {
            records: writer.records.clone(),
            writer,
            seconds: Histogram::new(exponential_buckets(0.000_25, 2.0, 16)),
            cached_heads: Arc::default(),
            locks: Arc::new(std::array::from_fn(|_| tokio::sync::Mutex::default())),
        }
    }

    /// Stores `change` over `old`, with whatever `batch` holds, and then tells every runner but the
    /// one that `asked` for it. False if the session changed meanwhile.
    pub async fn commit(
        &self,
        batch: Batch,
        old: Option<&Stamped<Head>>,
        change: &mut Change,
        asked: Option<&str>,
    ) -> Result<bool> {
        self.commit_starting(batch, old, change, asked, &BTreeMap::new()).await
    }

    /// The same, for a change that starts these sub-agents.
    pub async fn commit_starting(
        &self,
        mut batch: Batch,
        old: Option<&Stamped<Head>>,
        change: &mut Change,
        asked: Option<&str>,
        children: &BTreeMap<String, pb::MessageInput>,
    ) -> Result<bool> {
        let mut related = tree::follow(&self.writer, old, change, children).await?;
        batch.put_change(old, change);
        related.iter_mut().for_each(|(old, change)| batch.put_change(old.as_ref(), change));
        let (head, stamp) = (&change.head, batch.stamp);
        let began = tokio::time::Instant::now();
        let written = self.writer.write(batch).await;
        self.take_cached_head(&head.key);
        if written? == Written::Conflict {
            return Ok(false);
        }
        if head.holder.is_some() {
            let mut heads = self.cached_heads.lock();
            if heads.len() >= MAX_CACHED_HEADS {
                heads.clear();
            }
            heads.insert(head.key.clone(), Stamped { value: head.clone(), stamp });
        }
        self.seconds.observe(began.elapsed().as_secs_f64());
        if stamp % SAMPLE_ONE_IN == 0 {
            self.writer.sampled_tenant.send_replace(head.key.tenant.to_string());
        }
        self.announce(change, asked.unwrap_or_default());
        for (_, change) in &related {
            self.take_cached_head(&change.head.key);
            self.announce(change, "");
        }
        Ok(true)
    }

    pub fn take_cached_head(&self, key: &SessionKey) -> Option<Stamped<Head>> {
        self.cached_heads.lock().remove(key)
    }

    fn announce(&self, Change { head, events }: &Change, except: &str) {
        let hints = &self.writer.hints;
        if head.is_due(self.writer.now()) {
            let kind = Some(hint::Kind::RunnableAgent(head.needed_agent().to_owned()));
            hints.send(pb::Hint { kind, ..Default::default() });
        }
        if head.awaited_worker().is_some() {
            let kind = Some(hint::Kind::AwaitsWorker(head.state.agent.clone()));
            hints.send(pb::Hint { kind, session: Some((&head.key).into()), ..Default::default() });
        }
        let is_news = !events.is_empty() || head.state.summary() != pb::SessionState::Running;
        if is_news && !hints.only_listener_is(except) {
            let kind = Some(hint::Kind::Changed(event::summarize(&head.state, events)));
            let (from, session) = (except.to_owned(), Some((&head.key).into()));
            hints.send(pb::Hint { from, to: String::new(), session, kind });
        }
    }

    /// Paces the tries of one write to a session.
    pub fn race<'a>(&'a self, key: &SessionKey) -> Race<'a> {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(key);
        Race { lock: &self.locks[hash as usize % LOCKS], turn: None, lost: 0 }
    }
}

pub struct Race<'a> {
    lock: &'a tokio::sync::Mutex<()>,
    turn: Option<tokio::sync::MutexGuard<'a, ()>>,
    lost: usize,
}

impl Race<'_> {
    /// Call after a conflict, before reading the session again.
    pub async fn lost(&mut self) -> Result<()> {
        self.lost += 1;
        if self.lost >= MAX_RACES {
            return Err(Reason::StoreUnavailable
                .because("too many writers race for this session; try again"));
        }
        if self.turn.is_none() {
            self.turn = Some(self.lock.lock().await);
        }
        Ok(())
    }
}
