//! What Fermata's runner and state store both need.
//!
//! This crate serves the `fermata` executable. The stable interfaces are the gRPC API, the command
//! line and the config file.

pub mod auth;
pub mod checkpoint;
pub mod client;
mod error;
mod host;
pub mod http_client;
pub mod limits;
mod principal;
pub mod proto_json;
pub mod reload;
pub mod serving;
mod store_api;
mod tasks;
pub mod telemetry;
pub mod tls;
pub mod toml_file;

pub use error::{Error, Reason, Result};
pub use fermata_session::{
    SYSTEM_ACTOR, Time, duration_from_proto, duration_to_proto, parse_duration,
};
pub use host::{Host, SystemHost};
pub use principal::{DEFAULT_TENANT, Person, Principal, Role};
pub use store_api::StoreApi;
pub use tasks::Tasks;

/// SHA-256, in lower-case hex.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}
