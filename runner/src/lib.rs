//! Fermata's runner: the run state machine, its driver, history, models, tools and rules.
//!
//! This crate serves the `fermata` executable. The stable interfaces are the gRPC API, the command
//! line and the config file.

pub mod agent;
mod arguments;
mod blocking;
pub mod config;
mod cure;
mod driver;
pub mod grpc;
mod history;
mod image;
mod link;
mod machine;
mod metrics;
pub mod model;
pub mod page;
pub mod prompt;
pub mod proto_json;
mod requests;
mod retry;
pub mod rules;
mod runner;
pub mod tools;
mod watch;
mod webhook;

pub use runner::{Runner, Settings};
