//! `ForkSession`.

use tonic::Code;

use crate::{back_office::delete, support::*};

fn fork_of(run: &Run<'_>, after_step: u32) -> pb::ForkSessionRequest {
    pb::ForkSessionRequest { session_id: run.session_id.clone(), after_step, ..Default::default() }
}

async fn fork<'w>(world: &'w World, request: pb::ForkSessionRequest) -> (Run<'w>, pb::Fork) {
    let forked = world.client().fork_session(request).await.unwrap().into_inner();
    (world.run(&forked.session_id, &forked.run_id), forked.fork.unwrap())
}

#[tokio::test]
async fn a_fork_repeats_nothing_by_itself_and_takes_over_no_approval() {
    let turns = [calls("lookup", "{}"), calls("refund", r#"{"order":7}"#), says("Done.")];
    let world = World::with(turns)
        .agent("rules = [{ tool = 'refund', action = 'ask', rememberable = true }]")
        .start()
        .await;
    world.tools.reply("lookup", 200, "order 7");
    let run = world
        .start_run(pb::StartRunRequest { context_json: r#"{"a":1}"#.into(), ..message("Refund") })
        .await;
    let first = run.next_approval().await;
    let (arguments_json, remember) = (r#"{"order":8}"#.into(), true);
    first
        .decide(pb::DecideRequest {
            arguments_json,
            remember,
            ..first.verdict(pb::Verdict::Approve)
        })
        .await
        .unwrap();
    run.answer().await;
    let original = run.events().await;
    world.reload("agents.ops.instructions = 'Be new.'").await;

    let request = pb::ForkSessionRequest {
        request_id: "once".into(),
        instructions: "Be brief.".into(),
        ..fork_of(&run, 1)
    };
    let (branch, origin) = fork(&world, request.clone()).await;
    let later = pb::LaterCall {
        tool: "refund".into(),
        arguments: r#"{"order":8}"#.into(),
        outcome: pb::Outcome::Ok.into(),
    };
    assert_eq!((&origin.run_id, &origin.later_calls), (&run.id, &vec![later]));
    let second = branch.next_approval().await;
    assert_ne!(second.call_id, first.call_id);
    let prompt = world.provider.last_request();
    assert_eq!(
        (prompt.system_prompts(), prompt.results()),
        (vec!["Be new.\n\nBe brief."], vec!["order 7"])
    );
    assert_contains(&prompt.text(), r#"[CALL SENT, OUTCOME OK] refund {"order":8}"#);
    assert_eq!(of_kind!(branch.events().await, RunStarted)[0].context_json, r#"{"a":1}"#);

    let (whole, origin) =
        fork(&world, pb::ForkSessionRequest { text: "Sure?".into(), ..fork_of(&run, 2) }).await;
    assert_eq!((whole.answer().await, origin.later_calls), ("Done.".into(), vec![]));
    assert_eq!(world.provider.last_request().arguments()[1], r#"{"order":8}"#);
    let (of_paused, origin) = fork(&world, fork_of(&branch, 1)).await;
    assert_eq!(origin.later_calls[0].arguments, r#"{"order":8}"#, "the first original's call");
    of_paused.answer().await;
    assert_contains(world.provider.last_request().results()[1], "did not run");
    assert_eq!((world.times_called("lookup"), world.times_called("refund")), (1, 1));
    assert_eq!(run.events().await, original);
    world.check_history().await;

    delete(&world, &run.session_id, "").await.unwrap();
    assert_eq!(fork(&world, request).await.0.id, branch.id, "a repeat gets the first reply");
}

#[tokio::test]
async fn a_fork_can_be_of_an_earlier_run_and_a_bad_one_changes_nothing() {
    let world = World::start(script(|request| says(&request.user_texts().join("+")))).await;
    let first = world.send("a").await;
    first.answer().await;
    first.follow_up("b").await.answer().await;
    let of_first =
        |step| pb::ForkSessionRequest { run_id: first.id.clone(), ..fork_of(&first, step) };
    for (request, code, reason, words) in [
        (of_first(2), Code::InvalidArgument, "INVALID_REQUEST", "0 to 1"),
        (
            pb::ForkSessionRequest { run_id: "x".into(), ..of_first(0) },
            Code::NotFound,
            "RUN_NOT_FOUND",
            "\"x\"",
        ),
        (
            pb::ForkSessionRequest { session_id: "x".into(), ..of_first(0) },
            Code::NotFound,
            "SESSION_NOT_FOUND",
            "\"x\"",
        ),
        (
            pb::ForkSessionRequest { new_session_id: first.session_id.clone(), ..of_first(0) },
            Code::FailedPrecondition,
            "SESSION_EXISTS",
            "a fork",
        ),
    ] {
        assert_contains(&refused(world.client().fork_session(request).await, code, reason), words);
    }
    assert_eq!(world.stored_logs().await.len(), 1);
    assert_eq!(fork(&world, of_first(0)).await.0.answer().await, "a");
    assert_eq!(fork(&world, fork_of(&first, 0)).await.0.answer().await, "a+b");
    assert_eq!(
        fork(&world, pb::ForkSessionRequest { text: "c".into(), ..of_first(1) })
            .await
            .0
            .answer()
            .await,
        "a+c"
    );
    world.check_history().await;
}

#[tokio::test]
async fn a_fork_of_more_than_one_event_holds_keeps_the_goal_and_the_newest() {
    let turn = |request: &Request| match request.step() {
        step @ ..=8 => calls("lookup", json!({ "step": step })),
        _ => says("Done."),
    };
    let world = World::start(script(turn)).await;
    world.tools.reply("lookup", 200, &"x".repeat(900_000));
    let run = world.send("The goal").await;
    run.answer().await;
    assert_eq!(fork(&world, fork_of(&run, 8)).await.0.answer().await, "Done.");
    assert_contains(
        &world.provider.last_request().text(),
        "The goal\n\n[5 earlier messages are not part",
    );
    assert_eq!(world.times_called("lookup"), 8);
    world.check_history().await;
}
