//! The `[tenants.NAME]` tables.

use std::collections::BTreeMap;

use fermata_common::limits;
use serde::Deserialize;

use super::Mistake;
use crate::{
    agent::{Agents, ApiAgents, model::require_price, values::Money},
    capacity::ANY_TENANT,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Table {
    pub max_runs: Option<u32>,
    pub max_cost_per_month: Option<Money>,
}

/// A tenant with a table of its own takes nothing from that of `"*"`.
pub(super) fn max_runs(tables: &BTreeMap<String, Table>) -> Result<BTreeMap<String, u32>, Mistake> {
    let entry = |(name, table): (&String, &Table)| {
        let mistake = |message: String| Mistake::at(&["tenants", name], message);
        limits::check_id("a tenant's name", name).map_err(|error| mistake(error.message))?;
        if name != ANY_TENANT && name.contains('*') {
            return Err(mistake("name one tenant, or write \"*\" for all the others".into()));
        }
        match table.max_runs {
            Some(0) => Err(Mistake::at(
                &["tenants", name, "max_runs"],
                "it must be at least 1; leave it out for no limit",
            )),
            limit => Ok((name.clone(), limit.unwrap_or(u32::MAX))),
        }
    };
    tables.iter().map(entry).collect()
}

/// Zero for a tenant that has a table and no cap. Every model that a capped tenant can use needs a price.
pub(super) fn max_costs(
    tables: &BTreeMap<String, Table>,
    agents: &Agents,
    api: &ApiAgents,
) -> Result<BTreeMap<String, u64>, Mistake> {
    let entry = |(name, table): (&String, &Table)| {
        let Some(cap) = table.max_cost_per_month else { return Ok((name.clone(), 0)) };
        let mut usable = agents.values().filter(|agent| name == ANY_TENANT || agent.serves(name));
        (usable.try_for_each(|agent| agent.require_prices()))
            .and_then(|()| {
                let priced =
                    api.models.values().try_for_each(|(model, _)| require_price(model.as_ref()));
                priced.map_err(|why| {
                    format!(
                        "{why}; or keep it from agents from code, with `models` in [api_agents]"
                    )
                })
            })
            .map_err(|why| Mistake::at(&["tenants", name, "max_cost_per_month"], why))?;
        Ok((name.clone(), cap.micros))
    };
    tables.iter().map(entry).collect()
}
