//! The runner's two gRPC edges: the service that it offers, and its client of the store.

mod commits;
mod service;
mod store_client;

pub use service::routes;
pub use store_client::StoreClient;
