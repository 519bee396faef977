//! A gateway's call is a run like any other.

use pb::{Outcome, RunStatus};
use tonic::Code;

use super::*;
use crate::{
    back_office::{back_up, restore},
    compose::sub_agents::{HELPER, obedient},
};

fn request(tool: &str, arguments: &str, request_id: &str) -> pb::CallToolRequest {
    pb::CallToolRequest {
        gateway: "desk".into(),
        tool: tool.into(),
        arguments_json: arguments.into(),
        request_id: request_id.into(),
        ..Default::default()
    }
}

async fn call(world: &World, request: pb::CallToolRequest) -> Run<'_> {
    let called = world.client().call_tool(request).await.unwrap().into_inner();
    world.run(&called.session_id, &called.run_id)
}

#[tokio::test]
async fn a_programs_call_is_asked_about_once_and_runs_once_through_a_crash_of_everything() {
    let world = desk().start().await;
    let run = call(&world, request("refund", ORDER, "mine")).await;
    let approval = run.next_approval().await;
    assert_eq!((&*approval.agent, &*approval.arguments_json), ("desk", ORDER));
    world.restart_both().await;
    assert_eq!(call(&world, request("refund", ORDER, "mine")).await.id, run.id);
    let other = world.client().call_tool(request("refund", "{}", "mine")).await;
    refused(other, Code::InvalidArgument, "REQUEST_ID_REUSED");

    approval.approve().await;
    let end = run.finished().await;
    assert_eq!(
        (end.status(), end.outcome(), &*end.text),
        (RunStatus::Completed, Outcome::Ok, "refund done")
    );
    assert_eq!(world.tools.arguments("refund"), [ORDER]);
    assert!(world.provider.requests().is_empty());

    let session_id = run.session_id.clone();
    let said = world.client().start_run(run.message("Hi", pb::IfBusy::Queue)).await;
    assert_contains(&refused(said, Code::InvalidArgument, "INVALID_REQUEST"), "through a gateway");
    let retry = pb::RetryRunRequest { session_id: session_id.clone(), ..Default::default() };
    refused(world.client().retry_run(retry).await, Code::InvalidArgument, "INVALID_REQUEST");
    let fork = pb::ForkSessionRequest { session_id, ..Default::default() };
    refused(world.client().fork_session(fork).await, Code::InvalidArgument, "INVALID_REQUEST");
    let shown =
        fermata(["sessions", "show", &run.session_id, "--store", &world.store().url]).output();
    assert_contains(&String::from_utf8(shown.unwrap().stdout).unwrap(), "anonymous called refund");
    world.check_history().await;
}

#[tokio::test]
async fn each_outcome_tells_a_model_what_to_do_next() {
    let rules = "gateways.desk.rules = [
        { tool = 'deploy', when = 'has(args.env)', action = 'deny', name = 'frozen' },
        { tool = 'deploy', action = 'ask', expires_after = '100ms' },
        { tool = 'lookup', action = 'allow' }]";
    let world = desk().config(rules).start().await;
    let mcp = Mcp::of(&world);
    let says = |result: Value, status: &str, words: &[&str]| {
        assert_eq!(result["_meta"]["fermata/status"], status, "{result}");
        assert_eq!(result["isError"], status != "ok");
        words.iter().for_each(|words| assert_contains(&text(&result), words));
    };
    says(mcp.call("deploy", r#"{"env":"prod"}"#).await, "denied", &["frozen", "Do not repeat"]);
    says(mcp.call("refund", r#"{"order":"x"}"#).await, "error", &["did not run", "/order"]);
    says(
        mcp.wait(&mcp.call("deploy", "{}").await).await,
        "expired",
        &["did not run", "Tell the user"],
    );
    eventually("a second approval", async || {
        mcp.wait(&mcp.call("deploy", "{}").await).await;
        (times_asked(&world).await == 2).then_some(())
    })
    .await;

    let waiting = mcp.call("refund", r#"{"order":1}"#).await;
    let approval = pending(&world).await;
    let link = format!("https://approvals.example/#/approvals/{}", approval.id);
    says(waiting.clone(), "waiting", &["not run yet", "Do not repeat", "fermata_wait", &link]);
    approval.deny("not today").await;
    says(mcp.wait(&waiting).await, "denied", &["not today", "Do not repeat"]);

    let waiting = mcp.call("refund", r#"{"order":2}"#).await;
    pending(&world).await.edit(r#"{"order":20}"#).await.unwrap();
    says(
        mcp.wait(&waiting).await,
        "ok",
        &["refund done\n", r#"edited the arguments of this call to: {"order":20}"#],
    );

    let waiting = mcp.call("refund", r#"{"order":3}"#).await;
    let approval = pending(&world).await;
    let respond =
        pb::DecideRequest { result: "by hand".into(), ..approval.verdict(pb::Verdict::Respond) };
    approval.decide(respond).await.unwrap();
    says(mcp.wait(&waiting).await, "ok", &["by hand", "The tool did not run"]);

    let (gate, waiting) = (world.tools.hold("refund"), mcp.call("refund", r#"{"order":4}"#).await);
    pending(&world).await.approve().await;
    gate.reached(1).await;
    world.restart_runner().await;
    says(mcp.wait(&waiting).await, "unknown", &["may have taken effect", "Do not repeat"]);
    says(mcp.call("refund", r#"{"order":4}"#).await, "unknown", &["stored result"]);
    assert_eq!(world.tools.arguments("refund"), [r#"{"order":20}"#, r#"{"order":4}"#]);
    world.check_history().await;
}

#[tokio::test]
async fn a_token_reaches_only_its_own_calls_and_cannot_approve_them() {
    let setup =
        desk().token("bot", "default", &["gateway"]).token("other", "default", &["gateway"]);
    let setup = setup.token("lead", "default", &["approver"]).token("far", "acme", &["gateway"]);
    let world = setup.config("gateways.desk.tenants = ['default']").start().await;
    let as_token = |token| Mcp { token, ..Mcp::of(&world) };
    for (token, status) in [("nobody", 401), ("lead", 403), ("far", 404)] {
        assert_eq!(as_token(token).request("ping", "").send().await.unwrap().status(), status);
    }
    let waiting = as_token("bot").call("refund", ORDER).await;
    let approval = pending(&world).await;
    assert_eq!(world.stored_events(&approval.session_id).await[0].actor, "bot");

    assert_contains(&text(&as_token("other").wait(&waiting).await), "no call with this id");
    let (tasks, task) = (
        Mcp { takes_tasks: true, ..as_token("other") },
        json!({ "taskId": waiting["_meta"]["fermata/id"] }),
    );
    for method in ["tasks/get", "tasks/update", "tasks/cancel"] {
        assert_eq!(tasks.task(method, &task).await["error"]["code"], -32602);
    }
    let client = |name| world.runner().with(Credentials::of(name)).client();
    let wait = pb::WaitRunRequest { session_id: approval.session_id.clone(), ..Default::default() };
    let get = pb::GetApprovalRequest { approval_id: approval.id.clone(), with_parameters: false };
    client("bot").wait_run(wait.clone()).await.unwrap();
    client("bot").get_approval(get.clone()).await.unwrap();
    refused(client("other").wait_run(wait).await, Code::PermissionDenied, "MISSING_ROLE");
    refused(client("other").get_approval(get).await, Code::PermissionDenied, "MISSING_ROLE");
    let gold = pb::CallToolRequest { context_json: "{}".into(), ..request("refund", ORDER, "") };
    refused(client("bot").call_tool(gold).await, Code::PermissionDenied, "MISSING_ROLE");
    for verdict in [pb::Verdict::Approve, pb::Verdict::Respond] {
        refused(
            client("bot").decide(approval.verdict(verdict)).await,
            Code::PermissionDenied,
            "MISSING_ROLE",
        );
    }

    client("lead").decide(approval.verdict(pb::Verdict::Approve)).await.unwrap();
    assert_eq!(text(&as_token("bot").wait(&waiting).await), "refund done");
    assert_eq!(as_token("other").call("refund", ORDER).await["_meta"]["fermata/status"], "waiting");
    world.check_history().await;
}

#[tokio::test]
async fn commands_mcp_servers_workers_and_sub_agents_are_served() {
    let config = "mcp.files.url = '$TOOLS/mcp/files'
        gateways.desk = { tools = ['script', 'files.*', 'helper'], default_action = 'allow', rules = [] }
        gateways.hired = { agent = 'remote', tools = ['lookup'] }";
    let world =
        World::with(script(obedient)).config(DESK).config(HELPER).config(config).start().await;
    let mcp = Mcp::of(&world);
    assert_eq!(text(&mcp.call("script", "{}").await), "script done");
    assert_eq!(text(&mcp.call("files__edit", "{}").await), "files.edit done");
    assert_eq!(call(&world, request("files.read", "", "")).await.answer().await, "files.read done");

    let waiting = mcp.call("helper", r#"{"task":"refund"}"#).await;
    assert_contains(&text(&mcp.call("helper", r#"{"task":"refund"}"#).await), "has begun");
    pending(&world).await.approve().await;
    assert_eq!(text(&mcp.wait(&waiting).await), "(refund done)");

    let (agent, hired) = (remote(&["lookup", "refund"]), Mcp { gateway: "hired", ..mcp });
    world.put_agent(&agent).await;
    let _worker = world.hire(&agent).start().await;
    assert_eq!(text(&hired.call("lookup", ORDER).await), "lookup done");
    assert_eq!(world.tools.arguments("lookup"), [ORDER]);
    assert_eq!(hired.reply("tools/call", r#""name":"refund""#).await["error"]["code"], -32602);
    world.check_history().await;
}

#[tokio::test]
async fn a_restored_call_says_that_it_may_have_run_and_still_takes_its_repeats() {
    let world = desk().start().await;
    Mcp::of(&world).call("refund", ORDER).await;
    let copy = desk().start().await;
    restore(&copy, &back_up(&world).await.unwrap()).await.unwrap();
    assert_contains(&text(&Mcp::of(&copy).call("refund", ORDER).await), "may already have run");
    pending(&copy).await.deny("it did").await;
    let repeat = Mcp::of(&copy).call("refund", ORDER).await;
    assert_eq!(Mcp::of(&copy).wait(&repeat).await["_meta"]["fermata/status"], "unknown");
    assert_eq!((times_asked(&copy).await, copy.times_called("refund")), (1, 0));
}

#[tokio::test]
async fn a_waiting_call_does_not_run_once_its_gateway_no_longer_serves_the_tool() {
    let narrow = "gateways.narrow = { agent = 'ops', tools = ['refund'], hold = '50ms' }";
    let world = desk().config(narrow).start().await;
    let mcp = Mcp { gateway: "narrow", ..Mcp::of(&world) };
    let waiting = mcp.call("refund", ORDER).await;
    world.reload("gateways.narrow.tools = ['lookup']").await;
    pending(&world).await.approve().await;
    assert_contains(&text(&mcp.wait(&waiting).await), "no longer configured");
    assert_eq!(world.times_called("refund"), 0);
    world.check_history().await;
}
