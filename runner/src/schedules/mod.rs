//! Schedules. Every runner sends each tick to the store, which lets it fire once.

mod timing;

use std::{sync::Arc, time::Duration};

use fermata_common::{Host, Result, StoreApi, Time};
use fermata_proto as pb;

pub use self::timing::Timing;
use crate::store::retry;

/// The wall clock may jump, or the machine sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(30);
const AFTER_FAILURE: Duration = Duration::from_secs(1);

/// A `[schedules.NAME]` table, built.
#[derive(Clone, Debug)]
pub struct Schedule {
    pub(crate) name: String,
    pub(crate) tenant: String,
    pub(crate) timing: Timing,
    /// How each of its runs starts.
    pub(crate) start: pb::RunStarted,
}

impl Schedule {
    /// Only ever sends the latest tick, so those that an outage has covered do not pile up.
    pub(crate) async fn keep(&self, store: &dyn StoreApi, host: &dyn Host) {
        let (began, mut sent, mut last_error) = (host.now(), None, None);
        loop {
            let now = host.now();
            if let Some(tick) = self.timing.latest(now).filter(|tick| Some(*tick) > sent) {
                if let Err(error) = store
                    .fire_schedule(self.request(Some(self.tick(tick, tick <= began, host))))
                    .await
                {
                    // An outage is reported where it is first seen.
                    if !error.is_transient()
                        && last_error.replace(error.reason) != Some(error.reason)
                    {
                        tracing::error!(schedule = self.name, %error, "a tick cannot be stored; it is tried again");
                    }
                    tokio::time::sleep(AFTER_FAILURE).await;
                    continue;
                }
                (sent, last_error) = (Some(tick), None);
            }
            let wait = self.timing.next(now).map(|next| next.since(host.now()));
            tokio::time::sleep(wait.unwrap_or(LONGEST_SLEEP).min(LONGEST_SLEEP)).await;
        }
    }

    pub(crate) async fn describe(
        &self,
        store: &Arc<dyn StoreApi>,
        now: Time,
    ) -> Result<pb::Schedule> {
        let record = retry::briefly(|| store.fire_schedule(self.request(None))).await?.record;
        Ok(pb::Schedule {
            name: self.name.clone(),
            cron: self.timing.cron.clone(),
            time_zone: self.timing.time_zone.clone(),
            agent: self.start.agent.clone(),
            next_at: self.timing.next(now).map(Into::into),
            record: Some(record.unwrap_or_default()),
        })
    }

    fn request(&self, tick: Option<pb::Tick>) -> pb::FireScheduleRequest {
        pb::FireScheduleRequest { tenant: self.tenant.clone(), name: self.name.clone(), tick }
    }

    fn tick(&self, time: Time, missed: bool, host: &dyn Host) -> pb::Tick {
        pb::Tick {
            time: Some(time.into()),
            timing: format!("{} {}", self.timing.cron, self.timing.time_zone),
            missed,
            session_id: format!("{}-{}", self.name, time.rfc3339().replace(['-', ':'], "")),
            message: Some(pb::MessageInput {
                run_id: host.mint("run"),
                run: Some(self.start.clone()),
                labels: [(LABEL.to_owned(), self.name.clone())].into(),
                ..Default::default()
            }),
        }
    }
}

/// Its sessions have the schedule's name under this label.
pub const LABEL: &str = "schedule";
