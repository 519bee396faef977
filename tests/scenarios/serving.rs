//! Starting, stopping and watching over the servers.

use std::process::Command;
use std::sync::Arc;

use futures::stream;
use parking_lot::Mutex;
use rustix::process::Signal;
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus::{self, NotServing, Serving};
use tonic_health::pb::health_client::HealthClient;

use crate::access::call_raw;
use crate::support::*;

const HTTP: [&str; 2] = ["--http", "127.0.0.1:0"];

async fn fails_with(world: &World, command: Command, complaint: &str) -> String {
    let process = world.spawn("server", command);
    let line = process.logged(complaint).await;
    assert!(!process.exited().await.success());
    line
}

async fn health(server: &Server, service: &str) -> ServingStatus {
    let request = HealthCheckRequest { service: service.to_owned() };
    HealthClient::new(server.channel()).check(request).await.unwrap().into_inner().status()
}

async fn get(address: &str, path: &str, token: Option<&str>) -> (u16, String) {
    fermata_common::tls::install_provider();
    let client = reqwest::Client::builder().no_proxy().timeout(DEADLINE).build().unwrap();
    let mut request = client.get(format!("http://{address}{path}"));
    if let Some(name) = token {
        request = request.bearer_auth(secret_of(name));
    }
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[tokio::test]
async fn a_port_or_folder_in_use_is_named() {
    let world = World::start([says("Hello.")]).await;
    let address = world.store_port().address.to_string();
    let same_port = world.store_command(world.store_port());
    assert_contains(&fails_with(&world, same_port, "in use").await, &address);
    let mut runner = world.runner_command(&address);
    runner.args(["--http", &address]);
    assert_contains(&fails_with(&world, runner, "in use").await, &address);

    let port = Port::reserve();
    let complaint = fails_with(&world, world.store_command(&port), "another").await;
    assert_contains(&complaint, world.path("data").to_str().unwrap());
    assert_eq!(world.send("Hi").await.answer().await, "Hello.");
}

#[tokio::test]
async fn without_auth_only_loopback_is_served() {
    let world = World::with([says("Hello.")]).prepare().await;
    let command = |server: &str, flag: &str| {
        let mut command = fermata([server, flag, "0.0.0.0:0", "--log-format", "json"]);
        command.current_dir(world.path("")).env("FERMATA_DATA", "data");
        command.env("FERMATA_STORE", world.store_port().url());
        command.envs(["FERMATA_LISTEN", "FERMATA_STORE_LISTEN"].map(|name| (name, "127.0.0.1:0")));
        command
    };
    for server in ["store", "runner", "dev"] {
        for flag in ["--listen", "--http"] {
            fails_with(&world, command(server, flag), "--insecure").await;
        }
    }
    fails_with(&world, command("dev", "--store-listen"), "--insecure").await;
    assert!(!world.path("data").exists());

    let mut insecure = command("store", "--listen");
    insecure.env("FERMATA_INSECURE", "1");
    assert_contains(&world.spawn("store", insecure).address("store").await, "0.0.0.0:");
}

#[tokio::test]
async fn a_flag_out_of_range_is_refused() {
    let world = World::with([says("Hello.")]).prepare().await;
    for (flag, value, complaint) in [
        ("--lease-ttl", "199ms", "at least 200ms"),
        ("--drain-timeout", "1000years", "at most a day"),
        ("--max-runs", "0", "--max-runs"),
        ("--http", "7420", "HOST:PORT"),
    ] {
        let mut command = world.runner_command(&world.store_port().url());
        command.args([flag, value]);
        fails_with(&world, command, complaint).await;
    }
}

#[tokio::test]
async fn a_runner_is_ready_only_with_its_store_and_alive_regardless() {
    let world = World::with([says("Hello.")]).runner_flags(HTTP).prepare().await;
    let runner = world.start_runner().await;
    let http = runner.address("runner-http").await;
    let watch = HealthClient::new(runner.channel()).watch(HealthCheckRequest::default()).await;
    let mut watch = watch.unwrap().into_inner();
    assert_eq!(next(&mut watch).await.status(), NotServing);
    assert_eq!(health(&runner, "fermata.v1.RunnerService").await, NotServing);
    assert_eq!(health(&runner, "liveness").await, Serving);
    assert_eq!(get(&http, "/readyz", None).await.0, 503);
    assert_eq!(get(&http, "/healthz", None).await.0, 200);

    let store = world.start_store().await;
    assert_eq!(next(&mut watch).await.status(), Serving);
    assert_eq!(health(&runner, "fermata.v1.RunnerService").await, Serving);
    assert_eq!(health(&store, "fermata.v1.StateStoreService").await, Serving);
    assert_eq!(get(&http, "/readyz", None).await.0, 200);

    store.kill().await;
    assert_eq!(next(&mut watch).await.status(), NotServing);
}

/// The two versions have the same shape, and types of their own.
macro_rules! reflect {
    ($version:ident, $server:expr, $symbol:expr) => {{
        use tonic_reflection::pb::$version::server_reflection_request::MessageRequest;
        use tonic_reflection::pb::$version::server_reflection_response::MessageResponse;
        use tonic_reflection::pb::$version::*;

        let asks = [
            MessageRequest::ListServices(String::new()),
            MessageRequest::FileContainingSymbol($symbol.to_owned()),
            MessageRequest::FileContainingSymbol("google.rpc.ErrorInfo".to_owned()),
        ];
        let asks = asks
            .map(|ask| ServerReflectionRequest { host: String::new(), message_request: Some(ask) });
        let mut client = server_reflection_client::ServerReflectionClient::new($server.channel());
        let answers =
            rest(client.server_reflection_info(stream::iter(asks)).await.unwrap().into_inner())
                .await;
        match &answers.into_iter().filter_map(|answer| answer.message_response).collect::<Vec<_>>()
            [..]
        {
            [
                MessageResponse::ListServicesResponse(list),
                MessageResponse::FileDescriptorResponse(_),
                MessageResponse::FileDescriptorResponse(_),
            ] => list.service.iter().map(|service| service.name.clone()).collect::<Vec<_>>(),
            other => panic!("{other:?}"),
        }
    }};
}

#[tokio::test]
async fn health_and_both_reflections_need_no_token() {
    let world = World::with([says("Hello.")]).token("shop", "acme", &["caller"]).start().await;
    for (server, name) in [
        (world.runner(), "fermata.v1.RunnerService"),
        (world.store(), "fermata.v1.StateStoreService"),
    ] {
        assert_eq!(health(&server, "liveness").await, Serving);
        for mut services in [reflect!(v1, server, name), reflect!(v1alpha, server, name)] {
            services.retain(|service| service.starts_with("fermata"));
            assert_eq!(services, [name]);
        }
    }
}

#[tokio::test]
async fn metrics_need_an_admin_or_an_operator_of_every_tenant() {
    let world = World::with([says("Hello.")])
        .token("shop", "acme", &["caller"])
        .token("local", "acme", &["operator"])
        .token("roamer", "*", &["caller"])
        .token("ops", "*", &["operator"])
        .token("boss", "acme", &["admin"])
        .runner_flags(HTTP)
        .store_flags(HTTP)
        .start()
        .await;
    for (server, service) in [(world.runner(), "runner-http"), (world.store(), "store-http")] {
        let http = server.address(service).await;
        assert_eq!(get(&http, "/healthz", None).await.0, 200);
        assert_eq!(get(&http, "/metrics", None).await.0, 401);
        for name in ["shop", "local", "roamer"] {
            assert_eq!(get(&http, "/metrics", Some(name)).await.0, 403);
        }
        for name in ["ops", "boss"] {
            assert_contains(&get(&http, "/metrics", Some(name)).await.1, "fermata_build_info");
        }
    }
}

#[tokio::test]
async fn an_oversized_or_undecodable_request_is_an_invalid_argument() {
    let world = World::start([says("Hello.")]).await;
    for (server, rpc, too_large) in [
        (world.runner(), "RunnerService/StartRun", 17 << 20),
        (world.runner(), "RunnerService/Converse", 17 << 20),
        (world.store(), "StateStoreService/GetSession", 65 << 20),
        (world.store(), "StateStoreService/SaveCheckpoints", 65 << 20),
        (world.store(), "StateStoreService/Link", 65 << 20),
    ] {
        let send = |bytes| call_raw(&server, Credentials::default(), rpc, bytes);
        refused(send(vec![0xff; 3]).await, Code::InvalidArgument, "INVALID_REQUEST");
        refused(send(vec![b'a'; too_large]).await, Code::InvalidArgument, "OVER_LIMIT");
    }
    assert_eq!(world.send("Hi").await.answer().await, "Hello.");
}

#[tokio::test]
async fn a_stop_is_not_held_up_by_open_streams() {
    let world = World::start([says("Hello.")]).await;
    let _conversation = world.client().converse(stream::pending()).await.unwrap();
    let _commits = world.store_client().save_checkpoints(stream::pending()).await.unwrap();
    for (server, signal) in [(world.store(), Signal::TERM), (world.runner(), Signal::INT)] {
        let _watch =
            HealthClient::new(server.channel()).watch(HealthCheckRequest::default()).await.unwrap();
        server.signal(signal);
        assert_eq!(server.exited().await.code(), Some(0));
    }
}

#[tokio::test]
async fn a_second_signal_ends_a_drain() {
    let world = World::with([calls("lookup", json!({})), says("Done.")])
        .runner_flags(["--drain-timeout", "1h"])
        .start()
        .await;
    let gate = world.tools.hold("lookup");
    world.send("Look it up").await;
    gate.reached(1).await;

    let runner = world.runner();
    runner.signal(Signal::TERM);
    eventually("the drain", async || (health(&runner, "").await == NotServing).then_some(())).await;
    assert_eq!(runner.stop().await.code(), Some(143));
}

#[tokio::test]
async fn dev_keeps_its_store_up_while_its_runner_drains() {
    let world = World::with([calls("lookup", json!({})), says("Done.")]).prepare().await;
    let start = async || {
        let process = world.spawn("dev", world.dev_command());
        world.adopt(process.clone(), "store").await;
        world.adopt(process, "runner").await
    };
    let dev = start().await;
    let gate = world.tools.hold("lookup");
    let run = world.send("Look it up").await;
    gate.reached(1).await;

    dev.signal(Signal::TERM);
    eventually("the drain", async || (health(&dev, "").await == NotServing).then_some(())).await;
    gate.open();
    assert_eq!(dev.exited().await.code(), Some(0));
    assert!(world.path("fermata-data").is_dir());

    start().await;
    assert_eq!(run.result("lookup").await.outcome(), pb::Outcome::Ok);
    assert_eq!(run.answer().await, "Done.");
    world.check_history().await;
}

#[tokio::test]
async fn a_runner_moves_past_a_dead_store_and_a_silent_one() {
    let gate = Gate::default();
    let world = World::with([waits(&gate).says("Hello."), says("Hello again.")])
        .runner_flags(["--lease-ttl", "2s"])
        .prepare()
        .await;
    world.start_store().await;
    let (dead, store) = (Port::reserve(), world.store_port().address);
    let (first, second) = (Proxy::to(store).await, Proxy::to(store).await);
    world.start_runner_via(&[dead.url(), first.url.clone(), second.url.clone()].join(",")).await;
    let run = world.send("Hi").await;
    gate.reached(1).await;

    first.hold();
    gate.open();
    assert_eq!(run.answer().await, "Hello.");
    second.cut();
    first.heal();
    assert_eq!(run.follow_up("Again").await.answer().await, "Hello again.");
    world.check_history().await;
}

#[tokio::test]
async fn a_callers_trace_goes_on_through_both_services() {
    const TRACE_ID: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
    let exports = Arc::new(Mutex::new(Vec::new()));
    let received = exports.clone();
    let collect = async move |body: bytes::Bytes| received.lock().push(body);
    let (collector, _serving) =
        serve_http(axum::Router::new().route("/v1/traces", axum::routing::post(collect))).await;
    let world = World::with([says("Hello.")])
        .variable("OTEL_EXPORTER_OTLP_ENDPOINT", &collector)
        .variable("OTEL_BSP_SCHEDULE_DELAY", "3600000")
        .variable("RUST_LOG", "info,fermata=trace")
        .start()
        .await;

    let run = world.send("Hi").await;
    run.answer().await;
    let mut request =
        tonic::Request::new(pb::GetSessionRequest { session_id: run.session_id.clone() });
    let traceparent = format!("00-{TRACE_ID}-00f067aa0ba902b7-01");
    request.metadata_mut().insert("traceparent", traceparent.parse().unwrap());
    world.client().get_session(request).await.unwrap();
    // Only the stop sends the spans, since their timer is an hour away.
    world.runner().stop().await;
    world.store().stop().await;

    let trace_id = hex::decode(TRACE_ID).unwrap();
    let holds = |body: &[u8], part: &[u8]| body.windows(part.len()).any(|window| window == part);
    for (service, span) in [
        ("fermata-runner", "RunnerService/GetSession"),
        ("fermata-store", "StateStoreService/FindSession"),
    ] {
        let parts = [&trace_id[..], service.as_bytes(), span.as_bytes()];
        let exported = exports.lock().iter().any(|body| parts.iter().all(|part| holds(body, part)));
        assert!(exported, "{service} exported no {span} in the caller's trace");
    }
    assert!(!world.log().contains("rpc.method"));
}
