//! Tokens, roles and tenants.

use std::collections::BTreeSet;
use std::fs;

use futures::{StreamExt, stream};
use prost_reflect::DescriptorPool;
use rustix::process::Signal;
use tonic::service::interceptor::InterceptedService;
use tonic::{Code, Request, Status, Streaming};

use crate::support::*;

const ROLES: [&str; 10] = [
    "caller", "approver", "delegate", "operator", "admin", "runner", "deployer", "worker",
    "gateway", "viewer",
];
const READERS: &[&str] = &["caller", "approver", "viewer"];
const OVERSEERS: &[&str] = &["caller", "approver", "viewer", "operator"];

/// The roles that get past each RPC's door with an empty request.
const ADMITTED: &[(&str, &[&str])] = &[
    ("RunnerService/Converse", &["caller", "approver", "delegate", "operator", "viewer"]),
    ("RunnerService/StartRun", &["caller"]),
    ("RunnerService/WaitRun", READERS),
    ("RunnerService/WatchSession", READERS),
    ("RunnerService/Decide", &["approver"]),
    ("RunnerService/SubmitToolResult", &["caller"]),
    ("RunnerService/CancelRun", &["caller", "operator"]),
    ("RunnerService/RetryRun", &["caller", "operator"]),
    ("RunnerService/ForkSession", &["caller"]),
    ("RunnerService/CallTool", &["caller", "gateway"]),
    ("RunnerService/GetUsage", OVERSEERS),
    ("RunnerService/ListSchedules", OVERSEERS),
    ("RunnerService/ListSessions", OVERSEERS),
    ("RunnerService/ListRuns", OVERSEERS),
    ("RunnerService/ListDecisions", OVERSEERS),
    ("RunnerService/ListWorkers", &["caller", "approver", "viewer", "operator", "deployer"]),
    ("RunnerService/GetSession", READERS),
    ("RunnerService/GetApproval", READERS),
    ("RunnerService/ListApprovals", READERS),
    ("RunnerService/WatchApprovals", READERS),
    ("RunnerService/ListAgents", &["caller", "approver", "viewer", "deployer"]),
    ("RunnerService/GetAgent", &["caller", "approver", "viewer", "deployer"]),
    ("RunnerService/PutAgent", &["deployer"]),
    ("RunnerService/DeleteAgent", &["deployer"]),
    ("RunnerService/Work", &["worker"]),
    ("RunnerService/ReportWork", &["worker"]),
    ("StateStoreService/SaveCheckpoint", &["runner"]),
    ("StateStoreService/SaveCheckpoints", &["runner"]),
    ("StateStoreService/LoadCheckpoint", &["runner"]),
    ("StateStoreService/DeleteThenContinue", &["runner"]),
    ("StateStoreService/SubmitInput", &["runner"]),
    ("StateStoreService/ClaimSessions", &["runner"]),
    ("StateStoreService/AbandonRun", &["runner"]),
    ("StateStoreService/Link", &["runner"]),
    ("StateStoreService/FindSession", &["runner"]),
    ("StateStoreService/FindApprovals", &["runner"]),
    ("StateStoreService/FindRecords", &["runner"]),
    ("StateStoreService/TakeNotices", &["runner"]),
    ("StateStoreService/SaveAgent", &["runner"]),
    ("StateStoreService/FindAgents", &["runner"]),
    ("StateStoreService/FindUsage", &["runner"]),
    ("StateStoreService/FireSchedule", &["runner"]),
    ("StateStoreService/ListSessions", &["operator"]),
    ("StateStoreService/GetSession", &["operator"]),
    ("StateStoreService/ListEvents", &["operator"]),
    ("StateStoreService/ListApprovals", &["operator"]),
    ("StateStoreService/DeleteSession", &["operator"]),
    ("StateStoreService/DeleteSessions", &["operator"]),
    ("StateStoreService/ListDeletions", &["operator"]),
    ("StateStoreService/GetStats", &["admin"]),
    ("StateStoreService/Backup", &["admin"]),
    ("StateStoreService/Restore", &["admin"]),
];

/// Calls any RPC with one message, whose field 1 holds `bytes`, and waits for the first answer.
pub async fn call_raw(
    server: &Server,
    who: Credentials,
    rpc: &str,
    bytes: Vec<u8>,
) -> Result<(), Status> {
    let mut client = tonic::client::Grpc::new(InterceptedService::new(server.channel(), who));
    client.ready().await.unwrap();
    let path = format!("/fermata.v1.{rpc}").parse().unwrap();
    let codec = tonic_prost::ProstCodec::<Vec<u8>, ()>::default();
    let mut answers =
        client.streaming(Request::new(stream::iter([bytes])), path, codec).await?.into_inner();
    within(rpc, answers.message()).await.map(drop)
}

/// How a stream ends.
async fn end_of<T>(mut stream: Streaming<T>) -> Result<(), Status> {
    while within("the stream's end", stream.message()).await?.is_some() {}
    Ok(())
}

async fn admits(server: &Server, name: &str) -> bool {
    let listed =
        server.with(Credentials::of(name)).client().list_agents(pb::ListAgentsRequest {}).await;
    listed.is_ok()
}

fn edit_auth_file(world: &World, edit: impl FnOnce(String) -> String) {
    let path = world.path("auth.toml");
    fs::write(&path, edit(fs::read_to_string(&path).unwrap())).unwrap();
}

#[test]
fn the_table_of_roles_names_every_rpc() {
    let pool = DescriptorPool::decode(pb::DESCRIPTORS).unwrap();
    let mut rpcs = BTreeSet::new();
    for service in pool.services() {
        rpcs.extend(service.methods().map(|rpc| format!("{}/{}", service.name(), rpc.name())));
    }
    assert_eq!(rpcs, ADMITTED.iter().map(|(rpc, _)| rpc.to_string()).collect());
}

#[tokio::test]
async fn every_rpc_admits_its_roles_and_no_others() {
    let with_role = |setup: Setup, role| setup.token(&format!("a-{role}"), "acme", &[role]);
    let world = ROLES.into_iter().fold(World::with([says("Hello.")]), with_role).start().await;

    let mut wrong = Vec::new();
    for (rpc, admitted) in ADMITTED {
        let server = if rpc.starts_with("Runner") { world.runner() } else { world.store() };
        for stranger in [Credentials::default(), Credentials::of("nobody")] {
            let result = call_raw(&server, stranger, rpc, Vec::new()).await;
            refused(result, Code::Unauthenticated, "UNAUTHENTICATED");
        }
        for role in ROLES {
            let result =
                call_raw(&server, Credentials::of(&format!("a-{role}")), rpc, Vec::new()).await;
            let code = result.map_or_else(|status| status.code(), |()| Code::Ok);
            let denied = code == Code::PermissionDenied;
            if denied == admitted.contains(&role) || code == Code::Unauthenticated {
                wrong.push(format!("{rpc} as {role}: {code:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn every_rpc_admits_the_same_roles_over_http() {
    let with_role = |setup: Setup, role| setup.token(&format!("a-{role}"), "acme", &[role]);
    let world = ROLES.into_iter().fold(World::with([says("Hello.")]), with_role).start().await;

    for (rpc, admitted) in ADMITTED {
        let server = if rpc.starts_with("Runner") { world.runner() } else { world.store() };
        let status = async |token: &str| {
            let request = http_client().post(format!("{}/fermata.v1.{rpc}", server.url));
            request.bearer_auth(secret_of(token)).json(&json!({})).send().await.unwrap().status()
        };
        assert_eq!(status("nobody").await, 401, "{rpc}");
        let is_served =
            *admitted != ["runner"] && !["Converse", "Restore"].iter().any(|it| rpc.ends_with(it));
        for role in ROLES {
            let status = status(&format!("a-{role}")).await.as_u16();
            let expected: &[u16] = match admitted.contains(&role) {
                _ if !is_served => &[501],
                true => &[200, 400],
                false => &[403],
            };
            assert!(expected.contains(&status), "{rpc} as {role}: {status}");
        }
    }
}

#[tokio::test]
async fn each_request_on_a_conversation_needs_its_own_role() {
    use pb::converse_request::Request::{Cancel, Decide, Start, ToolResult};

    let world = World::with([calls("refund", json!({ "order": 7 })), says("Done.")])
        .token("shop", "default", &["caller"])
        .token("lead", "default", &["approver"])
        .start()
        .await;
    let run = world.send("Refund order 7").await;
    let approval = run.next_approval().await;

    for (name, request) in [
        ("shop", Decide(approval.verdict(pb::Verdict::Approve))),
        ("lead", Start(message("Hello"))),
        ("lead", Cancel(run.cancellation())),
        ("lead", ToolResult(run.tool_result(&approval.asked.call_id, "Paid."))),
    ] {
        let requests = stream::iter([pb::ConverseRequest { request: Some(request) }]);
        let mut client = world.runner().with(Credentials::of(name)).client();
        let answer = next(&mut client.converse(requests).await.unwrap().into_inner()).await;
        let Some(pb::converse_response::Response::Reply(pb::Reply {
            result: Some(pb::reply::Result::Error(error)),
            ..
        })) = answer.response
        else {
            panic!("{name} was not refused: {answer:?}");
        };
        assert_eq!(error.reason, "MISSING_ROLE");
    }
    assert_eq!(approval.current().await.state(), pb::ApprovalState::Pending);
    world.check_history().await;
}

#[tokio::test]
async fn a_minted_token_works_without_a_restart() {
    let world = World::with([says("Hello.")]).token("shop", "acme", &["caller"]).start().await;
    let mut command = fermata(["token", "Zoë", "--role", "caller,approver", "--tenant", "acme"]);
    command.arg("--auth").arg(world.path("auth.toml"));
    let secret = world.spawn("token", command).output().await;
    let zoe = Credentials { token: Some(secret.clone()), tenant: None };

    world.runner().logged("reloaded the auth file").await;
    let run = world.start_run_as(zoe, message("Hi")).await;
    assert_eq!(run.answer().await, "Hello.");
    assert_eq!(run.events().await[0].actor, "Zoë");
    assert_eq!(run.session().await.tenant, "acme");
    assert!(!fs::read_to_string(world.path("auth.toml")).unwrap().contains(&secret));
    assert!(!world.log().contains(&secret));
}

#[tokio::test]
async fn minting_leaves_a_file_that_it_cannot_extend_as_it_was() {
    let world = World::with([says("Hello.")]).prepare().await;
    for text in ["[[tokens]]\nname = 3\n", "tokens = []\n"] {
        fs::write(world.path("auth.toml"), text).unwrap();
        let mut command = fermata(["token", "lead", "--role", "approver", "--auth"]);
        command.arg(world.path("auth.toml"));
        let process = world.spawn("token", command);
        assert!(!process.exited().await.success());
        assert_eq!(process.output().await, "");
        assert_eq!(fs::read_to_string(world.path("auth.toml")).unwrap(), text);
    }
}

#[tokio::test]
async fn a_broken_auth_file_keeps_the_earlier_tokens() {
    let world = World::with([says("Hello.")]).token("shop", "acme", &["caller"]).start().await;
    let runner = world.runner();
    runner.signal(Signal::HUP);
    runner.logged("reloaded the auth file").await;

    edit_auth_file(&world, |text| text.replace("\"acme\"", "acme"));
    assert_contains(&runner.logged("the auth file is broken").await, "auth.toml:14");
    assert!(admits(&runner, "shop").await);

    edit_auth_file(&world, |_| token_entry("successor", "acme", &["caller"]));
    eventually("the new token", async || admits(&runner, "successor").await.then_some(())).await;
    assert!(!admits(&runner, "shop").await);
}

#[tokio::test]
async fn the_streams_of_a_revoked_or_changed_token_close_and_others_stay() {
    let gate = Gate::default();
    let roles = ["caller", "approver", "runner"];
    let world = World::with([waits(&gate).says("Hello.")])
        .token("gone", "default", &roles)
        .token("changed", "default", &["caller"])
        .start()
        .await;
    let run = world.send("Hi").await;
    let mut gone = world.runner().with(Credentials::of("gone")).client();
    let mut changed = world.runner().with(Credentials::of("changed")).client();
    let mut store = world.store().with(Credentials::of("gone")).store_client();

    let kept = run.client().watch_approvals(pb::WatchApprovalsRequest::default()).await;
    let mut kept = kept.unwrap().into_inner();
    next(&mut kept).await;
    let mut waiter = gone.clone();
    let wait = pb::WaitRunRequest { session_id: run.session_id.clone(), run_id: run.id.clone() };
    let waiting = tokio::spawn(async move { waiter.wait_run(wait).await });
    let session = changed.watch_session(run.watch_request(0)).await.unwrap().into_inner();
    let approvals = gone.watch_approvals(pb::WatchApprovalsRequest::default()).await.unwrap();
    let conversation = gone.converse(stream::pending()).await.unwrap();
    let commits = store.save_checkpoints(stream::pending()).await.unwrap();
    let heartbeat = pb::Heartbeat {
        runner_id: "second".into(),
        link_number: 1,
        lease_ttl: Some(pb::Duration { seconds: 600, nanos: 0 }),
        seat: "elsewhere".into(),
    };
    let hello = pb::LinkRequest { heartbeat: Some(heartbeat), hints: Vec::new() };
    let link = store.link(stream::iter([hello]).chain(stream::pending())).await.unwrap();

    edit_auth_file(&world, |text| {
        let demoted = token_entry("changed", "default", &["approver"]);
        text.replace(&token_entry("gone", "default", &roles), "")
            .replace(&token_entry("changed", "default", &["caller"]), &demoted)
    });
    for ended in [
        within("the wait", waiting).await.unwrap().map(drop),
        end_of(session).await,
        end_of(approvals.into_inner()).await,
        end_of(conversation.into_inner()).await,
        end_of(commits.into_inner()).await,
        end_of(link.into_inner()).await,
    ] {
        refused(ended, Code::Unauthenticated, "UNAUTHENTICATED");
    }

    world.provider.interject([calls("refund", json!({ "order": 7 }))]);
    world.send("Refund order 7").await;
    gate.open();
    next(&mut kept).await;
    world.check_history().await;
}

#[tokio::test]
async fn tenants_with_equal_ids_neither_see_nor_disturb_each_other() {
    let roles = ["caller", "approver", "operator"];
    let world = World::with([calls("refund", json!({ "order": 7 })), says("Done.")])
        .token("acme", "acme", &roles)
        .token("globex", "globex", &roles)
        .token("hub", "*", &roles)
        .start()
        .await;
    let request = |text| pb::StartRunRequest {
        session_id: "s".into(),
        request_id: "r".into(),
        ..message(text)
    };
    // One token for both, so that only the tenant tells the two request ids apart.
    let hub = |tenant| Credentials::of("hub").in_tenant(tenant);
    let ours = world.start_run_as(hub("acme"), request("From Acme")).await;
    let theirs = world.start_run_as(hub("globex"), request("From Globex")).await;
    assert_ne!(ours.id, theirs.id);
    let (approval, other) = (ours.next_approval().await, theirs.next_approval().await);

    let mut globex = world.runner().with(Credentials::of("globex")).client();
    let decided = globex.decide(approval.verdict(pb::Verdict::Approve)).await;
    refused(decided, Code::NotFound, "APPROVAL_NOT_FOUND");
    let read = globex.get_approval(pb::GetApprovalRequest {
        approval_id: approval.asked.id.clone(),
        with_parameters: false,
    });
    refused(read.await, Code::NotFound, "APPROVAL_NOT_FOUND");
    let cancel = pb::CancelRunRequest { run_id: ours.id.clone(), ..ours.cancellation() };
    refused(globex.cancel_run(cancel).await, Code::NotFound, "RUN_NOT_FOUND");
    let listed = globex.list_approvals(pb::ListApprovalsRequest::default()).await.unwrap();
    assert_eq!(listed.into_inner().approvals, std::slice::from_ref(&other.asked));

    let mut store = world.store().with(Credentials::of("globex")).store_client();
    let events =
        store.list_events(pb::ListEventsRequest { session_id: "s".into(), ..Default::default() });
    let events = format!("{:?}", events.await.unwrap());
    assert!(events.contains("From Globex") && !events.contains("From Acme"));

    let mut misdirected = world.runner().with(Credentials::of("globex").in_tenant("acme")).client();
    let session = pb::GetSessionRequest { session_id: "s".into() };
    refused(misdirected.get_session(session.clone()).await, Code::PermissionDenied, "MISSING_ROLE");
    let mut third = world.runner().with(hub("initech")).client();
    refused(third.get_session(session).await, Code::NotFound, "SESSION_NOT_FOUND");

    theirs.cancel().await;
    approval.approve().await;
    assert_eq!(ours.answer().await, "Done.");
    assert_eq!(world.times_called("refund"), 1);
    world.check_history().await;
}

#[tokio::test]
async fn a_runner_with_a_wrong_store_token_says_so_and_blames_no_caller() {
    let world = World::with([says("Hello.")]).token("shop", "default", &["caller"]).prepare().await;
    let store = world.start_store().await;
    for token in ["mistyped".to_owned(), secret_of("shop")] {
        let mut command = world.runner_command(&store.url);
        command.env("FERMATA_STORE_TOKEN", &token);
        let runner = world.launch("runner", command).await;
        runner.logged("FERMATA_STORE_TOKEN").await;
        refused(
            runner.client().start_run(message("Hi")).await,
            Code::Unavailable,
            "STORE_UNAVAILABLE",
        );
        assert!(!runner.log().contains(&token));
    }
}

#[tokio::test]
async fn dev_with_auth_reaches_its_store_and_leaves_it_closed_to_others() {
    let world = World::with([says("Hello.")]).token("shop", "default", &["caller"]).prepare().await;
    world.skip_history_check();
    edit_auth_file(&world, |_| token_entry("shop", "default", &["caller"]));
    let mut command = world.dev_command();
    command.arg("--ephemeral");
    let process = world.spawn("dev", command);
    let store = world.adopt(process.clone(), "store").await;
    world.adopt(process, "runner").await;

    let run = world.start_run_as(Credentials::of("shop"), message("Hi")).await;
    assert_eq!(run.answer().await, "Hello.");
    let listed =
        call_raw(&store, Credentials::default(), "StateStoreService/ListSessions", Vec::new());
    refused(listed.await, Code::Unauthenticated, "UNAUTHENTICATED");
}
