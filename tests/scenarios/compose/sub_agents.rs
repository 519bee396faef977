//! Agents as tools.

use pb::{IfBusy, Outcome, RunStatus, SessionState};
use tonic::Code;

use super::{answer, reason};
use crate::{back_office::*, support::*};

on_both_engines!(a_grandchilds_approval_and_a_childs_question_reach_the_root_and_outlast_a_kill);

pub const HELPER: &str = r#"
    tools.helper.agent = "helper"
    agents.ops.rules = [{ tool = "helper", action = "allow" }]

    [agents.helper]
    model = "main"
    instructions = "You help."
    tools = ["helper", "refund", "lookup"]
    builtins = ["ask_user", "sleep"]
    rules = [{ tool = "helper", action = "allow" }, { tool = "lookup", action = "allow" }]
"#;

/// The message says what to call: `a + b` two things at once, and `> a` has a sub-agent do `a`.
pub fn obedient(request: &Request) -> Turn {
    if request.turns() > 0 {
        return says(&format!("({})", request.results().join(", ")));
    }
    let task = request.user_texts()[0];
    task.split(" + ").fold(says(""), |turn, step| match step {
        "ask" => turn.calls("ask_user", r#"{"question":"Well?"}"#),
        "sleep" => turn.calls("sleep", r#"{"seconds":86400}"#),
        "forever" => turn.calls("helper", json!({ "task": step })),
        _ if let Some(task) = step.strip_prefix("> ") => {
            turn.calls("helper", json!({ "task": task }))
        }
        tool => turn.calls(tool, "{}"),
    })
}

pub fn team() -> Setup {
    World::with(script(obedient)).config(HELPER)
}

async fn pending(world: &World, session_id: &str) -> Vec<pb::Approval> {
    let request = pb::ListApprovalsRequest { session_id: session_id.into(), ..Default::default() };
    world.client().list_approvals(request).await.unwrap().into_inner().approvals
}

/// The approval of `refund`, and then the question.
pub async fn both<'w>(run: &Run<'w>) -> [Approval<'w>; 2] {
    let mut both = [run.next_approval().await, run.next_approval().await];
    both.sort_by_key(|it| it.question.is_some());
    both
}

async fn a_grandchilds_approval_and_a_childs_question_reach_the_root_and_outlast_a_kill(
    engine: Engine,
) {
    let fleet = Fleet::start(team(), engine, 2).await;
    fleet.tools.reply("refund", 200, "paid");
    let runner = fleet.runner_on(0).await;
    let (context_json, labels) =
        (r#"{"customer":7}"#.into(), [("shop".to_owned(), "a".to_owned())].into());
    let watch = pb::WatchApprovalsRequest { session_id: "root".into(), ..Default::default() };
    let mut news = runner.client().watch_approvals(watch).await.unwrap().into_inner();
    let request = pb::StartRunRequest {
        session_id: "root".into(),
        context_json,
        labels,
        ..message("> > refund + > ask")
    };
    let run = fleet.start_run(request).await;
    let [approval, question] = both(&run).await;
    let session = run.paused().await;
    assert_eq!((session.state(), &*session.lease_holder), (SessionState::Waiting, ""));
    assert_eq!((session.pending_approvals.len(), pending(&fleet, "root").await.len()), (2, 2));
    let mut heard = 0;
    while heard < 2 {
        heard += usize::from(matches!(
            next(&mut news).await.response,
            Some(pb::watch_approvals_response::Response::Approval(_))
        ));
    }
    let grandchild = stored_session(&fleet, &approval.session_id).await.unwrap();
    assert_eq!(approval.ancestor_session_ids, ["root", &grandchild.parent_session_id]);
    assert_eq!(grandchild.labels["shop"], "a");

    runner.kill().await;
    fleet.store_at(0).kill().await;
    fleet.replace_store(0).await;
    fleet.runner_on(1).await;
    persist("an answer", async || answer(&question, "yes").await).await;
    approval.approve().await;
    assert_eq!(run.answer().await, "(((paid)), (yes))");
    assert_eq!(fleet.tools.headers("refund")[0]["fermata-context"], r#"{"customer":7}"#);
    assert_eq!(run.finished().await.usage.unwrap().input_tokens, 8 * INPUT_TOKENS);
    assert_eq!(stats(&fleet).await.usage.unwrap().input_tokens, 8 * INPUT_TOKENS);
    fleet.check_history().await;

    let why =
        refused(delete(&fleet, &grandchild.id, "").await, Code::InvalidArgument, "INVALID_REQUEST");
    assert_contains(&why, "\"root\"");
    delete(&fleet, "root", "").await.unwrap();
    assert_eq!((fleet.stored_logs().await.len(), deletions(&fleet).await.len()), (0, 4));
}

#[tokio::test]
async fn a_cancel_stops_the_whole_tree_and_counts_what_it_used() {
    let world = team().start().await;
    let held = world.tools.hold("lookup");
    let run = world.send("> > refund + > sleep + > lookup").await;
    let approval = run.next_approval().await;
    held.reached(1).await;
    eventually("every turn", async || {
        (stats(&world).await.usage?.input_tokens == 5 * INPUT_TOKENS).then_some(())
    })
    .await;
    let to_child = pb::StartRunRequest {
        session_id: approval.session_id.clone(),
        if_busy: IfBusy::Steer.into(),
        ..message("Hi")
    };
    refused(world.client().start_run(to_child).await, Code::InvalidArgument, "INVALID_REQUEST");

    run.cancel().await;
    assert_eq!(approval.current().await.state(), pb::ApprovalState::Withdrawn);
    assert_eq!(reason(&run).await.0, RunStatus::Cancelled);
    assert_eq!(run.finished().await.usage.unwrap().input_tokens, 5 * INPUT_TOKENS);
    for log in world.stored_logs().await {
        assert_eq!(of_kind!(log, RunFinished)[0].status(), RunStatus::Cancelled);
    }
    world.check_history().await;
}

#[tokio::test]
async fn a_child_that_is_cancelled_by_itself_is_an_error_to_its_parent() {
    let world = team().start().await;
    let run = world.send("> refund").await;
    latest_run(&world, &run.next_approval().await.session_id).await.cancel().await;
    assert_contains(&run.answer().await, "it was cancelled");
    assert_eq!(run.result("helper").await.outcome(), Outcome::Error);
    world.check_history().await;
}

#[tokio::test]
async fn depth_and_fan_out_are_bounded() {
    let world = team().start().await;
    assert_contains(
        &world.send("forever").await.answer().await,
        "only 3 deep (max_depth), and this would be below ops > helper > helper > helper",
    );
    assert_eq!(world.stored_logs().await.len(), 4);

    let run = world.send(&["> ask"; 10].join(" + ")).await;
    assert_eq!(run.paused().await.pending_approvals.len(), 8);
    for _ in 0..10 {
        answer(&run.next_approval().await, "so").await.unwrap();
    }
    assert_eq!(run.answer().await.matches("so").count(), 10);
    world.check_history().await;
}

#[tokio::test]
async fn delegation_gets_round_no_rule_default_or_narrowing() {
    let lax = "agents.helper.default_action = 'allow'\nagents.helper.tools = ['helper', 'refund', 'lookup', 'deploy', 'script']";
    let rules = "tools = ['helper', 'refund', 'lookup']\nrules = [{ tool = 'helper', action = 'allow' }, { tool = 'deploy', action = 'deny' }]";
    let world = team().config(lax).agent(rules).start().await;
    let denied = world.send("> > deploy").await;
    assert_contains(&denied.answer().await, "denies it");
    let result = denied.result("helper").await;
    assert_eq!(result.setbacks, Some(pb::Setbacks { denied: 1, unknown: 0 }));
    assert!(result.text.starts_with("[Of the sub-agent's calls, 1 were denied"));
    let narrowed = pb::StartRunRequest { tools: vec!["helper".into()], ..message("> lookup") };
    assert_contains(&world.start_run(narrowed).await.answer().await, "denies it");
    // The parent has this tool, and asks by default.
    world.send("> refund").await.next_approval().await.deny("No").await;
    assert!(world.tools.ledger().is_empty());
    // It says nothing of this one, so the helper's own rules decide.
    world.send("> script").await.answer().await;
    assert_eq!(world.times_called("script"), 1);
    world.check_history().await;
}

#[tokio::test]
async fn children_share_what_is_left_of_the_budget() {
    let turn = |request: &Request| match request.system_prompts()[0] {
        "You help." => calls("lookup", "{}"),
        _ => obedient(request),
    };
    let world =
        World::with(script(turn)).config(HELPER).agent("max_total_tokens = 1100").start().await;
    let run = world.send("> a + > b + > c").await;
    assert_eq!(reason(&run).await, (RunStatus::LimitReached, "MAX_TOTAL_TOKENS".into()));
    assert_eq!(world.provider.requests().len(), 10);
    assert_contains(&run.result("helper").await.text, "max_total_tokens = 330");
    world.check_history().await;
}

#[tokio::test]
async fn a_restored_tree_waits_as_one_and_what_was_in_flight_is_not_repeated() {
    let source = team().start().await;
    // An approval holds only for the same URL.
    let refund = format!("tools.refund.url = '{}/refund'", source.tools.url);
    let target = team().config(&refund).start().await;
    let held = source.tools.hold("lookup");
    let (waiting, lost) =
        (source.send("> > refund + > lookup").await, source.send("> > lookup").await);
    let asked = waiting.next_approval().await;
    held.reached(2).await;
    source.check_history().await;
    let counts = restore(&target, &back_up(&source).await.unwrap()).await.unwrap();
    assert_eq!((counts.sessions, counts.pending_approvals), (7, 1));

    let [waiting, lost] = [&waiting, &lost].map(|it| target.run(&it.session_id, &it.id));
    assert_eq!(reason(&lost).await, (RunStatus::Failed, "RESTORED".into()));
    let listed = pending(&target, &waiting.session_id).await;
    assert_eq!(
        (&listed, &listed[0].id, listed[0].may_have_run),
        (&waiting.paused().await.pending_approvals, &asked.id, true)
    );
    assert!(target.provider.requests().is_empty());
    target.client().decide(asked.verdict(pb::Verdict::Approve)).await.unwrap();
    assert_contains(&waiting.answer().await, "The outcome of this call is unknown");
    assert_eq!((source.times_called("refund"), target.times_called("lookup")), (1, 0));
    delete(&target, &waiting.session_id, "").await.unwrap();
    assert_eq!(target.stored_logs().await.len(), 3);
}

#[tokio::test]
async fn an_agent_from_code_delegates_only_to_the_tenants_own() {
    let world = team().start().await;
    let agent = |name: &str, below: &str| pb::AgentDefinition {
        name: name.into(),
        model: "main".into(),
        builtins: vec!["ask_user".into()],
        sub_agents: vec![pb::SubAgent {
            name: "helper".into(),
            agent: below.into(),
            ..Default::default()
        }],
        rules: vec![pb::Rule {
            tool: "helper".into(),
            action: pb::Action::Allow.into(),
            ..Default::default()
        }],
        ..Default::default()
    };
    world.put_agent(&agent("lead", "aide")).await;
    world.put_agent(&agent("aide", "ops")).await;
    let run = world
        .start_run(pb::StartRunRequest { agent: "lead".into(), ..message("> ask + > > lookup") })
        .await;
    answer(&run.next_approval().await, "so").await.unwrap();
    assert_eq!(run.answer().await, r#"((so), (The call did not run: there is no agent "ops"))"#);
    world.check_history().await;
}
