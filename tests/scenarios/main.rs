//! Scenarios against the real executable. Each is named for the promise that it holds Fermata to.

#[path = "../support/mod.rs"]
pub mod support;

mod access;
mod approvers;
mod harness;
mod serving;
mod tls;
