//! The `[tenants.NAME]` tables.

use std::collections::BTreeMap;

use fermata_common::limits;
use serde::Deserialize;

use super::Mistake;
use crate::capacity::ANY_TENANT;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    pub max_runs: Option<u32>,
}

/// A tenant with a table of its own takes nothing from that of `"*"`.
pub fn max_runs(tables: &BTreeMap<String, Table>) -> Result<BTreeMap<String, u32>, Mistake> {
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
