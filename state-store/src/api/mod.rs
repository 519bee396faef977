//! What runners and ops tools reach.

pub mod grpc;
mod store;

pub use store::Store;
