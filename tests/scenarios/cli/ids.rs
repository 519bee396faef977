//! Ids given in part.

use super::*;

fn end_of(id: &str) -> &str {
    &id[id.len() - 8..]
}

#[tokio::test]
async fn approvals_sessions_and_runs_go_by_a_unique_start_or_end() {
    let world = World::start(refund()).await;
    let (first, second) = (world.send("Refund").await, world.send("Refund").await);
    let (one, other) = (first.next_approval().await, second.next_approval().await);
    let ambiguous = async || {
        let ended = ask(&world, &["approvals", "approve", "apr_"]).await.with(3);
        assert_contains(
            &ended.err,
            &format!(
                "{}, {}",
                one.id.clone().min(other.id.clone()),
                one.id.clone().max(other.id.clone())
            ),
        );
    };
    ambiguous().await;
    let shown = ask(&world, &["approvals", "show", &one.id[..34], "--json"]).await.with(0);
    assert_eq!(shown.json()["approval"]["id"], one.id);
    ask(&world, &["approvals", "approve", end_of(&one.id)]).await.with(0);
    // The settled one still counts.
    ambiguous().await;

    let session = end_of(&first.session_id);
    assert_eq!(first.answer().await, "Refunded.");
    assert_eq!(ask(&world, &["run", "--session", session]).await.with(0).out, "Refunded.\n");
    assert_contains(&ask(&world, &["sessions", "show", session]).await.with(0).out, "Refunded.");

    let session = end_of(&second.session_id);
    let listed = ask(&world, &["approvals", "list", "--session", session, "--json"]).await;
    assert_eq!(listed.json()["approvals"][0]["id"], other.id);
    ask(&world, &["sessions", "cancel", session, "--run", end_of(&second.id)]).await.with(0);
    eventually("the cancel", async || {
        (ask(&world, &["run", "--session", session]).await.code == Some(9)).then_some(())
    })
    .await;
    world.check_history().await;

    let short = ask(&world, &["sessions", "delete", &session[2..]]).await.with(3);
    assert_contains(&short.err, "at least 8 characters");
    ask(&world, &["sessions", "delete", session]).await.with(0);
    assert_eq!(world.stored_logs().await.len(), 1);
}

#[tokio::test]
async fn a_chosen_name_or_a_message_is_never_redirected() {
    let world = World::start([says("One."), says("Two.")]).await;
    let minted = world.send("Hi").await;
    minted.answer().await;
    ask(&world, &["run", "--session", "order-1234", "Hi"]).await.with(0);
    for action in [&["delete"][..], &["cancel"], &["retry"], &["show", "--json"]] {
        let ended = ask(&world, &[&["sessions"], action, &["order-123"]].concat()).await.with(3);
        assert_contains(&ended.err, "if you mean order-1234");
    }
    assert_contains(&ask(&world, &["sessions", "show", "order"]).await.with(0).out, "order-1234");

    let part = end_of(&minted.session_id);
    let mut chat = Terminal::spawn(cli(&world, &["run", "--session", part]));
    chat.shows(&format!("Going on with session {}", minted.session_id)).await;
    let lookalike = ask(&world, &["run", "--session", part, "Hi"]).await.with(0);
    assert_contains(&lookalike.err, "Starting a new session");
    assert_eq!(lookalike.out, "One.\n");
    assert_eq!(ask(&world, &["run", "--session", "order-123", "Hi"]).await.with(0).out, "One.\n");

    for exact in [part, "order-123"] {
        ask(&world, &["sessions", "delete", exact]).await.with(0);
    }
    for kept in [&minted.session_id, "order-1234"] {
        assert_eq!(world.stored_events(kept).await.len(), 3);
    }
    world.check_history().await;
}

#[tokio::test]
async fn a_caller_gives_a_part_although_the_store_lists_nothing_for_it() {
    let world = World::with(refund()).token("app", "default", &["caller"]).start().await;
    let run = world.send("Refund order 7").await;
    run.next_approval().await;
    let token = secret_of("app");
    ask(&world, &["sessions", "list", "--token", &token]).await.with(5);
    ask(&world, &["sessions", "cancel", end_of(&run.session_id), "--token", &token]).await.with(0);
    assert_eq!(run.finished().await.status(), pb::RunStatus::Cancelled);
}
