//! What comes of asking for a text.

/// The longest line that Linux's terminal driver passes on.
pub(super) const LINE_BYTES: usize = 4095;

pub enum Typed {
    Text(String),
    /// A line was so long that the terminal may have dropped its end.
    TooLong,
    /// Ctrl-D.
    End,
}

impl Typed {
    pub fn too_long() -> String {
        format!("Nothing was sent: a terminal cuts lines at {LINE_BYTES} bytes.")
    }
}
