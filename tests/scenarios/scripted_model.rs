//! The model that follows a script in the config.

use crate::support::*;

#[tokio::test]
async fn a_script_finds_its_place_after_a_restart_and_begins_again_at_its_end() {
    let config = r#"
        agents.ops.model = "scripted"
        models.scripted.script = [
            { text = "One moment.", calls = [{ tool = "refund", arguments = { order = 7 } }] },
            { calls = [{ tool = "lookup", arguments = '{"id":123456789012345678901234567890}' }, { tool = "lookup" }] },
            { text = "They say: {result}" },
        ]"#;
    let world = World::with([says("Unused.")]).config(config).start().await;
    let run = world.send("Go").await;
    let approval = run.next_approval().await;
    world.restart_runner().await;
    assert_eq!(approval.approve().await.arguments_json, r#"{"order":7}"#);
    assert_eq!(run.answer().await, "They say: lookup done\nlookup done");
    assert!(
        world
            .tools
            .arguments("lookup")
            .contains(&r#"{"id":123456789012345678901234567890}"#.to_owned())
    );
    assert_eq!(run.follow_up("Again").await.next_approval().await.tool, "refund");
    assert!(world.provider.requests().is_empty());
    world.check_history().await;
}
