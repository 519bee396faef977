//! The part of the message that comes on standard input.
//!
//! Nothing tells a slow producer from a pipe that was merely inherited and will never be written to.
//! So, beside a message in the arguments, the first bytes get a deadline, and missing it is reported.

use std::io::{self, IsTerminal, Read};
use std::time::Duration;

use fermata_common::limits;
use tokio::sync::mpsc;

use crate::display::Tone;
use crate::exit::Exit;
use crate::input;
use crate::terminal::Screen;

const FIRST_BYTES: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Stdin {
    /// Read a pipe or a file. Beside a message, give up on a pipe that is silent for 4s.
    Auto,
    /// Read to the end, however long that takes.
    Always,
    /// Leave it unread.
    Never,
}

/// The argument, an empty line, and what was piped. Either may be missing.
pub async fn message(argument: Option<String>, stdin: Stdin) -> anyhow::Result<Option<String>> {
    let is_optional = stdin == Stdin::Auto && argument.is_some();
    let is_left_alone = match stdin {
        Stdin::Auto => io::stdin().is_terminal() || (is_optional && is_partly_read()),
        Stdin::Always => false,
        Stdin::Never => true,
    };
    if is_left_alone {
        return Ok(argument);
    }
    let piped = read(is_optional, stdin == Stdin::Auto).await.map_err(|error| {
        Exit::BadInput
            .because(format!("cannot read the message from standard input: {error}"))
            .hint("nothing was sent; --stdin never leaves standard input unread")
    })?;
    Ok(match (argument, piped.trim_end()) {
        (argument, "") => argument,
        (Some(argument), piped) if !argument.is_empty() => Some(format!("{argument}\n\n{piped}")),
        (_, piped) => Some(piped.to_owned()),
    })
}

/// As in `while read line; do fermata run "$line"; done < file`, where the rest is the loop's.
fn is_partly_read() -> bool {
    rustix::fs::tell(io::stdin()).is_ok_and(|offset| offset > 0)
}

async fn read(is_optional: bool, reports_delay: bool) -> anyhow::Result<String> {
    let note = |text: &str| Screen::Err.line(Tone::Warning, text);
    let (mut chunks, mut bytes) = (chunks(), Vec::new());
    let mut read_to_end = async |bytes: &mut Vec<u8>| {
        while let Some(chunk) = chunks.recv().await {
            bytes.extend(chunk?);
        }
        io::Result::Ok(())
    };
    match tokio::time::timeout(FIRST_BYTES, read_to_end(&mut bytes)).await {
        Ok(ended) => ended?,
        Err(_) if is_optional && bytes.is_empty() => note(
            "Standard input was silent for 4s, so the message goes without it. \
             --stdin always waits for it; --stdin never skips this wait.",
        )?,
        Err(_) if is_optional && is_only_answers(&bytes) => {}
        Err(_) => {
            if reports_delay {
                note("Waiting for the end of standard input. --stdin never leaves it unread.")?;
            }
            read_to_end(&mut bytes).await?;
        }
    }
    if is_optional && is_only_answers(&bytes) {
        note(
            "Standard input holds only yes or no, and is left out: approvals are not answered \
             from a pipe. --stdin always sends it to the model.",
        )?;
        bytes.clear();
    }
    input::read_text(&bytes[..])
}

/// As from `yes` or `echo y`, which are meant for prompts.
fn is_only_answers(bytes: &[u8]) -> bool {
    let is_answer = |line: &[u8]| {
        let line = line.trim_ascii().to_ascii_lowercase();
        // The last line may be cut.
        b"yes".starts_with(&line) || b"no".starts_with(&line)
    };
    !bytes.trim_ascii().is_empty() && bytes.split(|byte| *byte == b'\n').all(is_answer)
}

/// Standard input as it arrives, up to one byte over the limit.
fn chunks() -> mpsc::Receiver<io::Result<Vec<u8>>> {
    let (sender, chunks) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut source = io::stdin().take(limits::REQUEST_BYTES as u64 + 1);
        let mut buffer = vec![0; 64 << 10];
        loop {
            let chunk = match source.read(&mut buffer) {
                Ok(0) => return,
                // Some parents leave their pipes non-blocking.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    std::thread::sleep(Duration::from_millis(20));
                    continue;
                }
                read => read.map(|length| buffer[..length].to_vec()),
            };
            if sender.blocking_send(chunk).is_err() {
                return;
            }
        }
    });
    chunks
}
