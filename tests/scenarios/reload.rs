//! A config that is reloaded under runs and streams.

use std::fs;

use pb::Outcome;
use rustix::process::Signal;

use crate::support::*;

#[tokio::test]
async fn a_reload_drops_no_stream_model_call_or_tool_call_and_its_rules_hold_at_once() {
    let thinking = Gate::default();
    let world = World::start([
        calls("lookup", "{}"),
        waits(&thinking).calls("lookup", "{}"),
        says("Done."),
    ])
    .await;
    let (tool, run) = (world.tools.hold("lookup"), world.send("Go").await);
    let mut watch = run.watch(0).await;
    tool.reached(1).await;
    world.reload("agents.ops.instructions = 'Be brief.'\nagents.new.model = 'main'").await;
    tool.open();
    assert_eq!(run.result("lookup").await.outcome(), Outcome::Ok);

    thinking.reached(1).await;
    world.reload("agents.ops.rules = [{ tool = 'lookup', action = 'deny' }]").await;
    thinking.open();
    assert_eq!(run.answer().await, "Done.");
    assert_eq!(of_kind!(run.events().await, ToolCallFinished)[1].outcome(), Outcome::Denied);
    assert_eq!(
        world.provider.last_request().system_prompts(),
        [INSTRUCTIONS],
        "a run keeps its prompt"
    );
    while of_kind!(events_in(vec![next(&mut watch).await]), RunFinished).is_empty() {}

    world.provider.rescript([says("Hello.")]);
    world.send("Hi").await.answer().await;
    assert_eq!(world.provider.last_request().system_prompts(), ["Be brief."]);
    world
        .start_run(pb::StartRunRequest { agent: "new".into(), ..message("Hi") })
        .await
        .answer()
        .await;
    world.check_history().await;
}

#[tokio::test]
async fn a_broken_file_leaves_the_old_config_in_force_and_says_why() {
    let world = World::with([says("Hello.")]).runner_flags(["--watch-config"]).start().await;
    let (path, runner) = (world.path("fermata.toml"), world.runner());
    let good = fs::read_to_string(&path).unwrap();
    let quorum = "[[agents.ops.rules]]\ntool = 'refund'\naction = 'ask'\nquorum = 2";
    for (text, why) in [
        (good.replace("[agents.ops]", "[agents.ops]\nmodle = 1"), "modle"),
        (format!("{good}\n{quorum}"), "--auth"),
    ] {
        fs::write(&path, text).unwrap();
        let line = runner.logged(why).await;
        assert!(line.contains("the earlier one stays") && line.contains("fermata.toml:"), "{line}");
        assert_eq!(world.send("Hi").await.answer().await, "Hello.");
    }
    fs::remove_file(&path).unwrap();
    runner.signal(Signal::HUP);
    runner.logged("fermata init").await;

    fs::write(&path, good.replace(INSTRUCTIONS, "Be brief.")).unwrap();
    runner.logged("reloaded the config").await;
    world.send("Hi").await.answer().await;
    assert_eq!(world.provider.last_request().system_prompts(), ["Be brief."]);
}

#[tokio::test]
async fn a_removed_agents_call_ends_and_its_run_goes_on_when_the_agent_is_back() {
    let other = "agents.other = { model = 'main', tools = ['lookup'], default_action = 'allow' }";
    let world = World::with([calls("lookup", "{}"), says("Done.")]).config(other).start().await;
    let tool = world.tools.hold("lookup");
    let run = world.start_run(pb::StartRunRequest { agent: "other".into(), ..message("Go") }).await;
    tool.reached(1).await;
    world.reload("agents.other = false").await;
    tool.open();
    assert_eq!(run.result("lookup").await.outcome(), Outcome::Ok);
    assert_eq!(
        (run.session().await.lease_holder.as_str(), world.provider.requests().len()),
        ("", 1)
    );

    world.reload(other).await;
    assert_eq!(run.answer().await, "Done.");
    world.check_history().await;
}

#[tokio::test]
async fn an_mcp_server_lives_on_unless_its_table_changes() {
    let server = concat!(env!("CARGO_MANIFEST_DIR"), "/runner/tests/tools/mcp_server.sh");
    let setup =
        World::with([says("Hello.")]).config(&format!("mcp.mock.command = ['sh', '{server}']"));
    let world = setup.prepare().await;
    fs::write(world.path("tools"), r#"{"name":"read"}"#).unwrap();
    world.start_store().await;
    world.start_runner().await;
    let starts = async || {
        world.send("Hi").await.answer().await;
        let starts = fs::read_to_string(world.path("starts")).unwrap();
        starts
            .lines()
            .map(|line| line.split(' ').next().unwrap().parse().unwrap())
            .collect::<Vec<i32>>()
    };
    let first = starts().await;
    world.reload("agents.ops.max_steps = 9").await;
    assert_eq!(starts().await, first);

    world.reload("mcp.mock.env.MODE = 'new'").await;
    assert_eq!(starts().await.len(), 2);
    let old = rustix::process::Pid::from_raw(first[0]).unwrap();
    eventually("the old server's end", async || rustix::process::test_kill_process(old).err())
        .await;
}

#[tokio::test]
async fn a_reload_lifts_a_tenants_cap() {
    let thinking = Gate::default();
    let world = World::with([waits(&thinking).says("Done.")])
        .config("tenants.'*'.max_runs = 1")
        .start()
        .await;
    let runs = [world.send("One").await, world.send("Two").await];
    thinking.reached(1).await;
    world.reload("tenants = false").await;
    thinking.reached(2).await;
    thinking.open();
    assert_eq!(futures::future::join_all(runs.iter().map(Run::answer)).await, ["Done."; 2]);
}
