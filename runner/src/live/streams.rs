//! Counts a runner's open streams, so that no tenant takes them all.

use std::{collections::BTreeMap, sync::Arc};

use fermata_common::{
    Reason, Result,
    limits::{FEW_STREAMS, RESERVED_STREAMS, STREAMS},
};
use parking_lot::Mutex;

#[derive(Clone, Default)]
pub struct Streams(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    total: usize,
    by_tenant: BTreeMap<String, usize>,
}

/// One stream's place, until it is dropped.
pub struct StreamPermit {
    streams: Streams,
    tenant: String,
}

impl Streams {
    pub fn admit(&self, tenant: &str) -> Result<StreamPermit> {
        let mut counts = self.0.lock();
        let (left, held) = (STREAMS - counts.total, counts.by_tenant.get(tenant).map_or(0, |n| *n));
        if left == 0 {
            return Err(Reason::TooManyStreams.because(format!(
                "this runner has its limit of {STREAMS} open streams; use another"
            )));
        }
        if left <= RESERVED_STREAMS && held >= FEW_STREAMS {
            return Err(Reason::TooManyStreams.because(format!(
                "this runner keeps the last {RESERVED_STREAMS} of its {STREAMS} streams for tenants with fewer than {FEW_STREAMS} open, and yours has {held}; use another"
            )));
        }
        counts.total += 1;
        counts.by_tenant.insert(tenant.to_owned(), held + 1);
        Ok(StreamPermit { streams: self.clone(), tenant: tenant.to_owned() })
    }
}

impl Drop for StreamPermit {
    fn drop(&mut self) {
        let mut counts = self.streams.0.lock();
        counts.total -= 1;
        match counts.by_tenant.get_mut(&self.tenant) {
            Some(held) if *held > 1 => *held -= 1,
            _ => drop(counts.by_tenant.remove(&self.tenant)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_tenant_gets_a_share_of_the_reserve_until_none_is_left() {
        let streams = Streams::default();
        let take_all = |tenant: usize| -> Vec<_> {
            std::iter::from_fn(|| streams.admit(&tenant.to_string()).ok()).collect()
        };
        let held: Vec<_> = (0..12).map(take_all).collect();
        let counts: Vec<_> = held.iter().map(Vec::len).collect();
        assert_eq!(counts, [&[9000][..], &[100; 10], &[0]].concat());
        drop(held);
        assert!(streams.0.lock().by_tenant.is_empty());
        assert_eq!(take_all(1).len(), 9000);
    }
}
