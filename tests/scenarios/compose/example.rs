//! `examples/nightly-ops` does what its README says.

use super::answer;
use crate::support::*;

#[tokio::test]
async fn the_nightly_agent_delegates_asks_waits_and_reports() {
    let model = script(|request| match (request.user_texts()[0], request.turns()) {
        ("Look", 0) => calls("status", "{}"),
        ("Look", _) => says(request.results()[0]),
        (_, 0 | 4) => calls("inspect", r#"{"task":"Look"}"#),
        (_, 1) => calls("ask_user", json!({ "question": request.results()[0] })),
        (_, 2) => calls("restart", r#"{"service":"queue"}"#),
        (_, 3) => calls("sleep", r#"{"seconds":0.1}"#),
        _ => {
            let healthy = !request.results().last().unwrap().contains("stuck");
            calls("final_answer", json!({ "healthy": healthy, "restarted": ["queue"] }))
        }
    });
    let example = include_str!("../../../examples/nightly-ops/fermata.toml");
    let setup = World::with(model).config(example).config("models.main.base_url = '$MODEL/v1'");
    let world = setup.config("schedules.nightly.cron = '0 0 29 2 *'").start().await;
    let run =
        world.start_run(pb::StartRunRequest { agent: "nightly".into(), ..message("Check") }).await;

    let question = run.next_approval().await;
    assert_contains(&question.question.as_ref().unwrap().text, "queue: stuck");
    answer(&question, "Restart it").await.unwrap();
    let restart = run.next_approval().await;
    world.restart_both().await;
    restart.approve().await;
    let finished = run.finished().await;
    assert_eq!(finished.output_json, r#"{"healthy":true,"restarted":["queue"]}"#);
    assert!(finished.usage.unwrap().cost_micros > 0);
    assert_eq!(
        std::fs::read_to_string(world.path("restarts.log")).unwrap().matches("queue").count(),
        1
    );
}
