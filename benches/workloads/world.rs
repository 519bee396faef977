//! The scripted model and the tools, with a ledger of the calls that reach them.
//!
//! A prompt and each tool result end in a mark, `@JOB:STEP@`. The model goes on from the last mark
//! in its request, so it parses no history, and yet a run advances only if its result came back.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use tokio::net::{TcpSocket, TcpStream};

use crate::client::PATIENCE;
use crate::http::Connection;

pub const ANSWER: &str = "Done.";
pub const MODEL_PATH: &str = "/v1/chat/completions";
const RESULT_BYTES: usize = 1024;

/// What comes before and after a piece of text in the model's stream.
pub const TEXT_START: &str = r#"data: {"choices":[{"index":0,"delta":{"content":""#;
pub const TEXT_END: &str = "\"}}]}\n\n";

pub type JobId = usize;

#[derive(Clone, Copy, Debug)]
pub enum Script {
    /// Calls `work` so many times, and answers.
    Work { steps: usize },
    /// Calls `work`, then `deploy`, which needs approval, and answers.
    Deploy,
    /// Calls `work` so many times, and then `deploy` so many times.
    WorkThenDeploy { steps: usize, deploys: usize },
    /// Calls `work`, and then sleeps for a day.
    Sleep,
    /// Leaves its one answer open, for the ticker.
    Stream,
    /// Its caller calls `work` once, with no model.
    OneCall,
}

impl Script {
    fn tool_at(self, step: usize) -> Option<&'static str> {
        match (self, step) {
            (Self::Work { steps }, _) => (step < steps).then_some("work"),
            (Self::WorkThenDeploy { steps, .. }, _) if step < steps => Some("work"),
            (Self::WorkThenDeploy { steps, deploys }, _) => {
                (step < steps + deploys).then_some("deploy")
            }
            (Self::Deploy | Self::Sleep | Self::OneCall, 0) => Some("work"),
            (Self::Sleep, _) => Some("sleep"),
            (Self::Deploy, 1) => Some("deploy"),
            (Self::Deploy | Self::Stream | Self::OneCall, _) => None,
        }
    }
}

struct Job {
    script: Script,
    may_deploy: bool,
    model_calls: usize,
    tool_entries: Vec<Instant>,
}

impl Job {
    /// Whether it has got as far as it may: to its answer, a sleep, or a call that nobody approved.
    fn is_at_rest(&self) -> bool {
        let step = self.tool_entries.len();
        let model_calls = if matches!(self.script, Script::OneCall) { 0 } else { step + 1 };
        self.model_calls == model_calls && self.next_tool().is_none()
    }

    fn next_tool(&self) -> Option<&'static str> {
        let tool = self.script.tool_at(self.tool_entries.len());
        tool.filter(|tool| *tool != "sleep" && (*tool != "deploy" || self.may_deploy))
    }
}

#[derive(Default)]
struct Ledger {
    jobs: Vec<Job>,
    open_streams: Vec<std::net::TcpStream>,
    first_fault: Option<String>,
    has_worker: bool,
}

#[derive(Clone)]
pub struct World {
    pub address: SocketAddr,
    /// The least history that a prompt must carry, once there is that much.
    least_prompt_bytes: usize,
    ledger: Arc<Mutex<Ledger>>,
}

impl World {
    pub fn start(window_chars: usize) -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(4096)?;
        let (address, least_prompt_bytes) = (listener.local_addr()?, window_chars / 2);
        let world = Self { address, least_prompt_bytes, ledger: Arc::default() };
        let server = world.clone();
        tokio::spawn(async move {
            loop {
                let socket = match listener.accept().await {
                    Ok((socket, _)) => socket,
                    Err(error) => return server.note_fault(&error.into()),
                };
                let server = server.clone();
                tokio::spawn(async move {
                    server.serve(socket).await.unwrap_or_else(|error| server.note_fault(&error));
                });
            }
        });
        Ok(world)
    }

    pub fn add(&self, script: Script) -> JobId {
        let jobs = &mut self.ledger.lock().jobs;
        jobs.push(Job { script, may_deploy: false, model_calls: 0, tool_entries: Vec::new() });
        jobs.len() - 1
    }

    /// From now on the ledger sees no tool call, and takes the model's next call as its proof.
    pub fn leave_tools_to_a_worker(&self) {
        self.ledger.lock().has_worker = true;
    }

    pub fn permit_deploy(&self, job: JobId) {
        self.ledger.lock().jobs[job].may_deploy = true;
    }

    /// When each of the job's calls reached its tool.
    pub fn tool_entries(&self, job: JobId) -> Vec<Instant> {
        self.ledger.lock().jobs[job].tool_entries.clone()
    }

    pub fn has_called_model(&self, job: JobId) -> bool {
        self.ledger.lock().jobs[job].model_calls > 0
    }

    /// Waits until the model has `count` answers open, and hands them over.
    pub async fn take_streams(&self, count: usize) -> Result<Vec<std::net::TcpStream>> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let open = self.ledger.lock().open_streams.len();
            if open >= count {
                return Ok(std::mem::take(&mut self.ledger.lock().open_streams));
            }
            ensure!(Instant::now() < deadline, "only {open} of {count} streams reached the model");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Fails unless every job made each of its calls once, in order, and no other.
    pub fn verify(&self) -> Result<()> {
        let ledger = self.ledger.lock();
        if let Some(fault) = &ledger.first_fault {
            bail!("{fault}");
        }
        match ledger.jobs.iter().enumerate().find(|(_, job)| !job.is_at_rest()) {
            Some((id, Job { script, model_calls, tool_entries, .. })) => bail!(
                "job {id} ({script:?}) stopped after {model_calls} model calls and {} tool calls",
                tool_entries.len()
            ),
            None => Ok(()),
        }
    }

    fn note_fault(&self, error: &anyhow::Error) {
        self.ledger.lock().first_fault.get_or_insert_with(|| {
            let fault = format!("the scripted model and tools: {error:#}");
            eprintln!("{fault}");
            fault
        });
    }

    async fn serve(&self, socket: TcpStream) -> Result<()> {
        let mut connection = Connection::new(socket)?;
        while let Some(request) = connection.request().await? {
            if request.path != MODEL_PATH {
                let result = self.call_tool(request.path.trim_start_matches('/'), request.body)?;
                connection.respond("text/plain", &result).await?;
            } else if let Some(turn) = self.call_model(request.body)? {
                connection.respond("text/event-stream", &turn).await?;
            } else {
                let stream = connection.into_event_stream().await?;
                self.ledger.lock().open_streams.push(stream);
                break;
            }
        }
        Ok(())
    }

    /// The whole turn, or `None` for one that the ticker writes.
    fn call_model(&self, body: &[u8]) -> Result<Option<String>> {
        let (id, step) = last_mark(body).context("a model call has no mark")?;
        let least = self.least_prompt_bytes.min(step * RESULT_BYTES);
        ensure!(body.len() > least, "job {id} left history out at step {step}");
        let mut ledger = self.ledger.lock();
        let has_worker = ledger.has_worker;
        let job = ledger.jobs.get_mut(id).context("a model call names no job")?;
        let mut step = step;
        if has_worker && job.model_calls > 0 {
            job.tool_entries.push(Instant::now());
            // A call whose worker was killed brings no mark.
            step += usize::from(job.script.tool_at(step) == Some("deploy"));
        }
        ensure!(
            step == job.model_calls && step == job.tool_entries.len(),
            "job {id} called the model out of turn, at step {step}"
        );
        job.model_calls += 1;
        Ok(match (job.script, job.script.tool_at(step)) {
            (Script::Stream, _) => None,
            (_, Some(tool)) => Some(turn_with_call(tool, id, step)),
            (_, None) => Some(format!("{TEXT_START}{ANSWER}{TEXT_END}{}", turn_end("stop"))),
        })
    }

    fn call_tool(&self, tool: &str, arguments: &[u8]) -> Result<String> {
        let entered = Instant::now();
        let arguments: serde_json::Value = serde_json::from_slice(arguments)?;
        let number = |name| arguments[name].as_u64().map(|number| number as usize);
        let (id, step) = number("job").zip(number("step")).context("a call lacks arguments")?;
        let mut ledger = self.ledger.lock();
        let job = ledger.jobs.get_mut(id).context("a tool call names no job")?;
        ensure!(
            step == job.tool_entries.len() && job.next_tool() == Some(tool),
            "job {id} called {tool} out of turn or without approval, at step {step}"
        );
        job.tool_entries.push(entered);
        drop(ledger);

        let mark = mark(id, step + 1);
        let noise = std::iter::repeat_with(fastrand::alphanumeric).take(RESULT_BYTES - mark.len());
        Ok(noise.chain(mark.chars()).collect())
    }
}

pub fn prompt(job: JobId) -> String {
    format!("Do the job {}", mark(job, 0))
}

pub fn mark(job: JobId, step: usize) -> String {
    format!("@{job}:{step}@")
}

fn last_mark(body: &[u8]) -> Option<(JobId, usize)> {
    let mark = body.rsplit(|byte| *byte == b'@').nth(1)?;
    let (job, step) = str::from_utf8(mark).ok()?.split_once(':')?;
    job.parse().ok().zip(step.parse().ok())
}

fn turn_with_call(tool: &str, job: JobId, step: usize) -> String {
    let start = r#"data: {"choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"#;
    let end = "}]}}]}\n\n";
    let name = format!(r#""id":"call_{step}","type":"function","function":{{"name":"{tool}"}}"#);
    let members = match tool {
        "sleep" => r#"\"seconds\":86400"#.to_owned(),
        _ => format!(r#"\"job\":{job},\"step\":{step}"#),
    };
    let arguments = format!(r#""function":{{"arguments":"{{{members}}}"}}"#);
    let finish = turn_end("tool_calls");
    format!("{TEXT_START}On it.{TEXT_END}{start}{name}{end}{start}{arguments}{end}{finish}")
}

/// Gives the answer on a stream that was left open.
pub fn end_stream(mut stream: std::net::TcpStream) -> Result<()> {
    let turn = format!("{TEXT_START}{ANSWER}{TEXT_END}{}", turn_end("stop"));
    Ok(std::io::Write::write_all(&mut stream, turn.as_bytes())?)
}

pub fn turn_end(reason: &str) -> String {
    let choices = format!(r#""choices":[{{"index":0,"delta":{{}},"finish_reason":"{reason}"}}]"#);
    let usage = r#""usage":{"prompt_tokens":100,"completion_tokens":10}"#;
    format!("data: {{{choices},{usage}}}\n\ndata: [DONE]\n\n")
}
