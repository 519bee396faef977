//! `fermata rules test`.

use super::ask;
use crate::support::*;

const RULES: &str = r#"rules = [
    { tool = "refund", when = "args.order < 10", action = "allow" },
    { tool = "refund", when = "args.order > 1000", action = "deny" },
]"#;

#[tokio::test]
async fn each_changed_verdict_is_listed_with_what_a_person_denied_first_and_nothing_runs() {
    let model = script(|request| match request.turns() {
        0 => calls("refund", format!(r#"{{"order":{}}}"#, request.user_texts()[0])),
        _ => says("Done."),
    });
    let world = World::with(model).agent(RULES).start().await;
    let denied = world.send("50").await;
    denied.next_approval().await.deny("No").await;
    denied.answer().await;
    for order in ["5", "60", "500", "2000"] {
        world.send(order).await.wait().await;
    }
    let test =
        async |flags: &[&str]| ask(&world, &[&["rules", "test"], flags].concat()).await.with(0);
    let same = test(&["--json"]).await.json();
    assert_eq!((&same["changes"], &same["calls"]), (&json!([]), &json!(5)));

    let before = (world.tools.ledger(), world.stored_logs().await);
    world.reconfigure(
        r#"models.main.api_key_env = "A_KEY_THAT_IS_NOT_SET"
        tools.refund.headers_file.authorization = "/a/file/that/is/not/here"
        agents.ops.rules = [
            { name = "tiny", tool = "refund", when = "args.order < 10", action = "deny" },
            { name = "small", tool = "refund", when = "args.order < 100", action = "allow" },
        ]"#,
    );
    let found = test(&["--json", "--since", "7d"]).await.json();
    let fields = ["arguments_json", "before", "after", "denied_by"];
    let changes = found["changes"].as_array().unwrap().iter();
    assert_eq!(
        changes.map(|it| fields.map(|name| it[name].as_str().unwrap())).collect::<Vec<_>>(),
        [
            [r#"{"order":50}"#, "ask", "allow", "anonymous"],
            [r#"{"order":60}"#, "ask", "allow", ""],
            [r#"{"order":2000}"#, "deny", "ask", ""],
            [r#"{"order":5}"#, "allow", "deny", ""],
        ]
    );
    let text = test(&[]).await.out;
    assert!(text.starts_with("refund was denied by anonymous, and would be allowed"), "{text}");
    assert_contains(&test(&["--until", "7d"]).await.out, "0 of 0 calls");
    let reversed = ask(&world, &["rules", "test", "--since", "1d", "--until", "2d"]).await;
    assert_contains(&reversed.with(2).err, "--since must be before --until");
    world.reconfigure("agents.ops = { tools = ['lookup'], rules = [] }");
    assert_contains(&test(&[]).await.out, "4 of 5 calls");
    assert_eq!((world.tools.ledger(), world.stored_logs().await), before);
    world.check_history().await;
}

#[tokio::test]
async fn the_limits_on_agents_from_code_are_tried_too_and_a_missing_agent_is_named() {
    let world = World::start([calls("refund", json!({ "order": 7 })), says("Done.")]).await;
    world.put_agent(&remote(&["refund"])).await;
    world.start_run(to_remote("Go")).await.paused().await;
    world.send("Go").await.paused().await;
    world.reconfigure(
        "agents.ops = false\napi_agents.rules = [{ name = 'never', tool = '*', action = 'deny' }]",
    );
    let found = ask(&world, &["rules", "test", "--json"]).await.with(0).json();
    assert_eq!(found["changes"][0]["rule_after"], "never", "{found}");
    assert_eq!(found["skipped"], json!({ "this config has no agent \"ops\"": 1 }));
    world.check_history().await;
}
