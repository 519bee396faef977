//! Takes sessions from the store's run queue while there is room.

use std::{sync::Arc, time::Duration};

use fermata_proto as pb;
use fermata_session::Level;
use tokio::time::sleep;

use super::overload::Overload;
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
    /// A store that knows no tenant's cap gave more than fits, and would at once do so again.
    TooMuch,
}

pub async fn keep_claiming(drivers: Arc<Context>) {
    let (mut retries, mut overload) = (0, Overload::default());
    loop {
        overload.report(&drivers);
        retries = match claim_once(&drivers).await {
            Claimed::NotAll => 0,
            Claimed::TooMuch => {
                sleep(CLAIM_EVERY).await;
                0
            }
            Claimed::LostRace if retries < CLAIM_RETRIES => {
                let pause = 1 + drivers.host.random() % LONGEST_CLAIM_PAUSE_MILLIS;
                sleep(Duration::from_millis(pause)).await;
                retries + 1
            }
            Claimed::AllItCan | Claimed::LostRace => {
                tokio::select! {
                    biased;
                    () = drivers.roster.claim_wanted.notified() => {}
                    () = drivers.workers.claim_wanted.notified() => {}
                    () = sleep(CLAIM_EVERY) => {}
                }
                0
            }
        };
    }
}

async fn claim_once(drivers: &Arc<Context>) -> Claimed {
    let configured = drivers.agents.configured();
    let Some((_room, mut wanted)) = drivers.roster.reserve_claim(CLAIM_BATCH, configured.queues())
    else {
        return Claimed::AllItCan;
    };
    let takes_stored = !wanted.agents.is_empty() && configured.takes_stored();
    let room_of = |tenant: &str| if takes_stored { drivers.roster.room_of(tenant) } else { 0 };
    wanted.worker_queues = drivers.workers.queues_to_claim(room_of);
    let has_caps = !wanted.agents.is_empty() && !wanted.max_runs.is_empty();
    let (runner_id, level) = (drivers.runner_id.clone(), Level::CURRENT.0);
    let request = pb::ClaimSessionsRequest { runner_id, level, ..wanted };
    let Ok(claimed) = drivers.store.claim_sessions(request).await else { return Claimed::AllItCan };
    let granted = claimed.grants.len();
    claimed
        .grants
        .iter()
        .filter_map(awaiting_worker)
        .for_each(|(tenant, agent)| drivers.workers.note_granted(tenant, agent));
    let fitting =
        claimed.grants.into_iter().map(|grant| drive(drivers, grant)).filter(|fits| *fits);
    let has_surplus = fitting.count() < granted;
    if !claimed.after_tenant.is_empty() {
        drivers.roster.take_turns_after(claimed.after_tenant);
    }
    match (claimed.more, granted) {
        _ if has_caps && has_surplus && drivers.saver.level() < Level::CURRENT => Claimed::TooMuch,
        // The caps were held against counts from before the claim, which may have fallen since.
        (false, 1..) if has_caps => Claimed::NotAll,
        (false, _) => Claimed::AllItCan,
        (true, 0) => Claimed::LostRace,
        (true, _) => Claimed::NotAll,
    }
}

/// The tenant and the agent of a session that has waited for a worker.
fn awaiting_worker(grant: &pb::Grant) -> Option<(&str, &str)> {
    let (session, checkpoint) =
        (grant.lease.as_ref()?.session.as_ref()?, grant.checkpoint.as_ref()?);
    let waits = checkpoint.run.as_ref()?.calls.iter().any(|call| !call.worker_tool.is_empty());
    waits.then_some((&session.tenant, &checkpoint.agent))
}
