//! One page of a listing, and the token that leads to the next.

use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use fermata_common::{Error, Result, limits};
use prost::Message;

use super::keys::Path;
use crate::engine::Key;

/// The records that one page may pass over in search of matches.
pub const MAX_EXAMINED: usize = 10_000;

/// Items up to `limits::PAGE_BYTES`, and at least one.
pub struct Page<T> {
    pub items: Vec<T>,
    bytes: usize,
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self { items: Vec::new(), bytes: 0 }
    }
}

impl<T: Message> Page<T> {
    /// False, with nothing added, if the item does not fit.
    pub fn add(&mut self, item: T) -> bool {
        self.bytes += item.encoded_len();
        let fits = self.items.is_empty() || self.bytes <= limits::PAGE_BYTES;
        if fits {
            self.items.push(item);
        }
        fits
    }
}

/// A token holds only the part of the last key that follows `range`, so none can lead out of it.
pub fn token(range: &Path, last: Option<Key>) -> String {
    last.map(|key| BASE64_URL_SAFE_NO_PAD.encode(key.get(range.0.len()..).unwrap_or_default()))
        .unwrap_or_default()
}

pub fn read_token(range: &Path, token: &str) -> Result<Option<Key>> {
    if token.is_empty() {
        return Ok(None);
    }
    match BASE64_URL_SAFE_NO_PAD.decode(token) {
        Ok(rest) if rest.last() == Some(&0) && rest.len() <= 2 * limits::ID_BYTES => {
            Ok(Some([&range.0[..], &rest].concat()))
        }
        _ => Err(Error::invalid("page_token is not one that this listing gave")),
    }
}
