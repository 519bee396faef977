//! Agents from PutAgent: their versions, and what the config permits them.

use pb::{Action, Outcome};
use tonic::{Code, Status};

use crate::{back_office::*, support::*};

async fn put(
    runner: &Server,
    agent: &pb::AgentDefinition,
    keep_newer: bool,
) -> Result<pb::PutAgentResponse, Status> {
    let request = pb::PutAgentRequest { agent: Some(agent.clone()), keep_newer, take_over: false };
    runner.client().put_agent(request).await.map(tonic::Response::into_inner)
}

async fn listed(runner: &Server) -> Vec<(String, String)> {
    let agents =
        runner.client().list_agents(pb::ListAgentsRequest {}).await.unwrap().into_inner().agents;
    agents.into_iter().map(|agent| (agent.name, agent.version)).collect()
}

fn saying(instructions: &str, agent: pb::AgentDefinition) -> pb::AgentDefinition {
    pb::AgentDefinition { instructions: instructions.into(), ..agent }
}

async fn deployed(world: &World, agent: &pb::AgentDefinition) -> (String, Worker) {
    let (version, mut hire) = (world.put_agent(agent).await, world.hire(agent));
    hire.versions = vec![version.clone()];
    (version, hire.start().await)
}

#[tokio::test]
async fn every_runner_has_an_agent_at_once_and_only_its_tenant_sees_it() {
    let world = World::with([says("Hello.")]).tenant("acme").start().await;
    let (first, second) = (world.runner(), world.start_runner().await);
    for instructions in ["Be brief.", "Be kind.", "Be brief."] {
        let agent = saying(instructions, remote(&[]));
        let version = put(&first, &agent, false).await.unwrap().version;
        assert_eq!(put(&second, &agent, false).await.unwrap().current_version, version);
        assert_eq!(
            listed(&second).await,
            [("ops".into(), String::new()), ("remote".into(), version)]
        );
        world.start_run(to_remote("Hi")).await.answer().await;
        assert_eq!(world.provider.last_request().system_prompts(), [instructions]);
    }
    let acme = second.with(Credentials::default().in_tenant("acme"));
    assert_eq!(listed(&acme).await.len(), 1);
    refused(acme.client().start_run(to_remote("Hi")).await, Code::NotFound, "AGENT_NOT_FOUND");
    // A caller that names no agent still gets the only configured one.
    let unnamed =
        world.start_run(pb::StartRunRequest { agent: String::new(), ..message("Hi") }).await;
    assert_eq!(unnamed.session().await.agent, "ops");
    world.check_history().await;
}

#[tokio::test]
async fn an_agent_gets_no_more_than_the_config_permits() {
    let config = "models.dear = { model = 'dear', base_url = '$MODEL/v1' }\napi_agents = { models = ['main'], tools = ['lookup'] }";
    let world = World::with([says("Hello.")]).config(config).start().await;
    let with = |change: fn(&mut pb::AgentDefinition)| {
        let mut agent = remote(&["refund"]);
        change(&mut agent);
        agent
    };
    for (agent, why) in [
        (with(|it| it.name = "ops".into()), "a gateway in the runner's config"),
        (with(|it| it.name = " stored".into()), "a space at one end"),
        (with(|it| it.model = "dear".into()), "it permits: main"),
        (with(|it| it.tools = vec!["script".into()]), "does not permit the tool"),
        (
            with(|it| (it.tools, it.worker_tools[0].name) = (vec!["*".into()], "lookup".into())),
            "would shadow",
        ),
        (with(|it| it.worker_tools[0].name = "read_result".into()), "would shadow"),
        (with(|it| it.worker_tools[0].parameters_json = "{".into()), "worker tool \"refund\""),
        (with(|it| it.rules = vec![rule("refnud", Action::Deny)]), "did you mean \"refund\""),
        (with(|it| it.rules = vec![rule("refund", Action::Unspecified)]), "action is required"),
        (
            with(|it| it.rules = vec![pb::Rule { when: "args.".into(), ..rule("*", Action::Ask) }]),
            "rules[0]: when",
        ),
        (with(|it| it.rules = vec![pb::Rule { quorum: 2, ..rule("*", Action::Ask) }]), "--auth"),
        (with(|it| it.instructions = "x".repeat(600 << 10)), "the limit is"),
    ] {
        let message = refused(
            put(&world.runner(), &agent, false).await,
            Code::InvalidArgument,
            "INVALID_AGENT",
        );
        assert_contains(&message, why);
    }
    world.put_agent(&with(|it| it.tools = vec!["*".into()])).await;
    world.start_run(to_remote("Hi")).await.answer().await;
    assert_eq!(world.provider.last_request().tools, ["refund", "lookup"]);
}

#[tokio::test]
async fn the_stricter_of_the_agents_rules_and_the_configs_wins() {
    let config = "api_agents.rules = [
        { tool = '*', when = 'args.amount > 1000', action = 'deny' },
        { tool = 'lookup', when = 'args.amount > 100', action = 'ask' },
        { tool = 'refund', action = 'allow' },
    ]";
    let turn = |tool, amount| calls(tool, json!({ "amount": amount }));
    let turns = [
        turn("lookup", 5),
        turn("lookup", 5000),
        turn("lookup", 500),
        turn("refund", 5),
        says("Done."),
    ];
    let world = World::with(turns).config(config).start().await;
    let _deployed = deployed(&world, &remote(&["lookup", "refund"])).await;
    let run = world.start_run(to_remote("Go")).await;
    let asked = run.next_approval().await;
    refused(asked.edit(r#"{"amount":5000}"#).await, Code::FailedPrecondition, "STRICTER_RULE");
    assert_eq!(asked.approve().await.arguments_json, r#"{"amount":500}"#);
    assert_eq!(run.next_approval().await.deny("").await.tool, "refund");
    run.answer().await;
    assert_eq!(world.tools.arguments("lookup"), [r#"{"amount":5}"#, r#"{"amount":500}"#]);
    world.check_history().await;
}

#[tokio::test]
async fn an_approved_call_is_held_against_the_version_and_the_config_of_the_day() {
    let world = World::start([calls("refund", "{}"), says("Done.")]).await;
    let agent = remote(&["refund"]);
    let strict = pb::AgentDefinition { rules: vec![rule("refund", Action::Deny)], ..agent.clone() };
    // Even while a worker of the run's own version is alive.
    let (_, old_worker) = deployed(&world, &agent).await;
    let run = world.start_run(to_remote("Go")).await;
    let approval = run.next_approval().await;
    world.put_agent(&strict).await;
    approval.approve().await;
    assert_eq!(run.result("refund").await.outcome(), Outcome::Denied);

    // And once more, if it has waited for a worker since.
    old_worker.drain().await;
    world.put_agent(&agent).await;
    let run = world.start_run(to_remote("Go")).await;
    run.next_approval().await.approve().await;
    eventually("the wait", async || run.session().await.last_error).await;
    world.reload("api_agents.rules = [{ tool = 'refund', action = 'deny' }]").await;
    let _worker = world.hire(&agent).start().await;
    assert_eq!(run.result("refund").await.outcome(), Outcome::Denied);
    assert_eq!(world.times_called("refund"), 0);
    world.check_history().await;
}

#[tokio::test]
async fn a_rolling_deploy_neither_flaps_nor_misroutes() {
    let turn = |request: &Request| match request.turns() {
        0 => calls(&request.tools[0], "{}"),
        _ => says("Done."),
    };
    let world = World::start(script(turn)).await;
    let allowing =
        |tool| pb::AgentDefinition { rules: vec![rule(tool, Action::Allow)], ..remote(&[tool]) };
    let (old, new) = (allowing("old_tool"), allowing("new_tool"));
    let (old_version, old_worker) = deployed(&world, &old).await;
    let (new_version, new_worker) = deployed(&world, &new).await;
    assert_eq!(put(&world.runner(), &old, true).await.unwrap().current_version, new_version);

    for _ in 0..3 {
        let pinned = pb::StartRunRequest { agent_version: old_version.clone(), ..to_remote("Go") };
        assert_eq!(
            world.start_run(pinned).await.started("old_tool").await.worker_id,
            old_worker.id
        );
        assert_eq!(
            world.start_run(to_remote("Go")).await.started("new_tool").await.worker_id,
            new_worker.id
        );
    }
    assert!(old_worker.seen().offers.iter().all(|offer| offer.tool == "old_tool"));

    world.check_history().await;
}

#[tokio::test]
async fn a_call_that_waits_for_an_old_schema_goes_to_the_new_version_if_it_fits() {
    let world = World::start([calls("lookup", "{}"), says("Done.")]).await;
    let mut agent = remote(&["lookup"]);
    world.put_agent(&agent).await;
    let run = world.start_run(to_remote("Go")).await;
    eventually("the wait", async || run.session().await.last_error).await;

    agent.worker_tools[0].parameters_json =
        json!({ "type": "object", "properties": { "page": {} } }).to_string();
    let _deployed = deployed(&world, &agent).await;
    assert_eq!(run.result("lookup").await.outcome(), Outcome::Ok);
    world.check_history().await;
}

#[tokio::test]
async fn a_deleted_agents_run_fails_without_running_anything() {
    let world = World::start([calls("refund", "{}"), says("Done.")]).await;
    let _deployed = deployed(&world, &remote(&["refund"])).await;
    let (run, cancelled) =
        (world.start_run(to_remote("Go")).await, world.start_run(to_remote("Go")).await);
    let (approval, _) = (run.next_approval().await, cancelled.paused().await);
    let delete = async |name: &str| {
        world.client().delete_agent(pb::DeleteAgentRequest { name: name.into() }).await
    };
    for _ in 0..2 {
        delete("remote").await.unwrap();
    }
    refused(delete("ops").await, Code::InvalidArgument, "INVALID_AGENT");
    refused(world.client().start_run(to_remote("Go")).await, Code::NotFound, "AGENT_NOT_FOUND");

    approval.approve().await;
    assert_eq!(run.finished().await.error.unwrap().reason, "AGENT_NOT_FOUND");
    cancelled.cancel().await;
    assert_eq!(cancelled.finished().await.status(), pb::RunStatus::Cancelled);
    assert_eq!(world.times_called("refund"), 0);
    world.check_history().await;
}

#[tokio::test]
async fn a_run_waits_while_the_config_does_not_permit_its_agent() {
    let setup = World::with([calls("refund", "{}"), says("Done.")]);
    let world =
        setup.config("models.other = { model = 'other', base_url = '$MODEL/v1' }").start().await;
    let _deployed = deployed(&world, &remote(&["refund"])).await;
    let run = world.start_run(to_remote("Go")).await;
    let approval = run.next_approval().await;
    world.reload("api_agents.models = ['other']").await;
    approval.approve().await;
    let why = eventually("the reason", async || run.session().await.last_error).await;
    assert_contains(&why.message, "does not permit it");

    world.reload("api_agents.models = ['main']").await;
    assert_eq!((run.answer().await.as_str(), world.times_called("refund")), ("Done.", 1));
    world.check_history().await;
}

#[tokio::test]
async fn a_backup_holds_the_agents_and_no_worker_is_given_a_restored_call_unasked() {
    let turn = |request: &Request| match request.turns() {
        0 => calls(request.user_texts()[0], "{}"),
        _ => says("Done."),
    };
    let (source, target) = tokio::join!(World::start(script(turn)), World::start(script(turn)));
    let agent = remote(&["lookup", "refund"]);
    source.put_agent(&saying("Earlier.", agent.clone())).await;
    source.put_agent(&agent).await;
    let (asking, waiting) =
        (source.start_run(to_remote("refund")).await, source.start_run(to_remote("lookup")).await);
    asking.paused().await;
    eventually("the wait", async || waiting.session().await.last_error).await;

    let counts = restore(&target, &back_up(&source).await.unwrap()).await.unwrap();
    assert_eq!((counts.pending_approvals, counts.interrupted_runs), (1, 1));
    assert_eq!(listed(&target.runner()).await, listed(&source.runner()).await);
    let worker = target.hire(&agent).start().await;
    let restored = target.run(&asking.session_id, &asking.id);
    restored.next_approval().await.approve().await;
    assert_eq!(restored.answer().await, "Done.");
    assert_eq!(worker.seen().offers.iter().map(|it| &it.tool).collect::<Vec<_>>(), ["refund"]);
    target.check_history().await;
}
