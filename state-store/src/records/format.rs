//! The stored format's version, which is one above the highest feature level in the data.
//!
//! It rises only when something new is first stored. Until then an older store can open the data,
//! and from then on it refuses to.

use std::sync::atomic::Ordering;

use fermata_common::{Error, Reason, Result};
use fermata_session::Level;

use super::{Records, Writer, keys};

pub fn version_of(level: Level) -> u32 {
    level.0 + 1
}

/// `None` if this release does not know the version.
pub fn level_of(version: u32) -> Option<Level> {
    version.checked_sub(1).map(Level).filter(|level| *level <= Level::CURRENT)
}

pub fn unknown_version(what: &str, version: u32) -> String {
    let known = version_of(Level::CURRENT);
    format!(
        "{what} has format version {version}, and this release reads up to version {known}: use a newer release"
    )
}

pub async fn stored_level(records: &Records) -> Result<Level> {
    let version = records.get::<u32>(&keys::format()).await?.map_or(0, |stored| stored.value);
    let unknown = || Reason::StoreUnavailable.because(unknown_version("the data", version));
    level_of(version).ok_or_else(unknown)
}

/// At the store's start.
pub async fn check(writer: &Writer) -> Result<()> {
    raise(writer, Level::FIRST).await?;
    stored_level(&writer.records).await.map(drop)
}

/// The highest level that may be stored now.
pub async fn highest_level(writer: &Writer) -> Result<Level> {
    let is_allowed = writer.allowed_level.load(Ordering::Relaxed) == Level::CURRENT.0;
    let too_soon = !is_allowed && writer.records.engine.has_older_peers().await?;
    Ok(if too_soon { Level::FIRST } else { Level::CURRENT })
}

/// Whether no store of the first release uses the data, or ever can again.
pub async fn is_raised(writer: &Writer) -> Result<bool> {
    Ok(writer.allowed_level.load(Ordering::Relaxed) > Level::FIRST.0
        || (stored_level(&writer.records).await? > Level::FIRST
            && highest_level(writer).await? > Level::FIRST))
}

/// Call before storing anything of this level.
pub async fn allow(writer: &Writer, level: Level) -> Result<()> {
    if level.0 <= writer.allowed_level.load(Ordering::Relaxed) {
        return Ok(());
    }
    let check_peers = async || match highest_level(writer).await? {
        highest if level <= highest => Ok(()),
        _ => Err(Error::store_too_old()),
    };
    check_peers().await?;
    raise(writer, level).await?;
    // An old store may have started, and read the old version, since the first look.
    check_peers().await?;
    writer.allowed_level.fetch_max(level.0, Ordering::Relaxed);
    Ok(())
}

async fn raise(writer: &Writer, level: Level) -> Result<()> {
    const TRIES: usize = 64;
    for _ in 0..TRIES {
        let stored = writer.records.get::<u32>(&keys::format()).await?;
        if stored.as_ref().is_some_and(|stored| stored.value >= version_of(level)) {
            return Ok(());
        }
        let mut batch = writer.batch();
        batch.guard(&keys::format(), stored.map(|stored| stored.stamp));
        batch.put(keys::format(), &version_of(level));
        writer.write(batch).await?;
    }
    Err(Reason::StoreUnavailable.because("too many stores race to write the format's version"))
}
