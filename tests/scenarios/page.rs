//! The page's routes keep out other sites, other hosts and tokens without the role.

use reqwest::{Client, RequestBuilder, Response};
use serde_json::Value;

use crate::support::*;

const ROUTES: [&str; 6] =
    ["Identify", "GetApproval", "GetSession", "Decide", "WatchApprovals", "WatchSession"];

fn refunding() -> Setup {
    World::with([calls("refund", json!({ "order": 7 })), says("Refunded.")])
        .runner_flags(["--http", "127.0.0.1:0"])
}

struct Site {
    url: String,
    client: Client,
}

impl Site {
    async fn of(world: &World) -> Self {
        let url = format!("http://{}", world.runner().address("runner-http").await);
        Self { url, client: http_client() }
    }

    fn get(&self, path: &str) -> RequestBuilder {
        self.client.get(format!("{}{path}", self.url))
    }

    fn post(&self, route: &str) -> RequestBuilder {
        let folder = if route == "Identify" { "page" } else { "fermata.v1.RunnerService" };
        self.client.post(format!("{}/{folder}/{route}", self.url))
    }

    fn approve(&self, approval: &pb::Approval) -> RequestBuilder {
        self.post("Decide").json(&approving(approval))
    }
}

fn approving(approval: &pb::Approval) -> Value {
    json!({ "approval_id": approval.id, "verdict": "VERDICT_APPROVE", "revision": 1 })
}

async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

async fn read_until(stream: &mut Response, wanted: &str) {
    let mut text = String::new();
    while !text.contains(wanted) {
        text += str::from_utf8(&stream.chunk().await.unwrap().expect(wanted)).unwrap();
    }
}

#[tokio::test]
async fn only_the_pages_own_hosts_are_served_but_probes_pass() {
    let world = refunding().runner_flags(["--http-host", "approvals.example"]).start().await;
    let (site, approval) = (Site::of(&world).await, world.send("Go").await.next_approval().await);
    for host in ["localhost:1", "127.0.0.1", "[::1]:80", "Approvals.Example:443"] {
        assert_eq!(status(site.get("/").header("host", host)).await, 200, "{host}");
    }
    for host in ["other.example", "localhost.other.example", "192.0.2.7", "a.approvals.example"] {
        for request in [site.get("/"), site.get("/assets/main.js"), site.approve(&approval)] {
            let refusal = request.header("host", host).send().await.unwrap();
            assert_eq!(refusal.status(), 403, "{host}");
            assert_contains(&refusal.text().await.unwrap(), "--http-host");
        }
    }
    for path in ["/healthz", "/readyz", "/metrics"] {
        assert_eq!(status(site.get(path).header("host", "192.0.2.7:7422")).await, 200, "{path}");
    }
    assert_eq!(approval.current().await.state(), pb::ApprovalState::Pending);
}

#[tokio::test]
async fn another_site_cannot_decide_or_read_but_may_link() {
    let world = refunding().start().await;
    let (site, run) = (Site::of(&world).await, world.send("Go").await);
    let approval = run.next_approval().await;
    for (name, value) in [
        ("origin", "https://other.example"),
        ("origin", "http://127.0.0.1:1"),
        ("origin", "null"),
        ("sec-fetch-site", "cross-site"),
        ("sec-fetch-site", "same-site"),
    ] {
        for route in ROUTES {
            let request = site.post(route).json(&approving(&approval)).header(name, value);
            assert_eq!(status(request).await, 403, "{route} with {name}: {value}");
        }
    }
    let untyped = || site.post("Decide").body(approving(&approval).to_string());
    assert_eq!(status(untyped()).await, 415);
    for media_type in ["text/plain; x=application/json", "application/x-www-form-urlencoded"] {
        assert_eq!(status(untyped().header("content-type", media_type)).await, 415);
    }
    assert_eq!(status(site.get("/fermata.v1.RunnerService/Decide")).await, 405);
    assert_eq!(approval.current().await.state(), pb::ApprovalState::Pending);

    let from_afar = || site.get("/").header("sec-fetch-site", "cross-site");
    assert_eq!(status(from_afar().header("sec-fetch-dest", "document")).await, 200);
    assert_eq!(status(from_afar().header("sec-fetch-dest", "iframe")).await, 403);
    let own = site.approve(&approval).header("origin", &site.url);
    assert_eq!(status(own.header("sec-fetch-site", "same-origin")).await, 200);
    assert_eq!(run.answer().await, "Refunded.");
    world.check_history().await;
}

#[tokio::test]
async fn every_answer_carries_the_strict_headers() {
    let world = refunding().start().await;
    let site = Site::of(&world).await;
    let identify = site.post("Identify").json(&json!({}));
    for request in [site.get("/"), site.get("/assets/main.js"), identify, site.post("Decide")] {
        let response = request.send().await.unwrap();
        let header = |name| response.headers()[name].to_str().unwrap();
        let policy = header("content-security-policy");
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
        assert_contains(policy, "frame-ancestors 'none'");
        assert_eq!(
            ["x-content-type-options", "referrer-policy", "cache-control"].map(header),
            ["nosniff", "no-referrer", "no-store"]
        );
    }
}

#[tokio::test]
async fn a_body_that_is_malformed_or_too_large_is_refused() {
    let world = refunding().start().await;
    let site = Site::of(&world).await;
    let send =
        |body| status(site.post("Decide").header("content-type", "application/json").body(body));
    for body in ["", "{", "[]", "{} {}", r#"{"approval_id":"a"}"#, r#"{"verdikt":1}"#] {
        assert_eq!(send(body.to_owned()).await, 400, "{body}");
    }
    let reason = "x".repeat(fermata_common::limits::REQUEST_BYTES);
    let refusal = site.post("Decide").json(&json!({ "reason": reason })).send().await.unwrap();
    assert_eq!(refusal.status(), 400);
    assert_eq!(refusal.json::<Value>().await.unwrap()["reason"], "OVER_LIMIT");
    world.check_history().await;
}

#[tokio::test]
async fn the_routes_hold_tokens_to_their_roles_and_tenants() {
    let setup = refunding().token("lead", "default", &["approver"]);
    let setup = setup.token("shop", "default", &["caller"]).token("ops", "default", &["operator"]);
    let world = setup.token("stranger", "globex", &["approver"]).start().await;
    let (site, approval) = (Site::of(&world).await, world.send("Go").await.next_approval().await);

    assert_eq!(status(site.get("/")).await, 200);
    for route in ROUTES {
        let request = || site.post(route).json(&json!({}));
        assert_eq!(status(request()).await, 401, "{route}");
        assert_eq!(status(request().bearer_auth("wrong")).await, 401, "{route}");
        assert_eq!(status(request().bearer_auth(secret_of("ops"))).await, 403, "{route}");
    }
    let approve_as = |name| site.approve(&approval).bearer_auth(secret_of(name));
    assert_eq!(status(approve_as("shop")).await, 403);
    assert_eq!(status(approve_as("stranger")).await, 404);
    assert_eq!(status(approve_as("stranger").header("fermata-tenant", "default")).await, 403);
    assert_eq!(status(approve_as("lead")).await, 200);
    assert_eq!(approval.current().await.decisions[0].by, "lead");
    world.check_history().await;
}

#[tokio::test]
async fn a_revoked_tokens_streams_close() {
    let world = refunding().token("lead", "default", &["approver"]).start().await;
    let (site, run) = (Site::of(&world).await, world.send("Go").await);
    let approval = run.next_approval().await;
    let mut streams = Vec::new();
    let following = json!({ "session_id": run.session_id, "follow": true });
    for (route, request) in [("WatchApprovals", json!({})), ("WatchSession", following)] {
        let request = site.post(route).json(&request).bearer_auth(secret_of("lead"));
        let mut stream = request.send().await.unwrap();
        read_until(&mut stream, &approval.id).await;
        streams.push(stream);
    }

    std::fs::write(world.path("auth.toml"), token_entry("runner", "*", &["runner"])).unwrap();
    for mut stream in streams {
        read_until(&mut stream, "UNAUTHENTICATED").await;
        assert_eq!(stream.chunk().await.unwrap(), None);
    }
}
