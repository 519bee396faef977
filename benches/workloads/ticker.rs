//! One thread that writes every stream's tokens. A token is the time of its sending, and a space.

use std::io::Write;
use std::net::TcpStream;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::client::PATIENCE;
use crate::world::{TEXT_END, TEXT_START, turn_end};

pub const TOKENS_A_SECOND: usize = 50;
/// The streams take turns in this many groups, since real ones do not all send at one instant.
const GROUPS: usize = 10;
const TICK: Duration = Duration::from_micros((1_000_000 / TOKENS_A_SECOND / GROUPS) as u64);

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Writes `tokens` to each stream. If it cannot keep the pace, it takes longer and skips nothing.
pub fn send(streams: &[TcpStream], tokens: usize) -> Result<()> {
    streams.iter().try_for_each(|stream| stream.set_write_timeout(Some(PATIENCE)))?;
    let (mut due, mut event) = (Instant::now(), Vec::new());
    for tick in 0..tokens * GROUPS {
        for mut stream in streams.iter().skip(tick % GROUPS).step_by(GROUPS) {
            event.clear();
            write!(event, "{TEXT_START}{} {TEXT_END}", ORIGIN.elapsed().as_micros())?;
            stream.write_all(&event).context("a stream's reader has gone")?;
        }
        due += TICK;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
    }
    Ok(())
}

pub fn finish(streams: Vec<TcpStream>) -> Result<()> {
    let end = turn_end("stop");
    Ok(streams.into_iter().try_for_each(|mut stream| stream.write_all(end.as_bytes()))?)
}

/// Adds the delay of each token in `text`, which has just arrived.
pub fn note_delays(text: &str, delays: &mut Vec<Duration>) -> Result<()> {
    let now = ORIGIN.elapsed();
    for token in text.split_terminator(' ') {
        let sent = token.parse().with_context(|| format!("{token:?} is not a token"))?;
        delays.push(now.saturating_sub(Duration::from_micros(sent)));
    }
    Ok(())
}
