//! The screen, the keyboard and signals.

mod keyboard;
mod line_editor;
mod text_editor;
mod typed;

use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::Context;
use console::Term;
use indicatif::{ProgressBar, ProgressStyle};
use tokio::signal::unix::{SignalKind, signal};

pub use self::text_editor::TextEditor;
pub use self::{keyboard::Keyboard, typed::Typed};
use crate::display::{Look, Tone, json};
use crate::exit::Exit;

/// Where text goes. Unlike `println!`, a write to a closed pipe is an error and no panic.
#[derive(Clone, Copy, PartialEq)]
pub enum Screen {
    Out,
    Err,
}

impl Screen {
    pub fn is_terminal(self) -> bool {
        match self {
            Self::Out => io::stdout().is_terminal(),
            Self::Err => io::stderr().is_terminal(),
        }
    }

    pub fn look(self) -> Look {
        let (term, colour) = match self {
            Self::Out => (Term::stdout(), console::colors_enabled()),
            Self::Err => (Term::stderr(), console::colors_enabled_stderr()),
        };
        let width = self.is_terminal().then(|| usize::from(term.size().1).max(20));
        Look { width, colour }
    }

    /// Writes text that `display` has made safe.
    pub fn show(self, text: &str) -> anyhow::Result<()> {
        let write = |out: &mut dyn Write| out.write_all(text.as_bytes()).and_then(|()| out.flush());
        let written = match self {
            Self::Out => write(&mut io::stdout().lock()),
            Self::Err => write(&mut io::stderr().lock()),
        };
        match written {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                Err(Exit::ClosedPipe.because("the output was closed").into())
            }
            other => other.context("cannot write the output"),
        }
    }

    pub fn line(self, tone: Tone, text: &str) -> anyhow::Result<()> {
        self.show(&self.look().line(tone, text))
    }
}

/// Prints a command's result: `message` with `--json`, and otherwise `text`.
pub fn report(
    as_json: bool,
    message: &impl prost::Name,
    text: impl FnOnce(Look) -> String,
) -> anyhow::Result<()> {
    let out = Screen::Out;
    out.show(&if as_json { json::document(&json::of(message)?) } else { text(out.look()) })
}

/// Whether standard output and standard error end up in the same place.
pub fn outputs_are_joined() -> bool {
    match (rustix::fs::fstat(io::stdout()), rustix::fs::fstat(io::stderr())) {
        (Ok(out), Ok(err)) => (out.st_dev, out.st_ino) == (err.st_dev, err.st_ino),
        _ => false,
    }
}

/// A bar on standard error, drawn only on a terminal and cleared when dropped.
pub fn progress_bar(template: &str) -> anyhow::Result<ProgressBar> {
    let style = ProgressStyle::with_template(template)?.progress_chars("=> ");
    Ok(ProgressBar::new(0).with_style(style))
}

/// Runs `work` until a signal to stop, and then drops it, so that it cleans up after itself.
pub async fn unless_stopped<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        result = work => return result,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    Err(Exit::Interrupted.because("interrupted").into())
}
