//! What operators do and see, and the upkeep that follows from it.

pub mod backup;
pub mod deletion;
mod garbage;
pub mod indexing;
pub mod metrics;
pub mod stats;
pub mod upkeep;
