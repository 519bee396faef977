//! Sends commits, and none with anything that the store is too old to keep.

use std::sync::{
    Arc,
    atomic::{AtomicU32, Ordering},
};

use fermata_common::{Error, Reason, Result, StoreApi};
use fermata_proto as pb;
use fermata_session::{
    Draft, Level,
    level::{self, Old},
};

use super::retry;

pub struct Saver {
    store: Arc<dyn StoreApi>,
    /// As last heard.
    level: AtomicU32,
}

impl Saver {
    pub fn new(store: Arc<dyn StoreApi>) -> Self {
        Self { store, level: Level::CURRENT.0.into() }
    }

    pub fn level(&self) -> Level {
        Level(self.level.load(Ordering::Relaxed))
    }

    pub fn note_level(&self, level: Level) {
        let was = Level(self.level.swap(level.0, Ordering::Relaxed));
        if level < was.min(Level::CURRENT) {
            tracing::warn!(
                "a state store is older than this runner; upgrade every store. Until then, newer details are left out of events, and a run that needs a newer feature waits"
            );
        } else if level > was && was < Level::CURRENT {
            tracing::info!("the state stores have been upgraded");
        }
    }

    /// Leaves out the details that the store would drop. Gives the draft's level, unless that is
    /// still too high. `before` is the session's level without the draft.
    pub fn fit(&self, draft: &mut Draft, before: Level) -> Option<Level> {
        let (Draft { session, events, .. }, known) = (draft, self.level());
        let fits = |level: &Level| *level <= known;
        Some(level::raise(&mut session.state, events)).filter(fits).or_else(|| {
            Some(level::lower(&mut session.state, events, before, Old::Store)).filter(fits)
        })
    }

    /// Stores the draft, with the lease, id and flags of `commit`. Returns only once it is synced or
    /// refused, however long the store is away. After `UPGRADE_NEEDED`, an earlier try may still
    /// have reached a newer store.
    pub async fn save(
        &self,
        draft: &mut Draft,
        before: Level,
        commit: pb::SaveCheckpointRequest,
    ) -> Result<()> {
        let mut needed = level::raise(&mut draft.session.state, &draft.events);
        loop {
            let request = || pb::SaveCheckpointRequest {
                checkpoint: Some(draft.state().into()),
                events: draft.events.clone(),
                children: draft.children.clone(),
                level: needed.0,
                ..commit.clone()
            };
            match retry::patiently(|| self.store.save_checkpoint(request())).await {
                Err(error) if is_too_old(&error) => self.note_level(Level::FIRST),
                saved => return saved,
            }
            // It keeps its id, in case an earlier try has landed.
            let too_old = || Reason::UpgradeNeeded.because("a state store is too old for this");
            needed = self.fit(draft, before).ok_or_else(too_old)?;
        }
    }
}

/// A store of level 0 does not see `newer_lease`, and has only these words for that.
fn is_too_old(error: &Error) -> bool {
    error.reason == Reason::UpgradeNeeded || *error == Error::missing("lease")
}
