//! Turns protobuf messages into text for people and programs. Nothing here does I/O.
//!
//! Text from models, tools and users is hostile until it has been through [`Look`], [`Table`] or
//! [`json`], which escape what a terminal would act on or hide.

pub mod approval;
pub mod arguments;
pub mod csv;
pub mod escape;
pub mod event;
pub mod json;
mod look;
mod narrator;
pub mod session;
mod table;
pub mod words;

pub use look::{Look, Tone};
pub use narrator::{Narrator, Voice};
pub use table::Table;
