//! The stored format's version.

use fermata_common::{Reason, Result};

use super::{Writer, keys};

/// Raised when an older release could no longer read, or safely write, what this one stores.
const FORMAT_VERSION: u32 = 1;

pub async fn check(writer: &Writer) -> Result<()> {
    let path = keys::format();
    if writer.records.get::<u32>(&path).await?.is_none() {
        let mut batch = writer.batch();
        batch.guard(&path, None);
        batch.put(path.clone(), &FORMAT_VERSION);
        writer.write(batch).await?;
    }
    match writer.records.get::<u32>(&path).await?.map_or(0, |stored| stored.value) {
        FORMAT_VERSION => Ok(()),
        other => Err(Reason::StoreUnavailable
            .because(format!("the data has format version {other}, and this release reads version {FORMAT_VERSION}: use a newer release"))),
    }
}
