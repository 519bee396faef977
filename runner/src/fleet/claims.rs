//! Takes sessions from the store's run queue while there is room.

use std::{sync::Arc, time::Duration};

use fermata_proto as pb;
use fermata_session::Level;
use tokio::time::{sleep, timeout};

use crate::drive::{Context, drive};

/// How often the run queue is scanned, for timers and for hints that were lost.
const CLAIM_EVERY: Duration = Duration::from_millis(500);
const CLAIM_BATCH: usize = 64;
/// After losing a race for sessions, a runner claims again this often, each after a random pause.
const CLAIM_RETRIES: u32 = 5;
const LONGEST_CLAIM_PAUSE_MILLIS: u64 = 30;

enum Claimed {
    AllItCan,
    NotAll,
    /// Others took what this runner tried to, and more may be waiting.
    LostRace,
}

pub async fn keep_claiming(drivers: Arc<Context>) {
    let mut retries = 0;
    loop {
        retries = match claim_once(&drivers).await {
            Claimed::NotAll => 0,
            Claimed::LostRace if retries < CLAIM_RETRIES => {
                let pause = 1 + drivers.host.random() % LONGEST_CLAIM_PAUSE_MILLIS;
                sleep(Duration::from_millis(pause)).await;
                retries + 1
            }
            Claimed::AllItCan | Claimed::LostRace => {
                _ = timeout(CLAIM_EVERY, drivers.roster.claim_wanted.notified()).await;
                0
            }
        };
    }
}

async fn claim_once(drivers: &Arc<Context>) -> Claimed {
    let Some(room) = drivers.roster.reserve(CLAIM_BATCH) else { return Claimed::AllItCan };
    let request = pb::ClaimSessionsRequest {
        runner_id: drivers.runner_id.clone(),
        agents: drivers.agents.keys().cloned().collect(),
        limit: room.size as u32,
        level: Level::CURRENT.0,
    };
    let Ok(claimed) = drivers.store.claim_sessions(request).await else { return Claimed::AllItCan };
    let outcome = match (claimed.more, claimed.grants.len()) {
        (false, _) => Claimed::AllItCan,
        (true, 0) => Claimed::LostRace,
        (true, _) => Claimed::NotAll,
    };
    claimed.grants.into_iter().for_each(|grant| drive(drivers, grant));
    outcome
}
