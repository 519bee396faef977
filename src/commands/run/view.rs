//! Where `fermata run` writes, and how.
//!
//! If standard output is a file or pipe of its own, it gets only the final answer, and the
//! conversation goes to standard error: text that a new attempt voids cannot be taken back from a file.

use fermata_proto::{self as pb, watch_session_response::Response};

use crate::display::{Look, Narrator, Tone, Voice, arguments, escape, json};
use crate::terminal::{Keyboard, Screen, Typed, outputs_are_joined};

const ERASE_LINE: &str = "\r\x1b[K";

pub struct View {
    screen: Screen,
    pub as_json: bool,
    narrator: Narrator,
    keyboard: Option<Keyboard>,
    cursor: Cursor,
}

/// What of ours stands on the cursor's line.
#[derive(Clone, Copy, PartialEq)]
enum Cursor {
    Free,
    AfterPrompt,
    /// A sign of life, which the next output replaces.
    AfterSign,
}

impl View {
    pub fn new(as_json: bool) -> Self {
        let is_shared = Screen::Out.is_terminal() || outputs_are_joined();
        let screen = if is_shared && !as_json { Screen::Out } else { Screen::Err };
        Self {
            screen,
            as_json,
            narrator: Narrator::new(screen.look(), Voice::Live),
            keyboard: if as_json { None } else { Keyboard::facing(screen) },
            cursor: Cursor::Free,
        }
    }

    pub fn can_ask(&self) -> bool {
        self.keyboard.is_some()
    }

    pub fn is_prompting(&self) -> bool {
        self.cursor == Cursor::AfterPrompt
    }

    pub fn item(&mut self, item: Response) -> anyhow::Result<()> {
        let told = match item {
            _ if self.as_json => return data(&pb::WatchSessionResponse { response: Some(item) }),
            Response::Event(event) => self.narrator.event(&event),
            Response::Delta(delta) => self.narrator.delta(&delta),
        };
        self.write(&told)
    }

    /// Shows words of our own.
    pub fn tell(&mut self, text: impl FnOnce(Look) -> String) -> anyhow::Result<()> {
        let told = self.narrator.pause() + &text(self.screen.look());
        self.write(&told)
    }

    pub fn remark(&mut self, tone: Tone, text: &str) -> anyhow::Result<()> {
        self.tell(|look| look.line(tone, text))
    }

    pub fn prompt(&mut self, prompt: &str) -> anyhow::Result<()> {
        self.tell(|look| look.paint(Tone::Strong, prompt))?;
        self.cursor = Cursor::AfterPrompt;
        Ok(())
    }

    /// Shows a person that a silent run is still followed.
    pub fn show_sign_of_life(&mut self) -> anyhow::Result<()> {
        let look = self.screen.look();
        if self.can_ask()
            && look.colour
            && self.cursor == Cursor::Free
            && !self.narrator.is_mid_line()
        {
            self.screen.show(&look.paint(Tone::Faint, "waiting…"))?;
            self.cursor = Cursor::AfterSign;
        }
        Ok(())
    }

    /// The terminal has echoed `^C` where the cursor stood.
    pub fn interrupted(&mut self) -> anyhow::Result<()> {
        let rest = self.narrator.pause();
        if rest.is_empty() && self.can_ask() {
            self.cursor = Cursor::AfterPrompt;
        }
        self.write(&rest)
    }

    pub fn forget_typing(&mut self) {
        self.keyboard.iter_mut().for_each(Keyboard::forget);
    }

    /// `None` after Ctrl-D, or with no keyboard.
    pub async fn typed(&mut self) -> Option<String> {
        let line = self.keyboard.as_mut()?.line().await?;
        self.cursor = Cursor::Free;
        Some(line)
    }

    /// Asks for a text of any length. No output is shown until it is entered.
    pub async fn text(&mut self, prompt: &str) -> anyhow::Result<Typed> {
        let Some(keyboard) = &mut self.keyboard else { return Ok(Typed::End) };
        // Still so if Ctrl-C drops this future.
        self.cursor = Cursor::AfterPrompt;
        let typed = keyboard.text(prompt).await;
        self.cursor = Cursor::Free;
        typed
    }

    /// The result, for whoever reads standard output.
    pub fn conclude(&mut self, result: &pb::WaitRunResponse, was_told: bool) -> anyhow::Result<()> {
        if self.as_json {
            return data(result);
        }
        let answer =
            result.finished.as_ref().filter(|run| run.status() == pb::RunStatus::Completed);
        match answer {
            Some(run) if self.screen == Screen::Err && !run.output_json.is_empty() => Screen::Out
                .show(&(escape::except(&arguments::compact(&run.output_json), &[]) + "\n")),
            Some(run) if self.screen == Screen::Err => {
                Screen::Out.show(&(escape::lines(run.text.trim_end()) + "\n"))
            }
            Some(run) if !was_told => self.tell(|look| look.quote(Tone::Plain, &run.text)),
            _ => Ok(()),
        }
    }

    fn write(&mut self, text: &str) -> anyhow::Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        match std::mem::replace(&mut self.cursor, Cursor::Free) {
            Cursor::Free => {}
            Cursor::AfterPrompt => self.screen.show("\n")?,
            Cursor::AfterSign => self.screen.show(ERASE_LINE)?,
        }
        self.screen.show(text)
    }
}

fn data(message: &impl prost::Name) -> anyhow::Result<()> {
    Screen::Out.show(&json::line(&json::of(message)?))
}
