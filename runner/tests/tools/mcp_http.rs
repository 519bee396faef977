use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use serde_json::{Value, json};

use crate::support::*;

const EVENTS: &str = "content-type: text/event-stream\r\n";

fn bench(mock: &Mock) -> Bench {
    Bench::new(&format!("[mcp.s]\nurl = 'http://{}'\nheaders_env.X-Key = 'TOKEN'", mock.address))
}

fn message(request: &Request) -> Value {
    serde_json::from_str(&request.body).unwrap_or_default()
}

fn reply(request: &Request, result: Value) -> String {
    json!({ "jsonrpc": "2.0", "id": message(request)["id"], "result": result }).to_string()
}

fn done(request: &Request) -> String {
    reply(request, json!({ "content": [{ "type": "text", "text": "done" }] }))
}

fn welcome(tools: Value) -> Value {
    json!({
        "protocolVersion": "2025-11-25",
        "capabilities": { "tools": tools },
        "serverInfo": { "name": "mock", "version": "1" },
    })
}

fn calls(mock: &Mock) -> Vec<Request> {
    mock.requests().into_iter().filter(|r| message(r)["method"] == "tools/call").collect()
}

/// A server with sessions, which leaves calls and GETs to `act`. Raising the number restarts it.
fn server(act: impl Fn(&Request) -> Act + Send + Sync + 'static) -> (Mock, Arc<AtomicUsize>) {
    let life = Arc::new(AtomicUsize::new(0));
    let session = life.clone();
    let mock = Mock::start(move |request| {
        let session = session.load(SeqCst).to_string();
        match message(request)["method"].as_str() {
            Some("initialize") => {
                let result = welcome(json!({}));
                respond(200, &format!("mcp-session-id: {session}\r\n"), reply(request, result))
            }
            _ if request.headers.get("mcp-session-id") != Some(&session) => respond(404, "", ""),
            Some("tools/list") => {
                respond(200, "", reply(request, json!({ "tools": [{ "name": "t" }] })))
            }
            Some("tools/call") => act(request),
            _ if request.method == "GET" => act(request),
            _ => respond(202, "", ""),
        }
    });
    (mock, life)
}

#[tokio::test]
async fn a_call_arrives_digit_for_digit_and_shutdown_ends_the_session() {
    let (mock, _) = server(|r| respond(200, EVENTS, format!(": hi\n\ndata: {}\n\n", done(r))));
    let bench = bench(&mock);
    assert_eq!(ok(bench.call("s.t", EXACT).await), "done");
    let call = &calls(&mock)[0];
    assert_has(&call.body, EXACT);
    assert_eq!(call.headers["x-key"], SECRET);
    assert_eq!(call.headers["mcp-protocol-version"], "2025-11-25");

    bench.catalog.shutdown().await;
    eventually("the session is ended", || mock.requests().iter().any(|r| r.method == "DELETE"))
        .await;
}

#[tokio::test]
async fn a_404_to_the_old_session_leads_to_a_new_one() {
    let executions = Arc::new(AtomicUsize::new(0));
    let count = executions.clone();
    let (mock, life) = server(move |request| {
        count.fetch_add(1, SeqCst);
        respond(200, "", done(request))
    });
    let bench = bench(&mock);
    ok(bench.call("s.t", "{}").await);
    life.fetch_add(1, SeqCst);
    assert_eq!(ok(bench.call("s.t", "{}").await), "done");
    assert_eq!(executions.load(SeqCst), 2);
}

#[tokio::test]
async fn a_call_whose_reply_broke_off_is_never_sent_again() {
    let faults: [fn() -> Act; 7] = [
        || Act::SendAndClose(vec![]),
        || respond(200, EVENTS, "data: {\"jsonrpc\""),
        || respond(200, EVENTS, "id: 1\nretry: 1\ndata:\n\n"),
        || respond(200, "", "{\"jsonrpc\""),
        || respond(202, "", ""),
        || respond(500, "", "oops"),
        || respond(504, "", ""),
    ];
    for fault in faults {
        let (mock, _) =
            server(move |r| if r.method == "GET" { respond(404, "", "") } else { fault() });
        unknown(bench(&mock).call("s.t", "{}").await);
        assert_eq!(calls(&mock).len(), 1);
    }
}

#[tokio::test]
async fn a_closed_stream_is_resumed_without_sending_the_call_again() {
    let call = parking_lot::Mutex::new(Request::default());
    let (mock, _) = server(move |request| match request.headers.get("last-event-id") {
        Some(id) if id == "7" => respond(200, EVENTS, format!("data: {}\n\n", done(&call.lock()))),
        _ => {
            *call.lock() = request.clone();
            respond(200, EVENTS, "id: 7\nretry: 1\ndata:\n\n")
        }
    });
    assert_eq!(ok(bench(&mock).call("s.t", "{}").await), "done");
    assert_eq!(calls(&mock).len(), 1);
}

#[tokio::test]
async fn a_refusal_is_a_known_error_without_the_secret() {
    let refuse = |_: &Request| respond(401, "", format!("bad key {SECRET}"));
    let (mock, _) = server(refuse);
    assert_has(&error(bench(&mock).call("s.t", "{}").await), "401 Unauthorized bad key [redacted]");
    let why = bench(&Mock::start(refuse)).tools("s.*").await.err().unwrap();
    assert_has(&why, "401 Unauthorized bad key [redacted]");
}

#[tokio::test]
async fn a_server_that_speaks_only_the_stateless_version_works() {
    let mock = Mock::start(|request| {
        let sent = message(request);
        let version = &sent["params"]["_meta"]["io.modelcontextprotocol/protocolVersion"];
        let method = request.headers.get("mcp-method").filter(|&method| sent["method"] == *method);
        let result = match method.filter(|_| version == "2026-07-28").map(String::as_str) {
            Some("server/discover") => json!({
                "resultType": "complete", "supportedVersions": ["2026-07-28"],
                "capabilities": { "tools": {} }, "ttlMs": 0, "cacheScope": "private",
            }),
            Some("tools/list") => json!({ "tools": [{ "name": "t", "inputSchema": {
                "properties": { "city": { "type": "string", "x-mcp-header": "City" } },
            }}]}),
            Some("tools/call") => return respond(200, "", done(request)),
            _ => return respond(400, "", "unsupported protocol version"),
        };
        respond(200, "", reply(request, result))
    });
    assert_eq!(ok(bench(&mock).call("s.t", r#"{"city":"Zürich"}"#).await), "done");
    let headers = &calls(&mock)[0].headers;
    assert_eq!(headers["mcp-name"], "t");
    assert_eq!(headers["mcp-param-city"], "=?base64?WsO8cmljaA==?=");
}

#[tokio::test]
async fn a_change_announced_on_the_servers_own_stream_is_seen() {
    let lists = AtomicUsize::new(0);
    let mock = Mock::start(move |request| match message(request)["method"].as_str() {
        Some("initialize") => {
            respond(200, "", reply(request, welcome(json!({ "listChanged": true }))))
        }
        Some("tools/list") => {
            let name = if lists.fetch_add(1, SeqCst) == 0 { "old" } else { "new" };
            respond(200, "", reply(request, json!({ "tools": [{ "name": name }] })))
        }
        Some(_) => respond(202, "", ""),
        None => respond(200, EVENTS, "data: {\"method\":\"notifications/tools/list_changed\"}\n\n"),
    });
    let bench = bench(&mock);
    bench.tools("s.*").await.unwrap();
    let streams = || mock.requests().iter().filter(|request| request.method == "GET").count();
    eventually("the first stream has been read", || streams() >= 2).await;
    assert!(bench.tools("s.*").await.unwrap().get("s.new").is_some());
}
