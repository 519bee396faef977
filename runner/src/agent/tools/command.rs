//! Tools that are a program, started once for each call.

use std::{os::unix::process::ExitStatusExt, pin::pin, time::Duration};

use async_trait::async_trait;
use fermata_common::limits;
use futures::future::{join3, maybe_done};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    time::{sleep, timeout},
};

use super::{
    Call, Executor, Output,
    output::{Answer, Capture, Failure, cut},
    process::{Pipes, Program},
    trace,
};

/// How long a program's children may go on writing to its pipes after it has exited.
const LINGER: Duration = Duration::from_millis(500);

pub(super) struct CommandTool {
    pub program: Program,
    pub timeout: Duration,
}

#[async_trait]
impl Executor for CommandTool {
    async fn execute(&self, call: &Call) -> Output {
        self.run(call).await.unwrap_or_else(|failure| failure.into_output(&self.program.secrets))
    }
}

impl CommandTool {
    async fn run(&self, call: &Call) -> Result<Output, Failure> {
        let Program { name, secrets, .. } = &self.program;
        let traceparent = trace::traceparent();
        let mut variables: Vec<(&str, &str)> = vec![
            ("FERMATA_IDEMPOTENCY_KEY", &call.call_id),
            ("FERMATA_TENANT", &call.tenant),
            ("FERMATA_SESSION_ID", &call.session_id),
            ("FERMATA_RUN_ID", &call.run_id),
            ("FERMATA_CALL_ID", &call.call_id),
            ("FERMATA_CONTEXT", call.context_object()),
        ];
        variables.extend(traceparent.as_deref().map(|value| ("TRACEPARENT", value)));
        let (mut process, Pipes { mut stdin, stdout, stderr }) = self.program.spawn(&variables)?;
        let (mut out, mut err) = (Capture::default(), Capture::default());
        let status = {
            // A program is free to ignore its input.
            let feed = async move { stdin.write_all(call.arguments_json.as_bytes()).await.ok() };
            let pipes = join3(feed, drain(stdout, &mut out), drain(stderr, &mut err));
            let mut pipes = pin!(maybe_done(pipes));
            let deadline = async {
                tokio::select! {
                    () = sleep(self.timeout) => {}
                    () = async { pipes.as_mut().await; std::future::pending().await } => {}
                }
            };
            let status = tokio::select! {
                biased;
                status = process.child.wait() => status,
                () = deadline => return Err(Failure::timed_out(self.timeout)),
            };
            let _ = timeout(LINGER, pipes.as_mut()).await;
            process.end().await;
            // Bounded too, for a child that left the group may hold the pipes for good.
            let _ = timeout(LINGER, pipes).await;
            status.map_err(|error| Failure::NoReply(format!("lost track of {name}: {error}")))?
        };
        let Some(code) = status.code() else {
            let signal = status.signal().unwrap_or_default();
            return Err(Failure::NoReply(format!("{name} was killed by signal {signal}")));
        };

        let mut answer = Answer::default();
        if code != 0 {
            answer.text(format!("exit status {code}"));
        }
        // Many programs, such as `git push`, report success on standard error alone.
        if (code != 0 || out.is_blank()) && !err.is_blank() {
            answer.text(cut(secrets.scrub(err.into_text()), limits::RESULT_BYTES / 2));
        }
        answer.captured(out);
        Ok(answer.finish(code != 0, secrets))
    }
}

/// Reads on past the limit, so that a talkative program can finish its work.
async fn drain(mut pipe: impl AsyncRead + Unpin, capture: &mut Capture) {
    let mut chunk = vec![0; 16 * 1024];
    while let Ok(read @ 1..) = pipe.read(&mut chunk).await {
        capture.push(&chunk[..read]);
    }
}
