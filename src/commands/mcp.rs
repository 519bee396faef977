//! `fermata mcp`: a gateway on standard input and output. It only forwards, so it can be killed at any time.

use std::{cell::RefCell, collections::BTreeMap, io::Write, process::ExitCode, time::Duration};

use anyhow::Context;
use axum::{
    body::{Body, Bytes},
    http::{Method, Request, Response, header::CONTENT_TYPE},
};
use fermata_common::serving::json::BODY_BYTES;
use fermata_runner::mcp::{REQUEST_ID_HEADER, routing_headers};
use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use sse_stream::SseStream;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio_util::sync::CancellationToken;

use crate::{
    exit::Exit,
    remote::{self, Runner, RunnerArgs},
};

const REQUESTS_AT_ONCE: usize = 256;
const RELISTEN_AFTER: Duration = Duration::from_secs(1);
const CHANGED: &str = "notifications/tools/list_changed";

#[derive(clap::Args)]
pub struct Args {
    /// The NAME of a [gateways.NAME] table in the runner's config.
    #[arg(value_parser = gateway_name)]
    gateway: String,

    #[command(flatten)]
    runner: RunnerArgs,
}

fn gateway_name(text: &str) -> Result<String, &'static str> {
    let is_name = !text.is_empty() && fermata_runner::tools::alias(text) == text;
    if is_name { Ok(text.to_owned()) } else { Err("it is made of letters, digits, `_` and `-`") }
}

/// What is read of a client's message. The rest passes through as text.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    id: Value,
    method: String,
    params: Params,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    request_id: Value,
}

struct Bridge {
    runner: Runner,
    path: String,
    /// By id, the requests that are open.
    open: RefCell<BTreeMap<String, CancellationToken>>,
    input_ended: CancellationToken,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (runner, path) = (args.runner.remote()?, format!("/mcp/{}", args.gateway));
    let bridge = Bridge { runner, path, open: RefCell::default(), input_ended: Default::default() };
    let (mut input, ended) = (BufReader::new(tokio::io::stdin()), &bridge.input_ended);
    let lines = async_stream::try_stream! {
        loop {
            let mut line = Vec::new();
            match (&mut input).take(BODY_BYTES as u64).read_until(b'\n', &mut line).await? {
                0 => break ended.cancel(),
                BODY_BYTES => {
                    Err(Exit::BadInput.because(format!("a message is over {BODY_BYTES} bytes")))?;
                }
                _ if line.trim_ascii().is_empty() => {}
                _ => yield Bytes::from(line),
            }
        }
    };
    lines.try_for_each_concurrent(REQUESTS_AT_ONCE, |line| bridge.take(line)).await?;
    Ok(ExitCode::SUCCESS)
}

impl Bridge {
    /// Fails only if the output is closed.
    async fn take(&self, message: Bytes) -> anyhow::Result<()> {
        let Envelope { id, method, params } = serde_json::from_slice(&message).unwrap_or_default();
        if method == "notifications/cancelled" {
            // Closing the request tells the runner.
            self.open.borrow().get(&params.request_id.to_string()).inspect(|it| it.cancel());
            return Ok(());
        }
        let cancelled = CancellationToken::new();
        self.open.borrow_mut().insert(id.to_string(), cancelled.clone());
        let forwarded = cancelled.run_until_cancelled(self.forward(&method, message)).await;
        self.open.borrow_mut().remove(&id.to_string());
        match forwarded {
            Some(Err(error)) if !id.is_null() => {
                let error = json!({ "code": -32603, "message": format!("{error:#}") });
                print(json!({ "jsonrpc": "2.0", "id": id, "error": error }).to_string().as_bytes())
            }
            _ => Ok(()),
        }
    }

    async fn forward(&self, method: &str, message: Bytes) -> anyhow::Result<()> {
        let mut request = Request::post(&self.path)
            .header(CONTENT_TYPE, "application/json")
            .header(REQUEST_ID_HEADER, remote::request_id())
            .body(message)?;
        for (name, value) in routing_headers(request.body()) {
            request.headers_mut().insert(name, value);
        }
        if method == "notifications/initialized" {
            (*request.method_mut(), *request.body_mut()) = (Method::GET, Bytes::new());
        }
        let response = self.runner.http(&request).await?;
        if is_stream(&response) {
            let listening = self.listen(&request, response);
            return self.input_ended.run_until_cancelled(listening).await.unwrap_or(Ok(()));
        }
        let status = response.status();
        // A reply is no larger than a few of its call's limits.
        let body = axum::body::to_bytes(response.into_body(), 4 * BODY_BYTES).await;
        let body = body.context("the runner's answer broke off; the call may have run")?;
        let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
        match reply["message"].as_str() {
            _ if reply.get("jsonrpc").is_some() => print(&body),
            Some(refusal) => anyhow::bail!("the runner refused: {refusal}"),
            None if status.is_success() && body.is_empty() => Ok(()),
            None => {
                anyhow::bail!("the server answered HTTP {status}: is it a runner with gateways?")
            }
        }
    }

    /// Passes on changes of the tool list, through any restart of the runner.
    async fn listen(&self, request: &Request<Bytes>, first: Response<Body>) -> anyhow::Result<()> {
        let (mut response, mut is_acknowledged) = (Some(first), false);
        loop {
            if let Some(response) = response.filter(is_stream) {
                let mut events = std::pin::pin!(SseStream::new(response.into_body()));
                while let Some(Ok(event)) = events.next().await {
                    let Some(data) = event.data else { continue };
                    let mut message: Value = serde_json::from_str(&data)?;
                    // The list may have changed while there was no stream.
                    if std::mem::replace(&mut is_acknowledged, true) {
                        let meta = message.pointer("/params/_meta").cloned().unwrap_or(json!({}));
                        let params = json!({ "_meta": meta });
                        message = json!({ "jsonrpc": "2.0", "method": CHANGED, "params": params });
                    }
                    print(message.to_string().as_bytes())?;
                }
            }
            tokio::time::sleep(RELISTEN_AFTER).await;
            response = self.runner.http(request).await.ok();
        }
    }
}

fn is_stream(response: &Response<Body>) -> bool {
    response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == "text/event-stream")
}

fn print(message: &[u8]) -> anyhow::Result<()> {
    let mut out = std::io::stdout().lock();
    Ok(out.write_all(&[message, b"\n"].concat()).and_then(|()| out.flush())?)
}
