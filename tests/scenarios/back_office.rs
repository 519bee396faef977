//! What the scenarios about stored data share: sessions in each state, and the ops calls.

use fermata_state_store::engine::{Engine, Key, Record, Scan};
use tonic::Status;

use crate::support::*;

/// A command whose target is the same in every world, so that an approval holds in another one.
const SCRIPT_TOOL: &str = r#"tools.script.command = ["sh", "commands/tool.sh", "script"]"#;

pub fn office() -> Setup {
    office_with(script(turn))
}

pub fn office_with(model: Script) -> Setup {
    World::with(model).config(SCRIPT_TOOL)
}

/// The model makes the calls that the first message names, and then says "Done.".
pub fn turn(request: &Request) -> Turn {
    match (request.turns(), request.user_texts()[0]) {
        (0, "script") => calls("script", json!({ "night": 7 })),
        (0, "lookup") => calls("lookup", json!({})),
        (0, "both") => calls("script", json!({})).calls("lookup", json!({})),
        (0, "chain") => calls("script", json!({})),
        (1, "chain") => calls("lookup", json!({})),
        _ => says("Done."),
    }
}

pub async fn begin<'w>(world: &'w World, session_id: &str, text: &str) -> Run<'w> {
    let (session_id, request_id) = (session_id.to_owned(), format!("begin-{session_id}"));
    world.start_run(pb::StartRunRequest { session_id, request_id, ..message(text) }).await
}

/// A session with an approved call behind it. Gives that approval.
pub async fn finish_one<'w>(world: &'w World, session_id: &str) -> Approval<'w> {
    let run = begin(world, session_id, "script").await;
    let approval = run.next_approval().await;
    approval.approve().await;
    run.answer().await;
    approval
}

/// Adds the sessions "paused", which waits for an approval, and "interrupted", whose call hangs.
pub async fn leave_two_open(world: &World) {
    begin(world, "paused", "script").await.paused().await;
    let gate = world.tools.hold("lookup");
    begin(world, "interrupted", "lookup").await;
    gate.reached(1).await;
}

pub async fn stored_session(world: &World, id: &str) -> Result<pb::Session, Status> {
    let request = pb::GetSessionRequest { session_id: id.to_owned() };
    Ok(world.store_client().get_session(request).await?.into_inner().session.unwrap())
}

/// The session's latest run.
pub async fn latest_run<'w>(world: &'w World, session_id: &str) -> Run<'w> {
    let log = world.stored_events(session_id).await;
    let start =
        log.iter().rfind(|event| matches!(event.kind, Some(pb::event::Kind::RunStarted(_))));
    world.run(session_id, &start.unwrap().run_id)
}

pub async fn stats(world: &World) -> pb::GetStatsResponse {
    world.store_client().get_stats(pb::GetStatsRequest {}).await.unwrap().into_inner()
}

pub async fn deletions(world: &World) -> Vec<pb::Deletion> {
    let page = world.store_client().list_deletions(pb::ListDeletionsRequest::default()).await;
    page.unwrap().into_inner().deletions
}

pub async fn delete(world: &World, session_id: &str, request_id: &str) -> Result<(), Status> {
    let request =
        pb::DeleteSessionRequest { session_id: session_id.into(), request_id: request_id.into() };
    world.store_client().delete_session(request).await.map(drop)
}

/// The reply to a request that leaves its `Converse` stream with nothing else to say.
pub async fn only_reply(
    world: &World,
    request: pb::converse_request::Request,
) -> pb::reply::Result {
    let requests = tokio_stream::once(pb::ConverseRequest { request: Some(request) });
    let responses = rest(world.client().converse(requests).await.unwrap().into_inner()).await;
    match &responses[..] {
        [
            pb::ConverseResponse { response: Some(pb::converse_response::Response::Reply(reply)) },
        ] => reply.result.clone().unwrap(),
        other => panic!("{other:?}"),
    }
}

pub async fn back_up(world: &World) -> Result<Vec<u8>, Status> {
    let mut pieces = world.store_client().backup(pb::BackupRequest {}).await?.into_inner();
    let mut file = Vec::new();
    while let Some(piece) = pieces.message().await? {
        file.extend(piece.data);
    }
    Ok(file)
}

pub fn pieces_of(file: &[u8]) -> Vec<pb::RestoreRequest> {
    file.chunks(100_000).map(|piece| pb::RestoreRequest { data: piece.to_vec() }).collect()
}

pub async fn restore(world: &World, file: &[u8]) -> Result<pb::RestoreResponse, Status> {
    Ok(world.store_client().restore(tokio_stream::iter(pieces_of(file))).await?.into_inner())
}

/// Takes the sessions "finished", "paused" and "interrupted", which came from another world, to
/// their ends. No call that may have run there runs here unasked.
pub async fn complete_all(world: &World, restored: bool) {
    let finished = latest_run(world, "finished").await;
    assert_eq!(finished.answer().await, "Done.");
    assert_eq!(finished.follow_up("And now?").await.answer().await, "Done.");

    let mut interrupted = latest_run(world, "interrupted").await;
    assert_eq!(interrupted.result("lookup").await.outcome(), pb::Outcome::Unknown);
    if restored {
        assert_eq!(interrupted.finished().await.error.unwrap().reason, "RESTORED");
        interrupted = interrupted.retry().await;
    }
    assert_eq!(interrupted.answer().await, "Done.");
    assert_eq!(world.tools.ledger(), []);

    let paused = latest_run(world, "paused").await;
    let approval = paused.next_approval().await;
    assert_eq!(approval.current().await.may_have_run, restored);
    assert_eq!(approval.approve().await.may_have_run, restored);
    assert_eq!(paused.answer().await, "Done.");
    let keys: Vec<_> = world.tools.ledger().into_iter().map(|execution| execution.key).collect();
    assert_eq!(keys, [approval.call_id.as_str()]);
    world.check_history().await;
}

/// Every record whose key starts with one of these letters.
pub async fn records(engine: &dyn Engine, kinds: &str) -> Vec<(Key, Record)> {
    let scan = Scan { from: vec![1], until: vec![255], max_records: 100_000, max_bytes: 1 << 28 };
    let mut records = engine.scan(scan).await.unwrap();
    records.retain(|(key, _)| kinds.as_bytes().contains(&key[0]));
    records
}

/// The kinds of record that belong to a session, or to a deletion or restore in progress.
pub const OF_SESSIONS: &str = "ABCEGHLPQRSUr";
