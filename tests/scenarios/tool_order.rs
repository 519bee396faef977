//! Calls that share a queue go one at a time, in the model's order.

use pb::{Outcome, event::Kind};

use crate::support::*;

const FILES: &str = "mcp.files.url = '$TOOLS/mcp/files'";
const ALLOWED: &str = "default_action = 'allow'";
const EDITS: [&str; 3] = [r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":3}"#];

fn three_calls(tool: &str) -> Setup {
    let turn = calls(tool, EDITS[0]).calls(tool, EDITS[1]).calls(tool, EDITS[2]);
    World::with([turn, says("Done.")]).config(FILES)
}

/// The most calls that the log shows as running at one time.
async fn most_at_once(run: &Run<'_>) -> usize {
    let mut running = std::collections::BTreeSet::new();
    let counts = run.events().await.into_iter().map(|event| {
        match event.kind {
            Some(Kind::ToolCallStarted(call)) => running.insert(call.call_id),
            Some(Kind::ToolCallFinished(call)) => running.remove(&call.call_id),
            _ => false,
        };
        running.len()
    });
    counts.max().unwrap()
}

#[tokio::test]
async fn calls_overlap_only_where_the_config_allows_it() {
    for (said, tool, config, at_once) in [
        ("files__edit", "files.edit", "", 1),
        ("files__edit", "files.edit", "mcp.files.parallel = true", 3),
        ("files__read", "files.read", "mcp.files.tools.read.if_unknown = 'retry'", 3),
        ("deploy", "deploy", "tools.deploy.parallel = false", 1),
    ] {
        let world = three_calls(said).config(config).agent(ALLOWED).start().await;
        let run = world.send("Edit").await;
        run.answer().await;
        assert_eq!(most_at_once(&run).await, at_once, "{config}");
        let mut received = world.tools.arguments(tool);
        if at_once > 1 {
            received.sort();
        }
        assert_eq!(received, EDITS);
        world.check_history().await;
    }
}

#[tokio::test]
async fn a_killed_runner_loses_only_the_call_in_flight_and_keeps_the_order() {
    let world = three_calls("files__edit").agent(ALLOWED).start().await;
    let edit = world.tools.hold("files.edit");
    let run = world.send("Edit").await;
    edit.reached(1).await;
    world.kill_runner().await;
    edit.open();
    world.start_runner().await;

    run.answer().await;
    assert_eq!(world.tools.arguments("files.edit"), EDITS);
    let results = of_kind!(run.events().await, ToolCallFinished);
    let outcomes: Vec<_> = results.iter().map(|result| result.outcome()).collect();
    assert_eq!(outcomes, [Outcome::Unknown, Outcome::Ok, Outcome::Ok]);
    assert_eq!(most_at_once(&run).await, 1);
    world.check_history().await;
}

#[tokio::test]
async fn approvals_answered_out_of_order_still_run_in_order() {
    let world = three_calls("files__edit").start().await;
    let run = world.send("Edit").await;
    let first = run.next_approval().await;
    let second = run.next_approval().await;
    run.next_approval().await.approve().await;
    second.deny("Not this one").await;
    run.paused().await;
    world.restart_runner().await;
    assert_eq!(world.times_called("files.edit"), 0);

    first.approve().await;
    run.answer().await;
    assert_eq!(world.tools.arguments("files.edit"), [EDITS[0], EDITS[2]]);
    assert_eq!(most_at_once(&run).await, 1);
    world.check_history().await;
}

#[tokio::test]
async fn steering_stops_the_calls_that_wait_for_their_turn() {
    let world = three_calls("files__edit").agent(ALLOWED).start().await;
    let edit = world.tools.hold("files.edit");
    let run = world.send("Edit").await;
    edit.reached(1).await;
    run.send("Stop", pb::IfBusy::Steer).await;
    edit.open();
    run.answer().await;
    assert_eq!(world.tools.arguments("files.edit"), [EDITS[0]]);
    world.check_history().await;

    // The second is allowed, and waits for the approval of the first.
    let rule = "rules = [{ tool = 'files.edit', when = 'args.n == 1', action = 'ask' }]";
    let world = three_calls("files__edit").agent(ALLOWED).agent(rule).start().await;
    let run = world.send("Edit").await;
    run.paused().await;
    run.send("Stop", pb::IfBusy::Steer).await;
    run.answer().await;
    assert_eq!(world.tools.ledger(), []);
    world.check_history().await;
}

#[tokio::test]
async fn a_queue_holds_up_neither_other_tools_nor_other_sessions() {
    let turns = script(|request| match request.turns() {
        0 => calls("files__edit", EDITS[0]).calls("files__edit", EDITS[1]).calls("lookup", "{}"),
        _ => says("Done."),
    });
    let world = World::with(turns).config(FILES).agent(ALLOWED).start().await;
    let edit = world.tools.hold("files.edit");
    let runs = [world.send("Edit").await, world.send("Edit").await];
    edit.reached(2).await;
    world.tools.called("lookup", 2).await;
    assert_eq!(world.tools.arguments("files.edit"), [EDITS[0]; 2]);

    edit.open();
    for run in runs {
        run.answer().await;
    }
    world.check_history().await;
}

#[tokio::test]
#[ignore = "needs mcp-server-filesystem"]
async fn four_edits_of_one_file_on_the_official_server_are_all_kept() {
    let config = "mcp.files.command = ['mcp-server-filesystem', '$DIR']";
    let world = World::with([]).config(config).agent(ALLOWED).start().await;
    let path = world.path("").canonicalize().unwrap().join("note.txt");
    std::fs::write(&path, "one\ntwo\nthree\nfour\n").unwrap();
    let edit = |word: &str| json!({ "path": path, "edits": [{ "oldText": word, "newText": word.to_uppercase() }] });
    let turn = (["two", "three", "four"].into_iter())
        .fold(calls("files__edit_file", edit("one")), |turn, word| {
            turn.calls("files__edit_file", edit(word))
        });
    world.provider.rescript([turn, says("Done.")]);

    assert_eq!(world.send("Shout").await.answer().await, "Done.");
    assert_eq!(std::fs::read_to_string(path).unwrap(), "ONE\nTWO\nTHREE\nFOUR\n");
    world.check_history().await;
}
