//! Conditions, expiry, `remember` and budgets.

use pb::{ApprovalState, Outcome, RunStatus, Verdict};
use tonic::Code;

use crate::support::*;

#[tokio::test]
async fn the_first_matching_rule_wins_and_one_that_cannot_be_evaluated_asks() {
    let rules = r#"rules = [
        { name = "huge", tool = "refund", when = "args.amount > 1000", action = "deny" },
        { name = "large", tool = "ref*", when = "args.amount > 100", action = "ask" },
        { name = "small", tool = "refund", action = "allow" },
    ]"#;
    let refund = |turn: Turn, amount| turn.calls("refund", json!({ "amount": amount }));
    let turn = [5000, 500, 5].into_iter().fold(calls("refund", "{}"), refund);
    let world = World::with([turn]).agent(rules).start().await;
    let run = world.send("Refund").await;

    let asked: Vec<_> = run
        .paused()
        .await
        .pending_approvals
        .into_iter()
        .map(|asked| asked.arguments_json)
        .collect();
    assert_eq!(asked, ["{}", r#"{"amount":500}"#]);
    assert_eq!(world.tools.arguments("refund"), [r#"{"amount":5}"#]);
    assert_eq!(run.started("refund").await.rule, "small");
    world.check_history().await;
}

#[tokio::test]
async fn a_rule_that_does_not_fit_a_servers_tools_is_warned_of_once() {
    let server = concat!(env!("CARGO_MANIFEST_DIR"), "/runner/tests/tools/mcp_server.sh");
    let config = format!("mcp.files = {{ command = ['sh', {server:?}], cwd = '$DIR' }}");
    let agent = r#"tools = ["files.*"]
    rules = [
        { tool = "files.{write,wirte}", action = "deny" },
        { tool = "files.*", when = "args.size > 5", action = "deny" },
        { tool = "files.write", when = "args.pth == '/'", action = "deny" },
    ]"#;
    let world = World::with([says("Done.")]).config(&config).agent(agent).prepare().await;
    let schema = json!({ "type": "object", "properties": { "path": { "type": "string" } } });
    let tool = json!({ "name": "write", "inputSchema": schema });
    std::fs::write(world.path("tools"), tool.to_string()).unwrap();
    world.start_store().await;
    world.start_runner().await;
    for _ in 0..2 {
        world.send("Write").await.answer().await;
    }

    world
        .runner()
        .logged("`files.wirte` matches no tool that was listed; did you mean `files.write`?")
        .await;
    world.runner().logged("`args.pth` is not in the tool's schema; did you mean `path`?").await;
    assert_eq!(world.runner().log().matches("the rule for").count(), 2);
    world.check_history().await;
}

#[tokio::test]
async fn an_approval_expires_also_if_nothing_was_running_at_the_time() {
    let rule = "rules = [{ tool = 'refund', action = 'ask', expires_after = '2s' }]";
    let world =
        World::with([calls("refund", "{}"), says("Nobody answered.")]).agent(rule).start().await;
    for outage in [false, true] {
        let run = world.send("Refund").await;
        let approval = run.next_approval().await;
        if outage {
            world.kill_runner().await;
            world.kill_store().await;
            let expiry = std::time::SystemTime::try_from(approval.expires_at.unwrap()).unwrap();
            eventually("the expiry", async || expiry.elapsed().ok()).await;
            world.start_store().await;
            world.start_runner().await;
        }

        assert_eq!(run.answer().await, "Nobody answered.");
        assert_eq!(run.result("refund").await.outcome(), Outcome::Expired);
        assert_eq!(approval.current().await.state(), ApprovalState::Expired);
        let late = approval.decide(approval.verdict(Verdict::Approve)).await;
        assert_contains(&refused(late, Code::FailedPrecondition, "APPROVAL_SETTLED"), "expired");
    }
    assert_eq!(world.tools.ledger(), []);
    world.check_history().await;
}

#[tokio::test]
async fn remember_lifts_one_rule_in_one_session() {
    let rules = r#"rules = [
        { name = "production", tool = "deploy", when = "args.env == 'prod'", action = "ask" },
        { name = "elsewhere", tool = "deploy", action = "ask", rememberable = true },
    ]"#;
    let deploy = |env| calls("deploy", json!({ "env": env }));
    let world = World::with([deploy("staging"), says("Out."), deploy("canary"), deploy("prod")])
        .agent(rules)
        .start()
        .await;
    let run = world.send("Deploy").await;
    let approval = run.next_approval().await;
    approval
        .decide(pb::DecideRequest { remember: true, ..approval.verdict(Verdict::Approve) })
        .await
        .unwrap();
    run.answer().await;
    world.restart_both().await;

    assert_eq!(run.follow_up("Further").await.next_approval().await.rule, "production");
    assert_eq!(world.send("Deploy").await.next_approval().await.rule, "elsewhere");
    assert_eq!(world.times_called("deploy"), 2);
    world.check_history().await;
}

async fn assert_limit(run: &Run<'_>, reason: &str, steps: u32) {
    let finished = run.finished().await;
    assert_eq!((finished.status(), finished.steps), (RunStatus::LimitReached, steps));
    assert_eq!(finished.error.unwrap().reason, reason);
}

#[tokio::test]
async fn step_and_token_budgets_span_a_pause_and_a_retry_renews_them() {
    let tokens = format!("max_total_tokens = {}", 2 * (INPUT_TOKENS + OUTPUT_TOKENS) + 1);
    for (budget, reason) in [("max_steps = 3", "MAX_STEPS"), (&tokens, "MAX_TOTAL_TOKENS")] {
        let model =
            script(|request| calls(if request.turns() == 1 { "refund" } else { "lookup" }, "{}"));
        let world = World::with(model).agent(budget).start().await;
        let run = world.send("Go on for ever").await;
        let approval = run.next_approval().await;
        world.restart_runner().await;
        approval.approve().await;

        assert_limit(&run, reason, 3).await;
        assert_limit(&run.retry().await, reason, 3).await;
        assert_eq!(world.provider.requests().len(), 6);
        world.check_history().await;
    }
}

#[tokio::test]
async fn the_time_budget_counts_work_and_not_waiting_for_people() {
    let config = "tools.lookup.timeout = '5s'\n[agents.ops]\nmax_working_time = '4s'\nrules = [{ tool = 'refund', action = 'ask', expires_after = '5s' }]";
    let world =
        World::with([calls("refund", "{}"), calls("lookup", "{}")]).config(config).start().await;
    world.tools.hold("lookup");
    assert_limit(&world.send("Go").await, "MAX_WORKING_TIME", 2).await;
    world.check_history().await;
}

#[tokio::test]
async fn an_edit_cannot_use_doubt_in_one_rule_to_get_past_a_denial() {
    let rules = r#"rules = [
        { tool = "refund", when = "args.dry_run == true", action = "allow" },
        { tool = "refund", when = "args.env == 'prod'", action = "deny" },
    ]"#;
    let turns = [calls("refund", r#"{"env":"staging","dry_run":false}"#), says("Done.")];
    let world = World::with(turns).agent(rules).start().await;
    let run = world.send("Refund").await;
    let edit = run.next_approval().await.edit(r#"{"env":"prod"}"#).await;
    refused(edit, tonic::Code::FailedPrecondition, "STRICTER_RULE");
    assert_eq!(world.tools.ledger(), []);
}

#[tokio::test]
async fn an_edit_cannot_get_past_a_denial_by_making_its_condition_fail() {
    let rules = r#"rules = [
        { tool = "refund", when = "args.to.exists(name, name == 'me')", action = "deny" },
    ]"#;
    let world = World::with([calls("refund", r#"{"to":["you"]}"#)]).agent(rules).start().await;
    let run = world.send("Refund").await;
    let approval = run.next_approval().await;
    for to in [json!(vec!["me"; 50_001]), json!(7)] {
        let edit = approval.edit(&json!({ "to": to }).to_string()).await;
        refused(edit, tonic::Code::FailedPrecondition, "STRICTER_RULE");
    }
    assert_eq!(world.tools.ledger(), []);
}
