//! Typed, checksummed records over an engine. Code that only reads is handed [`Records`], and code
//! that writes, a [`Writer`].

mod batch;
pub mod format;
mod head;
pub mod index;
pub mod keys;
mod page;
mod read;
mod seal;
#[cfg(test)]
mod tests;
pub mod trail;
mod write;

pub use self::{
    batch::{Batch, index_entry},
    head::{Change, Head},
    page::{MAX_EXAMINED, Page, read_token, token},
    read::{PAGE_EVENTS, PARALLEL_READS, Records, no_such_session},
    seal::{Stamped, open, skip_damaged},
    write::Writer,
};
