//! Reads and writes of one session.

pub mod checkpoints;
mod committer;
pub mod inputs;
pub mod listing;
pub mod queries;
pub mod receipts;
pub mod rules;
mod tree;

pub use committer::Committer;
