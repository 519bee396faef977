//! A restore's way from its claim on the store to its verdict.
//!
//! One marker record says that a restore is under way, and keeps out new sessions and other
//! restores. While it reads `Staging`, nothing of the file can be seen. The one write that makes it
//! `Publishing` or `Discarding` decides the restore, and any store can carry that out.

use std::time::Duration;

use fermata_common::{Principal, Reason, Result, Role};
use fermata_proto as pb;
use futures::{StreamExt, stream::BoxStream};
use tokio::{sync::oneshot, time::Instant};

use super::{
    format::{Reader, invalid},
    staging::Staging,
};
use crate::{
    Store,
    batch::Batch,
    engine::{Stamp, Written},
    keys,
    records::Stamped,
};

/// How often a live restore renews its marker.
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// A marker that stays the same for this long has lost its store.
const ABANDONED_AFTER: Duration = Duration::from_secs(15);
/// How long the client may send nothing.
const PATIENCE: Duration = Duration::from_secs(120);

/// The marker's value. Part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
enum Phase {
    Staging = 0,
    Publishing = 1,
    Discarding = 2,
}

/// The right to stage. Each write needs the marker as the one before left it.
pub(super) struct Claim {
    store: Store,
    pub stamp: Stamp,
    renewed: Instant,
}

impl Claim {
    pub async fn write(&mut self, batch: Batch) -> Result<()> {
        self.enter(Phase::Staging, batch).await
    }

    async fn enter(&mut self, phase: Phase, mut batch: Batch) -> Result<()> {
        let stamp = batch.stamp;
        batch.guard(&keys::restore(), Some(self.stamp));
        batch.put(keys::restore(), &i32::from(phase));
        if self.store.write(batch).await? == Written::Conflict {
            return Err(Reason::StoreUnavailable
                .because("the restore stalled, and was called off; try again"));
        }
        (self.stamp, self.renewed) = (stamp, Instant::now());
        Ok(())
    }
}

impl Store {
    pub async fn restore(
        &self,
        principal: &Principal,
        file: BoxStream<'static, pb::RestoreRequest>,
    ) -> Result<pb::RestoreResponse> {
        principal.require(&[Role::Admin])?;
        // In a task of its own, so that a client that hangs up leaves nothing half done.
        let (store, (report, outcome)) = (self.clone(), oneshot::channel());
        self.in_background(async move {
            let outcome = store.run_restore(file).await;
            match &outcome {
                Ok(done) => tracing::info!(sessions = done.sessions, "a backup was restored"),
                Err(error) => tracing::warn!(%error, "a restore failed"),
            }
            _ = report.send(outcome);
        });
        outcome
            .await
            .map_err(|_| Reason::ShuttingDown.because("the store stopped during the restore"))?
    }

    async fn run_restore(
        &self,
        file: BoxStream<'static, pb::RestoreRequest>,
    ) -> Result<pb::RestoreResponse> {
        // Checked before the claim too, which would keep a store in use from starting sessions.
        self.require_empty().await?;
        let mut claim = self.claim_for_restore().await?;
        let staged = self.stage(&mut claim, file).await;
        let verdict = if staged.is_ok() { Phase::Publishing } else { Phase::Discarding };
        let carried_out = async {
            claim.enter(verdict, self.batch()).await?;
            self.carry_out(verdict, claim.stamp).await
        };
        let carried_out = carried_out.await;
        staged.and_then(|counts| carried_out.map(|()| counts))
    }

    async fn claim_for_restore(&self) -> Result<Claim> {
        let mut batch = self.batch();
        let stamp = batch.stamp;
        batch.guard(&keys::restore(), None);
        batch.put(keys::restore(), &i32::from(Phase::Staging));
        match self.write(batch).await? {
            Written::Synced => Ok(Claim { store: self.clone(), stamp, renewed: Instant::now() }),
            Written::Conflict => Err(Reason::StoreNotEmpty.because("another restore is under way")),
        }
    }

    async fn stage(
        &self,
        claim: &mut Claim,
        mut file: BoxStream<'static, pb::RestoreRequest>,
    ) -> Result<pb::RestoreResponse> {
        self.require_empty().await?;
        // What is left of deleted sessions may share approval ids with the file.
        self.collect_garbage().await?;
        let (mut reader, mut staging) = (Reader::new(), Staging::new(self));
        let mut heard = Instant::now();
        loop {
            match tokio::time::timeout(RENEW_EVERY, file.next()).await {
                Ok(Some(piece)) => {
                    reader.feed(&piece.data);
                    while let Some(entry) = reader.next()? {
                        staging.add(entry, claim).await?;
                    }
                    heard = Instant::now();
                }
                Ok(None) => break,
                Err(_) if heard.elapsed() > PATIENCE => {
                    return Err(invalid(format!("no more of the backup came for {PATIENCE:?}")));
                }
                Err(_) => {}
            }
            if claim.renewed.elapsed() >= RENEW_EVERY {
                staging.flush(claim).await?;
            }
        }
        reader.end()?;
        staging.flush(claim).await?;
        Ok(staging.counts)
    }

    async fn require_empty(&self) -> Result<()> {
        if self.records.engine.scan(keys::heads().scan(None, 1)).await?.is_empty() {
            return Ok(());
        }
        Err(Reason::StoreNotEmpty
            .because("the store is not empty: restore into one that holds no session"))
    }

    pub(crate) async fn refuse_during_restore(&self) -> Result<()> {
        match self.records.engine.get(&keys::restore().0).await? {
            Some(_) => Err(Reason::StoreUnavailable
                .because("a backup is being restored; try again afterwards")),
            None => Ok(()),
        }
    }

    /// At the store's start. With no other store about, a restore that is staging died with the last one.
    pub(crate) async fn recover_restore(&self) -> Result<()> {
        let unwatched =
            if self.records.engine.is_shared() { Duration::ZERO } else { ABANDONED_AFTER };
        self.tend_restore(&mut None, unwatched).await
    }

    /// Carries out a restore that is decided, and calls off one that is abandoned. `watch` holds the
    /// marker's stamp and how long it has had it; `elapsed` is the time since the last call.
    pub(crate) async fn tend_restore(
        &self,
        watch: &mut Option<(Stamp, Duration)>,
        elapsed: Duration,
    ) -> Result<()> {
        let before = watch.take();
        let Some(Stamped { value, stamp }) = self.records.get::<i32>(&keys::restore()).await?
        else {
            return Ok(());
        };
        let unchanged = before
            .filter(|(seen, _)| *seen == stamp)
            .map_or(elapsed, |(_, so_far)| so_far + elapsed);
        *watch = Some((stamp, unchanged));
        match Phase::try_from(value).unwrap_or(Phase::Staging) {
            Phase::Staging if unchanged < ABANDONED_AFTER => Ok(()),
            Phase::Staging => {
                tracing::warn!("discarding a restore that was cut off");
                let mut claim = Claim { store: self.clone(), stamp, renewed: Instant::now() };
                claim.enter(Phase::Discarding, self.batch()).await?;
                self.carry_out(Phase::Discarding, claim.stamp).await
            }
            verdict => self.carry_out(verdict, stamp).await,
        }
    }

    async fn carry_out(&self, verdict: Phase, marker: Stamp) -> Result<()> {
        self.empty_stages(marker, verdict == Phase::Publishing).await?;
        self.drop_index_entry(keys::restore(), marker).await?;
        self.switchboard.send(crate::hints::resync());
        Ok(())
    }
}
