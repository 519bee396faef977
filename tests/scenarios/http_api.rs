//! The RPCs as JSON and server-sent events. `access.rs` holds them to their roles, and `page.rs` to
//! the guard against other sites.

use reqwest::{RequestBuilder, Response};
use serde_json::Value;

use crate::support::*;

fn post(server: &Server, rpc: &str, request: Value) -> RequestBuilder {
    let service = if rpc.contains('/') { "" } else { "RunnerService/" };
    http_client().post(format!("{}/fermata.v1.{service}{rpc}", server.url)).json(&request)
}

async fn answer(request: RequestBuilder) -> (u16, Value) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.json().await.unwrap())
}

/// The lines of the next event.
async fn next_event(stream: &mut Response, unread: &mut String) -> Option<String> {
    while !unread.contains("\n\n") {
        *unread += str::from_utf8(&stream.chunk().await.unwrap()?).unwrap();
    }
    Some(unread.drain(..unread.find("\n\n").unwrap() + 2).collect())
}

#[tokio::test]
async fn a_run_is_started_watched_approved_and_resumed_on_the_grpc_port() {
    let order = r#"{"order":123456789012345678901234567890}"#;
    let world = World::start([calls("refund", order), says("Grüße\n\u{2028}data: x")]).await;
    let start = json!({ "sessionId": "s", "agent": "ops", "text": "Go", "request_id": "r" });
    let (status, started) = answer(post(&world.runner(), "StartRun", start.clone())).await;
    assert_eq!(
        (status, &started["session_id"], &started["after_seq"]),
        (200, &json!("s"), &json!("0"))
    );
    assert_eq!(answer(post(&world.runner(), "StartRun", start)).await.1, started);

    let (_, paused) = answer(post(&world.runner(), "WaitRun", json!({ "session_id": "s" }))).await;
    let approval = &paused["session"]["pending_approvals"][0];
    assert_eq!(approval["arguments_json"], order);
    world.restart_runner().await;
    let watch = post(&world.runner(), "WatchSession", json!({ "session_id": "s", "follow": true }));
    let mut stream = watch.header("last-event-id", "3").send().await.unwrap();
    assert_eq!(stream.headers()["content-type"], "text/event-stream");
    let decision = json!({ "approvalId": approval["id"], "verdict": "VERDICT_APPROVE" });
    assert_eq!(answer(post(&world.runner(), "Decide", decision)).await.0, 200);

    let (mut unread, mut seq) = (String::new(), 3);
    let finished = loop {
        let event = next_event(&mut stream, &mut unread).await.unwrap();
        let (id, data) = event.split_once("data: ").unwrap();
        let mut data: Value = serde_json::from_str(data).unwrap();
        if data["delta"].is_object() {
            assert_eq!(id, "");
            continue;
        }
        seq += 1;
        assert_eq!(
            (id, &data["event"]["seq"]),
            (&*format!("id: {seq}\n"), &json!(seq.to_string()))
        );
        if data["event"]["run_finished"].is_object() {
            break data["event"]["run_finished"].take();
        }
    };
    assert_eq!(finished["text"], "Grüße\n\u{2028}data: x");

    assert_eq!(next_event(&mut stream, &mut unread).await.unwrap(), ":\n\n");
    let (_, listed) =
        answer(post(&world.store(), "StateStoreService/ListSessions", json!({}))).await;
    assert_eq!(listed["sessions"][0]["state"], "SESSION_STATE_IDLE");
    world.check_history().await;

    world.runner().stop().await;
    let last = next_event(&mut stream, &mut unread).await.unwrap();
    assert!(last.starts_with("event: error\ndata: {") && last.contains("SHUTTING_DOWN"), "{last}");
    assert_eq!(next_event(&mut stream, &mut unread).await, None);
}

#[tokio::test]
async fn a_refusal_has_connects_status_and_our_reason() {
    let world = World::start([calls("refund", "{}")]).await;
    let (runner, busy) = (world.runner(), world.send("Go").await);
    let missing = json!({ "session_id": "nonesuch" });
    let resuming = post(&runner, "WatchSession", missing.clone()).header("last-event-id", "-1");
    for (request, status, code, reason, says) in [
        (
            post(&runner, "GetSession", missing.clone()),
            404,
            "not_found",
            "SESSION_NOT_FOUND",
            "nonesuch",
        ),
        (post(&runner, "WatchSession", missing), 404, "not_found", "SESSION_NOT_FOUND", "nonesuch"),
        (
            post(&runner, "StartRun", json!({ "txt": "Hi" })),
            400,
            "invalid_argument",
            "INVALID_REQUEST",
            "txt",
        ),
        (
            post(&runner, "StartRun", json!({ "context_json": {} })),
            400,
            "invalid_argument",
            "INVALID_REQUEST",
            "context_json: invalid type",
        ),
        (resuming, 400, "invalid_argument", "INVALID_REQUEST", "Last-Event-ID"),
        (
            post(&runner, "StartRun", json!({ "session_id": busy.session_id, "text": "Hi" })),
            400,
            "failed_precondition",
            "SESSION_BUSY",
            "if_busy",
        ),
        (
            post(&runner, "Converse", json!({})),
            501,
            "unimplemented",
            "NO_SUCH_METHOD",
            "/openapi.json",
        ),
    ] {
        let (given, body) = answer(request).await;
        assert_eq!(
            (given, &body["code"], &body["reason"]),
            (status, &json!(code), &json!(reason)),
            "{body}"
        );
        assert_contains(body["message"].as_str().unwrap(), says);
    }
}

#[tokio::test]
async fn only_a_valid_token_lifts_the_need_for_a_listed_host_name() {
    let with_tokens = World::with([says("Hello.")]).token("shop", "default", &["caller"]);
    let (guarded, open) = tokio::join!(with_tokens.start(), World::start([says("Hello.")]));
    let list =
        |server: Server, rpc| post(&server, rpc, json!({})).header("host", "runner.internal:7420");
    let reason = async |request| answer(request).await.1["reason"].take();
    let with_token = || list(guarded.runner(), "ListAgents").bearer_auth(secret_of("shop"));
    assert_eq!(answer(with_token()).await.0, 200);
    assert_eq!(reason(with_token().header("origin", "https://other.example")).await, "CROSS_SITE");
    assert_eq!(
        reason(list(guarded.runner(), "ListAgents").bearer_auth("wrong")).await,
        "UNAUTHENTICATED"
    );
    assert_eq!(reason(list(guarded.runner(), "ListAgents")).await, "FOREIGN_HOST");
    assert_eq!(reason(list(open.runner(), "ListAgents").bearer_auth("any")).await, "FOREIGN_HOST");
    assert_eq!(reason(list(open.store(), "StateStoreService/GetStats")).await, "FOREIGN_HOST");

    // Nor does a browser get round the guard by calling its request gRPC.
    let url = format!("{}/fermata.v1.RunnerService/ListAgents", open.runner().url);
    let disguised =
        http_client().post(url).header("content-type", "application/grpc").body(vec![0; 5]);
    assert_eq!(answer(disguised).await.0, 415);
}

#[tokio::test]
async fn the_openapi_document_describes_what_is_served() {
    let world =
        World::with([calls("refund", "{}")]).store_flags(["--http", "127.0.0.1:0"]).start().await;
    let described = async |url: String| answer(http_client().get(url + "/openapi.json")).await.1;
    let document = described(world.runner().url).await;
    let start = &document["paths"]["/fermata.v1.RunnerService/StartRun"]["post"];
    assert_contains(start["description"].as_str().unwrap(), "Gives a session a message");
    assert!(document["paths"]["/fermata.v1.RunnerService/Converse"].is_null());
    let field = &document["components"]["schemas"]["StartRunRequest"]["properties"]["history"];
    assert_eq!(field["description"], "An earlier conversation, for a new session.");

    let run = world.send("Go").await;
    let (_, reply) =
        answer(post(&world.runner(), "WaitRun", json!({ "session_id": run.session_id }))).await;
    let schema = json!({ "$ref": "#/components/schemas/WaitRunResponse", "components": document["components"] });
    jsonschema::validate(&schema, &reply).unwrap();
    assert!(!jsonschema::is_valid(&schema, &json!({ "session": { "state": "ASLEEP" } })));

    let of_store = described(format!("http://{}", world.store().address("store-http").await)).await;
    assert!(of_store["paths"]["/fermata.v1.StateStoreService/GetStats"].is_object());
    assert!(of_store["paths"]["/fermata.v1.StateStoreService/SaveCheckpoint"].is_null());
}
