//! Line editing and history.

use std::sync::Arc;

use anyhow::Context;
use parking_lot::Mutex;
use rustix::process::{Signal, getpid, kill_process};
use rustix::termios::{OptionalActions, SpecialCodeIndex, tcgetattr, tcsetattr};
use rustyline::error::ReadlineError;
use rustyline::{
    Behavior, Cmd, ConditionalEventHandler, Config, DefaultEditor, Event, EventContext,
    EventHandler, KeyCode, KeyEvent, Modifiers, Movement, RepeatCount,
};

use super::Screen;
use super::typed::{LINE_BYTES, Typed};

const HISTORY_ENTRIES: usize = 1000;

pub struct LineEditor {
    editor: DefaultEditor,
    keys: Keys,
}

impl LineEditor {
    /// `None` if the terminal cannot move its cursor.
    pub fn on(screen: Screen) -> Option<Self> {
        let term = std::env::var("TERM").unwrap_or_default();
        if ["dumb", "emacs", "cons25"].contains(&term.as_str()) {
            return None;
        }
        let behavior = match screen {
            Screen::Out => Behavior::Stdio,
            // Without this device, rustyline would draw on standard output, which is for the answer.
            Screen::Err => std::fs::File::open("/dev/tty").ok().map(|_| Behavior::PreferTerm)?,
        };
        let config = Config::builder().behavior(behavior).max_history_size(HISTORY_ENTRIES).ok()?;
        let (mut editor, keys) =
            (DefaultEditor::with_config(config.build()).ok()?, Keys::default());
        editor.bind_sequence(Event::Any, EventHandler::Conditional(Box::new(keys.clone())));
        Some(Self { editor, keys })
    }

    /// Blocks the main thread on purpose: signals go to that thread, and rustyline notices a resize
    /// or an interrupt only if it breaks its read.
    pub async fn read(&mut self, prompt: &str) -> anyhow::Result<Typed> {
        let result = self.editor.readline(prompt);
        let State { entered, is_too_long, .. } = std::mem::take(&mut *self.keys.0.lock());
        let text = match (result, entered) {
            (Ok(text), _) | (Err(ReadlineError::Eof), Some(text)) => text,
            (Err(ReadlineError::Eof), None) => return Ok(Typed::End),
            (Err(ReadlineError::Interrupted), _) => {
                // Ctrl-C came as a key. Whoever waits for the signal drops this future.
                kill_process(getpid(), Signal::INT)?;
                return std::future::pending().await;
            }
            (Err(error), _) => return Err(error).context("cannot read from the terminal"),
        };
        if is_too_long {
            return Ok(Typed::TooLong);
        }
        self.editor.add_history_entry(&text)?;
        Ok(Typed::Text(text))
    }
}

/// Keeps pasted lines together where the terminal does not mark a paste, as with one made during a
/// run. rustyline would stop at the first line break and drop the rest. So Enter only puts a timeout
/// on the next read: more text continues the message, and silence ends it, as `Eof`.
#[derive(Clone, Default)]
struct Keys(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// The text, if the last key was Enter.
    entered: Option<String>,
    /// Bytes that came key by key since the last Enter. They may have waited in the terminal's buffer.
    line_bytes: usize,
    is_too_long: bool,
}

impl ConditionalEventHandler for Keys {
    fn handle(&self, event: &Event, _: RepeatCount, _: bool, at: &EventContext) -> Option<Cmd> {
        let (key, mut state) = (*event.get(0)?, self.0.lock());
        let follows_enter = state.entered.take().is_some();
        let character = match key {
            KeyEvent(KeyCode::Enter, Modifiers::NONE)
            | KeyEvent(KeyCode::Char('J'), Modifiers::CTRL) => {
                state.is_too_long |= std::mem::take(&mut state.line_bytes) >= LINE_BYTES;
                state.entered = Some(at.line().to_owned());
                return Some(match time_out_reads(true) {
                    Err(_) => Cmd::AcceptLine,
                    Ok(()) if follows_enter => Cmd::Newline,
                    Ok(()) => Cmd::Move(Movement::EndOfBuffer),
                });
            }
            KeyEvent(KeyCode::Char(character), Modifiers::NONE) => character,
            KeyEvent(KeyCode::Tab, Modifiers::NONE) => '\t',
            _ if follows_enter => return Some(Cmd::AcceptLine),
            KeyEvent(KeyCode::Enter, Modifiers::ALT) => return Some(Cmd::Newline),
            KeyEvent(KeyCode::Char('C'), Modifiers::CTRL) if !at.line().is_empty() => {
                *state = State::default();
                return Some(Cmd::Kill(Movement::WholeBuffer));
            }
            _ => return None,
        };
        state.line_bytes += character.len_utf8();
        match follows_enter {
            true => time_out_reads(false).ok().map(|()| Cmd::Insert(1, format!("\n{character}"))),
            false => (character == '\t').then(|| Cmd::Insert(1, character.into())),
        }
    }
}

/// After a tenth of a second, which is the terminal's unit. rustyline restores the mode at the end.
fn time_out_reads(on: bool) -> rustix::io::Result<()> {
    let mut mode = tcgetattr(std::io::stdin())?;
    mode.special_codes[SpecialCodeIndex::VMIN] = u8::from(!on);
    mode.special_codes[SpecialCodeIndex::VTIME] = u8::from(on);
    tcsetattr(std::io::stdin(), OptionalActions::Now, &mode)
}
