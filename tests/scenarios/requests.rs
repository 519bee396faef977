//! The unary RPCs: repeats, refusals, and what they carry to rules and tools.

use futures::future::join_all;
use pb::{IfBusy, RunStatus, SessionState, Verdict};
use tonic::Code;

use crate::support::*;

#[tokio::test]
async fn a_repeated_start_makes_one_run_on_any_runner_and_after_a_restart() {
    let world = World::start([says("Hello.")]).await;
    let runners = [world.runner(), world.start_runner().await];
    let request = pb::StartRunRequest { request_id: "r1".into(), ..message("Hi") };
    let start = async |runner: &Server| {
        persist("a start", async || runner.client().start_run(request.clone()).await)
            .await
            .into_inner()
    };

    let replies = join_all(runners.iter().cycle().take(8).map(start)).await;
    assert!(replies.iter().all(|reply| *reply == replies[0]), "{replies:?}");
    world.run(&replies[0].session_id, &replies[0].run_id).answer().await;
    world.restart_both().await;
    assert_eq!(start(&world.runner()).await, replies[0]);

    let other = pb::StartRunRequest { text: "Bye".into(), ..request.clone() };
    refused(world.client().start_run(other).await, Code::InvalidArgument, "REQUEST_ID_REUSED");
    assert_eq!((world.stored_logs().await.len(), world.provider.requests().len()), (1, 1));
    world.check_history().await;
}

/// Sends a request, lets `$then` move the session on, and sends it again through another runner.
macro_rules! assert_repeats_change_nothing {
    ($world:ident, $run:ident, $rpc:ident($request:expr), $then:expr, $alter:expr) => {{
        let mut request = $request;
        // Ids are scoped to the RPC, so all can share one.
        request.request_id = "the same".into();
        let first = $world.client().$rpc(request.clone()).await.unwrap().into_inner();
        $then;
        let log = $run.events().await;
        let mut other = $world.start_runner().await.client();
        assert_eq!(other.$rpc(request.clone()).await.unwrap().into_inner(), first);
        $alter(&mut request);
        refused(other.$rpc(request).await, Code::InvalidArgument, "REQUEST_ID_REUSED");
        assert_eq!($run.events().await, log);
    }};
}

#[tokio::test]
async fn every_other_mutation_can_be_repeated_with_its_request_id() {
    let turns =
        [calls("refund", "{}"), calls("pick", "{}"), calls("deploy", "{}"), calls("deploy", "{}")];
    let config = "tools.pick.client = true\nagents.ops = { max_steps = 2, rules = [{ tool = 'pick', action = 'allow' }] }";
    let world = World::with(turns).config(config).start().await;
    let run = world.send("Go").await;
    let session_id = run.session_id.clone();
    let other_session = world.send("Go").await.session_id.clone();

    assert_repeats_change_nothing!(
        world,
        run,
        decide(run.next_approval().await.verdict(Verdict::Approve)),
        run.started("pick").await,
        |request: &mut pb::DecideRequest| request.set_verdict(Verdict::Deny)
    );
    assert_repeats_change_nothing!(
        world,
        run,
        submit_tool_result(run.tool_result(&run.started("pick").await.call_id, "blue")),
        run.finished().await,
        |request: &mut pb::SubmitToolResultRequest| request.text = "red".into()
    );
    let latest = world.run(&session_id, "");
    assert_repeats_change_nothing!(
        world,
        run,
        retry_run(pb::RetryRunRequest { session_id: session_id.clone(), ..Default::default() }),
        latest.paused().await,
        |request: &mut pb::RetryRunRequest| request.session_id = other_session
    );
    // The repeat names no run, and must not hit the one that has started since.
    assert_repeats_change_nothing!(
        world,
        run,
        cancel_run(latest.cancellation()),
        {
            latest.wait().await;
            run.follow_up("Again").await.paused().await
        },
        |request: &mut pb::CancelRunRequest| request.clear_queue = true
    );
    world.check_history().await;
}

#[tokio::test]
async fn the_context_reaches_rules_and_tools_but_never_the_model() {
    let rules = r#"rules = [{ tool = "*", when = "context.tier == 'gold'", action = "allow" }]"#;
    let world = World::with([calls("refund", "{}").calls("script", "{}"), says("Done.")])
        .agent(rules)
        .start()
        .await;
    let with_context =
        |context: &str| pb::StartRunRequest { context_json: context.into(), ..message("Refund") };
    let context = r#"{"customer":90071992547409931,"tier":"gold"}"#;
    let run = world.start_run(with_context(context)).await;
    run.answer().await;

    let headers = world.tools.headers("refund").remove(0);
    let variables = world.tools.command_environment(world.tools.command_pids()[0]);
    for (name, value) in [
        ("context", context),
        ("tenant", "default"),
        ("session-id", &run.session_id),
        ("run-id", &run.id),
    ] {
        assert_eq!(headers[format!("fermata-{name}")], value);
        assert_contains(
            &variables,
            &format!("FERMATA_{}={value}\n", name.to_uppercase().replace('-', "_")),
        );
    }
    assert!(world.provider.requests().iter().all(|request| !request.raw.contains("gold")));

    let other = world.start_run(with_context(r#"{"tier":"tin"}"#)).await;
    assert_eq!(other.paused().await.pending_approvals.len(), 2);
    world.check_history().await;
}

#[tokio::test]
async fn malformed_starts_are_refused_and_store_nothing() {
    let world = World::start([says("Hello.")]).await;
    type Flaw = fn(&mut pb::StartRunRequest);
    let flaws: [(&str, &str, Flaw); 10] = [
        ("INVALID_REQUEST", "text", |request| request.text.clear()),
        ("INVALID_REQUEST", "session_id", |request| request.session_id = "a\nb".into()),
        ("INVALID_REQUEST", "request_id", |request| request.request_id = "a\0b".into()),
        ("OVER_LIMIT", "session_id", |request| request.session_id = "s".repeat(300)),
        ("INVALID_REQUEST", "context_json", |request| request.context_json = "{".into()),
        ("INVALID_REQUEST", "context_json", |request| request.context_json = "[]".into()),
        ("INVALID_REQUEST", "if_busy", |request| request.if_busy = 99),
        ("INVALID_REQUEST", "attachment", |request| request.attachments.push(Default::default())),
        ("INVALID_REQUEST", "role", |request| request.history.push(Default::default())),
        ("OVER_LIMIT", "limit", |request| request.text = "x".repeat(3_500_000)),
    ];
    for (reason, cause, flaw) in flaws {
        let mut request = message("Hi");
        flaw(&mut request);
        assert_contains(
            &refused(world.client().start_run(request).await, Code::InvalidArgument, reason),
            cause,
        );
    }
    let stranger = pb::StartRunRequest { agent: "sales".into(), ..message("Hi") };
    assert_contains(
        &refused(world.client().start_run(stranger).await, Code::NotFound, "AGENT_NOT_FOUND"),
        "sales",
    );
    assert!(world.stored_logs().await.is_empty());
    world.check_history().await;
}

#[tokio::test]
async fn requests_about_what_does_not_exist_are_not_found() {
    let world = World::start([says("Hello.")]).await;
    let (mut runner, mut store) = (world.client(), world.store_client());
    let ghost = world.run("ghost", "");
    let session_id = || "ghost".to_owned();
    let wait = |session_id: &str, run_id: &str| pb::WaitRunRequest {
        session_id: session_id.into(),
        run_id: run_id.into(),
    };
    for result in [
        runner.get_session(pb::GetSessionRequest { session_id: session_id() }).await.map(drop),
        runner.wait_run(wait("ghost", "")).await.map(drop),
        runner.cancel_run(ghost.cancellation()).await.map(drop),
        runner
            .retry_run(pb::RetryRunRequest { session_id: session_id(), ..Default::default() })
            .await
            .map(drop),
        runner.submit_tool_result(ghost.tool_result("call", "text")).await.map(drop),
        runner
            .list_approvals(pb::ListApprovalsRequest {
                session_id: session_id(),
                ..Default::default()
            })
            .await
            .map(drop),
        async {
            runner
                .watch_session(ghost.watch_request(0))
                .await?
                .into_inner()
                .message()
                .await
                .map(drop)
        }
        .await,
        store.get_session(pb::GetSessionRequest { session_id: session_id() }).await.map(drop),
        store
            .list_events(pb::ListEventsRequest { session_id: session_id(), ..Default::default() })
            .await
            .map(drop),
    ] {
        refused(result, Code::NotFound, "SESSION_NOT_FOUND");
    }
    let decision = pb::DecideRequest {
        approval_id: "ghost".into(),
        verdict: Verdict::Approve.into(),
        ..Default::default()
    };
    refused(runner.decide(decision).await, Code::NotFound, "APPROVAL_NOT_FOUND");

    let run = world.send("Hi").await;
    run.answer().await;
    refused(runner.wait_run(wait(&run.session_id, "ghost")).await, Code::NotFound, "RUN_NOT_FOUND");
    refused(
        runner.cancel_run(world.run(&run.session_id, "ghost").cancellation()).await,
        Code::NotFound,
        "RUN_NOT_FOUND",
    );
    world.check_history().await;
}

#[tokio::test]
async fn refused_requests_leave_a_pause_as_it_was() {
    let world = World::start([calls("refund", "{}"), says("Done.")]).await;
    let run = world.send("Refund").await;
    let approval = run.next_approval().await;
    run.paused().await;
    let log = run.events().await;
    let (mut runner, session_id) = (world.client(), run.session_id.clone());
    let approve = approval.verdict(Verdict::Approve);

    for verdict in [0, 99] {
        let decided = approval.decide(pb::DecideRequest { verdict, ..approve.clone() }).await;
        assert_contains(&refused(decided, Code::InvalidArgument, "INVALID_REQUEST"), "verdict");
    }
    let retry = pb::RetryRunRequest { session_id, ..Default::default() };
    for (reason, result) in [
        (
            "STALE_REVISION",
            approval.decide(pb::DecideRequest { revision: 2, ..approve.clone() }).await.map(drop),
        ),
        (
            "NOT_REMEMBERABLE",
            approval.decide(pb::DecideRequest { remember: true, ..approve }).await.map(drop),
        ),
        (
            "CALL_CLOSED",
            runner.submit_tool_result(run.tool_result(&approval.call_id, "paid")).await.map(drop),
        ),
        (
            "SESSION_BUSY",
            runner.start_run(run.message("More", IfBusy::Unspecified)).await.map(drop),
        ),
        ("SESSION_BUSY", runner.retry_run(retry.clone()).await.map(drop)),
    ] {
        refused(result, Code::FailedPrecondition, reason);
    }
    assert_eq!(run.events().await, log);

    approval.approve().await;
    run.answer().await;
    refused(runner.retry_run(retry).await, Code::FailedPrecondition, "NOTHING_TO_RETRY");
    world.check_history().await;
}

#[tokio::test]
async fn wait_run_returns_at_a_pause_and_at_the_end_of_the_run_that_it_names() {
    let thinking = Gate::default();
    let world =
        World::start([waits(&thinking).calls("refund", "{}"), says("First."), says("Second.")])
            .await;
    let run = world.send("Refund").await;
    world.start_runner().await;
    let (session, ()) = tokio::join!(run.paused(), async { thinking.open() });
    assert_eq!((session.state(), session.open_calls.len()), (SessionState::Waiting, 1));
    assert_eq!(session.pending_approvals[0].tool, "refund");

    run.next_approval().await.approve().await;
    assert_eq!(run.wait().await.finished.unwrap().text, "First.");
    let second = run.follow_up("Thanks").await.wait().await;
    assert_eq!(second.finished.unwrap().text, "Second.");
    assert_eq!(second.session.unwrap().usage.unwrap().input_tokens, 3 * INPUT_TOKENS);
    assert_eq!(run.wait().await.finished.unwrap().text, "First.");
    world.check_history().await;
}

#[tokio::test]
async fn retry_run_goes_on_from_a_failure_and_repeats_no_call() {
    let world = World::start([calls("refund", "{}"), says("Done.")]).await;
    let run = world.send("Refund").await;
    let approval = run.next_approval().await;
    world.provider.interject([fails(404, "no such model")]);
    approval.approve().await;
    assert_eq!(run.finished().await.status(), RunStatus::Failed);
    assert_contains(&run.session().await.last_error.unwrap().message, "no such model");

    assert_eq!(run.retry().await.answer().await, "Done.");
    assert_eq!(world.provider.last_request().user_texts(), ["Refund"]);
    assert_eq!(world.times_called("refund"), 1);
    world.check_history().await;
}

#[tokio::test]
async fn agents_are_listed_and_a_session_keeps_its_own() {
    let sales = "agents.sales = { model = 'main', instructions = 'You sell.', tools = ['lookup'] }";
    let world = World::with([says("One."), says("Two.")]).config(sales).start().await;
    let agents =
        world.client().list_agents(pb::ListAgentsRequest {}).await.unwrap().into_inner().agents;
    let listed: Vec<_> = agents
        .iter()
        .map(|agent| (agent.name.as_str(), agent.model.as_str(), agent.tools.len()))
        .collect();
    assert_eq!(listed, [("ops", "fake", 4), ("sales", "fake", 1)]);

    for agent in ["sales", ""] {
        let request = pb::StartRunRequest {
            agent: agent.into(),
            session_id: "lead/7 ü".into(),
            ..message("Hi")
        };
        world.start_run(request).await.answer().await;
        let prompt = world.provider.last_request();
        assert_eq!(
            (prompt.system_prompts(), &prompt.tools),
            (vec!["You sell."], &vec!["lookup".to_owned()])
        );
    }
    world.check_history().await;
}

#[tokio::test]
async fn a_repeat_gets_its_first_reply_also_from_a_runner_that_lacks_the_agent() {
    let world = World::start([says("Hello.")]).await;
    let start = |id: &str| pb::StartRunRequest {
        request_id: id.into(),
        agent: "ops".into(),
        ..message("Hi")
    };
    let first = world.start_run(start("one")).await;
    first.answer().await;
    world.reconfigure("agents = { ops = false, sales = { model = 'main' } }");
    world.restart_runner().await;

    assert_eq!(world.start_run(start("one")).await.id, first.id);
    refused(world.client().start_run(start("two")).await, Code::NotFound, "AGENT_NOT_FOUND");
    assert_eq!(world.stored_logs().await.len(), 1);
}
