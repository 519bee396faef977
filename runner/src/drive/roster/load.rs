//! What a runner has taken on, and how much more fits.

use std::collections::BTreeMap;

use crate::capacity::Capacity;

/// What a session counts as until its log has been read. Few take more.
const UNREAD_BYTES: usize = 32 << 20;

/// What keeps a runner from taking more work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    MaxRuns,
    Memory,
    Descriptors,
    Commands,
    Tenant,
}

pub struct Load {
    pub capacity: Capacity,
    max_runs: usize,
    /// The sessions that run here, which leaves out those that are only handed back.
    runs: usize,
    pub by_tenant: BTreeMap<String, u32>,
    /// Leases that are on their way.
    pub reserved: usize,
    /// Drivers that have yet to read their log, and what the others take.
    pub unread: usize,
    pub bytes: usize,
    /// The part of `bytes` whose sessions are on their way out.
    pub leaving_bytes: usize,
}

impl Load {
    pub fn new(max_runs: usize, capacity: Capacity) -> Self {
        let (runs, by_tenant, reserved, unread, bytes, leaving_bytes) = Default::default();
        Self { capacity, max_runs, runs, by_tenant, reserved, unread, bytes, leaving_bytes }
    }

    /// How many more sessions it may ask for.
    pub fn places(&self) -> usize {
        let spare = self.capacity.session_bytes().checked_sub(self.bytes);
        let by_memory =
            spare.map_or(0, |spare| (1 + spare / UNREAD_BYTES).saturating_sub(self.unread));
        self.most_runs().saturating_sub(self.runs).min(by_memory).saturating_sub(self.reserved)
    }

    /// Whether a session that has been granted can stay.
    pub fn fits(&self, tenant: &str) -> bool {
        self.runs < self.most_runs() && !self.is_at_cap(tenant) && !self.is_overgrown()
    }

    pub fn is_at_cap(&self, tenant: &str) -> bool {
        self.by_tenant
            .get(tenant)
            .is_some_and(|runs| *runs as usize >= self.capacity.runs_of(tenant))
    }

    /// Sessions have grown since they were taken, and some must leave.
    pub fn is_overgrown(&self) -> bool {
        let limit = self.capacity.session_bytes();
        self.runs > 1 && self.bytes - self.leaving_bytes > limit + limit / 4
    }

    pub fn reached(&self) -> impl Iterator<Item = Limit> + use<> {
        let has_caps = !self.capacity.tenant_runs.is_empty();
        [
            (Limit::MaxRuns, self.runs >= self.max_runs),
            (Limit::Memory, self.bytes > self.capacity.session_bytes()),
            (Limit::Descriptors, self.runs >= self.capacity.connections()),
            (Limit::Tenant, has_caps && self.by_tenant.keys().any(|it| self.is_at_cap(it))),
        ]
        .into_iter()
        .filter_map(|(limit, reached)| reached.then_some(limit))
    }

    pub fn add_run(&mut self, tenant: &str) {
        self.runs += 1;
        *self.by_tenant.entry(tenant.to_owned()).or_default() += 1;
    }

    pub fn remove_run(&mut self, tenant: &str) {
        self.runs -= 1;
        match self.by_tenant.get_mut(tenant) {
            Some(runs) if *runs > 1 => *runs -= 1,
            _ => drop(self.by_tenant.remove(tenant)),
        }
    }

    fn most_runs(&self) -> usize {
        self.max_runs.min(self.capacity.connections())
    }
}
