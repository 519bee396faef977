//! Fermata's state store: checkpoint, lease and approval rules, written once over a narrow engine.
//!
//! This crate serves the `fermata` executable. The stable interfaces are the gRPC API, the command
//! line and the config file.

pub mod engine;
