//! A model's slips in a call are repaired before any rule or person sees it.

use pb::{Outcome, event::Kind, part};
use tonic::Code;

use crate::support::*;

const REFUND: &str = r#"
[tools.refund.parameters.properties]
amount = { type = "integer" }
notify = { type = "boolean" }
note = { type = "string" }

[agents.ops]
rules = [
    { name = "huge", tool = "refund", when = "args.amount > 1000", action = "deny" },
    { name = "small", tool = "refund", when = "args.amount <= 100 && !has(args.note)", action = "allow" },
    { name = "never", tool = "deploy", action = "deny" },
]"#;

async fn first_call(run: &Run<'_>) -> pb::ToolCall {
    let call = |_, kind: &Kind| match kind {
        Kind::ModelResponded(turn) => turn.parts.iter().find_map(|part| match &part.kind {
            Some(part::Kind::ToolCall(call)) => Some(call.clone()),
            _ => None,
        }),
        _ => None,
    };
    run.event("a call", call).await
}

#[tokio::test]
async fn rules_and_the_approver_see_the_repaired_arguments_that_run() {
    let written = r#"{"amount":"500","notify":"false","note":null}"#;
    let turn = calls("refund", written)
        .calls("refund", r#"{"amount":"5000"}"#)
        .calls("refund", r#"{"amount":"20","note":null}"#);
    let world = World::with([turn, says("Done.")]).config(REFUND).start().await;
    let run = world.send("Refund").await;

    let approval = run.next_approval().await;
    let repaired = r#"{"amount":500,"notify":false}"#;
    assert_eq!(approval.arguments_json, repaired);
    assert_eq!(first_call(&run).await.raw_arguments, written);
    let edit = approval.edit(r#"{"amount":"400"}"#).await.unwrap_err();
    assert_eq!(edit.code(), Code::InvalidArgument);
    world.tools.called("refund", 1).await;
    approval.approve().await;

    assert_eq!(run.answer().await, "Done.");
    assert_eq!(world.tools.arguments("refund"), [r#"{"amount":20}"#, repaired]);
    assert_contains(world.provider.last_request().results()[1], "huge");
    world.check_history().await;
}

#[tokio::test]
async fn a_decorated_name_is_the_tool_meant_under_its_own_rules() {
    for api in Api::ALL {
        let turn = calls("functions.deploy", "{}")
            .calls("lookup<|channel|>commentary", "{}")
            .calls("functions.wire<|channel|>commentary", "{}");
        let world = World::with([turn, says("Done.")]).config(REFUND).api(api).start().await;
        let run = world.send("Go").await;

        assert_eq!(run.answer().await, "Done.");
        assert_eq!(run.result("deploy").await.outcome(), Outcome::Denied);
        assert_eq!((world.times_called("deploy"), world.times_called("lookup")), (0, 1));
        assert_eq!(first_call(&run).await.raw_tool, "functions.deploy");
        let request = world.provider.last_request();
        let replayed = request.items.iter().filter_map(|item| match item {
            Item::Call { tool, .. } => Some(tool.as_str()),
            _ => None,
        });
        assert_eq!(replayed.collect::<Vec<_>>(), ["deploy", "lookup", "wire"]);
        assert_contains(request.results()[2], "there is no tool");
        world.check_history().await;
    }
}
