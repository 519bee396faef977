//! Fermata's state store: checkpoint, lease and approval rules, written once over a narrow engine.
//!
//! This crate serves the `fermata` executable. The stable interfaces are the gRPC API, the command
//! line and the config file.

mod backup;
mod batch;
mod checkpoints;
mod claims;
mod deletion;
pub mod engine;
mod garbage;
pub mod grpc;
mod head;
mod hints;
mod inputs;
mod keys;
mod link;
mod liveness;
mod metrics;
mod notices;
mod queries;
mod receipts;
mod records;
mod rules;
mod stats;
mod store;
mod upkeep;

pub use store::Store;
