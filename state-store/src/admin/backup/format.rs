//! The backup file: a magic line, a version, and checksummed frames that end in a trailer.
//!
//! Each frame is a big-endian `u32` length, an [`Entry`] in protobuf, and a CRC-32 of both. All of
//! it is a stored format: fields may be added, never renumbered.

use std::collections::BTreeMap;

use bytes::{Buf, BytesMut};
use fermata_common::{Error, Reason, Result};
use fermata_proto as pb;
use fermata_session::Level;
use prost::Message;
use ring::digest::{Context, SHA256};

use crate::{
    records::{
        format::{level_of, unknown_version, version_of},
        trail::DecisionEntry,
    },
    sessions::receipts::Receipt,
};

const MAGIC: &[u8] = b"fermata backup\n";
/// Twice the largest record that an engine stores.
const MAX_ENTRY_BYTES: usize = 8 << 20;

#[derive(Clone, PartialEq, prost::Message)]
struct Frame {
    #[prost(oneof = "Entry", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14")]
    entry: Option<Entry>,
}

#[derive(Clone, PartialEq, prost::Oneof)]
#[allow(clippy::large_enum_variant, reason = "entries pass one at a time")]
pub(super) enum Entry {
    /// The first entry: when the backup began, in milliseconds.
    #[prost(uint64, tag = "1")]
    Began(u64),
    /// Its whole log follows. Sessions come in the order of their keys.
    #[prost(message, tag = "2")]
    Session(Session),
    #[prost(message, tag = "3")]
    Event(pb::Event),
    /// Stands for the rest of a log: the session was deleted while it was being copied.
    #[prost(bool, tag = "4")]
    Vanished(bool),
    #[prost(message, tag = "5")]
    Deletion(pb::Deletion),
    #[prost(message, tag = "6")]
    Receipt(FiledReceipt),
    #[prost(message, tag = "7")]
    Notice(Notice),
    #[prost(message, tag = "8")]
    Trailer(Trailer),
    /// The rest are in no backup of version 1.
    #[prost(message, tag = "9")]
    EventNotice(EventNotice),
    #[prost(message, tag = "10")]
    Agent(Agent),
    #[prost(message, tag = "11")]
    AgentVersion(AgentVersion),
    #[prost(message, tag = "12")]
    Usage(Usage),
    #[prost(message, tag = "13")]
    Schedule(Schedule),
    #[prost(message, tag = "14")]
    Decision(Decision),
}

/// A decision whose session is deleted.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Decision {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(message, required, tag = "2")]
    pub entry: DecisionEntry,
}

/// What a tenant used at one time, or in one minute.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Usage {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(uint64, tag = "2")]
    pub millis: u64,
    #[prost(message, required, tag = "3")]
    pub row: pb::UsageRow,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Schedule {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, required, tag = "3")]
    pub record: pb::ScheduleRecord,
}

/// Another event that the webhook has yet to hear of.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct EventNotice {
    #[prost(message, required, tag = "1")]
    pub session: pb::SessionKey,
    #[prost(string, tag = "2")]
    pub run_id: String,
    #[prost(uint64, tag = "3")]
    pub seq: u64,
}

/// A tenant's own agent. Its versions come before it.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Agent {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(message, required, tag = "2")]
    pub agent: pb::StoredAgent,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct AgentVersion {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(message, required, tag = "3")]
    pub definition: pb::AgentDefinition,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Session {
    #[prost(message, required, tag = "1")]
    pub key: pb::SessionKey,
    #[prost(message, required, tag = "2")]
    pub checkpoint: pb::Checkpoint,
    #[prost(btree_map = "string, string", tag = "3")]
    pub labels: BTreeMap<String, String>,
    #[prost(uint64, tag = "4")]
    pub created_millis: u64,
    #[prost(uint64, tag = "5")]
    pub updated_millis: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct FiledReceipt {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(string, tag = "2")]
    pub actor: String,
    #[prost(string, tag = "3")]
    pub rpc: String,
    #[prost(string, tag = "4")]
    pub request_id: String,
    #[prost(message, required, tag = "5")]
    pub receipt: Receipt,
}

/// An approval that the webhook has yet to hear of.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Notice {
    #[prost(string, tag = "1")]
    pub tenant: String,
    #[prost(string, tag = "2")]
    pub approval_id: String,
}

/// About all that precedes its frame.
#[derive(Clone, PartialEq, prost::Message)]
pub(super) struct Trailer {
    #[prost(uint64, tag = "1")]
    entries: u64,
    #[prost(uint64, tag = "2")]
    sessions: u64,
    #[prost(uint64, tag = "3")]
    events: u64,
    #[prost(bytes = "vec", tag = "4")]
    sha256: Vec<u8>,
}

/// The trailer in the making.
struct Tally {
    counts: Trailer,
    digest: Context,
}

impl Tally {
    fn new(level: Level) -> Self {
        let mut digest = Context::new(&SHA256);
        digest.update(&preamble(level));
        Self { counts: Trailer::default(), digest }
    }

    fn add(&mut self, entry: Option<&Entry>, frame: &[u8]) {
        self.digest.update(frame);
        self.counts.entries += 1;
        self.counts.sessions += u64::from(matches!(entry, Some(Entry::Session(_))));
        self.counts.events += u64::from(matches!(entry, Some(Entry::Event(_))));
    }

    fn trailer(&self) -> Trailer {
        Trailer { sha256: self.digest.clone().finish().as_ref().to_vec(), ..self.counts.clone() }
    }
}

fn preamble(level: Level) -> Vec<u8> {
    [MAGIC, &version_of(level).to_be_bytes()].concat()
}

pub(super) struct Encoder {
    /// Written, and not yet taken.
    pub bytes: Vec<u8>,
    tally: Tally,
}

impl Encoder {
    pub fn new(level: Level) -> Self {
        Self { bytes: preamble(level), tally: Tally::new(level) }
    }

    pub fn add(&mut self, entry: Entry) {
        let (start, frame) = (self.bytes.len(), Frame { entry: Some(entry) });
        self.bytes.extend((frame.encoded_len() as u32).to_be_bytes());
        frame.encode_raw(&mut self.bytes);
        self.bytes.extend(crc32fast::hash(&self.bytes[start..]).to_be_bytes());
        self.tally.add(frame.entry.as_ref(), &self.bytes[start..]);
    }

    pub fn end(&mut self) {
        self.add(Entry::Trailer(self.tally.trailer()));
    }
}

pub(super) struct Decoder {
    /// Of the data, once the first entry is read.
    pub level: Level,
    unread: BytesMut,
    /// Of the first unread byte. Zero until the preamble is read.
    offset: u64,
    tally: Tally,
    ended: bool,
}

impl Decoder {
    pub fn new() -> Self {
        let level = Level::FIRST;
        Self { level, unread: BytesMut::new(), offset: 0, tally: Tally::new(level), ended: false }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    /// The next entry, or `None` until more is fed. A trailer that comes out has been checked.
    pub fn next(&mut self) -> Result<Option<Entry>> {
        if self.offset == 0 && !self.read_preamble()? {
            return Ok(None);
        }
        if self.ended && !self.unread.is_empty() {
            return Err(self.damaged("more bytes follow its end"));
        }
        let Some(length) =
            self.unread.first_chunk().map(|length| u32::from_be_bytes(*length) as usize)
        else {
            return Ok(None);
        };
        if length > MAX_ENTRY_BYTES {
            return Err(self.damaged("a record's length is impossible"));
        }
        let Some(bytes) = self.unread.get(..4 + length + 4) else { return Ok(None) };
        let (body, checksum) = bytes.split_at(4 + length);
        if crc32fast::hash(body).to_be_bytes() != checksum {
            return Err(self.damaged("a record does not match its checksum"));
        }
        let entry = Frame::decode(&body[4..]).ok().and_then(|frame| frame.entry);
        let entry = entry.ok_or_else(|| self.damaged("a record cannot be read"))?;
        if let Entry::Trailer(trailer) = &entry {
            if *trailer != self.tally.trailer() {
                return Err(self.damaged("its records do not match its counts and digest"));
            }
            self.ended = true;
        }
        self.tally.add(Some(&entry), bytes);
        self.consume(4 + length + 4);
        Ok(Some(entry))
    }

    /// Call once everything is fed and read.
    pub fn end(&self) -> Result<()> {
        match (self.ended, self.offset + self.unread.len() as u64) {
            (true, _) => Ok(()),
            (_, 0) => Err(invalid("the backup file is empty")),
            (_, size) => {
                Err(invalid(format!("the backup is cut short: it stops after {size} bytes")))
            }
        }
    }

    fn read_preamble(&mut self) -> Result<bool> {
        if !MAGIC.starts_with(&self.unread[..self.unread.len().min(MAGIC.len())]) {
            return Err(invalid("this is not a Fermata backup"));
        }
        let Some(version) = self.unread.get(MAGIC.len()..).and_then(<[u8]>::first_chunk) else {
            return Ok(false);
        };
        let level = match u32::from_be_bytes(*version) {
            0 => return Err(self.damaged("it has no format version")),
            version => {
                level_of(version).ok_or_else(|| invalid(unknown_version("the backup", version)))?
            }
        };
        (self.level, self.tally) = (level, Tally::new(level));
        self.consume(MAGIC.len() + 4);
        Ok(true)
    }

    fn consume(&mut self, bytes: usize) {
        self.unread.advance(bytes);
        self.offset += bytes as u64;
    }

    fn damaged(&self, how: &str) -> Error {
        invalid(format!("the backup is damaged at byte {}: {how}", self.offset))
    }
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Reason::InvalidBackup.because(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entries() -> Vec<Entry> {
        let event = pb::Event { seq: 1, actor: "lead".into(), ..Default::default() };
        vec![Entry::Began(7), Entry::Session(Session::default()), Entry::Event(event)]
    }

    fn file() -> Vec<u8> {
        let mut writer = Encoder::new(Level::FIRST);
        entries().into_iter().for_each(|entry| writer.add(entry));
        writer.end();
        writer.bytes
    }

    fn read(file: &[u8], piece: usize) -> Result<Vec<Entry>> {
        let (mut reader, mut entries) = (Decoder::new(), Vec::new());
        for piece in file.chunks(piece) {
            reader.feed(piece);
            while let Some(entry) = reader.next()? {
                entries.push(entry);
            }
        }
        reader.end().map(|()| entries)
    }

    #[test]
    fn a_file_reads_back_however_it_is_split() {
        for piece in 1..=file().len() {
            assert!(read(&file(), piece).unwrap().starts_with(&entries()));
        }
    }

    #[test]
    fn every_flipped_bit_every_cut_and_any_trailing_byte_is_refused() {
        let file = file();
        let flipped = (0..file.len() * 8).map(|bit| {
            let mut file = file.clone();
            file[bit / 8] ^= 1 << (bit % 8);
            file
        });
        let cut = (0..file.len()).map(|size| file[..size].to_vec());
        for bad in flipped.chain(cut).chain([[&file[..], &[0]].concat(), file.repeat(2)]) {
            assert_eq!(read(&bad, 16).unwrap_err().reason, Reason::InvalidBackup);
        }
    }

    #[test]
    fn a_released_backup_is_written_again_as_it_was() {
        let released = include_bytes!("../../../../tests/fixtures/v1/backup.bin");
        let mut writer = Encoder::new(Level::FIRST);
        for mut entry in read(released, 64).unwrap() {
            if let Entry::Session(Session { checkpoint, .. }) = &mut entry {
                let state = fermata_session::State::try_from(Some(checkpoint.clone())).unwrap();
                *checkpoint = (&state).into();
            }
            writer.add(entry);
        }
        assert!(writer.bytes == released);
    }

    #[test]
    fn a_missing_frame_is_refused() {
        let mut file = file();
        let first = preamble(Level::FIRST).len();
        file.drain(first..first + 4 + 2 + 4);
        assert!(read(&file, 64).unwrap_err().message.contains("counts and digest"));
    }
}
