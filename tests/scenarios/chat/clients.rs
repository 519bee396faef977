//! The real clients of both protocols. `tests/clients` has their side.

use crate::{
    compose::{
        BUILTINS,
        sub_agents::{HELPER, obedient},
    },
    support::*,
};

/// The runner is killed while the approval waits, and again in the middle of the answer.
async fn completes_an_approval_and_a_question(file: &str, version: &str) {
    let gate = Gate::default();
    let turns = [
        says("One moment.").calls("refund", r#"{"order":7}"#).calls("deploy", "{}"),
        says("Refunded ").waits(&gate).says("in full."),
        calls("ask_user", r#"{"question":"Which?","options":["a","b"]}"#),
        calls("pick", "{}"),
        says("Done."),
    ];
    let setup = World::with(turns).config("tools.pick.client = true").agent(BUILTINS);
    let stage = Stage::new(setup).await;
    let mut client = stage.play(file, &[version]);
    for cue in ["paused", "streaming"] {
        client.reaches(cue).await;
        stage.restart_runner().await;
        client.go_on();
    }
    gate.open();
    client.ends().await;

    let world = &stage.world;
    let order = if file == "ag_ui.js" { r#"{"order":8}"# } else { r#"{"order":7}"# };
    assert_eq!(
        (world.tools.arguments("refund"), world.times_called("deploy")),
        (vec![order.to_owned()], 0)
    );
    let request = world.provider.last_request();
    assert_eq!(request.user_texts(), ["Refund 7", "More"]);
    assert_eq!(request.results()[2..], ["b", r#"{"picked":1}"#]);
    world.check_history().await;
}

#[tokio::test]
#[ignore = "needs Node.js 22, and npm ci in tests/clients"]
async fn the_ai_sdk_in_versions_6_and_7_completes_an_approval_through_two_crashes() {
    tokio::join!(
        completes_an_approval_and_a_question("ai_sdk.js", "ai6"),
        completes_an_approval_and_a_question("ai_sdk.js", "ai7")
    );
}

#[tokio::test]
#[ignore = "needs Node.js 22, and npm ci in tests/clients"]
async fn the_ag_ui_client_completes_an_approval_through_two_crashes() {
    completes_an_approval_and_a_question("ag_ui.js", "").await;
}

#[tokio::test]
#[ignore = "needs Node.js 22, and npm ci in tests/clients"]
async fn the_ai_sdk_sends_a_verdict_on_a_sub_agents_call() {
    for version in ["ai6", "ai7"] {
        let stage = Stage::new(World::with(script(obedient)).config(HELPER).agent(BUILTINS)).await;
        stage.play("ai_sdk.js", &[version, "sub-agent"]).ends().await;
        assert_eq!(stage.world.times_called("refund"), 1);
        stage.world.check_history().await;
    }
}
