//! Live views of sessions and approvals. The store is the truth; what is kept here only spares reads
//! and carries deltas, and it is bounded however slowly anyone reads.

mod approvals;
mod follower;
mod hub;
mod live_turn;
mod streams;
mod topic;

pub use follower::{Follower, Item};
pub use hub::Hub;
pub use streams::{StreamPermit, Streams};
pub use topic::Topic;

/// How often a watcher reads the store although no hint came.
pub const LOOK_EVERY: std::time::Duration = std::time::Duration::from_secs(5);
