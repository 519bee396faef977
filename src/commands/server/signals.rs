//! SIGTERM and SIGINT: the first asks for a graceful stop, the second ends the process.
//! SIGHUP never stops a server.

use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Cancelled by the first signal.
pub fn stop_signal() -> io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    outlive_hangups()?;
    let stop = CancellationToken::new();
    let asked = stop.clone();
    tokio::spawn(async move {
        either(&mut terminate, &mut interrupt).await;
        tracing::info!("stopping; a second signal exits at once");
        asked.cancel();
        let second = either(&mut terminate, &mut interrupt).await;
        // As a shell reports a death by that signal.
        std::process::exit(128 + second.as_raw_value());
    });
    Ok(stop)
}

/// Whatever can be reloaded listens for the signal itself, and logs the result.
fn outlive_hangups() -> io::Result<()> {
    let mut hangups = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            tracing::info!("SIGHUP: reloading any config, auth and TLS files");
        }
    });
    Ok(())
}

async fn either(terminate: &mut Signal, interrupt: &mut Signal) -> SignalKind {
    tokio::select! {
        _ = terminate.recv() => SignalKind::terminate(),
        _ = interrupt.recv() => SignalKind::interrupt(),
    }
}

/// Cancels `stop` once standard input ends, as it does when the program that holds the pipe is killed.
pub fn stop_with_stdin(stop: CancellationToken) {
    std::thread::spawn(move || {
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        stop.cancel();
    });
}
