//! A runner takes what it has room for, shares that fairly, and says when it is full.

use std::os::unix::process::CommandExt;

use futures::{StreamExt, future::join_all, stream};
use pb::{runner_service_client::RunnerServiceClient, watch_session_response::Response};
use rustix::process::{Resource, Rlimit, setrlimit};
use tonic::{Code, transport::Endpoint};

use crate::support::*;

const MIB: usize = 1 << 20;

async fn start_many<'w>(world: &'w World, tenant: &str, count: usize, text: &str) -> Vec<Run<'w>> {
    let who = Credentials::default().in_tenant(tenant);
    let starts = stream::iter(0..count).map(|_| world.start_run_as(who.clone(), message(text)));
    starts.buffered(50).collect().await
}

async fn all_complete(runs: &[Run<'_>]) {
    for run in runs {
        assert_eq!(run.wait().await.finished.unwrap().text, "Done.");
    }
}

async fn get(runner: &Server, path: &str) -> String {
    fermata_common::tls::install_provider();
    let url = format!("http://{}{path}", runner.address("runner-http").await);
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let response = within(path, client.get(url).send()).await.unwrap();
    response.error_for_status().unwrap().text().await.unwrap()
}

async fn until_full(runner: &Server, limit: &str) {
    let line = format!("fermata_runner_full{{limit=\"{limit}\"}} 1");
    eventually(&line, async || get(runner, "/metrics").await.contains(&line).then_some(())).await;
    assert_contains(&runner.logged("this runner is full").await, limit);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_burst_beyond_the_runners_memory_waits_in_the_store_and_finishes() {
    const RUNS: usize = 300;
    let answering = Gate::default();
    let flags = ["--max-memory", "128MiB", "--http", "127.0.0.1:0"];
    let world = World::with([waits(&answering).says("Done.")]).runner_flags(flags).start().await;
    let runs = start_many(&world, "default", RUNS, &"x".repeat(50_000)).await;

    until_full(&world.runner(), "memory").await;
    assert!((50..RUNS / 2).contains(&world.provider.requests().len()));
    answering.open();
    all_complete(&runs).await;
    assert_eq!(world.provider.requests().len(), RUNS);
    let peak = world.runner().peak_memory();
    assert!(peak < 128 * MIB, "{} MiB", peak / MIB);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sessions_that_outgrow_the_memory_make_way_and_lose_nothing() {
    const RUNS: usize = 12;
    let answering = Gate::default();
    let turns = [calls("lookup", "{}"), calls("lookup", "{}"), waits(&answering).says("Done.")];
    let setup = World::with(turns).runner_flags(["--max-memory", "64MiB", "--http", "127.0.0.1:0"]);
    let world = setup.agent("history_max_chars = 1000000").start().await;
    world.tools.reply("lookup", 200, &"x".repeat(200_000));
    let looking_up = world.tools.hold("lookup");
    let runs = start_many(&world, "default", RUNS, "Read").await;
    looking_up.reached(RUNS).await;
    looking_up.open();

    answering.reached(1).await;
    let is_in_store = async |run: &Run<'_>| run.session().await.lease_holder.is_empty();
    let half_have_left = async || {
        let left = join_all(runs.iter().map(is_in_store)).await.into_iter().filter(|it| *it);
        (left.count() >= RUNS / 2).then_some(())
    };
    eventually("sessions to make way", half_have_left).await;
    answering.open();
    all_complete(&runs).await;
    assert_eq!(
        (world.times_called("lookup"), world.provider.requests().len()),
        (2 * RUNS, 3 * RUNS)
    );
    world.check_history().await;
}

on_both_engines!(another_tenant_gets_the_next_free_place_and_a_cancel_needs_none);

async fn another_tenant_gets_the_next_free_place_and_a_cancel_needs_none(engine: Engine) {
    let [first, rest] = [Gate::default(), Gate::default()];
    let gates = [first.clone(), rest.clone()];
    let turns =
        script(move |it| waits(&gates[usize::from(it.user_texts() != ["First"])]).says("Done."));
    let setup = World::with(turns).runner_flags(["--max-runs", "3", "--http", "127.0.0.1:0"]);
    let fleet = Fleet::start(setup.tenant("big").tenant("small"), engine, 1).await;
    let runner = fleet.runner_on(0).await;
    let mut runs = start_many(&fleet, "big", 1, "First").await;
    first.reached(1).await;
    runs.extend(start_many(&fleet, "big", 100, "Slow").await);
    let mut others = start_many(&fleet, "small", 2, "Mine").await;
    rest.reached(2).await;
    until_full(&runner, "max_runs").await;

    let cancelled = others.remove(0);
    cancelled.cancel().await;
    assert_eq!(cancelled.finished().await.status(), pb::RunStatus::Cancelled);
    first.open();
    rest.reached(3).await;
    assert_eq!(fleet.provider.last_request().user_texts(), ["Mine"]);
    rest.open();
    runs.extend(others);
    all_complete(&runs).await;
    fleet.check_history().await;
}

#[tokio::test]
async fn a_tenant_at_its_max_runs_holds_up_nobody_else() {
    let answering = Gate::default();
    let setup =
        World::with([waits(&answering).says("Done.")]).runner_flags(["--http", "127.0.0.1:0"]);
    let world =
        setup.config("tenants.'*'.max_runs = 2\ntenants.paying.max_runs = 5").prepare().await;
    world.start_store().await;
    world.start_runner().await.logged("linked to the store").await;
    let mut runs = start_many(&world, "free", 80, "Free").await;
    runs.extend(start_many(&world, "paying", 8, "Paying").await);
    answering.reached(7).await;
    // The next runner gets them all through the store's queue.
    let runner = world.restart_runner().await;
    answering.reached(14).await;
    until_full(&runner, "tenant").await;

    let requests = world.provider.requests();
    let count = |text| requests.iter().filter(|request| request.user_texts() == [text]).count();
    assert_eq!((count("Free"), count("Paying")), (2 * 2, 2 * 5));
    answering.open();
    all_complete(&runs).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn under_a_limit_of_256_files_calls_wait_and_the_listeners_answer() {
    const RUNS: usize = 150;
    let turn =
        (0..3).fold(calls("refund", "{}").calls("script", "{}"), |it, _| it.calls("lookup", "{}"));
    let setup = World::with([turn, says("Done.")]).runner_flags(["--http", "127.0.0.1:0"]);
    let world = setup.agent("rules = [{ tool = 'script', action = 'allow' }]").prepare().await;
    world.start_store().await;
    let mut command = world.runner_command(&world.store_port().url());
    let limit = Rlimit { current: Some(256), maximum: Some(256) };
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
    let runner = world.launch("runner", command).await;
    let looking_up = world.tools.hold("lookup");
    let runs = start_many(&world, "default", RUNS, "Work").await;

    looking_up.reached(64).await;
    until_full(&runner, "descriptors").await;
    let approvals = runs.iter().map(async |run| run.next_approval().await.approve().await);
    let meanwhile = async {
        get(&runner, "/healthz").await;
        let fresh = RunnerServiceClient::connect(runner.url.clone()).await;
        fresh.unwrap().list_agents(pb::ListAgentsRequest {}).await.unwrap();
        assert_eq!(world.times_called("lookup"), 64);
        looking_up.open();
    };
    tokio::join!(join_all(approvals), meanwhile);
    all_complete(&runs).await;
    let ends = of_kind!(world.stored_logs().await.concat(), ToolCallFinished);
    assert!(ends.len() == 5 * RUNS && ends.iter().all(|end| end.outcome() == pb::Outcome::Ok));
    assert!(!runner.log().contains("Too many open files"));
    world.check_history().await;
}

#[tokio::test]
async fn an_approved_command_waits_while_callers_hold_every_descriptor() {
    let world = World::with([calls("script", "{}"), says("Done.")]).prepare().await;
    world.start_store().await;
    let mut command = world.runner_command(&world.store_port().url());
    let limit = Rlimit { current: Some(64), maximum: Some(64) };
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
    let runner = world.launch("runner", command).await;
    let run = world.send("Run it").await;
    let approval = run.next_approval().await;
    let address = runner.url.trim_start_matches("http://");
    let callers = join_all((0..64).map(|_| tokio::net::TcpStream::connect(address))).await;
    runner.logged("cannot accept a connection").await;

    approval.approve().await;
    let why = eventually("the wait's reason", async || run.session().await.last_error).await;
    assert_contains(&why.message, "short of room");
    drop(callers);
    assert_eq!(run.answer().await, "Done.");
    assert_eq!(run.result("script").await.outcome(), pb::Outcome::Ok);
    world.check_history().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn stalled_watchers_share_one_bound_and_each_can_still_get_every_event() {
    const WATCHERS: usize = 60;
    let turns = script(|request| match request.step() {
        step @ ..=4 => calls("lookup", json!({ "step": step })),
        _ => says("Done."),
    });
    let world = World::with(turns).runner_flags(["--max-memory", "400MiB"]).start().await;
    world.tools.reply("lookup", 200, &"x".repeat(1_000_000));
    let run = world.send("Read").await;
    let last_seq = run.wait().await.session.unwrap().last_seq;
    let runner = world.restart_runner().await;
    runner.logged("linked to the store").await;
    let before = runner.peak_memory();
    let watch = async |after_seq| {
        let endpoint = Endpoint::from_shared(runner.url.clone()).unwrap();
        let channel = endpoint.initial_stream_window_size(65_535).connect_lazy();
        let request = pb::WatchSessionRequest { follow: false, ..run.watch_request(after_seq) };
        RunnerServiceClient::new(channel).watch_session(request).await.unwrap().into_inner()
    };
    let stalled = join_all((0..WATCHERS).map(|_| watch(0))).await;
    assert_eq!(run.events().await.len() as u64, last_seq, "a watcher that reads is served");
    let grown = runner.peak_memory().saturating_sub(before);
    assert!(grown < 110 * MIB, "{} MiB for {WATCHERS} watchers", grown / MIB);

    let mut cut_off = 0;
    for mut stream in stalled {
        let mut seq = 0;
        while seq < last_seq {
            match within("an event", stream.message()).await {
                Ok(message) => {
                    let Some(Response::Event(event)) = message.unwrap().response else { continue };
                    seq += 1;
                    assert_eq!(event.seq, seq);
                }
                Err(status) => {
                    assert_eq!(status.code(), Code::Unavailable, "{status}");
                    (stream, cut_off) = (watch(seq).await, cut_off + 1);
                }
            }
        }
    }
    assert!(cut_off > 0);

    // The runner is left idle, with no later work that would tidy up in passing.
    let leaving = join_all((0..WATCHERS).map(|_| watch(0))).await;
    let is_small = || runner.memory() < before + 30 * MIB;
    eventually("watchers to take memory", async || (!is_small()).then_some(())).await;
    drop(leaving);
    eventually("the memory to come back", async || is_small().then_some(())).await;
}

#[tokio::test]
async fn client_tools_with_many_unicode_patterns_are_refused_before_they_are_compiled() {
    let world = World::start([says("Done.")]).await;
    assert_eq!(world.send("Warm up").await.answer().await, "Done.");
    let before = world.runner().peak_memory();
    let tool = |name: usize, patterns: usize| {
        let property = |n: usize| {
            (format!("p{n}"), json!({ "pattern": format!(r"^\p{{L}}{{1,{}}}$", n + 9) }))
        };
        let properties: serde_json::Map<_, _> = (0..patterns).map(property).collect();
        let parameters_json = json!({ "type": "object", "properties": properties }).to_string();
        pb::ClientTool { name: format!("tool{name}"), parameters_json, ..Default::default() }
    };
    let ignoring_case = |class: &str| {
        let pattern = format!("(?i){}", class.repeat(9));
        let parameters_json = json!({ "properties": { "p": { "pattern": pattern } } }).to_string();
        vec![pb::ClientTool { parameters_json, ..tool(0, 0) }]
    };
    let wide = [r"[\x00-\u{10FFFF}]", r"\p{Any}", r"[\s\S]", "[a[^b]]", "[a-\u{10FFFF}]"];
    let many = [vec![tool(0, 256)], (0..128).map(|name| tool(name, 2)).collect()];
    for client_tools in many.into_iter().chain(wide.map(ignoring_case)) {
        let started =
            world.client().start_run(pb::StartRunRequest { client_tools, ..message("Hi") }).await;
        assert_contains(
            &refused(started, Code::InvalidArgument, "INVALID_REQUEST"),
            "256 patterns",
        );
    }
    let client_tools = ignoring_case("[a-z][^@]");
    let run = world.start_run(pb::StartRunRequest { client_tools, ..message("Hi") }).await;
    assert_eq!(run.answer().await, "Done.");
    let grown = world.runner().peak_memory().saturating_sub(before);
    assert!(grown < 24 * MIB, "{} MiB", grown / MIB);
}
