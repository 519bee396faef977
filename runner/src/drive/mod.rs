//! Drives sessions: one task for each lease, which does the I/O that the core's plans call for.

mod calls;
mod context;
mod dispatch;
mod driver;
mod effects;
mod log;
pub mod metrics;
mod observer;
mod relatives;
mod roster;
mod run_agent;
mod spans;
mod spending;
mod work;

pub use calls::CallRoom;
pub use context::Context;
pub use driver::drive;
pub use relatives::bind_to_ancestors;
pub use roster::{Limit, Roster};
