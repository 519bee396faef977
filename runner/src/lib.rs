//! Fermata's runner: the run state machine, its driver, history, models, tools and rules.
//!
//! This crate serves the `fermata` executable. The stable interfaces are the gRPC API, the command
//! line and the config file.

pub mod agent;

pub mod arguments;

pub mod config;

pub mod grpc;

pub mod history;

pub mod model;

pub mod page;

pub mod prompt;

pub mod rules;

pub mod tools;

mod driver;
mod link;
mod machine;
mod metrics;
pub mod proto_json;
mod requests;
mod retry;
mod runner;
mod watch;
mod webhook;

pub use runner::{Runner, Settings};
