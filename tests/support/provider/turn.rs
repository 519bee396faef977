//! What the fake model does in one turn.

use serde_json::json;

use crate::support::Gate;

/// The usage that every turn reports.
pub const INPUT_TOKENS: u64 = 100;
pub const OUTPUT_TOKENS: u64 = 10;

#[derive(Clone, Debug)]
pub struct Turn {
    pub(super) status: u16,
    pub(super) headers: Vec<(String, String)>,
    pub(super) pieces: Vec<Piece>,
    pub(super) ending: Ending,
}

#[derive(Clone, Debug)]
pub(super) enum Piece {
    Text(String),
    Thought(String),
    RedactedThought,
    Call { tool: String, arguments: String },
    Wait(Gate),
    Raw(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Complete,
    OutputLimit,
    CutOff,
    /// The pieces are the whole body.
    Unframed,
}

fn turn() -> Turn {
    Turn { status: 200, headers: Vec::new(), pieces: Vec::new(), ending: Ending::Complete }
}

pub fn says(text: &str) -> Turn {
    turn().says(text)
}

/// `arguments` is a `json!` value, or text that is sent as it is.
pub fn calls(tool: &str, arguments: impl ToString) -> Turn {
    turn().calls(tool, arguments)
}

pub fn thinks(text: &str) -> Turn {
    turn().thinks(text)
}

pub fn waits(gate: &Gate) -> Turn {
    turn().waits(gate)
}

/// Exactly this status and body.
pub fn raw(status: u16, body: &str) -> Turn {
    Turn { status, ending: Ending::Unframed, ..turn() }.sends(body)
}

/// An error status, with a body that all three APIs could have sent.
pub fn fails(status: u16, message: &str) -> Turn {
    raw(status, &json!({ "type": "error", "error": { "message": message } }).to_string())
}

impl Turn {
    pub fn says(self, text: &str) -> Self {
        self.then(Piece::Text(text.to_owned()))
    }

    pub fn calls(self, tool: &str, arguments: impl ToString) -> Self {
        self.then(Piece::Call { tool: tool.to_owned(), arguments: arguments.to_string() })
    }

    /// Reasoning, signed where the API has signatures.
    pub fn thinks(self, text: &str) -> Self {
        self.then(Piece::Thought(text.to_owned()))
    }

    pub fn thinks_in_secret(self) -> Self {
        self.then(Piece::RedactedThought)
    }

    /// Holds the stream here until the gate opens.
    pub fn waits(self, gate: &Gate) -> Self {
        self.then(Piece::Wait(gate.clone()))
    }

    /// Puts these bytes into the stream.
    pub fn sends(self, bytes: &str) -> Self {
        self.then(Piece::Raw(bytes.to_owned()))
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn at_output_limit(self) -> Self {
        Self { ending: Ending::OutputLimit, ..self }
    }

    /// The stream closes without saying that the turn is over.
    pub fn cut_off(self) -> Self {
        Self { ending: Ending::CutOff, ..self }
    }

    fn then(mut self, piece: Piece) -> Self {
        self.pieces.push(piece);
        self
    }
}
