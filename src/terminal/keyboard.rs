//! What a person types.

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::time::Duration;

use tokio::net::unix::pipe::Receiver;

use super::Screen;
use super::line_editor::LineEditor;
use super::typed::{LINE_BYTES, Typed};

/// Nobody types two lines this quickly.
const PASTE_GAP: Duration = Duration::from_millis(30);

/// Reads only while it is asked to, so that a text editor can have the terminal in between.
pub struct Keyboard {
    screen: Screen,
    editor: Option<LineEditor>,
    unfinished: Vec<u8>,
}

impl Keyboard {
    /// `None` unless a person can both see `screen` and type.
    pub fn facing(screen: Screen) -> Option<Self> {
        (io::stdin().is_terminal() && screen.is_terminal()).then(|| Self {
            screen,
            editor: LineEditor::on(screen),
            unfinished: Vec::new(),
        })
    }

    /// A line with only the terminal's own editing. `None` after Ctrl-D. Dropping the future loses
    /// nothing.
    pub async fn line(&mut self) -> Option<String> {
        while !self.unfinished.ends_with(b"\n") {
            // Only for waiting: the terminal stays in blocking mode, since other programs share it.
            // Readiness is registered anew for each read, so that it is never stale.
            let input = io::stdin().as_fd().try_clone_to_owned();
            input.and_then(Receiver::from_owned_fd_unchecked).ok()?.readable().await.ok()?;
            let mut buffer = [0; LINE_BYTES + 1];
            let length = rustix::io::read(io::stdin(), &mut buffer).ok().filter(|it| *it > 0)?;
            self.unfinished.extend(&buffer[..length]);
        }
        self.unfinished.pop();
        Some(String::from_utf8_lossy(&std::mem::take(&mut self.unfinished)).into_owned())
    }

    /// Shows `prompt` and reads a text, with line editing and history if the terminal can do that.
    /// Lines that were pasted together make one text.
    pub async fn text(&mut self, prompt: &str) -> anyhow::Result<Typed> {
        if let Some(editor) = &mut self.editor {
            return editor.read(prompt).await;
        }
        self.screen.show(prompt)?;
        let Some(mut text) = self.line().await else {
            return self.screen.show("\n").map(|()| Typed::End);
        };
        while let Ok(Some(line)) = tokio::time::timeout(PASTE_GAP, self.line()).await {
            text = text + "\n" + &line;
        }
        let is_cut = text.lines().any(|line| line.len() >= LINE_BYTES);
        Ok(if is_cut { Typed::TooLong } else { Typed::Text(text) })
    }

    /// Forgets what was typed so far: it cannot be the answer to a question not yet shown.
    pub fn forget(&mut self) {
        let _ = rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush);
        self.unfinished.clear();
    }
}
