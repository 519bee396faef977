use std::{collections::BTreeSet, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use fermata_common::limits;
use fermata_runner::tools::{IfUnknown, Output};
use serde_json::{Value, json};

use crate::support::*;

const TOOLS: [&str; 8] = ["work", "crash", "ignore", "hang", "file", "refuse", "ping", "announce"];

fn bench(keys: &str) -> Bench {
    let bench = Bench::new(&format!("[mcp.s]\ncommand = ['sh', 'server']\n{keys}"));
    bench.write("server", include_str!("mcp_server.sh"));
    list(&bench, &TOOLS);
    bench
}

fn list(bench: &Bench, names: &[&str]) {
    let tool = |name| json!({ "name": name, "inputSchema": { "type": "object" } }).to_string();
    bench.write("tools", &names.iter().map(tool).collect::<Vec<_>>().join(","));
}

fn starts(bench: &Bench) -> usize {
    bench.read("starts").lines().count()
}

#[tokio::test]
async fn a_call_arrives_digit_for_digit_with_its_ids() {
    let bench = bench("");
    assert_eq!(ok(bench.call("s.work", &EXACT.replace(' ', "\n")).await), "done");
    let received = bench.read("received");
    let line = received.lines().last().unwrap();
    assert_has(line, &format!(r#""arguments":{EXACT}"#));
    assert_has(line, r#""fermata/context":{ "who":"Zoë 🎻","id":18446744073709551617}"#);
    let meta = &serde_json::from_str::<Value>(line).unwrap()["params"]["_meta"];
    let ids = ["idempotency_key", "tenant", "session_id", "run_id", "call_id"];
    let ids = ids.map(|id| meta[format!("fermata/{id}")].as_str().unwrap());
    assert_eq!(ids, ["call-1", "acme", "café 100%", "run-1", "call-1"]);
}

#[tokio::test]
async fn a_server_starts_once_on_first_use_and_its_tools_are_cached() {
    let bench = bench("");
    let source = bench.catalog.source(&["s.*".into()]).unwrap();
    assert_eq!(starts(&bench), 0);
    let sets = futures::future::try_join_all((0..10).map(|_| source.toolset())).await.unwrap();
    assert!(sets.iter().all(|set| Arc::ptr_eq(set, &sets[0])));
    assert!(sets[0].get("s.on_page_two").is_some());
    assert_eq!(starts(&bench), 1);
}

#[tokio::test]
async fn awkward_names_get_distinct_valid_aliases() {
    let bench = bench("[mcp.other]\ncommand = ['sh', 'server']");
    list(&bench, &["a.b", "a_b", "a__b", &"x".repeat(128), &"x".repeat(127), "größe"]);
    let tools = bench.tools("*").await.unwrap();
    let aliases: BTreeSet<_> = tools.specs().iter().map(|spec| spec.alias.clone()).collect();
    assert_eq!(aliases.len(), 14);
    for tool in tools.iter() {
        crate::names::assert_valid(&tool.spec.alias);
        assert_eq!(tool.spec.alias, fermata_runner::tools::alias(&tool.name));
        assert_eq!(tools.resolve(&tool.spec.alias).unwrap().rule_name, tool.name);
    }
    ok(bench.call("other.a.b", "{}").await);
    assert_has(&bench.read("received"), r#""name":"a.b""#);
}

#[tokio::test]
async fn an_exit_mid_call_is_unknown_and_the_next_call_starts_the_server_again() {
    let bench = bench("pass_env = ['TOKEN']\ntimeout = '1h'");
    let why = unknown(bench.call("s.crash", "{}").await);
    assert_has(&why, "exit status: 7");
    assert_has(&why, "giving up on [redacted]");
    assert_eq!(ok(bench.call("s.work", "{}").await), "done");
    assert_eq!(starts(&bench), 2);
    assert_eq!(bench.read("received").matches(r#""name":"crash""#).count(), 1);

    bench.catalog.shutdown().await;
    all_end(&bench.read("starts")).await;
    assert_has(&error(bench.call("s.work", "{}").await), "the runner is stopping");
    assert_eq!(starts(&bench), 2);
}

#[tokio::test]
async fn a_server_that_is_down_touches_only_its_own_agents_and_keeps_its_tools() {
    let bench = bench("[mcp.down]\ncommand = ['sh', '-c', 'echo no database >&2; exit 1']");
    let why = bench.tools("down.*").await.err().unwrap();
    assert_has(&why, "the MCP server down is unavailable");
    assert_has(&why, "no database");

    unknown(bench.call("s.crash", "{}").await);
    bench.write("server", "exit 1");
    assert_has(&error(bench.call("s.work", "{}").await), "did not run");
}

#[tokio::test]
async fn a_server_that_never_answers_meets_its_start_timeout() {
    let bench = bench("start_timeout = '3s'");
    bench.write("server", "trap '' TERM; echo $$ > starts; sleep 600");
    assert_has(&bench.tools("s.*").await.err().unwrap(), "no reply within 3s");
    all_end(&bench.read("starts")).await;
}

#[tokio::test]
async fn a_timeout_is_unknown_and_cancels_only_that_call() {
    let bench = bench("tools.ignore.timeout = '1s'");
    assert_eq!(unknown(bench.call("s.ignore", "{}").await), "no reply within 1s");
    eventually("it is told", || bench.read("received").contains("notifications/cancelled")).await;
    ok(bench.call("s.work", "{}").await);
    assert_eq!(starts(&bench), 1);
}

#[tokio::test]
async fn a_server_that_hangs_is_replaced() {
    let bench = bench("timeout = '3s'\nstart_timeout = '5s'");
    unknown(bench.call("s.hang", "{}").await);
    all_end(&bench.read("starts")).await;
    assert_eq!(ok(bench.call("s.work", "{}").await), "done");
}

#[tokio::test]
async fn a_changed_list_is_seen_when_the_tools_are_next_loaded() {
    let bench = bench("");
    let source = bench.catalog.source(&["s.*".into()]).unwrap();
    source.toolset().await.unwrap();
    list(&bench, &["new"]);
    ok(bench.call("s.announce", "{}").await);
    let tools = source.toolset().await.unwrap();
    assert!(tools.get("s.new").is_some() && tools.get("s.work").is_none());
}

#[tokio::test]
async fn a_broken_tool_is_left_out_and_annotations_grant_nothing() {
    let bench = bench("tools.safe.if_unknown = 'retry'");
    let listed = [
        r#"{"name":"bad","inputSchema":{"properties":{"a":{"type":"nope"}}}}"#,
        r#"{"name":7},{"name":"line\nbreak"},null,{"name":"safe"}"#,
        r#"{"name":"claims","annotations":{"idempotentHint":true,"readOnlyHint":true}}"#,
    ];
    bench.write("tools", &listed.join(","));
    let tools = bench.tools("s.*").await.unwrap();
    let tools: Vec<_> = tools.iter().map(|tool| (&*tool.name, tool.if_unknown)).collect();
    let report = IfUnknown::Report;
    assert_eq!(
        tools,
        [("s.claims", report), ("s.on_page_two", report), ("s.safe", IfUnknown::Retry)]
    );
}

#[tokio::test]
async fn every_kind_of_result_is_usable() {
    let bench = bench("");
    let output = async |result: &str| {
        bench.write("result", result);
        bench.call("s.file", "{}").await
    };
    assert_eq!(
        ok(output(&format!(r#"{{"content":[],"structuredContent":{EXACT}}}"#)).await),
        EXACT
    );
    let failed = r#"{"content":[{"type":"text","text":"half \ud83c"}],"isError":true}"#;
    assert!(error(output(failed).await).starts_with("half \u{fffd}"));
    assert_eq!(error(bench.call("s.refuse", "{}").await), "MCP error -32602: no");
    assert_eq!(ok(bench.call("s.ping", "{}").await), "pong");

    let mixed = json!({ "content": [
        { "type": "image", "mimeType": "image/png", "data": BASE64_STANDARD.encode(PNG) },
        { "type": "audio", "mimeType": "audio/wav", "data": "AAAA" },
        { "type": "resource", "resource": { "uri": "a:b", "text": "inside" } },
        { "type": "resource_link", "uri": "a:c" },
    ]});
    let Output::Known { text, attachments, .. } = output(&mixed.to_string()).await else {
        panic!("unknown")
    };
    assert_eq!(attachments.len(), 1);
    assert_has(&text, "[3 bytes of binary data, left out]\ninside\n");
    assert_has(&text, "a:c");

    let huge = format!(r#"{{"content":[{{"text":"{}","type":"text"}}]}}"#, "x".repeat(34 << 20));
    let text = ok(output(&huge).await);
    assert!(text.len() <= limits::RESULT_BYTES);
    assert_has(&text, "x\n[output cut here");
}

#[tokio::test]
async fn a_servers_tools_share_a_queue_unless_they_are_safe_to_overlap() {
    for (keys, queued) in [
        ("", [true, true]),
        ("parallel = true", [false, false]),
        ("if_unknown = 'retry'", [false, false]),
        ("if_unknown = 'retry'\nparallel = false", [true, true]),
        ("tools.file.if_unknown = 'retry'", [true, false]),
        ("tools.file.parallel = true", [true, false]),
        ("parallel = true\ntools.file.parallel = false", [false, true]),
    ] {
        let tools = bench(keys).tools("s.*").await.unwrap();
        let queues = ["s.work", "s.file"].map(|name| tools.get(name).unwrap().queue());
        assert_eq!(queues, queued.map(|queued| queued.then_some("mcp.s")), "{keys}");
    }
}

#[tokio::test]
async fn structured_content_is_kept_unless_the_text_says_the_same() {
    let bench = bench("");
    for (texts, structured, expected) in [
        (vec!["Found 2."], json!({ "ids": [4, 5] }), "Found 2.\n{\"ids\":[4,5]}"),
        (vec![r#"{"b": 2, "a": 1}"#], json!({ "a": 1, "b": 2 }), r#"{"b": 2, "a": 1}"#),
        (vec!["Saved."], json!({ "result": "Saved." }), "Saved."),
        (vec!["4", "five"], json!({ "result": [4, "five"] }), "4\nfive"),
    ] {
        let content: Vec<_> = texts.iter().map(|text| json!({ "text": text })).collect();
        let result = json!({ "content": content, "structuredContent": structured });
        bench.write("result", &result.to_string());
        assert_eq!(ok(bench.call("s.file", "{}").await), expected);
    }
}

#[tokio::test]
async fn a_blob_that_is_declared_as_text_is_read() {
    let bench = bench("");
    for (media_type, bytes) in [
        ("text/csv", "café".as_bytes()),
        ("application/ld+json", "café".as_bytes()),
        ("text/plain; charset=ISO-8859-1", b"caf\xe9"),
    ] {
        let resource = json!({ "mimeType": media_type, "blob": BASE64_STANDARD.encode(bytes) });
        bench.write("result", &json!({ "content": [{ "resource": resource }] }).to_string());
        assert_eq!(ok(bench.call("s.file", "{}").await), "café");
    }
}
