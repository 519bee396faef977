//! What callers reach: the requests, and the transports that carry them.

mod chat;
mod grpc;
pub mod mcp;
mod paced;
pub mod page;
mod requests;
mod runner;

pub use grpc::{json_routes, routes};
pub use runner::{LiveConfig, Runner, Settings};
