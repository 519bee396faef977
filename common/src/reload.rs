//! Noticing that files which a server has loaded should be loaded again.

use std::path::PathBuf;
use std::time::Duration;

use futures::Stream;
use tokio::signal::unix::{Signal, SignalKind, signal};

const POLL: Duration = Duration::from_millis(400);

/// Yields on SIGHUP, and when the files' contents have changed. Call it before the first load, so
/// that no change falls in between.
pub fn changes(paths: Vec<PathBuf>) -> impl Stream<Item = ()> + Send + 'static {
    let watch =
        Watch { loaded: contents(&paths), paths, hangups: signal(SignalKind::hangup()).ok() };
    futures::stream::unfold(watch, |mut watch| async {
        watch.changed().await;
        Some(((), watch))
    })
}

type Contents = Vec<Option<Vec<u8>>>;

struct Watch {
    paths: Vec<PathBuf>,
    loaded: Contents,
    hangups: Option<Signal>,
}

impl Watch {
    async fn changed(&mut self) {
        let mut previous = None;
        loop {
            let hangup = tokio::select! {
                Some(()) = async { self.hangups.as_mut()?.recv().await } => true,
                () = tokio::time::sleep(POLL) => false,
            };
            let paths = self.paths.clone();
            let Ok(now) = tokio::task::spawn_blocking(move || contents(&paths)).await else {
                continue;
            };
            // Two polls must agree, or a file caught half written would revoke its last tokens.
            if hangup || (now != self.loaded && previous.as_ref() == Some(&now)) {
                self.loaded = now;
                return;
            }
            previous = Some(now);
        }
    }
}

/// Contents, for times miss a swapped symbolic link or two saves in one tick. A pipe can be read
/// only once, and is left to the loader.
fn contents(paths: &[PathBuf]) -> Contents {
    paths.iter().map(|path| path.is_file().then(|| std::fs::read(path).ok()).flatten()).collect()
}
