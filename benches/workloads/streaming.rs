//! How much later a token reaches a watcher than it reaches a reader straight at the model.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fermata_proto::{self as pb, converse_response::Response, delta::Content, event::Kind};
use futures::future::try_join_all;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use crate::client::{Client, PATIENCE};
use crate::report::{self, PERCENTILES, Times, compare, millis, percent};
use crate::services::{Cost, Services};
use crate::settings::Settings;
use crate::ticker::{self, TOKENS_A_SECOND};
use crate::world::{self, MODEL_PATH, Script, TEXT_END, TEXT_START, World};

const CONNECTIONS: usize = 8;
/// Keeps the commits at the runs' starts and ends away from the tokens.
const MARGIN: Duration = Duration::from_secs(1);

/// Each gives the delays of its stream's tokens.
type Readers = JoinSet<Result<Vec<Duration>>>;

struct Figures {
    delays: Times,
    cost: Cost,
    memory: u64,
}

pub async fn run(settings: &Settings) -> Result<()> {
    let Settings { streams, seconds, .. } = *settings;
    let tokens = seconds * TOKENS_A_SECOND;
    report::heading(
        "streaming",
        format!("{streams} runs send {TOKENS_A_SECOND} tokens a second each, for {seconds} s"),
    );
    let columns = Services::with(settings, async |services, _| {
        let readers = (0..streams).map(|_| read_straight(services.world.clone(), tokens));
        let straight = measure(services, readers.collect(), tokens).await?;

        let clients = try_join_all((0..CONNECTIONS).map(|_| services.connect())).await?;
        let watchers = clients.into_iter().cycle().take(streams).map(|c| watch(c, tokens));
        Ok([straight, measure(services, watchers.collect(), tokens).await?])
    });
    print(&columns.await?, streams, tokens);
    Ok(())
}

async fn measure(services: &Services, mut readers: Readers, tokens: usize) -> Result<Figures> {
    let streams = tokio::select! {
        streams = services.world.take_streams(readers.len()) => streams?,
        Some(reader) = readers.join_next() => {
            reader??;
            bail!("a stream ended before its first token");
        }
    };
    sleep(MARGIN).await;
    let send = move || ticker::send(&streams, tokens).map(|()| streams);
    let (streams, cost) = services.cost_of(async { spawn_blocking(send).await? }).await?;
    let memory = services.memory()?.both();
    sleep(MARGIN).await;
    spawn_blocking(|| ticker::finish(streams)).await??;

    let mut delays = Vec::new();
    while let Some(reader) = timeout(PATIENCE, readers.join_next()).await? {
        delays.extend(reader??);
    }
    ensure!(!delays.is_empty(), "no token was delivered");
    Ok(Figures { delays: Times::new(delays), cost, memory })
}

async fn watch(client: Client, tokens: usize) -> Result<Vec<Duration>> {
    let mut responses = client.converse().await?;
    let (mut delays, mut seen) = (Vec::with_capacity(tokens), String::new());
    loop {
        let response = responses.message().await?.context("a stream ended before its run")?;
        match response.response {
            Some(Response::Delta(pb::Delta { content: Some(Content::Text(text)), .. })) => {
                ticker::note_delays(&text, &mut delays)?;
                seen.push_str(&text);
            }
            Some(Response::Event(pb::Event { kind: Some(Kind::RunFinished(end)), .. })) => {
                ensure!(end.status() == pb::RunStatus::Completed, "a run failed: {:?}", end.error);
                ensure!(end.text.split_whitespace().count() == tokens, "an answer lacks tokens");
                ensure!(end.text.starts_with(seen.trim_end()), "deltas differ from their answer");
                return Ok(delays);
            }
            Some(Response::Reply(pb::Reply {
                result: Some(pb::reply::Result::Error(error)),
                ..
            })) => bail!("a run was refused: {}", error.message),
            _ => {}
        }
    }
}

async fn read_straight(world: World, tokens: usize) -> Result<Vec<Duration>> {
    let body = world::prompt(world.add(Script::Stream));
    let request =
        format!("POST {MODEL_PATH} HTTP/1.1\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let mut socket = BufReader::new(TcpStream::connect(world.address).await?);
    socket.write_all(request.as_bytes()).await?;
    let (mut delays, mut line) = (Vec::with_capacity(tokens), String::new());
    while socket.read_line(&mut line).await? > 0 {
        if let Some(rest) = line.trim_end().strip_prefix(TEXT_START) {
            let text = rest.strip_suffix(TEXT_END.trim_end()).context("an event was cut off")?;
            ticker::note_delays(text, &mut delays)?;
        }
        line.clear();
    }
    Ok(delays)
}

fn print(columns: &[Figures; 2], streams: usize, tokens: usize) {
    report::row("", ["straight", "via Fermata", "added"]);
    for (label, rank) in PERCENTILES {
        let [straight, watched] = columns.each_ref().map(|path| path.delays.percentile(rank));
        let added = format!("{:+.3} ms", (watched.as_secs_f64() - straight.as_secs_f64()) * 1e3);
        report::row(
            &format!("delay of a token, {label}"),
            [millis(straight), millis(watched), added],
        );
    }
    compare("tokens delivered as they streamed", columns, |path| {
        percent(path.delays.count() as f64 / (streams * tokens) as f64)
    });
    compare("pace kept, tokens a second a stream", columns, |path| {
        format!("{:.1}", tokens as f64 / path.cost.elapsed.as_secs_f64())
    });
    let cpu_row = |label, cpu_time: fn(&Cost) -> Duration| {
        compare(label, columns, |path| percent(path.cost.cores(cpu_time(&path.cost))));
    };
    cpu_row("CPU of the store, of one core", |cost| cost.services.store);
    cpu_row("CPU of the runner", |cost| cost.services.runner);
    cpu_row("CPU of the generator", |cost| cost.generator);
    compare("memory of both services", columns, |path| report::mebibytes(path.memory));
}
