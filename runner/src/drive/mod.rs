//! Drives sessions: one task for each lease, which does the I/O that the core's plans call for.

mod context;
mod driver;
mod effects;
pub mod metrics;
mod observer;
mod roster;
mod spans;
mod work;

pub use context::Context;
pub use driver::drive;
pub use roster::Roster;
