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
    let (request_id, reason) = ("once".to_owned(), SECRET.to_owned());
    let vote = pb::DecideRequest { request_id, reason, ..approval.verdict(pb::Verdict::Approve) };
    let decided = approval.decide(vote.clone()).await.unwrap();
    run.answer().await;
    assert_eq!(approval.decide(vote.clone()).await.unwrap(), decided);
    let is_stored = || String::from_utf8_lossy(&world.stored_bytes()).contains(SECRET);
    assert!(is_stored());

    let request =
        pb::DeleteSessionRequest { session_id: run.session_id.clone(), ..Default::default() };
    world.store_client().delete_session(request).await.unwrap();
    world.store().logged("compacted the data folder").await;
    assert!(!is_stored());
    let repeated = approval.decide(vote).await.unwrap();
    assert_eq!((repeated.id, repeated.state), (decided.id, decided.state));
}
