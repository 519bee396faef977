//! Fallback models.

use super::reason;
use crate::support::*;

async fn with_spare(main: Turn) -> World {
    let turn = move |request: &Request| match (request.body["model"].as_str(), request.turns()) {
        (Some("fake"), _) => main.clone(),
        (_, 0) => calls("refund", "{}"),
        _ => says("Done."),
    };
    let spare = "models.spare = { api = 'anthropic', base_url = '$MODEL', model = 'second' }";
    World::with(script(turn)).config(spare).agent("fallback = ['spare']").start().await
}

#[tokio::test]
async fn an_outage_a_spent_quota_or_a_missing_model_leads_to_the_next_for_the_rest_of_the_run() {
    let quota = raw(
        429,
        r#"{"error":{"message":"You exceeded your current quota","code":"insufficient_quota"}}"#,
    );
    let missing =
        raw(404, r#"{"error":{"message":"The model does not exist","code":"model_not_found"}}"#);
    for (main, tries) in [
        (fails(503, "Down"), 2),
        (fails(429, "Later").header("retry-after", "60"), 1),
        (quota, 1),
        (missing, 1),
        (fails(401, "Key"), 1),
    ] {
        let world = with_spare(main).await;
        let run = world.send("Go").await;
        let approval = run.next_approval().await;
        world.restart_runner().await;
        approval.approve().await;
        assert_eq!(run.answer().await, "Done.");
        let to_main =
            || world.provider.requests().iter().filter(|it| it.body["model"] == "fake").count();
        assert_eq!(to_main(), tries);
        assert!(
            of_kind!(run.events().await, ModelResponded).iter().all(|turn| turn.model == "second")
        );
        run.follow_up("Again").await.answer().await;
        assert_eq!(to_main(), 2 * tries, "the next run begins with the first model");
        world.check_history().await;
    }
}

#[tokio::test]
async fn a_content_filter_is_not_got_round() {
    let world =
        with_spare(raw(400, r#"{"error":{"message":"Filtered","code":"content_filter"}}"#)).await;
    assert_eq!(reason(&world.send("Go").await).await.1, "MODEL_REFUSED");
    assert!(world.provider.requests().iter().all(|it| it.body["model"] == "fake"));
}
