//! The allocator, set to give memory back. Left alone it does so only while it is busy, and a server
//! that falls idle would keep its peak.

use std::cell::Cell;
use std::ffi::c_long;
use std::time::{Duration, Instant};

use mimalloc::sys::{mi_option_generic_collect, mi_option_purge_delay};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PURGE_AFTER_MILLIS: c_long = 10;
const COLLECT_EVERY: Duration = Duration::from_secs(1);

pub fn tune(is_store: bool) {
    mimalloc::option_set(mi_option_purge_delay, PURGE_AFTER_MILLIS);
    if is_store {
        // sled's threads free each other's pages, which lie unused until their owner collects.
        mimalloc::option_set(mi_option_generic_collect, 1000);
    }
}

/// For a thread that has run out of work.
pub fn collect_if_due() {
    thread_local!(static DUE: Cell<Instant> = Cell::new(Instant::now()));
    let now = Instant::now();
    if now >= DUE.get() {
        DUE.set(now + COLLECT_EVERY);
        // Forced, which also gives back what threads that have ended left behind.
        mimalloc::collect(true);
    }
}
