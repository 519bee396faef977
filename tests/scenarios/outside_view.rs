//! The services as programs that know nothing of Fermata see them.

use std::{collections::HashMap, process::Command};

use serde_json::Value;

use crate::support::*;

/// Calls a method by reflection, and gives each message of the reply.
async fn grpcurl(server: &Server, method: &str, request: Value) -> Vec<Value> {
    let mut command = Command::new("grpcurl");
    command.args([
        "-plaintext",
        "-d",
        &request.to_string(),
        server.url.trim_start_matches("http://"),
        method,
    ]);
    let process = Process::spawn("grpcurl", command);
    let output = process.output().await;
    assert!(process.exited().await.success(), "{method}: {}", process.log());
    serde_json::Deserializer::from_str(&output).into_iter().map(Result::unwrap).collect()
}

#[tokio::test]
#[ignore = "needs grpcurl"]
async fn grpcurl_runs_approves_and_lists_a_session_by_reflection_alone() {
    let world = World::start([calls("refund", json!({ "order": 7 })), says("Refunded.")]).await;
    let (runner, store) = (world.runner(), world.store());
    for server in [&runner, &store] {
        assert_eq!(
            grpcurl(server, "grpc.health.v1.Health/Check", json!({})).await[0]["status"],
            "SERVING"
        );
    }

    let start = json!({ "start": { "session_id": "first", "text": "Refund order 7" } });
    let shown = grpcurl(&runner, "fermata.v1.RunnerService/Converse", start).await;
    let approval = &shown.last().unwrap()["event"]["approvalRequested"]["approval"];
    assert_eq!(approval["argumentsJson"], r#"{"order":7}"#, "{shown:?}");

    let decision = json!({ "approval_id": approval["id"], "verdict": "VERDICT_APPROVE" });
    let decided = grpcurl(&runner, "fermata.v1.RunnerService/Decide", decision).await;
    assert_eq!(decided[0]["approval"]["state"], "APPROVAL_STATE_APPROVED");
    let waited =
        grpcurl(&runner, "fermata.v1.RunnerService/WaitRun", json!({ "session_id": "first" }))
            .await;
    assert_eq!(waited[0]["finished"]["text"], "Refunded.");

    let listed = grpcurl(&store, "fermata.v1.StateStoreService/ListSessions", json!({})).await;
    assert_eq!(listed[0]["sessions"][0]["id"], "first");
    assert_eq!(listed[0]["sessions"][0]["state"], "SESSION_STATE_IDLE");
    world.check_history().await;
}

/// A system call, with the lines of the trace on which it began and ended.
struct SystemCall {
    text: String,
    began: usize,
    ended: usize,
}

impl SystemCall {
    /// What its first argument refers to.
    fn file(&self) -> &str {
        self.text.split(['<', '>']).nth(1).unwrap_or_default()
    }
}

/// Joins the halves into which strace splits a call when threads interleave.
fn system_calls(trace: &str) -> Vec<SystemCall> {
    let (mut calls, mut unfinished) = (Vec::<SystemCall>::new(), HashMap::new());
    for (number, line) in trace.lines().enumerate() {
        let Some((thread, text)) = line.split_once(' ') else { continue };
        if let Some(index) = unfinished.remove(thread) {
            let call: &mut SystemCall = &mut calls[index];
            call.text += text;
            call.ended = number;
            continue;
        }
        if text.ends_with("<unfinished ...>") {
            unfinished.insert(thread, calls.len());
        }
        calls.push(SystemCall { text: text.trim_start().to_owned(), began: number, ended: number });
    }
    calls
}

#[tokio::test]
#[ignore = "needs strace"]
async fn strace_shows_a_sync_between_each_write_and_the_first_word_of_it() {
    let world = World::with([calls("refund", "{}"), says("Done.")]).prepare().await;
    let store = world.store_command(world.store_port());
    let mut traced = Command::new("strace");
    // With -D the store stays our own child, and strace ends with it.
    traced.args(["-D", "-f", "-y", "-s", "1000000", "-o"]).arg(world.path("trace"));
    traced.args(["-e", "trace=pwrite64,write,writev,sendto,sendmsg,fsync,fdatasync"]);
    traced.arg(store.get_program()).args(store.get_args());
    world.launch("store", traced).await;
    world.start_runner().await;

    // Each of these is in a write, and comes back in its acknowledgement or in a read of it.
    let mut marks = Vec::new();
    for round in 0..10 {
        let [session_id, result, reason] =
            ["session", "result", "reason"].map(|kind| format!("marked-{kind}-{round}"));
        world.tools.reply("refund", 200, &result);
        let run = world
            .start_run(pb::StartRunRequest { session_id: session_id.clone(), ..message("Refund") })
            .await;
        let approval = run.next_approval().await;
        approval
            .decide(pb::DecideRequest {
                reason: reason.clone(),
                ..approval.verdict(pb::Verdict::Approve)
            })
            .await
            .unwrap();
        run.answer().await;
        marks.extend([session_id, approval.id.clone(), reason, result]);
    }
    world.check_history().await;
    world.store().stop().await;

    let trace = eventually("the whole trace", async || {
        std::fs::read_to_string(world.path("trace"))
            .ok()
            .filter(|trace| trace.trim_end().ends_with("+++"))
    });
    let calls = system_calls(&trace.await);
    for mark in &marks {
        let mut holding = calls.iter().filter(|call| call.text.contains(mark));
        let written = holding
            .clone()
            .find(|call| call.file().contains("/data/"))
            .unwrap_or_else(|| panic!("{mark} was never written"));
        let told = holding
            .find(|call| call.file().starts_with("socket:"))
            .unwrap_or_else(|| panic!("{mark} was never sent"));
        let synced = calls.iter().any(|call| {
            let is_sync = call.text.starts_with('f')
                && call.file() == written.file()
                && call.text.ends_with("= 0");
            is_sync && written.ended < call.began && call.ended < told.began
        });
        assert!(
            synced,
            "{mark}: written on line {}, sent on line {}, and no sync between",
            written.ended, told.began
        );
    }
}
