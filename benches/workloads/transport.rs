//! `transport`: the same RPCs over gRPC and as JSON over HTTP, in turns.

use std::time::Instant;

use anyhow::Result;
use fermata_proto::{self as pb, runner_service_client::RunnerServiceClient};
use serde_json::{Value, json};

use crate::report::{self, Times};
use crate::services::Services;
use crate::settings::Settings;
use crate::world::{self, Script};

const SAMPLES: usize = 500;
const PAGE: usize = 100;

pub async fn run(settings: &Settings) -> Result<()> {
    report::heading("transport", "from a request to the last byte of its reply, p50");
    report::row("", ["gRPC", "HTTP", "ratio"]);
    Services::with(settings, async |services, client| {
        let url = format!("http://{}", services.runner_address());
        let grpc = RunnerServiceClient::connect(url.clone()).await?;
        fermata_common::tls::install_provider();
        let http = reqwest::Client::builder().no_proxy().build()?;
        let post = async |method: &str, body: Value| {
            let request = http.post(format!("{url}/fermata.v1.RunnerService/{method}"));
            anyhow::Ok(request.json(&body).send().await?.error_for_status()?.bytes().await?)
        };

        let paused = client.pause(PAGE, |_, approval| approval.session_id).await?;
        compare("GetSession", async |over_http| {
            let session_id = paused[0].clone();
            let began = Instant::now();
            if over_http {
                post("GetSession", json!({ "session_id": session_id })).await?;
            } else {
                grpc.clone().get_session(pb::GetSessionRequest { session_id }).await?;
            }
            Ok(began.elapsed())
        })
        .await?;

        compare(&format!("ListApprovals, {PAGE} of them"), async |over_http| {
            let began = Instant::now();
            if over_http {
                post("ListApprovals", json!({})).await?;
            } else {
                grpc.clone().list_approvals(pb::ListApprovalsRequest::default()).await?;
            }
            Ok(began.elapsed())
        })
        .await?;

        compare("StartRun", async |over_http| {
            let job = services.world.add(Script::Work { steps: 0 });
            let (agent, text) = (services.agent.clone(), world::prompt(job));
            let session_id = format!("{agent}-{job}");
            let began = Instant::now();
            if over_http {
                post("StartRun", json!({ "agent": agent, "text": text, "session_id": session_id }))
                    .await?;
            } else {
                let session_id = session_id.clone();
                let request = pb::StartRunRequest { agent, text, session_id, ..Default::default() };
                grpc.clone().start_run(request).await?;
            }
            let took = began.elapsed();
            client.finish(session_id).await.map(|()| took)
        })
        .await?;

        compare("Decide", async |over_http| {
            let (job, approval) = client.pause(1, |job, it| (job, it)).await?.remove(0);
            let began = Instant::now();
            if over_http {
                services.world.permit_deploy(job);
                post("Decide", json!({ "approval_id": approval.id, "verdict": "VERDICT_APPROVE" }))
                    .await?;
            } else {
                client.decide(job, approval.id).await?;
            }
            let took = began.elapsed();
            client.finish(approval.session_id).await.map(|()| took)
        })
        .await
    })
    .await
}

async fn compare(
    label: &str,
    time: impl AsyncFn(bool) -> Result<std::time::Duration>,
) -> Result<()> {
    let (mut grpc, mut http) = (Vec::new(), Vec::new());
    for _ in 0..SAMPLES {
        grpc.push(time(false).await?);
        http.push(time(true).await?);
    }
    let [grpc, http] = [grpc, http].map(|times| Times::new(times).median());
    let ratio = format!("{:.2}", http.div_duration_f64(grpc));
    report::row(label, [report::millis(grpc), report::millis(http), ratio]);
    Ok(())
}
