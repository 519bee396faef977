//! Who decided: `by`, `via`, `approvers` and `quorum`.

use pb::ApprovalState::{Approved, Denied, Pending};
use pb::Verdict::{Approve, Deny, Respond};
use tonic::{Code, Status};

use crate::support::*;

const RULES: &str = r#"
[[agents.ops.rules]]
name = "production"
tool = "deploy"
when = "args.env.startsWith('prod')"
action = "ask"
approvers = ["lead", "sre", "cto"]
quorum = 2
"#;

async fn deploying_to(env: &str) -> World {
    let setup = World::with([calls("deploy", json!({ "env": env })), says("Done.")]).config(RULES);
    let approver = |setup: Setup, name| setup.token(name, "default", &["approver"]);
    let setup = ["lead", "sre", "cto", "intern"].into_iter().fold(setup, approver);
    setup.token("chat", "default", &["delegate"]).start().await
}

async fn decide(
    world: &World,
    name: &str,
    request: pb::DecideRequest,
) -> Result<pb::Approval, Status> {
    let decided = world.runner().with(Credentials::of(name)).client().decide(request).await?;
    Ok(decided.into_inner().approval.unwrap())
}

fn for_person(person: &str, approval: &Approval) -> pb::DecideRequest {
    pb::DecideRequest { on_behalf_of: person.into(), ..approval.verdict(Approve) }
}

fn edit_to(env: &str, approval: &Approval) -> pb::DecideRequest {
    pb::DecideRequest {
        arguments_json: json!({ "env": env }).to_string(),
        ..approval.verdict(Approve)
    }
}

#[tokio::test]
async fn a_token_with_fermatas_own_name_is_among_the_decisions() {
    let setup = World::with([calls("refund", "{}"), says("Done.")]);
    let world = setup.token("fermata", "default", &["delegate"]).start().await;
    let run = world.send("Go").await;
    decide(&world, "fermata", for_person("bo", &run.next_approval().await)).await.unwrap();
    let listed = world.client().list_decisions(pb::ListDecisionsRequest::default()).await;
    let [decision] = &listed.unwrap().into_inner().decisions[..] else { panic!() };
    assert_eq!((&*decision.by, &*decision.via), ("bo", "fermata"));
    world.check_history().await;
}

#[tokio::test]
async fn a_quorum_counts_distinct_listed_people() {
    let world = deploying_to("prod").await;
    let run = world.send("Ship it").await;
    let approval = run.next_approval().await;

    let unlisted = decide(&world, "intern", approval.verdict(Approve)).await;
    refused(unlisted, Code::PermissionDenied, "NOT_AN_APPROVER");
    let unlisted = decide(&world, "chat", for_person("intern", &approval)).await;
    refused(unlisted, Code::PermissionDenied, "NOT_AN_APPROVER");
    for _ in 0..2 {
        assert_eq!(
            decide(&world, "lead", approval.verdict(Approve)).await.unwrap().state(),
            Pending
        );
    }
    assert_eq!(
        decide(&world, "chat", for_person("lead", &approval)).await.unwrap().state(),
        Pending
    );
    assert_eq!(world.times_called("deploy"), 0);

    let settled = decide(&world, "chat", for_person("sre", &approval)).await.unwrap();
    assert_eq!(settled.state(), Approved);
    let voters: Vec<_> = settled.decisions.iter().map(|vote| (&*vote.by, &*vote.via)).collect();
    assert_eq!(voters, [("lead", ""), ("sre", "chat")]);
    assert_eq!(run.answer().await, "Done.");
    assert_eq!(world.times_called("deploy"), 1);
    world.check_history().await;
}

#[tokio::test]
async fn a_vote_that_its_voter_replaced_does_not_count() {
    let world = deploying_to("prod").await;
    let run = world.send("Ship it").await;
    let approval = run.next_approval().await;
    let response = pb::DecideRequest { result: "Done by hand".into(), ..approval.verdict(Respond) };

    decide(&world, "lead", approval.verdict(Approve)).await.unwrap();
    decide(&world, "lead", response).await.unwrap();
    assert_eq!(decide(&world, "sre", approval.verdict(Approve)).await.unwrap().state(), Pending);
    assert_eq!(world.times_called("deploy"), 0);

    assert_eq!(decide(&world, "lead", approval.verdict(Approve)).await.unwrap().state(), Approved);
    run.answer().await;
    assert_eq!(world.times_called("deploy"), 1);
    world.check_history().await;
}

#[tokio::test]
async fn only_a_delegate_speaks_for_others_and_never_for_itself() {
    let world = deploying_to("staging").await;
    let run = world.send("Ship it").await;
    let approval = run.next_approval().await;

    let borrowed = decide(&world, "intern", for_person("cto", &approval)).await;
    refused(borrowed, Code::PermissionDenied, "MISSING_ROLE");
    let nameless = decide(&world, "chat", approval.verdict(Approve)).await;
    refused(nameless, Code::PermissionDenied, "MISSING_ROLE");
    assert_eq!(approval.current().await.decisions, []);
    world.check_history().await;
}

#[tokio::test]
async fn one_denial_settles_a_quorum() {
    let world = deploying_to("prod").await;
    let run = world.send("Ship it").await;
    let approval = run.next_approval().await;

    decide(&world, "lead", approval.verdict(Approve)).await.unwrap();
    assert_eq!(decide(&world, "sre", approval.verdict(Deny)).await.unwrap().state(), Denied);
    let late = decide(&world, "cto", approval.verdict(Approve)).await;
    assert_contains(&refused(late, Code::FailedPrecondition, "APPROVAL_SETTLED"), "sre");
    run.answer().await;
    assert_eq!(world.times_called("deploy"), 0);
    world.check_history().await;
}

#[tokio::test]
async fn no_vote_counts_for_arguments_that_the_voter_did_not_see() {
    let world = deploying_to("prod").await;
    let run = world.send("Ship it").await;
    let approval = run.next_approval().await;

    decide(&world, "lead", approval.verdict(Approve)).await.unwrap();
    let edited = decide(&world, "sre", edit_to("prod-eu", &approval)).await.unwrap();
    assert_eq!((edited.state(), edited.revision), (Pending, 2));
    let vote = |revision| pb::DecideRequest { revision, ..approval.verdict(Approve) };
    for unseen in [0, 1] {
        refused(
            decide(&world, "cto", vote(unseen)).await,
            Code::FailedPrecondition,
            "STALE_REVISION",
        );
    }
    assert_eq!(world.times_called("deploy"), 0);

    assert_eq!(decide(&world, "lead", vote(2)).await.unwrap().state(), Approved);
    run.answer().await;
    assert_eq!(world.tools.arguments("deploy"), [r#"{"env":"prod-eu"}"#]);
    world.check_history().await;
}

#[tokio::test]
async fn an_edit_cannot_slip_past_a_stricter_rule() {
    let world = deploying_to("staging").await;
    let run = world.send("Ship it").await;
    let approval = run.next_approval().await;

    for name in ["intern", "lead"] {
        let edited = decide(&world, name, edit_to("prod", &approval)).await;
        assert_contains(&refused(edited, Code::FailedPrecondition, "STRICTER_RULE"), "production");
    }
    assert_eq!(approval.current().await, approval.asked);
    world.check_history().await;
}

#[tokio::test]
async fn a_runner_without_auth_refuses_rules_that_must_tell_people_apart() {
    let world = World::with([says("Hello.")]).config(RULES).prepare().await;
    let runner = world.spawn("runner", world.runner_command(&world.store_port().url()));
    runner.logged("--auth").await;
    assert!(!runner.exited().await.success());
}
