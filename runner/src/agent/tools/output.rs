//! Turns whatever a tool returned into a result that the store and any provider accept.

use std::error::Error;

use encoding_rs::{Encoding, UTF_8};
use fermata_common::limits::{self, clip};
use fermata_proto as pb;
use rustix::io::Errno;

use super::{Output, secrets::Secrets};
use crate::agent::attachment::{PDF, media_type, text_encoding};

/// Room for the notes that follow a text.
const NOTES_BYTES: usize = 4096;
const IMAGES: usize = 16;

/// The start of a stream of bytes.
#[derive(Default)]
pub(super) struct Capture {
    bytes: Vec<u8>,
    overflowed: bool,
    /// Set if the bytes are declared to be text.
    encoding: Option<&'static Encoding>,
}

impl Capture {
    pub fn of_type(media_type: &str) -> Self {
        Self { encoding: text_encoding(media_type), ..Self::default() }
    }

    pub fn is_declared_text(&self) -> bool {
        self.encoding.is_some()
    }

    pub fn push(&mut self, chunk: &[u8]) {
        let room = limits::RESULT_ATTACHMENT_BYTES - self.bytes.len();
        self.overflowed |= chunk.len() > room;
        self.bytes.extend_from_slice(&chunk[..chunk.len().min(room)]);
    }

    pub fn overflowed(&self) -> bool {
        self.overflowed
    }

    pub fn is_blank(&self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }

    /// As text, with U+FFFD for bad bytes, or a note if it is neither declared as text nor like it.
    pub fn into_text(self) -> String {
        let (text, ..) = self.encoding.unwrap_or(UTF_8).decode(&self.bytes);
        let size = self.bytes.len();
        if !self.is_declared_text() && size > 64 && is_noise(clip(&text, 4096)) {
            let over = if self.overflowed { "over " } else { "" };
            return format!("[{over}{size} bytes of binary data, left out]");
        }
        text.replace('\0', "\u{fffd}")
    }
}

/// Bad bytes alone do not make it so: text in another encoding is full of them.
fn is_noise(sample: &str) -> bool {
    let is_control = |c| matches!(c, '\0'..='\x06');
    let noise = sample.chars().filter(|&c| is_control(c) || c == char::REPLACEMENT_CHARACTER);
    sample.contains(is_control) && noise.count() * 10 > sample.chars().count() * 3
}

/// A result in the making.
#[derive(Default)]
pub(super) struct Answer {
    text: String,
    attachments: Vec<pb::Attachment>,
}

impl Answer {
    /// Adds `text`, on a line of its own.
    pub fn text(&mut self, text: String) {
        if self.text.is_empty() {
            self.text = text;
        } else if !text.is_empty() {
            if !self.text.ends_with('\n') {
                self.text.push('\n');
            }
            self.text.push_str(&text);
        }
    }

    /// Adds bytes that may be text, an image, a PDF or none of these.
    pub fn captured(&mut self, capture: Capture) {
        match media_type(&capture.bytes) {
            Some(kind) if capture.overflowed => self.leave_out(kind),
            Some(_) => self.binary(capture.bytes),
            None => self.text(capture.into_text()),
        }
    }

    /// Attaches an image or a PDF, and notes anything else. The bytes decide, not the declared type: a
    /// provider that is sent a mislabelled image refuses every later turn of the session.
    pub fn binary(&mut self, data: Vec<u8>) {
        let Some(media_type) = media_type(&data) else {
            return self.text(format!("[{} bytes of binary data, left out]", data.len()));
        };
        let sizes = self.attachments.iter().map(|image| match &image.source {
            Some(pb::attachment::Source::Data(data)) => data.len(),
            _ => 0,
        });
        let too_big = sizes.sum::<usize>() + data.len() > limits::RESULT_ATTACHMENT_BYTES;
        if too_big || self.attachments.len() == IMAGES {
            return self.leave_out(media_type);
        }
        let source = Some(pb::attachment::Source::Data(data));
        self.attachments.push(pb::Attachment {
            media_type: media_type.into(),
            source,
            name: String::new(),
        });
    }

    pub fn finish(self, is_error: bool, secrets: &Secrets) -> Output {
        // Scrub first: a cut could leave half of a secret, which nothing would match.
        let text = cut(secrets.scrub(self.text), limits::RESULT_BYTES - NOTES_BYTES);
        Output::Known { text, attachments: self.attachments, is_error }
    }

    fn leave_out(&mut self, media_type: &str) {
        let what = if media_type == PDF { "a PDF" } else { "an image" };
        let bytes = limits::RESULT_ATTACHMENT_BYTES;
        self.text(format!("[{what}, left out: a result holds {IMAGES} files and {bytes} bytes]"));
    }
}

/// The first `bytes` of `text`, and a marker if there was more.
pub(super) fn cut(mut text: String, bytes: usize) -> String {
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes));
        text.push_str(&format!("\n[output cut here, after {} bytes]", text.len()));
    }
    text
}

/// A call that ended without an answer from the tool.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{0}")]
    NotSent(String),
    /// It was turned down, and waiting would not change that.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    NoReply(String),
}

impl Failure {
    /// If it was the runner that lacked descriptors, processes or memory.
    pub fn short_of_room(error: &(dyn Error + 'static)) -> Option<Self> {
        let mut causes = std::iter::successors(Some(error), |&error| error.source());
        let errno = causes.find_map(|cause| Errno::from_io_error(cause.downcast_ref()?))?;
        [Errno::MFILE, Errno::NFILE, Errno::AGAIN, Errno::NOMEM]
            .contains(&errno)
            .then(|| Self::NotSent(format!("{}: {errno}", Output::SHORT_OF_ROOM)))
    }

    pub fn timed_out(timeout: std::time::Duration) -> Self {
        Self::NoReply(format!("no reply within {}", humantime::format_duration(timeout)))
    }

    pub fn message(&self, secrets: &Secrets) -> String {
        clip(&secrets.scrub(self.to_string()), limits::ERROR_MESSAGE_BYTES).to_owned()
    }

    pub fn into_output(self, secrets: &Secrets) -> Output {
        let why = self.message(secrets);
        match self {
            Self::NotSent(_) => Output::NotSent { why },
            Self::Refused(_) => Output::Known { text: why, attachments: vec![], is_error: true },
            Self::NoReply(_) => Output::Unknown { why },
        }
    }
}
