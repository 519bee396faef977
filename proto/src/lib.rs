//! Fermata's gRPC API, package `fermata.v1`. The comments in the `.proto` files are its reference.

#[allow(
    clippy::large_enum_variant,
    clippy::doc_overindented_list_items,
    clippy::doc_lazy_continuation
)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/fermata.v1.rs"));
}

pub use generated::*;
pub use prost_types::{Duration, Timestamp};

/// The encoded `FileDescriptorSet` of the whole API, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
