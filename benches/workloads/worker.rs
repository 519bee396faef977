//! `worker`: throughput with a Python function as the tool, and how soon its death is noticed.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fermata_proto as pb;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use crate::client::TENANT;
use crate::machine;
use crate::report::{self, Times};
use crate::services::Services;
use crate::settings::Settings;
use crate::steps::{STEPS, drive};
use crate::world::Script;

const KILLS: usize = 5;

struct Worker {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Worker {
    async fn start(settings: &Settings, services: &Services, agent: &str) -> Result<Self> {
        let mut process = Command::new(&settings.python)
            .args(["-c", include_str!("worker.py")])
            .args([&format!("http://{}", services.runner_address()), agent])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start {}", settings.python.display()))?;
        let output = BufReader::new(process.stdout.take().context("no output")?).lines();
        let mut worker = Self { process, output };
        worker.line().await.context("is sdk/python installed?").map(|_| worker)
    }

    async fn line(&mut self) -> Result<String> {
        self.output.next_line().await?.context("the worker has ended")
    }

    fn cpu_time(&self) -> Result<Duration> {
        machine::cpu_time(self.process.id().context("the worker has ended")?)
    }
}

pub async fn run(settings: &Settings) -> Result<()> {
    let Settings { lanes, seconds, .. } = *settings;
    report::heading("worker", format!("as `throughput`, with {lanes} lanes for {seconds} s"));
    Services::with(settings, async |services, client| {
        services.world.leave_tools_to_a_worker();
        let agent = format!("{}-python", services.agent);
        let client = client.of_agent(&agent);
        let mut worker = Worker::start(settings, services, &agent).await?;
        let warm_up = drive(&client, lanes, Duration::ZERO).await?;
        let before = worker.cpu_time()?;
        let (jobs, cost) = services.cost_of(drive(&client, lanes, settings.duration())).await?;
        let cpu_times = [cost.services.both(), worker.cpu_time()? - before, cost.generator];
        worker.process.stdin.take();
        let (calls, steps) = (worker.line().await?, (warm_up.len() + jobs.len()) * STEPS);
        ensure!(calls == steps.to_string(), "the function ran {calls} times in {steps} steps");

        let steps = (jobs.len() * STEPS) as f64;
        report::row("steps a second", [(steps / cost.elapsed.as_secs_f64()).round()]);
        report::row("", ["services", "worker", "generator"]);
        let per_thousand = |cpu_time: Duration| report::seconds(cpu_time.mul_f64(1000.0 / steps));
        report::row("CPU for 1,000 steps", cpu_times.map(per_thousand));

        let mut waits = Vec::new();
        for _ in 0..KILLS {
            let mut worker = Worker::start(settings, services, &agent).await?;
            let script = Script::WorkThenDeploy { steps: 0, deploys: 1 };
            let (_, session_id) = client.start(TENANT, script, |_| {}).await?;
            worker.line().await?;
            let killed = Instant::now();
            worker.process.kill().await?;
            let outcome = client.first_outcome(session_id.clone()).await?;
            waits.push(killed.elapsed());
            ensure!(outcome == pb::Outcome::Unknown, "a killed call ended as {outcome:?}");
            client.finish(session_id).await?;
        }
        let slowest = Times::new(waits).percentile(100);
        report::row(&format!("kill -9 to UNKNOWN, worst of {KILLS}"), [report::millis(slowest)]);
        Ok(())
    })
    .await
}
