//! Where calls go, and what they carry there.

use crate::support::*;

#[tokio::test]
async fn a_call_approved_for_staging_is_asked_again_for_prod() {
    let world = World::with([calls("deploy", "{}"), says("Done.")])
        .config("tools.deploy.url = '$TOOLS/deploy?key=staging'")
        .start()
        .await;
    let run = world.send("Deploy").await;
    let for_staging = run.next_approval().await;
    world.reconfigure("tools.deploy.url = '$TOOLS/deploy?key=prod'");
    world.restart_runner().await;
    for_staging.approve().await;

    let for_prod = run.next_approval().await;
    assert_eq!(world.times_called("deploy"), 0);
    for_prod.approve().await;
    assert_eq!(run.answer().await, "Done.");
    assert_eq!(world.times_called("deploy"), 1);
    world.check_history().await;
}

#[tokio::test]
async fn every_kind_of_tool_gets_the_callers_trace() {
    const TRACE: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-";
    let sent = format!("{TRACE}00f067aa0ba902b7-01");
    let accept = axum::routing::post(async || ());
    let (collector, _serving) = serve_http(axum::Router::new().route("/v1/traces", accept)).await;
    for collector in ["", &collector] {
        let turn = calls("lookup", "{}").calls("script", "{}").calls("files__read", "{}");
        let world = World::with([turn, says("Done.")])
            .config("mcp.files.url = '$TOOLS/mcp/files'\nagents.ops.default_action = 'allow'")
            .variable("OTEL_EXPORTER_OTLP_ENDPOINT", collector)
            .start()
            .await;
        let mut request = tonic::Request::new(message("Go"));
        request.metadata_mut().insert("traceparent", sent.parse().unwrap());
        let started = world.client().start_run(request).await.unwrap().into_inner();
        world.run(&started.session_id, &started.run_id).answer().await;

        let header = |tool, name| world.tools.headers(tool)[0][name].to_str().unwrap().to_owned();
        let environment = world.tools.command_environment(world.tools.command_pids()[0]);
        let variable = environment.lines().find_map(|line| line.strip_prefix("TRACEPARENT="));
        for received in [
            header("lookup", "traceparent"),
            header("files.read", "traceparent"),
            header("files.read", "meta-traceparent"),
            variable.unwrap().to_owned(),
        ] {
            assert!(received.starts_with(TRACE), "{received}");
            // With an exporter, the parent is the call's own span.
            assert_eq!(received == sent, collector.is_empty(), "{received}");
        }
        world.check_history().await;
    }
}

#[tokio::test]
async fn an_unusable_mcp_tool_is_left_out_by_name_and_the_rest_stay() {
    let config = "mcp.s.command = ['sh', 'server']\nagents.ops.tools = ['s.*']";
    let world = World::with([says("Hello.")]).config(config).start().await;
    let listed =
        r#"{"name":"twice"},{"name":"twice"},{"name":"odd","description":7},{"name":"a\nb"},7"#;
    std::fs::write(world.path("tools"), listed).unwrap();
    let server = include_str!("../../runner/tests/tools/mcp_server.sh");
    std::fs::write(world.path("server"), server).unwrap();

    world.send("Hello").await.answer().await;
    let mut offered = world.provider.last_request().tools.clone();
    offered.retain(|name| name.starts_with("s__"));
    assert_eq!(offered, ["s__on_page_two", "s__twice"]);
    for name in [r#""twice""#, r#""odd""#, r#""a\nb""#] {
        let names_it = |line: &str| line.contains("leaving out an MCP tool") && line.contains(name);
        eventually(name, async || world.log().lines().any(names_it).then_some(())).await;
    }
    world.check_history().await;
}
