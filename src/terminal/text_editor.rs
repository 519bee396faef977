//! The person's own text editor.

use std::process::Command;

use anyhow::{Context, ensure};

use super::Screen;
use crate::input;

/// A shell command, which may have flags, such as `code --wait`.
pub struct TextEditor(String);

impl TextEditor {
    pub fn chosen() -> Option<Self> {
        let set = |name| std::env::var(name).ok().filter(|command| !command.trim().is_empty());
        set("VISUAL").or_else(|| set("EDITOR")).map(Self)
    }

    /// Gives `text` as it was saved. The file is in a folder that only this user can read.
    pub fn edit(&self, file_name: &str, text: &str) -> anyhow::Result<String> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("fermata-").permissions(private).tempdir()?;
        let path = folder.path().join(file_name);
        std::fs::write(&path, text)?;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!("{} \"$1\"", self.0), "sh"]).arg(&path);
        if !Screen::Out.is_terminal() {
            command.stdout(std::io::stderr());
        }
        let status = command.status().context("cannot start the editor")?;
        ensure!(status.success(), "the editor `{}` failed ({status})", self.0);
        input::read_text(std::fs::File::open(&path)?)
    }
}
