//! A record's bytes: its message, then a CRC-32 of the key and the message.

use fermata_common::{Error, Reason, Result};
use prost::Message;

use crate::engine::{EngineError, Record, Stamp};

/// A value, with the stamp by which a write can require it to be unchanged.
#[derive(Clone, Debug)]
pub struct Stamped<T> {
    pub value: T,
    pub stamp: Stamp,
}

impl From<EngineError> for Error {
    fn from(error: EngineError) -> Self {
        match error {
            EngineError::Unavailable(message) => Reason::StoreUnavailable.because(message),
            EngineError::Damaged(message) => Reason::DamagedRecord.because(message),
        }
    }
}

/// What a record can hold.
pub trait Stored: Sized {
    fn to_bytes(&self) -> Vec<u8>;

    fn from_bytes(bytes: &[u8]) -> Option<Self>;
}

impl<T: Message + Default> Stored for T {
    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.encoded_len() + size_of::<u32>());
        self.encode_raw(&mut bytes);
        bytes
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        Self::decode(bytes).ok()
    }
}

pub fn seal(key: &[u8], stamp: Stamp, mut value: Vec<u8>) -> Record {
    value.extend_from_slice(&checksum(key, &value));
    Record { stamp, value: value.into() }
}

pub fn open<T: Stored>(key: &[u8], record: &Record) -> Result<T> {
    let body = record
        .value
        .split_last_chunk()
        .filter(|(body, sum)| checksum(key, body) == **sum)
        .map(|(body, _)| body);
    body.and_then(T::from_bytes).ok_or_else(|| {
        Reason::DamagedRecord
            .because(format!("the stored record {} is damaged", key.escape_ascii()))
    })
}

fn checksum(key: &[u8], body: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(key);
    hasher.update(body);
    hasher.finalize().to_le_bytes()
}

/// Turns damage into a logged absence, for work that must go on for other sessions.
pub fn skip_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.reason == Reason::DamagedRecord => {
            tracing::error!(%error, "skipping a damaged record");
            Ok(None)
        }
        other => other.map(Some),
    }
}
