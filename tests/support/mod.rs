//! A world for scenarios: the real executable, a strict fake provider, and tools that keep a ledger.
//!
//! Unless a scenario says otherwise, the agent `ops` has the HTTP tools `refund` and `deploy` and
//! the command tool `script`, which all ask, and the HTTP tool `lookup`, which does not.

mod client;
mod config;
mod fleet;
mod outside;
#[path = "../../state-store/tests/support/postgres.rs"]
mod postgres;
mod process;
pub mod promises;
mod provider;
mod proxy;
mod run;
mod setup;
mod terminal;
mod tools;
mod wait;
mod worker;
mod world;

pub use client::*;
pub use fermata_proto as pb;
pub use fleet::*;
pub use outside::*;
pub use postgres::Cluster;
pub use process::*;
pub use provider::*;
pub use proxy::*;
pub use run::*;
pub use serde_json::json;
pub use setup::*;
pub use terminal::*;
pub use tools::*;
pub use wait::*;
pub use worker::*;
pub use world::*;
