//! Fermata's runner: it serves requests, and drives sessions through the core's plans.
//!
//! This crate serves the `fermata` executable. The stable interfaces are the gRPC API, the command
//! line and the config file.

pub mod agent;
mod api;
mod blocking;
mod capacity;
pub mod config;
mod drive;
mod fleet;
mod live;
mod schedules;
mod store;
mod webhook;
mod workers;

pub use agent::{model, prompt, rules, tools};
pub use api::{LiveConfig, Runner, Settings, json_routes, mcp, page};
pub use capacity::Capacity;
pub use fermata_common::proto_json;

/// The runner's two gRPC edges: the service that it offers, and its client of the store.
pub mod grpc {
    pub use crate::{api::routes, store::StoreClient};
}

/// Each takes any bytes, and panics only at a fault of ours.
#[cfg(feature = "fuzzing")]
pub mod fuzzing {
    pub use crate::agent::{
        model::fuzz::stream, model_loop::fuzz::arguments, tools::fuzz::mcp_output,
    };
}
