//! What an answer to an approval does, and what it does not.

use std::time::Duration;

use futures::future::join_all;
use pb::{ApprovalState, Outcome, Verdict};
use tonic::Code;

use crate::support::*;

#[tokio::test]
async fn each_answer_touches_only_its_call_and_results_keep_their_order() {
    let three = calls("refund", r#"{"order":1}"#)
        .calls("refund", r#"{"order":2}"#)
        .calls("refund", r#"{"order":3}"#);
    let world = World::start([three, says("Settled.")]).await;
    let run = world.send("Refund orders 1 to 3").await;
    let [first, second, third] =
        [run.next_approval().await, run.next_approval().await, run.next_approval().await];

    third.approve().await;
    run.result("refund").await;
    assert_eq!(run.paused().await.pending_approvals.len(), 2);
    second.deny("already paid back").await;
    assert_eq!(first.current().await.state(), ApprovalState::Pending);
    first.edit(r#"{"order":11}"#).await.unwrap();

    assert_eq!(run.answer().await, "Settled.");
    assert_eq!(world.tools.arguments("refund"), [r#"{"order":3}"#, r#"{"order":11}"#]);
    let request = world.provider.last_request();
    let [edited, denied, approved] = request.results()[..] else { panic!("{request:?}") };
    assert_contains(edited, "edited");
    assert_contains(denied, "already paid back");
    assert_eq!(approved, "refund done");
    world.check_history().await;
}

#[tokio::test]
async fn a_free_call_runs_at_once_and_once_whatever_the_verdict_on_its_neighbour() {
    let world = World::start([calls("refund", "{}").calls("lookup", "{}"), says("Done.")]).await;
    for (verdict, runs) in [Verdict::Approve, Verdict::Deny].into_iter().zip(1..) {
        let run = world.send("Look it up and refund it").await;
        let approval = run.next_approval().await;
        assert_eq!(run.result("lookup").await.outcome(), Outcome::Ok);
        approval.decide(approval.verdict(verdict)).await.unwrap();

        run.answer().await;
        assert_eq!(of_kind!(run.events().await, ApprovalRequested).len(), 1);
        assert_eq!((world.times_called("lookup"), world.times_called("refund")), (runs, 1));
    }
    world.check_history().await;
}

#[tokio::test]
async fn a_denied_call_of_any_kind_never_runs_and_the_model_sees_why() {
    let turn = calls("refund", "{}").calls("script", "{}").calls("pick", "{}");
    let world =
        World::with([turn, says("Understood.")]).config("tools.pick.client = true").start().await;
    let run = world.send("Do all three").await;
    for _ in 0..3 {
        let approval = run.next_approval().await;
        approval.deny(&format!("no {} today", approval.tool)).await;
    }

    run.answer().await;
    assert_eq!(of_kind!(run.events().await, ToolCallStarted), []);
    assert_eq!(world.tools.ledger(), []);
    let request = world.provider.last_request();
    for (index, tool) in ["refund", "script", "pick"].into_iter().enumerate() {
        assert_eq!(run.result(tool).await.outcome(), Outcome::Denied);
        assert_contains(request.results()[index], &format!("no {tool} today"));
    }
    world.check_history().await;
}

#[tokio::test]
async fn an_edit_is_held_against_the_schema_and_every_rule() {
    let rule = r#"rules = [{ name = "production", tool = "deploy", when = "args.env == 'prod'", action = "deny" }]"#;
    let world = World::with([calls("deploy", r#"{"env":"staging"}"#), says("Out.")])
        .agent(rule)
        .start()
        .await;
    let run = world.send("Deploy").await;
    let approval = run.next_approval().await;

    assert_contains(
        &refused(approval.edit(r#"{"env":7}"#).await, Code::InvalidArgument, "INVALID_EDIT"),
        "env",
    );
    refused(approval.edit(r#"{"env":"#).await, Code::InvalidArgument, "INVALID_EDIT");
    let stricter = refused(
        approval.edit(r#"{"env":"prod"}"#).await,
        Code::FailedPrecondition,
        "STRICTER_RULE",
    );
    assert_contains(&stricter, "production");
    assert_eq!(approval.current().await, approval.asked);

    assert_eq!(approval.edit(r#"{"env":"canary"}"#).await.unwrap().revision, 2);
    run.answer().await;
    assert_eq!(world.tools.arguments("deploy"), [r#"{"env":"canary"}"#]);
    let logged = of_kind!(run.events().await, ApprovalRequested).remove(0).approval.unwrap();
    assert_eq!(logged.arguments_json, r#"{"env":"staging"}"#);
    assert_contains(&world.provider.last_request().text(), "canary");
    world.check_history().await;
}

#[tokio::test]
async fn the_approved_arguments_reach_each_tool_digit_for_digit() {
    let arguments =
        r#"{"id":123456789012345678901234567890,"rate":0.10000000000000000001,"to":"$(zoë)"}"#;
    for api in Api::ALL {
        let world =
            World::with([calls("refund", arguments).calls("script", arguments), says("Paid.")])
                .api(api)
                .start()
                .await;
        let run = world.send("Pay").await;
        run.paused().await;
        world.restart_runner().await;
        for _ in 0..2 {
            assert_eq!(run.next_approval().await.approve().await.arguments_json, arguments);
        }

        run.answer().await;
        assert_eq!(world.tools.arguments("refund"), [arguments]);
        assert_eq!(world.tools.arguments("script"), [arguments]);
        assert_contains(&world.provider.last_request().raw, "123456789012345678901234567890");
        world.check_history().await;
    }
}

#[tokio::test]
async fn a_person_can_respond_in_the_tools_place() {
    let world = World::start([calls("refund", "{}"), says("Noted.")]).await;
    let run = world.send("Refund").await;
    let approval = run.next_approval().await;
    let response =
        pb::DecideRequest { result: "Paid in cash.".into(), ..approval.verdict(Verdict::Respond) };
    assert_eq!(approval.decide(response).await.unwrap().state(), ApprovalState::Responded);

    run.answer().await;
    assert_eq!(world.times_called("refund"), 0);
    assert_contains(world.provider.last_request().results()[0], "Paid in cash.");
    world.check_history().await;
}

#[tokio::test]
async fn an_approved_tool_that_fails_gives_the_model_an_error_result() {
    let world = World::start([calls("refund", "{}"), says("The bank is closed.")]).await;
    world.tools.reply("refund", 500, "ledger is locked");
    let run = world.send("Refund").await;
    run.next_approval().await.approve().await;

    assert_eq!(run.answer().await, "The bank is closed.");
    assert_eq!(run.result("refund").await.outcome(), Outcome::Error);
    assert_contains(world.provider.last_request().results()[0], "ledger is locked");
    assert_eq!(world.times_called("refund"), 1);
    world.check_history().await;
}

#[tokio::test]
async fn an_answer_that_lands_as_the_last_free_call_finishes_is_not_lost() {
    let world = World::start([calls("refund", "{}").calls("lookup", "{}"), says("Done.")]).await;
    for round in 0..20 {
        let lookup = world.tools.hold("lookup");
        let run = world.send("Both").await;
        let approval = run.next_approval().await;
        lookup.reached(1).await;
        // Each round moves the result a little against the answer.
        let release = async {
            tokio::time::sleep(Duration::from_millis(round)).await;
            lookup.open();
        };
        let answer = async {
            tokio::time::sleep(Duration::from_millis(10)).await;
            approval.approve().await
        };
        tokio::join!(release, answer);
        assert_eq!(run.answer().await, "Done.");
    }
    assert_eq!((world.times_called("lookup"), world.times_called("refund")), (20, 20));
    world.check_history().await;
}

#[tokio::test]
async fn an_approval_can_be_answered_the_instant_it_is_seen_through_a_slow_store() {
    let thinking = Gate::default();
    let world =
        World::with([waits(&thinking).calls("refund", "{}"), says("Done.")]).prepare().await;
    world.start_store().await;
    let proxy = Proxy::to(world.store_port().address).await;
    world.start_runner_via(&proxy.url).await;
    let run = world.send("Refund").await;
    thinking.reached(1).await;
    let mut watcher = run.watch(0).await;
    let fast_runner = world.start_runner().await;

    proxy.delay(Duration::from_millis(150));
    thinking.open();
    let approval = loop {
        if let Some(asked) =
            of_kind!(events_in(vec![next(&mut watcher).await]), ApprovalRequested).pop()
        {
            break asked.approval.unwrap();
        }
    };
    let request = pb::DecideRequest {
        approval_id: approval.id,
        verdict: Verdict::Approve.into(),
        ..Default::default()
    };
    fast_runner.client().decide(request).await.unwrap();

    assert_eq!(run.answer().await, "Done.");
    world.check_history().await;
}

#[tokio::test]
async fn of_twenty_answers_at_once_one_is_recorded_and_the_losers_are_told() {
    let world = World::start([calls("refund", "{}"), says("Done.")]).await;
    let runners = [world.runner(), world.start_runner().await];
    let run = world.send("Refund").await;
    let approval = run.next_approval().await;

    let answers = join_all((0..20).map(async |index| {
        let verdict = [Verdict::Approve, Verdict::Deny][index / 2 % 2];
        (verdict, runners[index % 2].client().decide(approval.verdict(verdict)).await)
    }));
    let answers = answers.await;

    run.answer().await;
    let [winner] = &approval.current().await.decisions[..] else { panic!("not one decision") };
    let approved = winner.verdict() == Verdict::Approve;
    for (verdict, answer) in answers {
        if verdict == winner.verdict() {
            answer.unwrap();
        } else {
            let told = refused(answer, Code::FailedPrecondition, "APPROVAL_SETTLED");
            assert_contains(
                &told,
                if approved { "approved by anonymous" } else { "denied by anonymous" },
            );
        }
    }
    assert_eq!(world.times_called("refund"), usize::from(approved));
    world.check_history().await;
}

#[tokio::test]
async fn an_approved_call_does_not_run_once_the_config_has_dropped_or_denied_it() {
    for (change, outcome) in [
        ("tools.refund = false", Outcome::Error),
        ("agents.ops.rules = [{ tool = 'refund', action = 'deny' }]", Outcome::Denied),
    ] {
        let world = World::start([calls("refund", "{}"), says("I could not.")]).await;
        let run = world.send("Refund").await;
        let approval = run.next_approval().await;
        world.reconfigure(change);
        world.restart_runner().await;
        approval.approve().await;

        run.answer().await;
        assert_eq!(run.result("refund").await.outcome(), outcome);
        assert_eq!(world.tools.ledger(), []);
        world.check_history().await;
    }
}

#[tokio::test]
async fn an_approval_is_asked_again_if_the_tool_now_goes_elsewhere() {
    let world = World::start([calls("refund", "{}"), says("Done.")]).await;
    let run = world.send("Refund").await;
    let first = run.next_approval().await;
    world.reconfigure("tools.refund.url = '$TOOLS/elsewhere'");
    world.restart_runner().await;
    first.approve().await;

    let second = run.next_approval().await;
    assert_eq!(second.call_id, first.call_id);
    assert_eq!(world.tools.ledger(), []);
    second.approve().await;
    run.answer().await;
    assert_eq!((world.times_called("refund"), world.times_called("elsewhere")), (0, 1));
    world.check_history().await;
}

#[tokio::test]
async fn a_run_keeps_the_prompt_and_budget_that_it_began_with() {
    let world = World::start([calls("refund", "{}"), says("Done."), says("Ahoy.")]).await;
    let run = world
        .start_run(pb::StartRunRequest { instructions: "Be brief.".into(), ..message("Refund") })
        .await;
    let approval = run.next_approval().await;
    world.reconfigure("agents.ops = { instructions = 'You are a pirate.', max_steps = 1 }");
    world.restart_runner().await;
    approval.approve().await;

    assert_eq!(run.answer().await, "Done.");
    let requests = world.provider.requests();
    assert_contains(requests[0].system_prompts()[0], INSTRUCTIONS);
    assert_contains(requests[0].system_prompts()[0], "Be brief.");
    assert_eq!(requests[1].system_prompts(), requests[0].system_prompts());
    run.follow_up("Hello").await.answer().await;
    assert_eq!(world.provider.last_request().system_prompts(), ["You are a pirate."]);
    world.check_history().await;
}
