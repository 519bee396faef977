//! An MCP server that is a child process, one message a line.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures::future::{join, maybe_done};
use parking_lot::Mutex;
use rustix::process::Signal;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{ChildStderr, ChildStdin, ChildStdout},
    sync::oneshot,
    time::timeout,
};
use tracing::Instrument;

use super::{
    shrink::Shrink,
    wire::{MESSAGE_BYTES, Outgoing, Reply, Signals, Wire},
};
use crate::agent::tools::{
    output::Failure,
    process::{Pipes, Process, Program},
    secrets::Secrets,
};

/// How long a server gets to exit after its input closes, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
const STDERR_KEPT_BYTES: usize = 16 * 1024;
const STDERR_SHOWN_BYTES: usize = 600;

pub(super) struct StdioWire {
    stdin: Arc<tokio::sync::Mutex<Option<ChildStdin>>>,
    /// Those who wait for a reply, by request id; or why none will come.
    waiting: Mutex<Result<HashMap<u64, oneshot::Sender<Reply>>, String>>,
    signals: Signals,
}

impl StdioWire {
    pub fn start(program: &Program, signals: Signals) -> Result<Arc<Self>, Failure> {
        let (process, Pipes { stdin, stdout, stderr }) = program.spawn(&[])?;
        let wire = Arc::new(Self {
            stdin: Arc::new(Some(stdin).into()),
            waiting: Mutex::new(Ok(HashMap::new())),
            signals,
        });
        let supervise = wire.clone().supervise(process, stdout, stderr, program.secrets.clone());
        let span = tracing::info_span!(parent: None, "mcp", program = program.name);
        wire.signals.tasks.spawn(supervise.instrument(span));
        Ok(wire)
    }

    async fn supervise(
        self: Arc<Self>,
        mut process: Process,
        stdout: ChildStdout,
        stderr: ChildStderr,
        secrets: Secrets,
    ) {
        let mut tail = Vec::new();
        let mut fault = None;
        {
            let replies = async {
                fault = self.read_replies(stdout).await.err();
                self.signals.closed.cancel();
            };
            let mut reading = pin!(maybe_done(join(replies, keep_tail(stderr, &mut tail))));
            let living = async {
                self.signals.closed.run_until_cancelled(process.child.wait()).await;
                self.signals.closed.cancel();
                self.stop(&mut process).await;
            };
            tokio::select! {
                () = living => {}
                () = async { reading.as_mut().await; std::future::pending().await } => {}
            }
            // A reply may have been its last words.
            let _ = timeout(GRACE, reading).await;
        }
        let mut why = fault.unwrap_or_else(|| match process.child.try_wait() {
            Ok(Some(status)) => format!("the server ended ({status})"),
            _ => "the server ended".into(),
        });
        let tail = secrets.scrub(String::from_utf8_lossy(&tail).trim().to_owned());
        if !tail.is_empty() {
            let start = tail.ceil_char_boundary(tail.len().saturating_sub(STDERR_SHOWN_BYTES));
            why = format!("{why}; its standard error ended with: {}", &tail[start..]);
        }
        tracing::info!(why, "an MCP server's process ended");
        *self.waiting.lock() = Err(why);
    }

    /// In the order that the protocol asks for.
    async fn stop(&self, process: &mut Process) {
        let politely = async {
            self.stdin.lock().await.take();
            process.child.wait().await
        };
        if timeout(GRACE, politely).await.is_err() {
            process.signal(Signal::TERM);
            let _ = timeout(GRACE, process.child.wait()).await;
        }
        process.end().await;
    }

    async fn read_replies(&self, stdout: ChildStdout) -> Result<(), String> {
        let mut stdout = BufReader::new(stdout);
        let (mut line, mut shrink) = (Vec::new(), Shrink::default());
        while let Ok(chunk @ [_, ..]) = stdout.fill_buf().await {
            let end = chunk.iter().position(|&byte| byte == b'\n');
            let taken = end.map_or(chunk.len(), |end| end + 1);
            shrink.push(&chunk[..taken], &mut line);
            stdout.consume(taken);
            if line.len() > MESSAGE_BYTES {
                return Err(format!("the server sent a message of over {MESSAGE_BYTES} bytes"));
            }
            if end.is_some() {
                self.deliver(&std::mem::take(&mut line));
            }
        }
        self.deliver(&line);
        Ok(())
    }

    fn deliver(&self, line: &[u8]) {
        if let Some((id, reply)) = self.signals.receive(&String::from_utf8_lossy(line))
            && let Some(waiter) = self.forget(id)
        {
            let _ = waiter.send(reply);
        }
    }

    fn forget(&self, id: u64) -> Option<oneshot::Sender<Reply>> {
        self.waiting.lock().as_mut().ok()?.remove(&id)
    }

    fn why_ended(&self) -> String {
        self.waiting.lock().as_ref().err().cloned().unwrap_or_else(|| "the server ended".into())
    }
}

#[async_trait]
impl Wire for StdioWire {
    async fn request(&self, id: u64, message: Outgoing) -> Result<Reply, Failure> {
        struct Waiter<'a>(&'a StdioWire, u64);
        impl Drop for Waiter<'_> {
            fn drop(&mut self) {
                self.0.forget(self.1);
            }
        }

        let (sender, reply) = oneshot::channel();
        self.waiting
            .lock()
            .as_mut()
            .map_err(|why| Failure::NotSent(why.clone()))?
            .insert(id, sender);
        let _waiter = Waiter(self, id);
        // A failed write closes the connection. Either way, wait to learn why it ended.
        let sent = self.notify(message).await;
        reply.await.map_err(|_| match sent {
            Err(Failure::NotSent(_)) => Failure::NotSent(self.why_ended()),
            _ => Failure::NoReply(self.why_ended()),
        })
    }

    async fn notify(&self, message: Outgoing) -> Result<(), Failure> {
        let mut stdin = self.stdin.clone().lock_owned().await;
        let closed = self.signals.closed.clone();
        // A task of its own, so that a caller who gives up leaves no half line in the pipe.
        let write = self.signals.tasks.spawn(async move {
            let not_sent = || Failure::NotSent("the server has closed its input".into());
            let stdin = stdin.as_mut().filter(|_| !closed.is_cancelled()).ok_or_else(not_sent)?;
            let line = message.json + "\n";
            match closed.run_until_cancelled(stdin.write_all(line.as_bytes())).await {
                Some(Ok(())) => Ok(()),
                Some(Err(_)) => {
                    closed.cancel();
                    Err(not_sent())
                }
                None => Err(Failure::NoReply("the server ended".into())),
            }
        });
        write.await.map_err(|error| Failure::NoReply(error.to_string()))?
    }
}

async fn keep_tail(mut stderr: ChildStderr, tail: &mut Vec<u8>) {
    let mut chunk = vec![0; 4096];
    while let Ok(read @ 1..) = stderr.read(&mut chunk).await {
        tail.extend_from_slice(&chunk[..read]);
        tail.drain(..tail.len().saturating_sub(STDERR_KEPT_BYTES));
    }
}
