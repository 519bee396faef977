//! What a tenant has used, and what its schedules have done.

use std::sync::Arc;

use fermata_common::{Principal, Result};
use fermata_proto as pb;
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio_util::sync::DropGuard;

use super::OVERSEERS;
use crate::{drive::Context, schedules::Schedule, store::retry};

pub struct Accounts {
    drivers: Arc<Context>,
    /// Dropping the guard stops them.
    schedules: Mutex<(Arc<[Schedule]>, Option<DropGuard>)>,
}

impl Accounts {
    pub fn new(drivers: Arc<Context>) -> Self {
        Self { drivers, schedules: Mutex::default() }
    }

    /// Keeps these in place of the earlier ones.
    pub fn keep_schedules(&self, schedules: Vec<Schedule>) {
        let (schedules, stop) =
            (Arc::<[_]>::from(schedules), self.drivers.tasks.stopped.child_token());
        *self.schedules.lock() = (schedules.clone(), Some(stop.clone().drop_guard()));
        if !schedules.is_empty() {
            let (store, host) = (self.drivers.store.clone(), self.drivers.host.clone());
            self.drivers.tasks.spawn(async move {
                let all = schedules.iter().map(|it| it.keep(store.as_ref(), host.as_ref()));
                stop.run_until_cancelled(futures::future::join_all(all)).await;
            });
        }
    }

    pub async fn list_schedules(
        &self,
        principal: &Principal,
        _: pb::ListSchedulesRequest,
    ) -> Result<pb::ListSchedulesResponse> {
        principal.require(OVERSEERS)?;
        let (all, now) = (self.schedules.lock().0.clone(), self.drivers.host.now());
        let own = all.iter().filter(|it| it.tenant == principal.tenant);
        let described: Vec<_> = own.map(|it| it.describe(&self.drivers.store, now)).collect();
        Ok(pb::ListSchedulesResponse { schedules: try_join_all(described).await? })
    }

    pub async fn get_usage(
        &self,
        principal: &Principal,
        period: pb::GetUsageRequest,
    ) -> Result<pb::GetUsageResponse> {
        principal.require(OVERSEERS)?;
        let request =
            pb::FindUsageRequest { tenant: principal.tenant.clone(), period: Some(period) };
        let found = retry::briefly(|| self.drivers.store.find_usage(request.clone())).await?.found;
        let max_cost_micros_per_month = self.drivers.monthly_cap(&principal.tenant);
        Ok(pb::GetUsageResponse { max_cost_micros_per_month, ..found.unwrap_or_default() })
    }
}
