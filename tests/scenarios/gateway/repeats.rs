//! Repeats, waits and tasks.

use futures::future::join_all;

use super::*;

on_both_engines!(repeats_of_a_waiting_call_at_any_runner_are_one_approval_and_one_execution);

async fn repeats_of_a_waiting_call_at_any_runner_are_one_approval_and_one_execution(
    engine: Engine,
) {
    let world = Fleet::start(desk(), engine, 2).await;
    let mcp = Mcp::of(&world);
    let mut requests = Vec::new();
    for place in 0..2 {
        world.runner_on(place).await;
        let respaced = r#"{ "rate": 1.10, "\u006frder": 123456789012345678901234567890 }"#;
        let call = |arguments| {
            mcp.request("tools/call", &format!(r#""name":"refund","arguments":{arguments}"#))
        };
        requests.extend([ORDER, respaced, ORDER].map(call));
    }
    let replies = join_all(requests.into_iter().map(async |request| {
        request.send().await.unwrap().json::<Value>().await.unwrap()["result"].take()
    }));
    let replies = replies.await;
    assert!(
        replies.iter().all(|it| it["_meta"]["fermata/id"] == replies[0]["_meta"]["fermata/id"])
    );

    // Even once the rules would let a new one through.
    world.reload("gateways.desk.default_action = 'allow'").await;
    assert_eq!(mcp.call("refund", ORDER).await["_meta"]["fermata/status"], "waiting");
    pending(&world).await.approve().await;
    world.tools.called("refund", 1).await;
    assert_eq!(text(&mcp.wait(&replies[0]).await), "refund done");
    assert_contains(
        &text(&mcp.call("refund", ORDER).await),
        "refund done\n[This call had arrived before",
    );
    assert_eq!((times_asked(&world).await, world.times_called("refund")), (1, 1));
    world.check_history().await;
}

#[tokio::test]
async fn allowed_calls_merge_only_by_a_key_and_other_arguments_are_another_call() {
    let world = desk().start().await;
    let (mcp, gate) = (Mcp::of(&world), world.tools.hold("lookup"));
    let opened = async {
        gate.reached(2).await;
        gate.open();
    };
    let (one, other, ()) = tokio::join!(mcp.call("lookup", "{}"), mcp.call("lookup", "{}"), opened);
    assert_eq!([text(&one), text(&other)], ["lookup done"; 2]);

    let keyed =
        |arguments: &str| format!(r#"{arguments},"_meta":{{"fermata/idempotency_key":"k"}}"#);
    assert_eq!(text(&mcp.call("lookup", &keyed("{}")).await), "lookup done");
    assert_contains(&text(&mcp.call("lookup", &keyed("{ }")).await), "stored result");
    assert_contains(&text(&mcp.call("lookup", &keyed(r#"{"a":1}"#)).await), "used before");
    assert_eq!(world.times_called("lookup"), 3);

    for arguments in [r#"{"file":"{\"a\":1}"}"#, r#"{"file":"{\"a\": 1}"}"#, r#"{"file":{"a":1}}"#]
    {
        mcp.call("deploy", arguments).await;
    }
    eventually("three approvals", async || (times_asked(&world).await == 3).then_some(())).await;
    world.check_history().await;
}

#[tokio::test]
async fn an_allowed_call_whose_lost_outcome_is_asked_about_takes_its_repeats() {
    let world =
        desk().config("tools.lookup = { if_unknown = 'ask', timeout = '1s' }").start().await;
    let (mcp, gate) = (Mcp::of(&world), world.tools.hold("lookup"));
    assert_contains(&text(&mcp.call("lookup", "{}").await), "may already have run");
    let repeat = mcp.call("lookup", "{}").await;
    gate.open();
    pending(&world).await.approve().await;
    assert_eq!(text(&mcp.wait(&repeat).await), "lookup done");
    let keys: Vec<_> = world.tools.executions("lookup").into_iter().map(|it| it.key).collect();
    assert_eq!(keys, [keys[0].clone(), keys[0].clone()]);
    world.check_history().await;
}

#[tokio::test]
async fn giving_up_ends_the_wait_and_leaves_the_approval() {
    let world = desk().config("gateways.desk.hold = '1h'").start().await;
    let mcp = Mcp::of(&world);
    let held = tokio::spawn(mcp.request("tools/call", r#""name":"refund""#).send());
    let approval = pending(&world).await;
    let cancel = r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}"#;
    assert_eq!(mcp.post(cancel).send().await.unwrap().status(), 202);
    assert_eq!(within("the wait's end", held).await.unwrap().unwrap().status(), 202);

    approval.approve().await;
    world.tools.called("refund", 1).await;
    assert_contains(&text(&mcp.call("refund", "{}").await), "stored result");
    world.check_history().await;
}

#[tokio::test]
async fn a_task_works_through_a_crash_and_a_cancelled_one_can_be_made_anew() {
    let world = desk().config("gateways.desk.hold = '1h'").start().await;
    let mcp = Mcp { takes_tasks: true, ..Mcp::of(&world) };
    assert_eq!(text(&mcp.call("lookup", "{}").await), "lookup done");
    let first = mcp.call("refund", ORDER).await;
    assert_eq!((&first["resultType"], &first["status"]), (&json!("task"), &json!("working")));
    let withdrawn = pending(&world).await;
    assert_eq!(mcp.task("tasks/cancel", &first).await["result"]["resultType"], "complete");
    assert_eq!(withdrawn.current().await.state(), pb::ApprovalState::Withdrawn);

    let second = mcp.call("refund", ORDER).await;
    assert_ne!(second["taskId"], first["taskId"]);
    world.restart_runner().await;
    assert_eq!(mcp.task("tasks/get", &second).await["result"]["status"], "working");
    pending(&world).await.approve().await;
    let done = eventually("the task's end", async || {
        Some(mcp.task("tasks/get", &second).await["result"].take())
            .filter(|it| it["status"] != "working")
    });
    assert_eq!(text(&done.await["result"]), "refund done");
    assert_eq!(mcp.task("tasks/get", &first).await["result"]["status"], "cancelled");
    assert_eq!(world.tools.arguments("refund"), [ORDER]);
    world.check_history().await;
}
