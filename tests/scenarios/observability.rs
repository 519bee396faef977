//! Metrics, traces and log lines.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Router, body::Bytes, routing::post};
use parking_lot::Mutex;
use prost::Message;
use serde_json::Value;

use crate::{back_office::*, support::*};

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PRIVATE: &str = "private-words";

pub async fn scrape(server: &Server, service: &str) -> BTreeMap<String, f64> {
    fermata_common::tls::install_provider();
    let url = format!("http://{}/metrics", server.address(service).await);
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let text = client.get(url).send().await.unwrap().text().await.unwrap();
    let samples = text.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let (series, value) = line.rsplit_once(' ').unwrap();
        (series.replace('"', ""), value.parse().unwrap())
    });
    samples.collect()
}

async fn until_reads(server: &Server, service: &str, series: &str, value: f64) {
    let what = format!("{series} to be {value}");
    eventually(&what, async || (scrape(server, service).await[series] == value).then_some(()))
        .await;
}

#[tokio::test]
async fn metrics_count_what_was_committed_and_what_waits() {
    let http = ["--http", "127.0.0.1:0"];
    let world = office().runner_flags(http).store_flags(http).start().await;
    let store = world.store();
    world.provider.interject([fails(503, "overloaded")]);
    finish_one(&world, "finished").await;
    leave_two_open(&world).await;

    until_reads(&world.runner(), "runner-http", "fermata_active_runs", 1.0).await;
    let runner = scrape(&world.runner(), "runner-http").await;
    for (series, value) in [
        ("runs_total{agent=ops,status=completed}", 1),
        ("runs_total{agent=ops,status=failed}", 0),
        ("steps_total{agent=ops}", 4),
        ("tokens_total{agent=ops,kind=input}", 4 * INPUT_TOKENS),
        ("tokens_total{agent=ops,kind=output}", 4 * OUTPUT_TOKENS),
        ("tool_calls_total{agent=ops,outcome=ok}", 1),
        ("model_retries_total{agent=ops}", 1),
        ("model_duration_seconds_count{agent=ops}", 5),
        ("tool_duration_seconds_count{agent=ops}", 1),
    ] {
        assert_eq!(runner[&format!("fermata_{series}")], value as f64, "{series}");
    }

    world.kill_runner().await;
    for series in ["pending_approvals", "takeovers_total", "runnable_sessions"] {
        until_reads(&store, "store-http", &format!("fermata_{series}"), 1.0).await;
    }
    until_reads(&store, "store-http", "fermata_runners", 0.0).await;
    let aged = async || {
        (scrape(&store, "store-http").await["fermata_oldest_pending_approval_age_seconds"] >= 1.0)
            .then_some(())
    };
    eventually("the approval to age", aged).await;
    assert!(scrape(&store, "store-http").await["fermata_commit_duration_seconds_count"] >= 8.0);

    let runner = world.start_runner().await;
    until_reads(&runner, "runner-http", "fermata_unknown_outcomes_total{agent=ops}", 1.0).await;
    until_reads(&store, "store-http", "fermata_runnable_sessions", 0.0).await;
}

#[tokio::test]
async fn metrics_count_cost_and_fallbacks() {
    let spare = "[models.spare]\nbase_url = '$MODEL/v1'\nmodel = 'second'\nprice = { input = 5, output = 50 }";
    let setup = World::with([says("Done.")]).config(spare).agent("fallback = ['spare']");
    let world = setup.runner_flags(["--http", "127.0.0.1:0"]).start().await;
    world.provider.interject([fails(401, "Key")]);
    assert_eq!(world.send("Go").await.answer().await, "Done.");
    for (name, value) in [("cost_micros", 1000.0), ("model_fallbacks", 1.0)] {
        let series = format!("fermata_{name}_total{{agent=ops}}");
        until_reads(&world.runner(), "runner-http", &series, value).await;
    }
}

#[tokio::test]
async fn log_lines_name_the_session_and_hold_no_content() {
    let turns = [calls("refund", json!({ "note": PRIVATE })), says(PRIVATE)];
    let world = World::with(turns)
        .agent("history = 'text'")
        .config("tools.refund.timeout = '200ms'")
        .start()
        .await;
    world.tools.hold("refund");
    world.provider.interject([
        fails(503, "overloaded"),
        calls("refund", json!({ "note": PRIVATE })),
        says(PRIVATE),
    ]);
    let run = begin(&world, "logged", PRIVATE).await;
    run.paused().await;
    run.next_approval().await.approve().await;
    run.answer().await;

    for (text, level) in [
        ("run started", "INFO"),
        ("will be tried again", "WARN"),
        ("run paused", "INFO"),
        ("run resumed", "INFO"),
        ("outcome is unknown", "WARN"),
        ("[HITL] cold replay:", "INFO"),
        ("run finished", "INFO"),
    ] {
        let line: Value = serde_json::from_str(&world.runner().logged(text).await).unwrap();
        let fields = line.get("span").unwrap_or(&line["fields"]);
        assert_eq!(
            json!([line["level"], fields["tenant"], fields["session"]]),
            json!([level, "default", "logged"]),
            "{line}"
        );
    }
    assert!(!world.log().contains(PRIVATE));
}

/// As much of OTLP's trace messages as these tests read.
mod otlp {
    #[derive(Clone, PartialEq, prost::Message)]
    pub struct Export {
        #[prost(message, repeated, tag = "1")]
        pub resources: Vec<Resource>,
    }

    #[derive(Clone, PartialEq, prost::Message)]
    pub struct Resource {
        #[prost(message, repeated, tag = "2")]
        pub scopes: Vec<Scope>,
    }

    #[derive(Clone, PartialEq, prost::Message)]
    pub struct Scope {
        #[prost(message, repeated, tag = "2")]
        pub spans: Vec<Span>,
    }

    #[derive(Clone, PartialEq, prost::Message)]
    pub struct Span {
        #[prost(bytes = "vec", tag = "1")]
        pub trace: Vec<u8>,
        #[prost(bytes = "vec", tag = "2")]
        pub id: Vec<u8>,
        #[prost(bytes = "vec", tag = "4")]
        pub parent: Vec<u8>,
        #[prost(string, tag = "5")]
        pub name: String,
        #[prost(message, repeated, tag = "9")]
        pub attributes: Vec<Attribute>,
    }

    #[derive(Clone, PartialEq, prost::Message)]
    pub struct Attribute {
        #[prost(string, tag = "1")]
        pub key: String,
        #[prost(message, required, tag = "2")]
        pub value: Value,
    }

    #[derive(Clone, PartialEq, prost::Message)]
    pub struct Value {
        #[prost(string, tag = "1")]
        pub text: String,
        #[prost(int64, tag = "3")]
        pub number: i64,
    }

    impl Span {
        pub fn get(&self, key: &str) -> &Value {
            let found = self.attributes.iter().find(|attribute| attribute.key == key);
            &found.unwrap_or_else(|| panic!("{key} is not in {self:?}")).value
        }
    }
}

#[tokio::test]
async fn one_trace_follows_a_run_through_both_services_and_a_change_of_runner() {
    let exports = Arc::<Mutex<Vec<Bytes>>>::default();
    let received = exports.clone();
    let collect = post(async move |body: Bytes| received.lock().push(body));
    let (collector, _serving) = serve_http(Router::new().route("/v1/traces", collect)).await;
    let turns = [calls("refund", json!({ "note": PRIVATE })), says(PRIVATE)];
    let world =
        World::with(turns).variable("OTEL_EXPORTER_OTLP_ENDPOINT", &collector).start().await;
    world.tools.reply("refund", 200, PRIVATE);

    let mut request = tonic::Request::new(message(PRIVATE));
    let traceparent = format!("00-{TRACE}-00f067aa0ba902b7-01");
    request.metadata_mut().insert("traceparent", traceparent.parse().unwrap());
    let started = world.client().start_run(request).await.unwrap().into_inner();
    let run = world.run(&started.session_id, &started.run_id);
    run.paused().await;
    world.runner().stop().await;
    world.start_runner().await;
    let approval = run.next_approval().await;
    approval.approve().await;
    run.answer().await;
    world.runner().stop().await;
    world.store().stop().await;

    let exports = exports.lock().clone();
    assert!(!String::from_utf8_lossy(&exports.concat()).contains(PRIVATE));
    let resources =
        exports.into_iter().flat_map(|body| otlp::Export::decode(body).unwrap().resources);
    let spans = resources.flat_map(|resource| resource.scopes).flat_map(|scope| scope.spans);
    let spans: Vec<_> = spans.filter(|span| hex::encode(&span.trace) == TRACE).collect();
    let under = |parent: &otlp::Span, name: &str| {
        spans
            .iter()
            .filter(|span| span.parent == parent.id && span.name.ends_with(name))
            .collect::<Vec<_>>()
    };

    let start = spans.iter().find(|span| span.name.ends_with("/StartRun")).unwrap();
    assert_eq!(under(start, "/SubmitInput").len(), 1);
    let [before, after] = under(start, "invoke_agent ops")[..] else { panic!("{spans:#?}") };
    for (stretch, status) in [(before, "paused"), (after, "completed")] {
        assert_eq!(stretch.get("fermata.run.status").text, status);
        assert_eq!(stretch.get("gen_ai.conversation.id").text, run.session_id);
        assert!(!under(stretch, "/SaveCheckpoint").is_empty());
        let [chat] = under(stretch, "chat fake")[..] else { panic!("{spans:#?}") };
        assert_eq!(chat.get("gen_ai.provider.name").text, "openai");
        assert_eq!(chat.get("gen_ai.usage.input_tokens").number, INPUT_TOKENS as i64);
    }
    assert_eq!(
        under(after, "execute_tool refund")[0].get("gen_ai.tool.call.id").text,
        approval.call_id
    );
}

#[tokio::test]
async fn a_collector_that_takes_no_spans_is_logged_once_and_without_secrets() {
    let refusals = Gate::default();
    refusals.open();
    let counted = refusals.clone();
    let refuse = async move || {
        counted.pass().await;
        (axum::http::StatusCode::UNAUTHORIZED, "bad key: hush")
    };
    let (collector, _serving) = serve_http(Router::new().fallback(refuse)).await;
    let closed = Port::reserve();
    for (url, advice) in [(closed.url(), "scheme and port"), (collector.clone(), "check the key")] {
        let world = World::with([says("Hello.")])
            .variable("OTEL_EXPORTER_OTLP_ENDPOINT", &(url.replace("://", "://me:hush@") + "/hush"))
            .variable("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=hush")
            .variable("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
            .variable("OTEL_BSP_SCHEDULE_DELAY", "20")
            .variable("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
            .start()
            .await;
        let runner = world.runner();
        runner.logged("this OTLP protocol is not supported").await;
        assert_eq!(world.send("Hi").await.answer().await, "Hello.");
        let warning = runner.logged("cannot export spans").await;
        assert_contains(&warning, advice);
        assert_contains(&warning, url.trim_start_matches("http://"));
        if url == collector {
            refusals.reached(6).await;
        }
        assert_eq!(runner.log().matches("cannot export spans").count(), 1);
        assert!(!world.log().contains("hush"));
        world.check_history().await;
    }
}
