//! The core's limits, with checks that give the services' own error.

use fermata_session::limits as core;
pub use fermata_session::limits::*;

use crate::{Error, Result};

/// Refuses an id that is empty, too long, or holds a control character.
pub fn check_id(field: &str, id: &str) -> Result<()> {
    Ok(core::check_id(field, id)?)
}

/// As [`check_id`], for an id that may be left out.
pub fn check_optional_id(field: &str, id: &str) -> Result<()> {
    if id.is_empty() { Ok(()) } else { check_id(field, id) }
}

pub fn check_size(what: &str, bytes: usize, limit: usize) -> Result<()> {
    Ok(core::check_size(what, bytes, limit)?)
}

pub fn check_count(what: &str, count: usize, limit: usize) -> Result<()> {
    Ok(core::check_count(what, count, limit)?)
}

/// The number of items that a request's `page_size` asks for.
pub fn page_size(asked: i32) -> Result<usize> {
    match usize::try_from(asked) {
        Ok(0) => Ok(100),
        Ok(size) => Ok(size.min(1000)),
        Err(_) => Err(Error::invalid("page_size is negative")),
    }
}
