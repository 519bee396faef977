//! What is deleted leaves the disk.

use crate::support::*;

#[tokio::test]
async fn a_deleted_sessions_texts_leave_every_file_of_a_running_store() {
    const SECRET: &str = "quetzal";
    let turns = [calls("refund", json!({ "note": SECRET })), says(SECRET)];
    let world = World::start(turns).await;
    world.tools.reply("refund", 200, SECRET);
    let labels = [("customer".to_owned(), SECRET.to_owned())].into();
    let run = world.start_run(pb::StartRunRequest { labels, ..message(SECRET) }).await;
    let approval = run.next_approval().await;
    let vote =
        pb::DecideRequest { reason: SECRET.into(), ..approval.verdict(pb::Verdict::Approve) };
    approval.decide(vote).await.unwrap();
    run.answer().await;
    let is_stored = || String::from_utf8_lossy(&world.stored_bytes()).contains(SECRET);
    assert!(is_stored());

    let request =
        pb::DeleteSessionRequest { session_id: run.session_id.clone(), ..Default::default() };
    world.store_client().delete_session(request).await.unwrap();
    world.store().logged("compacted the data folder").await;
    assert!(!is_stored());
}
