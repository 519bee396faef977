//! What a gateway adds to an allowed call, for an MCP client over HTTP.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use tokio::net::TcpStream;

use crate::http::Connection;
use crate::report::{self, PERCENTILES, Times};
use crate::services::Services;
use crate::settings::Settings;
use crate::world::{self, Script};

pub async fn run(settings: &Settings) -> Result<()> {
    let (lanes, duration) = (settings.lanes, settings.duration());
    report::heading("gateway", format!("allowed calls over MCP, from one caller and from {lanes}"));
    let (times, calls, cost) = Services::with(settings, async |services, _| {
        let services = &*services;
        let lanes =
            |duration| try_join_all((0..lanes).map(move |_| lane(services, true, duration)));
        lanes(Duration::ZERO).await?;
        let direct = Times::new(lane(services, false, duration / 5).await?);
        let gated = Times::new(lane(services, true, duration).await?);
        let (calls, cost) = services.cost_of(lanes(duration)).await?;
        Ok(([direct, gated], calls.concat().len() as f64, cost))
    })
    .await?;

    report::row("", ["direct", "gateway"]);
    for (label, percent) in PERCENTILES {
        report::compare(label, &times, |times| report::millis(times.percentile(percent)));
    }
    report::row("added at p50", [report::millis(times[1].median() - times[0].median())]);
    report::row("calls a second", [(calls / cost.elapsed.as_secs_f64()).round()]);
    report::row("", ["store", "runner", "both", "generator"]);
    let cpu = cost.services;
    let per_thousand = |cpu_time: Duration| report::seconds(cpu_time.mul_f64(1000.0 / calls));
    report::row(
        "CPU for 1,000 calls",
        [cpu.store, cpu.runner, cpu.both(), cost.generator].map(per_thousand),
    );
    Ok(())
}

/// Makes one call after another on one connection, and at least one. Gives the time of each.
async fn lane(services: &Services, is_gated: bool, duration: Duration) -> Result<Vec<Duration>> {
    let address: SocketAddr =
        if is_gated { services.runner_address() } else { services.world.address };
    let mut connection = Connection::new(TcpStream::connect(address).await?)?;
    let (start, mut times) = (Instant::now(), Vec::new());
    while times.is_empty() || start.elapsed() < duration {
        let job = services.world.add(Script::OneCall);
        let (mut path, mut body) = ("/work".to_owned(), format!(r#"{{"job":{job},"step":0}}"#));
        if is_gated {
            path = format!("/mcp/{}-gateway", services.agent);
            let params = format!(r#"{{"name":"work","arguments":{body}}}"#);
            body = format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{params}}}"#);
        }
        let sent = Instant::now();
        connection.post(&path, &body).await?;
        let reply = connection.request().await?.context("the server hung up")?;
        times.push(sent.elapsed());
        let reply = str::from_utf8(reply.body)?;
        ensure!(reply.contains(&world::mark(job, 1)), "a call gave {reply}");
    }
    Ok(times)
}
