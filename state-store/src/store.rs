//! The store itself: its shared state, and the loop that commits one session's change.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use async_trait::async_trait;
use fermata_common::{Host, Reason, Result, StoreApi};
use fermata_proto as pb;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    batch::Batch,
    engine::{Engine, Written},
    head::{Change, Head},
    hints::{Switchboard, resync},
    keys,
    metrics::Counters,
    records::{FORMAT_VERSION, Records, Stamped},
};

/// Lost races after which a write gives up. Racers within one store take turns, so few are needed.
const MAX_RACES: usize = 64;
const TURNSTILES: usize = 64;

/// The state store's rules over one engine. Clones share it.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

#[doc(hidden)]
pub struct Shared {
    pub(crate) records: Records,
    pub(crate) host: Arc<dyn Host>,
    pub(crate) switchboard: Switchboard,
    /// The heads of held sessions, as last written here. Only a guess: every write is guarded.
    pub(crate) held_heads: Mutex<HashMap<pb::SessionKey, Stamped<Head>>>,
    turnstiles: [tokio::sync::Mutex<()>; TURNSTILES],
    /// The latest write worked.
    writable: AtomicBool,
    /// The latest routine scan worked.
    pub(crate) readable: AtomicBool,
    pub(crate) stopping: CancellationToken,
    pub(crate) counters: Counters,
}

impl std::ops::Deref for Store {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Store {
    /// Checks the stored format, and starts watching over runners.
    pub async fn start(engine: Arc<dyn Engine>, host: Arc<dyn Host>) -> Result<Self> {
        let store = Self(Arc::new(Shared {
            switchboard: Switchboard::new(engine.clone()),
            records: Records { engine },
            host,
            held_heads: Mutex::default(),
            turnstiles: std::array::from_fn(|_| tokio::sync::Mutex::default()),
            writable: AtomicBool::new(true),
            readable: AtomicBool::new(true),
            stopping: CancellationToken::new(),
            counters: Counters::default(),
        }));
        store.check_format().await?;
        store.recover_restore().await?;
        store.in_background(store.clone().tidy_up());
        store.in_background(store.clone().watch_runners());
        store.in_background(store.clone().sweep_receipts());
        let (listener, heard) = (store.clone(), store.records.engine.listen());
        store.in_background(async move { listener.switchboard.relay(heard).await });
        Ok(store)
    }

    /// Whether the disk or database answered when it was last needed.
    pub fn is_ready(&self) -> bool {
        self.writable.load(Ordering::Relaxed)
            && self.readable.load(Ordering::Relaxed)
            && !self.stopping.is_cancelled()
    }

    /// Ends the runners' links and the background work. Leases stay as they are.
    pub fn stop(&self) {
        self.stopping.cancel();
    }

    pub(crate) fn in_background(&self, task: impl Future<Output = ()> + Send + 'static) {
        let stopping = self.stopping.clone();
        self.host.spawn(Box::pin(async move {
            stopping.run_until_cancelled(task).await;
        }));
    }

    async fn check_format(&self) -> Result<()> {
        let path = keys::format();
        if self.records.get::<u32>(&path).await?.is_none() {
            let mut batch = self.batch();
            batch.guard(&path, None);
            batch.put(path.clone(), &FORMAT_VERSION);
            self.write(batch).await?;
        }
        match self.records.get::<u32>(&path).await?.map_or(0, |stored| stored.value) {
            FORMAT_VERSION => Ok(()),
            other => Err(Reason::StoreUnavailable
                .because(format!("the data has format version {other}, and this release reads version {FORMAT_VERSION}: use a newer release"))),
        }
    }

    pub(crate) fn new_incarnation(&self) -> String {
        keys::incarnation(self.host.now(), self.host.random())
    }

    pub(crate) fn batch(&self) -> Batch {
        Batch::new(self.host.random())
    }

    pub(crate) async fn write(&self, batch: Batch) -> Result<Written> {
        let written = self.records.engine.write(batch.into_write()).await;
        if !self.writable.swap(written.is_ok(), Ordering::Relaxed) && written.is_ok() {
            // A write that failed may have landed all the same, with no hint of it.
            self.switchboard.send(resync());
        }
        if written.is_err() {
            self.counters.write_failures.inc();
        }
        Ok(written?)
    }

    /// Stores `change` over `old`, with whatever `batch` holds, and then tells every runner but
    /// `knower`. False if the session changed meanwhile.
    pub(crate) async fn commit(
        &self,
        mut batch: Batch,
        old: Option<&Stamped<Head>>,
        change: &mut Change,
        knower: &str,
    ) -> Result<bool> {
        let (head, stamp) = (&change.head, batch.stamp);
        batch.put_head(old, head);
        for event in &mut change.events {
            batch.put_event(head, event);
        }
        let began = tokio::time::Instant::now();
        let written = self.write(batch).await;
        self.remember(head, stamp, matches!(written, Ok(Written::Synced)));
        if written? == Written::Conflict {
            return Ok(false);
        }
        self.counters.commit_seconds.observe(began.elapsed().as_secs_f64());
        self.switchboard.announce(change, knower, self.host.now());
        Ok(true)
    }

    fn remember(&self, head: &Head, stamp: u64, stored: bool) {
        /// Entries go stale when a session moves on through another store.
        const MOST: usize = 16_384;
        let mut heads = self.held_heads.lock();
        if !(stored && head.is_held()) {
            heads.remove(&head.key);
            return;
        }
        if heads.len() >= MOST {
            heads.clear();
        }
        heads.insert(head.key.clone(), Stamped { value: head.clone(), stamp });
    }

    /// Paces the tries of one write to a session.
    pub(crate) fn race<'a>(&'a self, key: &pb::SessionKey) -> Race<'a> {
        let index =
            BuildHasherDefault::<DefaultHasher>::default().hash_one(key) as usize % TURNSTILES;
        Race { turnstile: &self.turnstiles[index], turn: None, lost: 0 }
    }
}

pub(crate) struct Race<'a> {
    turnstile: &'a tokio::sync::Mutex<()>,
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
            self.turn = Some(self.turnstile.lock().await);
        }
        Ok(())
    }
}

#[async_trait]
impl StoreApi for Store {
    async fn save_checkpoint(&self, request: pb::SaveCheckpointRequest) -> Result<()> {
        self.save(request.try_into()?).await
    }

    async fn load_checkpoint(
        &self,
        request: pb::LoadCheckpointRequest,
    ) -> Result<pb::LoadCheckpointResponse> {
        self.load(request).await
    }

    async fn delete_then_continue(
        &self,
        request: pb::DeleteThenContinueRequest,
    ) -> Result<pb::Accepted> {
        self.take_answer(request).await
    }

    async fn submit_input(&self, request: pb::SubmitInputRequest) -> Result<pb::Accepted> {
        self.take_input(request).await
    }

    async fn claim_sessions(
        &self,
        request: pb::ClaimSessionsRequest,
    ) -> Result<pb::ClaimSessionsResponse> {
        self.claim(request).await
    }

    async fn abandon_run(&self, request: pb::AbandonRunRequest) -> Result<()> {
        self.abandon(request).await
    }

    async fn link(
        &self,
        requests: BoxStream<'static, pb::LinkRequest>,
    ) -> Result<BoxStream<'static, Result<pb::LinkResponse>>> {
        Ok(self.open_link(requests))
    }

    async fn find_session(
        &self,
        request: pb::FindSessionRequest,
    ) -> Result<pb::FindSessionResponse> {
        self.session_and_run(request).await
    }

    async fn find_approvals(
        &self,
        request: pb::FindApprovalsRequest,
    ) -> Result<pb::ListApprovalsResponse> {
        self.approvals_by_query(request).await
    }

    async fn take_notices(
        &self,
        request: pb::TakeNoticesRequest,
    ) -> Result<pb::TakeNoticesResponse> {
        self.settle_and_take_notices(request).await
    }
}
