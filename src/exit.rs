//! Exit codes, by kind of failure. `docs/cli.md` lists them, and scripts depend on them.

use std::fmt;
use std::process::ExitCode;

use fermata_common::client::causes;

use crate::display::escape;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success = 0,
    Failure = 1,
    BadInput = 2,
    NotFound = 3,
    Refused = 4,
    NotAllowed = 5,
    Unreachable = 6,
    Paused = 7,
    RunFailed = 8,
    RunCancelled = 9,
    Interrupted = 130,
    ClosedPipe = 141,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

impl Exit {
    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure { exit: self, message: message.into(), hint: None }
    }

    pub fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<Failure>().map_or(Self::Failure, |failure| failure.exit)
    }
}

/// An error with an exit code of its own.
#[derive(Debug)]
pub struct Failure {
    exit: Exit,
    message: String,
    hint: Option<String>,
}

impl Failure {
    /// Adds what to do next.
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A server's message may quote a model or a user.
        f.write_str(&escape::line(&self.message))
    }
}

impl std::error::Error for Failure {}

/// The error and its causes, then the hint if there is one.
pub fn explain(error: &anyhow::Error) -> String {
    // A config error has several lines, with an excerpt of the file.
    let mut out = format!("error: {}\n", escape::lines(causes(error.as_ref()).trim_end()));
    if let Some(Failure { hint: Some(hint), .. }) = error.downcast_ref() {
        out += &format!("hint: {}\n", escape::line(hint));
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_keeps_its_code_and_hint_under_context() {
        let failure = Exit::NotFound.because("no session a\nb").hint("list them");
        let error = anyhow::Error::from(failure).context("cannot show it");
        assert_eq!(Exit::of(&error), Exit::NotFound);
        assert_eq!(explain(&error), "error: cannot show it: no session a\\nb\nhint: list them\n");
    }
}
