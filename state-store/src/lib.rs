//! Fermata's state store: checkpoint, lease and approval rules, written once over a narrow engine.
//!
//! This crate serves the `fermata` executable. The stable interfaces are the gRPC API, the command
//! line and the config file.

mod admin;
mod agents;
mod api;
mod audit;
pub mod engine;
mod fleet;
mod hints;
mod outbox;
mod records;
mod schedules;
mod sessions;
mod usage;

pub use api::{Store, grpc};
