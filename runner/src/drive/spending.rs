//! What is checked before each model call that counts against a cap on cost.

use fermata_proto as pb;
use fermata_session::{Cause, RunFailure, dollars};

use super::Context;
use crate::{
    agent::model::{Model, require_price},
    store::retry,
};

/// Gives why the call may not be made, if so. The run's own cap is the planner's to check.
pub async fn check(
    context: &Context,
    tenant: &str,
    model: &dyn Model,
    run_has_cap: bool,
) -> Result<(), RunFailure> {
    let cap = context.monthly_cap(tenant);
    if cap > 0 || run_has_cap {
        // The config may have changed since the run began.
        let cause = if run_has_cap { Cause::MaxCost } else { Cause::TenantBudget };
        require_price(model).map_err(|why| cause.because(why))?;
    }
    if cap == 0 {
        return Ok(());
    }
    let request = pb::FindUsageRequest { tenant: tenant.to_owned(), period: None };
    let usage =
        retry::patiently(|| context.store.find_usage(request.clone())).await.map_err(|error| {
            Cause::from_name(error.reason.name())
                .because(format!("the tenant's cost cannot be held against its cap: {error}"))
        })?;
    match usage.found.and_then(|found| found.usage).unwrap_or_default().cost_micros {
        spent if spent < cap => Ok(()),
        spent => Err(Cause::TenantBudget.because(format!(
            "the tenant has spent {} this month, and max_cost_per_month is {}; RetryRun goes on once that is raised, or next month",
            dollars(spent),
            dollars(cap)
        ))),
    }
}
