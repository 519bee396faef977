//! What a runner has of memory, descriptors and processes, and how it shares them out.

mod system;

use std::collections::BTreeMap;

use fermata_common::limits;

pub(crate) use self::system::descriptors;

const MIB: usize = 1 << 20;
/// What the process takes with no work.
const IDLE_BYTES: usize = 48 * MIB;
/// Stands for each tenant that has no entry of its own.
pub const ANY_TENANT: &str = "*";

/// The default has no limit.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Capacity {
    /// In bytes.
    pub memory: usize,
    pub descriptors: usize,
    pub processes: usize,
    /// The most sessions of one tenant that are driven at once.
    pub tenant_runs: BTreeMap<String, u32>,
}

impl Default for Capacity {
    fn default() -> Self {
        let plenty = usize::MAX >> 8;
        Self {
            memory: plenty,
            descriptors: plenty,
            processes: plenty,
            tenant_runs: BTreeMap::new(),
        }
    }
}

impl Capacity {
    /// By this process's cgroup and resource limits, or else by the machine.
    pub fn of_this_process() -> Self {
        let none = Self::default();
        Self {
            memory: system::memory().unwrap_or(none.memory),
            descriptors: descriptors().unwrap_or(none.descriptors),
            processes: system::processes().unwrap_or(none.processes),
            ..none
        }
    }

    fn usable(&self) -> usize {
        self.memory.saturating_sub(IDLE_BYTES).max(16 * MIB)
    }

    /// No session is taken while those held take this much.
    pub(crate) fn session_bytes(&self) -> usize {
        self.usable() / 5 * 2
    }

    /// Requests that wait for the store.
    pub(crate) fn request_bytes(&self) -> usize {
        (self.usable() / 5 * 2).min(limits::REQUEST_BYTES_IN_FLIGHT)
    }

    /// Those of them that are on their way, and so exist in several copies.
    pub(crate) fn sending_bytes(&self) -> usize {
        (self.usable() / 64).clamp(limits::REQUEST_BYTES, limits::REQUEST_BYTES_IN_FLIGHT)
    }

    /// What watchers have yet to read.
    pub(crate) fn backlog_bytes(&self) -> usize {
        (self.usable() / 8).min(64 * MIB)
    }

    /// Each run may have a connection to its model, and as many again go to tool servers. That
    /// leaves half of the descriptors for commands, idle connections and callers.
    pub(crate) fn connections(&self) -> usize {
        (self.descriptors / 4).max(1)
    }

    /// A command holds up to 8 descriptors. It is at least two processes, and may start more.
    pub(crate) fn commands(&self) -> usize {
        (self.descriptors / 64).min(self.processes / 8).min(self.memory / (16 * MIB)).max(1)
    }

    pub(crate) fn runs_of(&self, tenant: &str) -> usize {
        let limit = self.tenant_runs.get(tenant).or_else(|| self.tenant_runs.get(ANY_TENANT));
        limit.map_or(usize::MAX, |limit| *limit as usize)
    }
}
