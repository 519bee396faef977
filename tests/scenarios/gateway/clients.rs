//! The official MCP clients, and the protocol's conformance suite. `tests/clients` has their side.

use std::time::Duration;

use axum::{Json, Router, http::StatusCode, routing::post};
use pb::watch_approvals_response::Response::Approval as News;

use super::*;

/// The client calls `refund`, repeats it and waits, while the runner is killed.
async fn is_approved_and_runs_once(file: &str, kind: &str) {
    let setup = World::with([says("Unused.")]).token("bot", "default", &["gateway"]);
    let stage = Stage::new(setup.config("gateways.desk.tools = ['refund']")).await;
    let client = stage.play(file, &[kind, &secret_of("bot")]);
    client.reaches("waiting").await;
    stage.restart_runner().await;
    pending(&stage.world).await.approve().await;
    client.ends().await;
    assert_eq!((times_asked(&stage.world).await, stage.world.times_called("refund")), (1, 1));
    stage.world.check_history().await;
}

#[tokio::test]
#[ignore = "needs Node.js 22, and npm ci in tests/clients"]
async fn the_typescript_clients_get_a_call_approved_and_run_once() {
    let kinds = ["1-http", "1-stdio", "2-http", "2-stdio"];
    futures::future::join_all(kinds.map(|kind| is_approved_and_runs_once("mcp.js", kind))).await;
}

#[tokio::test]
#[ignore = "needs the Python packages mcp and openai-agents"]
async fn the_python_client_and_the_openai_agents_sdk_get_a_call_approved_and_run_once() {
    let kinds = ["http", "stdio", "agents"];
    futures::future::join_all(kinds.map(|kind| is_approved_and_runs_once("mcp_clients.py", kind)))
        .await;
}

#[tokio::test]
#[ignore = "needs Node.js 22, and npm ci in tests/clients"]
async fn the_conformance_suite_passes_for_what_a_gateway_serves() {
    let png = [&[0x89][..], b"PNG\r\n\x1a\n"].concat();
    let slow = async |Json(arguments): Json<Value>| {
        tokio::time::sleep(Duration::from_secs_f64(arguments["seconds"].as_f64().unwrap_or(2.0)))
            .await;
        if arguments["seconds"].is_null() {
            (StatusCode::BAD_REQUEST, "It failed.")
        } else {
            (StatusCode::OK, "Computed.")
        }
    };
    let greet =
        async |Json(it): Json<Value>| format!("Hello, {}!", it["name"].as_str().unwrap_or("World"));
    let tools = Router::new()
        .route("/text", post(greet))
        .route("/image", post(([("content-type", "image/png")], png)))
        .route("/error", post((StatusCode::BAD_REQUEST, "It failed.")))
        .route("/slow", post(slow));
    let (url, _tools) = serve_http(tools).await;
    let config = include_str!("../../clients/conformance.toml").replace("$FIXTURES", &url);
    let stage = Stage::new(World::with([says("Unused.")]).config(&config)).await;

    // The suite's tasks are calls that somebody approves at once.
    let mut client = stage.world.client();
    let mut news =
        client.watch_approvals(pb::WatchApprovalsRequest::default()).await.unwrap().into_inner();
    let _approver = Background::new(tokio::spawn(async move {
        while let Ok(Some(message)) = news.message().await {
            if let Some(News(asked)) = message.response {
                let verdict = pb::Verdict::Approve.into();
                _ = client
                    .decide(pb::DecideRequest {
                        approval_id: asked.id,
                        verdict,
                        ..Default::default()
                    })
                    .await;
            }
        }
    }));
    for version in ["2025-06-18", "2025-11-25", "2026-07-28"] {
        stage.play("conformance.js", &[version]).ends().await;
    }
    for scenario in [
        "lifecycle",
        "capability-negotiation",
        "wire-fields",
        "request-state-removal",
        "request-headers",
        "dispatch-and-envelope",
    ] {
        stage.play("conformance.js", &[&format!("tasks-{scenario}")]).ends().await;
    }
}
