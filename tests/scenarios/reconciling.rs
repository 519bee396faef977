//! A lost result is looked for before it counts as unknown.

use crate::support::*;

const FINDABLE: &str = r#"
tools.find = { description = "Find a refund.", url = "$TOOLS/find" }
tools.refund.reconcile = { tool = "find" }
"#;

/// Has the runner die while the refund is in flight.
async fn lose_the_result<'w>(world: &'w World, finding: (u16, &str)) -> Run<'w> {
    world.tools.reply("find", finding.0, finding.1);
    let (in_flight, run) = (world.tools.hold("refund"), world.send("Go").await);
    run.next_approval().await.approve().await;
    in_flight.reached(1).await;
    world.kill_runner().await;
    in_flight.open();
    world.start_runner().await;
    run
}

fn refunding() -> Setup {
    let script = [calls("refund", json!({ "order": 7 })), says("Done.")];
    World::with(script).config(FINDABLE).runner_flags(["--lease-ttl", "1s"])
}

#[tokio::test]
async fn a_call_that_was_done_gives_its_real_result_and_is_not_sent_again() {
    let world = refunding().start().await;
    let run = lose_the_result(&world, (200, r#"{"state":"done","result":"Refund R-1"}"#)).await;
    let result = run.result("refund").await;
    assert_eq!((result.outcome(), &*result.text), (pb::Outcome::Ok, "Refund R-1"));
    run.answer().await;
    let [sent] = &world.tools.executions("refund")[..] else { panic!("not sent once") };
    let asked = &world.tools.executions("find")[0];
    assert_eq!((&asked.key, &asked.arguments), (&sent.key, &sent.arguments));
    world.check_history().await;
}

#[tokio::test]
async fn a_call_that_was_not_done_is_sent_again_under_its_key_with_nobody_asked() {
    let world = refunding().start().await;
    let run = lose_the_result(&world, (200, r#"{"state":"not_done"}"#)).await;
    run.answer().await;
    let [first, second] = &world.tools.executions("refund")[..] else { panic!("not sent twice") };
    assert_eq!(first, second);
    assert_eq!(of_kind!(run.events().await, ApprovalRequested).len(), 1);
    world.check_history().await;
}

#[tokio::test]
async fn any_other_answer_leaves_it_to_if_unknown() {
    let world = refunding().config("tools.refund.if_unknown = 'ask'").start().await;
    for (sent, finding) in
        [(1, (200, r#"{"state":"pending"}"#)), (2, (400, r#"{"state":"not_done"}"#))]
    {
        let run = lose_the_result(&world, finding).await;
        let asked = run.next_approval().await;
        assert_eq!(asked.kind(), pb::ApprovalKind::UnknownOutcome);
        assert_eq!(world.times_called("refund"), sent);
    }
    world.check_history().await;
}

#[tokio::test]
async fn a_call_that_never_gets_through_is_sent_five_times_at_most() {
    let world = refunding().start().await;
    world.tools.reply("refund", 504, "");
    world.tools.reply("find", 200, r#"{"state":"not_done"}"#);
    let run = world.send("Go").await;
    run.next_approval().await.approve().await;
    run.answer().await;
    assert_eq!(world.times_called("refund"), 5);
    world.check_history().await;
}
