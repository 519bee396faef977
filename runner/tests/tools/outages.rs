//! An agent's tools while one of its MCP servers is down.

use std::sync::Arc;

use fermata_runner::tools::ToolSource;

use crate::support::*;

/// The tool `t`, and a server `s` that runs `script`.
fn agent(script: &str, globs: &[&str]) -> (Bench, Arc<dyn ToolSource>) {
    let config =
        "tools.t.client = true\nmcp.s = { command = ['sh', 'server'], start_timeout = '1h' }";
    let bench = Bench::new(config);
    bench.write("server", script);
    bench.write("tools", r#"{"name":"work"}"#);
    let globs: Vec<_> = globs.iter().map(|&glob| glob.into()).collect();
    let source = bench.catalog.source(&globs).unwrap();
    (bench, source)
}

#[tokio::test]
async fn a_server_that_is_down_is_left_out_and_tried_again_unasked() {
    let (bench, source) = agent("echo no database >&2; exit 1", &["*"]);
    let tools = source.available().await.unwrap().with_client_tools(&[]).unwrap();
    assert!(tools.get("t").is_some() && tools.outage("t").is_none() && !tools.is_whole());
    for name in ["s.work", "s__work"] {
        assert_has(tools.outage(name).unwrap(), "no database");
    }
    assert_has(&source.for_calls(&["s.work".into()]).await.err().unwrap(), "no database");
    assert!(source.for_calls(&["s.work".into(), "t".into()]).await.is_ok());

    bench.write("server", include_str!("mcp_server.sh"));
    eventually("it is asked for its tools", || bench.read("received").contains("tools/list")).await;
    assert!(source.for_calls(&["s.work".into()]).await.unwrap().get("s.work").is_some());
    assert!(source.available().await.unwrap().is_whole());
}

#[tokio::test]
async fn a_later_try_that_hangs_delays_nothing() {
    let (bench, source) = agent("exit 1", &["*"]);
    source.available().await.unwrap();
    bench.write("server", "echo $$ > starts; sleep 600");
    eventually("it is tried again", || !bench.read("starts").is_empty()).await;
    assert!(source.available().await.unwrap().outage("s.work").is_some());
}

#[tokio::test]
async fn a_call_starts_no_server_but_its_own() {
    let (bench, source) = agent("echo $$ > starts; sleep 600", &["*"]);
    let tools = source.for_calls(&["t".into()]).await.unwrap();
    assert!(tools.get("t").is_some());
    assert_has(tools.outage("s.work").unwrap(), "has not been asked");
    assert_eq!(bench.read("starts"), "");
}

#[tokio::test]
async fn an_agent_with_no_tool_left_fails_until_its_server_is_back() {
    let (bench, source) = agent("exit 1", &["s.*"]);
    assert_has(&source.available().await.err().unwrap(), "s is unavailable");
    bench.write("server", include_str!("mcp_server.sh"));
    assert!(source.available().await.unwrap().get("s.work").is_some());
}
