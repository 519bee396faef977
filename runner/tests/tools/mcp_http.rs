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
    server_that_refuses(|_| respond(404, "", ""), act)
}

/// `refuse` answers a request, with this id, that is for an earlier session.
fn server_that_refuses(
    refuse: fn(&Value) -> Act,
    act: impl Fn(&Request) -> Act + Send + Sync + 'static,
) -> (Mock, Arc<AtomicUsize>) {
    let life = Arc::new(AtomicUsize::new(0));
    let session = life.clone();
    let mock = Mock::start(move |request| {
        let session = session.load(SeqCst).to_string();
        match message(request)["method"].as_str() {
            Some("initialize") => {
                let result = welcome(json!({}));
                respond(200, &format!("mcp-session-id: {session}\r\n"), reply(request, result))
            }
            _ if request.headers.get("mcp-session-id") != Some(&session) => {
                refuse(&message(request)["id"])
            }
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

fn failure(id: &Value, text: &str) -> String {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32000, "message": text } }).to_string()
}

#[tokio::test]
async fn other_ways_to_refuse_the_old_session_lead_to_a_new_one_too() {
    let refusals: [fn(&Value) -> Act; 5] = [
        |_| respond(400, "", failure(&Value::Null, "Bad Request: Server not initialized")),
        |id| respond(400, "", failure(id, "Bad Request: Server not initialized")),
        |id| respond(400, "", failure(id, "Bad Request: No valid session ID provided")),
        |_| respond(400, "", "Invalid session ID"),
        |_| respond(401, "", "Unauthorized: Session not found"),
    ];
    for refuse in refusals {
        let (mock, life) = server_that_refuses(refuse, |r| respond(200, "", done(r)));
        let bench = bench(&mock);
        ok(bench.call("s.t", "{}").await);
        life.fetch_add(1, SeqCst);
        assert_eq!(ok(bench.call("s.t", "{}").await), "done");
        let sessions = calls(&mock).into_iter().map(|call| call.headers["mcp-session-id"].clone());
        assert_eq!(sessions.collect::<Vec<_>>(), ["0", "0", "1"]);
    }
}

#[tokio::test]
async fn a_refusal_of_the_call_itself_is_final_and_no_outage() {
    for (status, text, deliveries) in
        [(413, "too large", 1), (400, "booking session 7 is full", 1), (404, "no route", 2)]
    {
        let (mock, _) = server(move |_| respond(status, "", text));
        let output = bench(&mock).call("s.t", "{}").await;
        let is_final =
            matches!(output, fermata_runner::tools::Output::Known { is_error: true, .. });
        assert!(is_final, "{output:?}");
        assert_eq!(calls(&mock).len(), deliveries, "{text}");
    }
}

#[tokio::test]
async fn a_tools_own_error_about_a_session_is_never_sent_again() {
    for text in ["Browser session not found", "Database not initialized"] {
        let (mock, _) = server(move |r| respond(400, "", failure(&message(r)["id"], text)));
        assert_has(&error(bench(&mock).call("s.t", "{}").await), text);
        assert_eq!(calls(&mock).len(), 1);
    }
}

/// A server without sessions, which leaves `tools/list` and `tools/call` to `act`.
fn sessionless(request: &Request, act: impl Fn(&Value) -> String) -> Act {
    match message(request)["method"].as_str() {
        Some("initialize") => respond(200, "", reply(request, welcome(json!({})))),
        Some("tools/list" | "tools/call") => respond(200, "", act(&message(request)["params"])),
        _ => respond(202, "", ""),
    }
}

#[tokio::test]
async fn an_empty_cursor_is_followed_even_if_the_server_meant_no_more() {
    fn page(name: &str, cursor: Value) -> Value {
        json!({ "tools": [{ "name": name }], "nextCursor": cursor })
    }
    for (second, expected) in [
        (Some(page("b", Value::Null)), vec!["s.a", "s.b"]),
        (Some(page("a", "".into())), vec!["s.a"]),
        (None, vec!["s.a"]),
    ] {
        let mock = Mock::start(move |request| {
            sessionless(request, |params| match (params.get("cursor"), &second) {
                (None, _) => reply(request, page("a", "".into())),
                (_, Some(second)) => reply(request, second.clone()),
                (_, None) => failure(&message(request)["id"], "Invalid cursor"),
            })
        });
        let tools = bench(&mock).tools("s.*").await.unwrap();
        assert_eq!(tools.iter().map(|tool| &*tool.name).collect::<Vec<_>>(), expected);
    }
}

#[tokio::test]
async fn a_redirect_is_followed_only_within_the_origin_and_with_the_same_request() {
    let redirecting = |status, location: String| {
        Mock::start(move |request| match &*request.path {
            "/mcp/" => sessionless(request, |params| match params.get("name") {
                Some(_) => done(request),
                None => reply(request, json!({ "tools": [{ "name": "t" }] })),
            }),
            _ => respond(status, &format!("location: {location}\r\n"), ""),
        })
    };
    for status in [307, 308] {
        let mock = redirecting(status, "/mcp/".into());
        assert_eq!(ok(bench(&mock).call("s.t", "{}").await), "done");
        assert_eq!(calls(&mock)[1].headers["x-key"], SECRET);
    }
    let other = redirecting(307, "/mcp/".into());
    let elsewhere = format!("http://{}/mcp/", other.address);
    for (status, location) in [(307, &*elsewhere), (302, "/mcp/"), (307, "/loop")] {
        let why = bench(&redirecting(status, location.into())).tools("s.*").await.err().unwrap();
        assert_has(&why, &format!("HTTP {status}"));
    }
    assert!(other.requests().is_empty());
}
