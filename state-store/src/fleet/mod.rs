//! The runners: which are alive, and which gets a session next.

pub mod claims;
pub mod link;
pub mod liveness;
mod turns;
mod worker_queues;
