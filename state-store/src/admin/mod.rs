//! What operators do and see, and the upkeep that follows from it.

pub mod backup;
pub mod deletion;
pub mod erasure;
mod garbage;
pub mod indexing;
pub mod metrics;
pub mod stats;
pub mod upkeep;
