//! Questions, timers, sub-agents and schedules beside the release.

use tonic::Code;

use super::{Mixed, waits_for_upgrade};
use crate::{
    compose::{
        BUILTINS, answer,
        sub_agents::{HELPER, both, obedient},
    },
    gateway::DESK,
    support::*,
};

const BEAT: &str = "schedules.beat = { cron = '* * * * * *', agent = 'ops', text = 'refund' }";

fn setup() -> Setup {
    World::with(script(|request| match (request.user_texts()[0], request.turns()) {
        ("nap", 0) => calls("sleep", r#"{"seconds":1}"#),
        _ => obedient(request),
    }))
}

pub async fn an_old_runner_takes_no_question_timer_or_child(engine: Engine) {
    let world = Mixed::with(engine, setup().config("agents.helper.model = 'main'")).await;
    world.start_store().await;
    // It has agents of the same names, and was started before the config had what it would refuse.
    let old = world.start_old_runner().await;
    world.reconfigure(HELPER);
    world.reconfigure(&format!("agents.ops.{BUILTINS}"));
    let new = world.start_runner().await;
    let tree = world.send("> > refund + ask").await;
    let [approval, question] = both(&tree).await;
    tree.paused().await;
    let nap = world.send("nap").await;
    nap.started("sleep").await;
    new.kill().await;

    // Its inputs are stored whole, and only a new runner goes on from them.
    approval.approve().await;
    answer(&question, "so").await.unwrap();
    assert_eq!(world.send("lookup").await.finished().await.status(), pb::RunStatus::Completed);
    assert_eq!(world.times_called("refund"), 0);
    world.start_runner().await;
    assert_eq!(tree.answer().await, "(((paid)), so)");
    assert_contains(&nap.answer().await, "The sleep is over");
    assert!(
        ![&tree.session_id, &nap.session_id, &approval.session_id]
            .iter()
            .any(|id| old.log().contains(*id))
    );
    world.check_history().await;
}

pub async fn questions_timers_children_and_schedules_wait_for_a_new_store(engine: Engine) {
    let world =
        Mixed::with(engine, setup().config(HELPER).agent(BUILTINS).config(BEAT).config(DESK)).await;
    world.start_old_store().await;
    let runner = world.start_runner().await;
    let later = pb::StartRunRequest { not_before: Some(Default::default()), ..message("lookup") };
    refused(runner.client().start_run(later).await, Code::FailedPrecondition, "UPGRADE_NEEDED");
    let (gateway, tool) = ("desk".into(), "lookup".into());
    let call = runner
        .client()
        .call_tool(pb::CallToolRequest { gateway, tool, ..Default::default() })
        .await;
    refused(call, Code::FailedPrecondition, "UPGRADE_NEEDED");
    let runs = [world.send("ask").await, world.send("nap").await, world.send("> lookup").await];
    for run in &runs {
        waits_for_upgrade(run).await;
    }
    runner.logged("a tick cannot be stored").await;
    assert_eq!(world.stored_logs().await.len(), runs.len());

    world.restart_store().await;
    answer(&runs[0].next_approval().await, "so").await.unwrap();
    for run in &runs {
        run.answer().await;
    }
    eventually("a tick", async || {
        (world.stored_logs().await.len() == runs.len() + 2).then_some(())
    })
    .await;
    world.check_history().await;
}
