//! AG-UI, event by event.

use super::*;
use crate::gateway::pending;

fn run(messages: Value, resume: Value) -> Value {
    json!({ "threadId": "c", "runId": "r", "messages": messages, "resume": resume })
}

#[tokio::test]
async fn a_chat_that_may_not_approve_looks_again_and_an_answer_after_the_fact_is_harmless() {
    let turns = [calls("refund", r#"{"order":7}"#), says("Paid.")];
    let world = World::with(turns).token("site", "default", &["caller"]).start().await;
    let send = |body| post(&world, "ops/ag-ui", "site", body);
    let hello = json!([{ "id": "m", "role": "user", "content": "Refund 7" }]);
    let paused = events(send(run(hello.clone(), json!([])))).await;
    let outcome = &find(&paused, "RUN_FINISHED")["outcome"];
    let entry = |status, payload| json!([{ "interruptId": outcome["interrupts"][0]["id"], "status": status, "payload": payload }]);
    let yes = entry("resolved", json!({ "approved": true }));
    assert_contains(&refusal(send(run(json!([]), yes))).await, "MISSING_ROLE");

    let stored = &find(&paused, "MESSAGES_SNAPSHOT")["messages"];
    for (messages, status) in [(&hello, "resolved"), (stored, "cancelled")] {
        let again = events(send(run(messages.clone(), entry(status, Value::Null)))).await;
        assert_eq!(&find(&again, "RUN_FINISHED")["outcome"], outcome);
    }
    pending(&world).await.approve().await;
    world.run("c", "").wait().await;
    let done = events(send(run(hello, entry("resolved", json!({ "approved": false }))))).await;
    let messages = find(&done, "MESSAGES_SNAPSHOT")["messages"].as_array().unwrap();
    let contents: Vec<_> = messages.iter().map(|it| &it["content"]).collect();
    assert_eq!(contents, ["Refund 7", "", "refund done", "Paid."]);
    world.check_history().await;
}

#[tokio::test]
async fn a_snapshot_takes_back_void_text_and_shows_an_imported_history_and_an_image() {
    let world = World::start([says("Hello."), says("Hello again."), says("A dot.")]).await;
    let earlier = |role: pb::Role, text: &str| pb::HistoryMessage {
        role: role.into(),
        text: text.into(),
        ..Default::default()
    };
    let history = vec![earlier(pb::Role::User, "Hi"), earlier(pb::Role::Assistant, "Hello.")];
    world
        .start_run(pb::StartRunRequest { session_id: "c".into(), history, ..message("Hi again") })
        .await
        .answer()
        .await;

    let gate = Gate::default();
    world.provider.interject([says("A cat").waits(&gate).cut_off()]);
    let image = json!({ "type": "image", "source": { "type": "data", "value": "iVBORw0KGgo=", "mimeType": "image/png" } });
    let asked = json!([{ "id": "m", "role": "user", "content": [{ "type": "text", "text": "What?" }, image] }]);
    let mut stream = Events::of(post(&world, "ops/ag-ui", ROOT, run(asked, Value::Null))).await;
    stream.until("TEXT_MESSAGE_CONTENT").await.unwrap();
    gate.open();
    let snapshot = stream.until("MESSAGES_SNAPSHOT").await.unwrap();
    let texts: Vec<_> = snapshot["messages"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|it| it["content"].as_str())
        .collect();
    assert_eq!(
        snapshot["messages"][4]["content"][1]["source"]["value"],
        "data:image/png;base64,iVBORw0KGgo="
    );
    stream.seen.clear();
    assert_eq!(
        texts.join("|") + "|" + &said(&stream.all().await),
        "Hi|Hello.|Hi again|Hello again.|A dot."
    );
    world.check_history().await;
}
