//! Records that were damaged while the store was down, and data from a newer release.

use fermata_state_store::engine::{Engine, Key, Record, SledEngine, Write};
use tonic::Code;

use crate::{back_office::*, support::*};

/// Stops the store, and rewrites the first record of this kind that `pick` likes.
async fn rewrite(
    world: &World,
    kind: &str,
    pick: impl Fn(&Key, &[u8]) -> bool,
    change: impl Fn(&Key, &mut Vec<u8>),
) {
    world.kill_store().await;
    let engine = SledEngine::open(&world.path("data")).unwrap();
    let mut all = records(&engine, kind).await.into_iter();
    let (key, record) = all.find(|(key, record)| pick(key, &record.value)).unwrap();
    let mut value = record.value.to_vec();
    change(&key, &mut value);
    let changes = vec![(key, Some(Record { value: value.into(), ..record }))];
    engine.write(Write { guards: Vec::new(), changes }).await.unwrap();
}

fn holds(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

/// The damaged session is named by a backup, and once it is deleted nothing of it is left.
async fn others_work_and_it_can_be_deleted(world: &World) {
    assert_eq!(world.tools.ledger(), []);
    finish_one(world, "healthy").await;
    let message = refused(back_up(world).await, Code::DataLoss, "DAMAGED_RECORD");
    assert_contains(&message, r#"the session "hurt" of the tenant "default" is damaged"#);

    delete(world, "hurt", "").await.unwrap();
    back_up(world).await.unwrap();
    delete(world, "healthy", "").await.unwrap();
    world.kill_store().await;
    let engine = SledEngine::open(&world.path("data")).unwrap();
    assert_eq!(records(&engine, OF_SESSIONS).await, []);
}

#[tokio::test]
async fn a_damaged_event_fails_its_run_and_no_tool_runs() {
    let world = office().start().await;
    let run = begin(&world, "hurt", "script").await;
    let approval = run.next_approval().await;
    run.paused().await;
    // The model's turn, with an argument that is still good JSON.
    let other_night = |_: &Key, value: &mut Vec<u8>| {
        let digit = value.windows(3).position(|window| window == b":7}").unwrap() + 1;
        value[digit] = b'8';
    };
    rewrite(&world, "E", |_, value| holds(value, "night"), other_night).await;
    world.start_store().await;

    persist("the decision", async || approval.decide(approval.verdict(pb::Verdict::Approve)).await)
        .await;
    let error = run.wait().await.finished.unwrap().error.unwrap();
    assert_eq!(error.reason, "DAMAGED_RECORD");
    assert_contains(&error.message, r#"event 2 of session "hurt" is damaged"#);
    others_work_and_it_can_be_deleted(&world).await;
}

#[tokio::test]
async fn a_damaged_head_stops_its_session_alone() {
    let world = office().start().await;
    let run = begin(&world, "hurt", "script").await;
    let approval = run.next_approval().await;
    run.paused().await;
    rewrite(&world, "H", |key, _| holds(key, "hurt"), |_, value| value[20] ^= 1).await;
    world.start_store().await;
    world.restart_runner().await;

    let decided = approval.decide(approval.verdict(pb::Verdict::Approve)).await;
    assert_contains(&refused(decided, Code::DataLoss, "DAMAGED_RECORD"), "hurt");
    refused(stored_session(&world, "hurt").await, Code::DataLoss, "DAMAGED_RECORD");
    assert_eq!(stats(&world).await.damaged_sessions, 1);
    others_work_and_it_can_be_deleted(&world).await;
}

#[tokio::test]
async fn data_of_a_newer_format_is_refused_and_left_alone() {
    let world = office().start().await;
    world.skip_history_check();
    finish_one(&world, "finished").await;
    let set_version = |version: u8| {
        move |key: &Key, value: &mut Vec<u8>| {
            *value = vec![0x08, version];
            value.extend(crc32fast::hash(&[key, &value[..]].concat()).to_le_bytes());
        }
    };
    rewrite(&world, "F", |_, _| true, set_version(9)).await;

    let store = world.spawn("store", world.store_command(world.store_port()));
    assert!(!store.exited().await.success());
    assert_contains(&store.logged("format version 9").await, "use a newer release");
    let engine = SledEngine::open(&world.path("data")).unwrap();
    assert_eq!(records(&engine, "H").await.len(), 1);
}
