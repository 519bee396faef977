//! The marker that says that a restore is under way, and how far it has got.

use fermata_common::{Reason, Result};
use tokio::time::Instant;

use crate::{
    engine::{Stamp, Written},
    records::{Batch, Writer, keys},
};

/// The marker's value. Part of the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, prost::Enumeration)]
pub enum Phase {
    Staging = 0,
    Publishing = 1,
    Discarding = 2,
}

/// The right to stage. Each write needs the marker as the one before left it.
pub struct Claim {
    pub writer: Writer,
    pub stamp: Stamp,
    pub renewed: Instant,
}

impl Claim {
    pub async fn write(&mut self, batch: Batch) -> Result<()> {
        self.enter(Phase::Staging, batch).await
    }

    pub async fn enter(&mut self, phase: Phase, mut batch: Batch) -> Result<()> {
        let stamp = batch.stamp;
        batch.guard(&keys::restore(), Some(self.stamp));
        batch.put(keys::restore(), &i32::from(phase));
        if self.writer.write(batch).await? == Written::Conflict {
            return Err(Reason::StoreUnavailable
                .because("the restore stalled, and was called off; try again"));
        }
        (self.stamp, self.renewed) = (stamp, Instant::now());
        Ok(())
    }
}
