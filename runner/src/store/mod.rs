//! The runner's way to the state store.

mod client;
mod commits;
mod reader;
pub mod retry;
mod saver;

pub use client::StoreClient;
pub use reader::{LogPage, Reader};
pub use saver::Saver;
