//! `StartRun.tools`.

use pb::{IfBusy, Outcome};
use tonic::Code;

use crate::support::*;

pub fn narrowed(tools: &[&str]) -> pb::StartRunRequest {
    pb::StartRunRequest { tools: tools.iter().map(|it| it.to_string()).collect(), ..message("Go") }
}

#[tokio::test]
async fn a_narrowed_run_has_only_its_tools_through_a_pause_a_restart_and_a_retry() {
    let turns = [calls("lookup", "{}"), calls("refund", "{}"), says("Done."), says("Hello.")];
    let world = World::with(turns).agent("max_steps = 2").start().await;
    let run = world.start_run(narrowed(&["ref*"])).await;
    assert_eq!(run.result("lookup").await.outcome(), Outcome::Error);
    let approval = run.next_approval().await;
    let widening =
        pb::StartRunRequest { tools: vec!["*".into()], ..run.message("More", IfBusy::Steer) };
    refused(world.client().start_run(widening).await, Code::FailedPrecondition, "SESSION_BUSY");
    world.restart_runner().await;
    approval.approve().await;
    assert_eq!(run.finished().await.status(), pb::RunStatus::LimitReached);
    assert_eq!(run.retry().await.answer().await, "Done.");
    assert!(world.provider.requests().iter().all(|request| request.tools == ["refund"]));
    assert_eq!(world.times_called("lookup"), 0);

    run.follow_up("Hi").await.answer().await;
    assert_eq!(world.provider.last_request().tools.len(), 4);
    world.check_history().await;
}

#[tokio::test]
async fn a_run_cannot_be_widened() {
    let world = World::with([says("Hello.")]).agent("tools = ['lookup']").start().await;
    for (tools, why) in [("refund", "has no tool \"refund\"; it has: lookup"), ("{", "unclosed")] {
        let refusal = world.client().start_run(narrowed(&[tools])).await;
        assert_contains(&refused(refusal, Code::InvalidArgument, "INVALID_REQUEST"), why);
    }
    world.start_run(narrowed(&["*"])).await.answer().await;
    assert_eq!(world.provider.last_request().tools, ["lookup"]);
}
