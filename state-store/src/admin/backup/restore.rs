//! A restore's way from its claim on the store to its verdict.
//!
//! One marker record says that a restore is under way, and keeps out new sessions and other
//! restores. While it reads `Staging`, nothing of the file can be seen. The one write that makes it
//! `Publishing` or `Discarding` decides the restore, and any store can carry that out.

use std::time::Duration;

use fermata_common::{Principal, Reason, Result, Role, Tasks};
use fermata_proto as pb;
use futures::{StreamExt, stream::BoxStream};
use tokio::{sync::oneshot, time::Instant};

use super::{
    claim::{Claim, Phase},
    format::{Decoder, invalid},
    publish,
    staging::Staging,
};
use crate::{
    admin::garbage,
    engine::{Stamp, Written},
    records::{Stamped, Writer, format::allow, keys},
};

/// How often a live restore renews its marker.
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// A marker that stays the same for this long has lost its store.
const ABANDONED_AFTER: Duration = Duration::from_secs(15);
/// How long the client may send nothing.
const PATIENCE: Duration = Duration::from_secs(120);

pub async fn restore(
    writer: Writer,
    tasks: &Tasks,
    principal: &Principal,
    file: BoxStream<'static, pb::RestoreRequest>,
) -> Result<pb::RestoreResponse> {
    principal.require(&[Role::Admin])?;
    // In a task of its own, so that a client that hangs up leaves nothing half done.
    let (report, outcome) = oneshot::channel();
    tasks.spawn(async move {
        let outcome = run_restore(&writer, file).await;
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
    writer: &Writer,
    file: BoxStream<'static, pb::RestoreRequest>,
) -> Result<pb::RestoreResponse> {
    // Checked before the claim too, which would keep a store in use from starting sessions.
    require_empty(writer).await?;
    let mut claim = claim_for_restore(writer).await?;
    let staged = stage(writer, &mut claim, file).await;
    let verdict = if staged.is_ok() { Phase::Publishing } else { Phase::Discarding };
    let carried_out = async {
        claim.enter(verdict, writer.batch()).await?;
        carry_out(writer, verdict, claim.stamp).await
    };
    let carried_out = carried_out.await;
    staged.and_then(|counts| carried_out.map(|()| counts))
}

async fn claim_for_restore(writer: &Writer) -> Result<Claim> {
    let mut batch = writer.batch();
    let stamp = batch.stamp;
    batch.guard(&keys::restore(), None);
    batch.put(keys::restore(), &i32::from(Phase::Staging));
    match writer.write(batch).await? {
        Written::Synced => Ok(Claim { writer: writer.clone(), stamp, renewed: Instant::now() }),
        Written::Conflict => Err(Reason::StoreNotEmpty.because("another restore is under way")),
    }
}

async fn stage(
    writer: &Writer,
    claim: &mut Claim,
    mut file: BoxStream<'static, pb::RestoreRequest>,
) -> Result<pb::RestoreResponse> {
    require_empty(writer).await?;
    // What is left of deleted sessions may share approval ids with the file.
    garbage::collect_all(writer).await?;
    let (mut reader, mut staging) = (Decoder::new(), Staging::new(writer));
    let mut heard = Instant::now();
    loop {
        match tokio::time::timeout(RENEW_EVERY, file.next()).await {
            Ok(Some(piece)) => {
                reader.feed(&piece.data);
                while let Some(entry) = reader.next()? {
                    allow(writer, reader.level).await?;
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

async fn require_empty(writer: &Writer) -> Result<()> {
    if writer.records.engine.scan(keys::heads().scan(None, 1)).await?.is_empty() {
        return Ok(());
    }
    Err(Reason::StoreNotEmpty
        .because("the store is not empty: restore into one that holds no session"))
}

/// At the store's start. With no other store about, a restore that is staging died with the last one.
pub async fn recover(writer: &Writer) -> Result<()> {
    let unwatched =
        if writer.records.engine.is_shared() { Duration::ZERO } else { ABANDONED_AFTER };
    tend(writer, &mut None, unwatched).await
}

/// Carries out a restore that is decided, and calls off one that is abandoned. `watch` holds the
/// marker's stamp and how long it has had it; `elapsed` is the time since the last call.
pub async fn tend(
    writer: &Writer,
    watch: &mut Option<(Stamp, Duration)>,
    elapsed: Duration,
) -> Result<()> {
    let before = watch.take();
    let Some(Stamped { value, stamp }) = writer.records.get::<i32>(&keys::restore()).await? else {
        return Ok(());
    };
    let unchanged =
        before.filter(|(seen, _)| *seen == stamp).map_or(elapsed, |(_, so_far)| so_far + elapsed);
    *watch = Some((stamp, unchanged));
    match Phase::try_from(value).unwrap_or(Phase::Staging) {
        Phase::Staging if unchanged < ABANDONED_AFTER => Ok(()),
        Phase::Staging => {
            tracing::warn!("discarding a restore that was cut off");
            let mut claim = Claim { writer: writer.clone(), stamp, renewed: Instant::now() };
            claim.enter(Phase::Discarding, writer.batch()).await?;
            carry_out(writer, Phase::Discarding, claim.stamp).await
        }
        verdict => carry_out(writer, verdict, stamp).await,
    }
}

async fn carry_out(writer: &Writer, verdict: Phase, marker: Stamp) -> Result<()> {
    publish::empty_stages(writer, marker, verdict == Phase::Publishing).await?;
    writer.delete(keys::restore(), marker).await?;
    writer.hints.send(crate::hints::resync());
    Ok(())
}
