//! Work that may keep a core busy for long.

use tokio::runtime::{Handle, RuntimeFlavor};

/// Runs `work`. If it `may_be_long`, heartbeats and other runs move to another thread meanwhile.
pub fn run<T>(may_be_long: bool, work: impl FnOnce() -> T) -> T {
    let has_workers = |runtime: Handle| runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
    if may_be_long && Handle::try_current().is_ok_and(has_workers) {
        tokio::task::block_in_place(work)
    } else {
        work()
    }
}
