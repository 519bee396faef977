//! The chat: its prompt, and the commands that never reach the model.

use fermata_proto as pb;
use tokio::signal::unix::Signal;

use super::follow::Following;
use crate::display::{Tone, words};
use crate::exit::{self, Exit};
use crate::terminal::{TextEditor, Typed};

const HELP: &str = "  /help       Show this.
  /edit       Write a message in $VISUAL or $EDITOR.
  /session    Show the command that picks this session up.
  /new        Start a new session with the same agent.
  /exit       Leave. So do exit, quit and Ctrl-D.
  Up and Down recall messages, Ctrl-R searches them, and Alt-Enter adds a line.
  Ctrl-C clears the line, or cancels a run.
  A line that starts with a space is sent as it is.
";
const RETURN: &str = "To go on with this session:";

#[derive(Debug, PartialEq)]
enum Command {
    Help,
    Edit,
    Session,
    New,
    Exit,
    Unknown,
}

impl Command {
    /// `None` for a message, which may well start with a path.
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim_end().to_lowercase();
        let name = text.split(' ').next().and_then(|word| word.strip_prefix('/'));
        let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphabetic());
        match text.as_str() {
            "/help" | "/h" | "/?" | "/" => Some(Self::Help),
            "/edit" => Some(Self::Edit),
            "/session" => Some(Self::Session),
            "/new" | "/clear" => Some(Self::New),
            "exit" | "quit" | ":q" | "/exit" | "/quit" | "/q" | "/bye" => Some(Self::Exit),
            _ => (name.is_some_and(is_name) && !text.contains('\n')).then_some(Self::Unknown),
        }
    }
}

impl Following<'_> {
    pub async fn chat(&mut self, interrupt: &mut Signal) -> anyhow::Result<Exit> {
        let is_busy = tokio::select! {
            is_busy = self.greet() => is_busy?,
            _ = interrupt.recv() => return Ok(Exit::Interrupted),
        };
        if is_busy && self.exchange(None, interrupt).await? == Exit::Paused {
            return Ok(Exit::Paused);
        }
        let exit = loop {
            let text = tokio::select! {
                text = self.next_message() => match text? {
                    Some(text) => text,
                    None => break Exit::Success,
                },
                _ = interrupt.recv() => break Exit::Interrupted,
            };
            match self.exchange(Some(text), interrupt).await {
                Ok(Exit::Paused) => return Ok(Exit::Paused),
                Ok(_) => {}
                Err(error) if matches!(Exit::of(&error), Exit::BadInput | Exit::Refused) => {
                    self.view.tell(|_| exit::explain(&error))?;
                }
                Err(error) => return Err(error),
            }
        };
        if !self.template.session_id.is_empty() {
            self.say_how_to_return(RETURN)?;
        }
        Ok(exit)
    }

    /// Obeys commands until there is a message. `None` if the person leaves.
    async fn next_message(&mut self) -> anyhow::Result<Option<String>> {
        loop {
            self.view.tell(|_| "\n".into())?;
            let text = match self.view.text("» ").await? {
                Typed::Text(text) => text,
                Typed::End => return Ok(None),
                Typed::TooLong => {
                    self.view.remark(Tone::Bad, &Typed::too_long())?;
                    continue;
                }
            };
            match Command::parse(&text) {
                None if text.trim().is_empty() => {}
                None => return Ok(Some(text)),
                Some(Command::Exit) => return Ok(None),
                Some(Command::Help) => self.view.tell(|_| HELP.into())?,
                Some(Command::Edit) => match compose() {
                    Ok(text) => {
                        self.view.tell(|look| look.quote(Tone::Plain, &text))?;
                        return Ok(Some(text));
                    }
                    Err(error) => {
                        self.view.remark(Tone::Bad, &format!("Nothing was sent: {error:#}"))?;
                    }
                },
                Some(Command::Session | Command::New) if self.template.session_id.is_empty() => {
                    self.view.remark(Tone::Faint, "Your next message starts a new session.")?;
                }
                Some(Command::Session) => self.say_how_to_return(RETURN)?,
                Some(Command::New) => {
                    self.say_how_to_return("Starting a new session. To go back to the last one:")?;
                    self.template.session_id.clear();
                }
                Some(Command::Unknown) => self.view.remark(
                    Tone::Bad,
                    "No such command; /help lists them. To send it, start with a space.",
                )?,
            }
        }
    }

    /// Settles whom the chat is with before anything is typed. Says whether a run is under way.
    async fn greet(&mut self) -> anyhow::Result<bool> {
        let list = self.runner.read(async |mut it| it.list_agents(pb::ListAgentsRequest {}).await);
        let agents = list.await?.agents;
        let session = self.join().await?;
        let wanted =
            if self.template.agent.is_empty() { &session.agent } else { &self.template.agent };
        let names = words::list(agents.iter().map(|agent| agent.name.clone()));
        let agent = match (agents.iter().find(|agent| agent.name == *wanted), &agents[..]) {
            (Some(agent), _) => agent,
            (None, [only]) if wanted.is_empty() => only,
            (None, _) => {
                let failure = match wanted.is_empty() {
                    true => Exit::BadInput.because("no agent was chosen"),
                    false => Exit::NotFound.because(format!("there is no agent {wanted:?}")),
                };
                return Err(failure.hint(format!("give --agent, one of: {names}")).into());
            }
        };
        let (name, model) = (&agent.name, &agent.model);
        let greeting = format!(
            "Chatting with {name} ({model}). Ctrl-C cancels a run; Ctrl-D leaves; /help says more."
        );
        self.view.remark(Tone::Faint, &greeting)?;
        self.template.agent.clone_from(name);
        Ok(!self.progress.run_id.is_empty())
    }
}

fn compose() -> anyhow::Result<String> {
    let editor = TextEditor::chosen().ok_or_else(|| anyhow::anyhow!("set VISUAL or EDITOR"))?;
    let text = editor.edit("message.md", "")?;
    anyhow::ensure!(!text.trim().is_empty(), "the message is empty");
    Ok(text.trim_end().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_resembles_a_command_is_a_message() {
        for text in ["/etc/hosts is wrong", "exit the loop", " /help", "// why?", "/new\nline"] {
            assert_eq!(Command::parse(text), None, "{text}");
        }
        assert_eq!(Command::parse("Exit "), Some(Command::Exit));
        assert_eq!(Command::parse("/model large"), Some(Command::Unknown));
    }
}
