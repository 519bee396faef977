//! Deletion, retention and figures.

use fermata_state_store::engine::SledEngine;
use tonic::Code;

use crate::{back_office::*, support::*};

#[tokio::test]
async fn a_deleted_session_leaves_only_a_record_of_who_deleted_it() {
    let world = office().token("janitor", "default", &["operator"]).start().await;
    let approval = finish_one(&world, "old").await;
    let events = world.stored_events("old").await.len() as u64;
    let mut watcher = latest_run(&world, "old").await.watch(events).await;

    let mut janitor = world.store().with(Credentials::of("janitor")).store_client();
    let request = pb::DeleteSessionRequest { session_id: "old".into(), ..Default::default() };
    janitor.delete_session(request).await.unwrap();

    refused(
        within("the watcher's end", watcher.message()).await,
        Code::NotFound,
        "SESSION_NOT_FOUND",
    );
    refused(stored_session(&world, "old").await, Code::NotFound, "SESSION_NOT_FOUND");
    refused(
        approval.decide(approval.verdict(pb::Verdict::Approve)).await,
        Code::NotFound,
        "APPROVAL_NOT_FOUND",
    );
    let [deletion] = &deletions(&world).await[..] else { panic!("not one deletion") };
    assert_eq!((&*deletion.session_id, &*deletion.by, deletion.events), ("old", "janitor", events));

    world.kill_store().await;
    let engine = SledEngine::open(&world.path("data")).unwrap();
    assert_eq!(records(&engine, OF_SESSIONS).await, []);
}

#[tokio::test]
async fn a_busy_session_or_another_tenants_is_not_deleted() {
    let world = office().start().await;
    finish_one(&world, "finished").await;
    leave_two_open(&world).await;
    for busy in ["paused", "interrupted"] {
        refused(delete(&world, busy, "").await, Code::FailedPrecondition, "SESSION_BUSY");
    }
    let mut stranger = world.store().with(Credentials::default().in_tenant("other")).store_client();
    let request = pb::DeleteSessionRequest { session_id: "finished".into(), ..Default::default() };
    refused(stranger.delete_session(request).await, Code::NotFound, "SESSION_NOT_FOUND");

    let stats = stats(&world).await;
    assert_eq!((stats.idle_sessions, stats.waiting_sessions, stats.running_sessions), (1, 1, 1));
    assert_eq!((&*stats.engine, stats.pending_approvals, stats.runners), ("sled", 1, 1));
    assert_eq!(stats.events, world.stored_logs().await.concat().len() as u64);
    assert_eq!(stats.usage.unwrap().input_tokens, 4 * INPUT_TOKENS);
    let paused = stored_session(&world, "paused").await.unwrap();
    assert_eq!(stats.oldest_pending_at, paused.pending_approvals[0].requested_at);
}

#[tokio::test]
async fn a_session_made_again_starts_clean_and_outlives_a_repeated_deletion() {
    let world = office().start().await;
    finish_one(&world, "again").await;
    let session = Some(pb::SessionKey { tenant: "default".into(), session_id: "again".into() });
    let load = pb::LoadCheckpointRequest { session, ..Default::default() };
    let old = world.store_client().load_checkpoint(load).await.unwrap().into_inner();
    delete(&world, "again", "first").await.unwrap();

    let gate = world.tools.hold("lookup");
    let run = world
        .start_run(pb::StartRunRequest { session_id: "again".into(), ..message("lookup") })
        .await;
    gate.reached(1).await;
    for epoch in 0..=old.lease.as_ref().unwrap().epoch {
        let lease = Some(pb::Lease { epoch, ..old.lease.clone().unwrap() });
        let late = pb::SaveCheckpointRequest {
            lease,
            checkpoint: old.checkpoint.clone(),
            ..Default::default()
        };
        refused(
            world.store_client().save_checkpoint(late).await,
            Code::FailedPrecondition,
            "STALE_EPOCH",
        );
    }
    gate.open();
    run.answer().await;
    assert_eq!(world.provider.last_request().user_texts(), ["lookup"]);

    delete(&world, "again", "first").await.unwrap();
    stored_session(&world, "again").await.unwrap();
    refused(delete(&world, "other", "first").await, Code::InvalidArgument, "REQUEST_ID_REUSED");

    delete(&world, "again", "second").await.unwrap();
    let mut request = pb::ListDeletionsRequest { page_size: 1, ..Default::default() };
    for more in [true, false] {
        let page = world.store_client().list_deletions(request.clone()).await.unwrap().into_inner();
        assert_eq!((page.deletions.len(), !page.next_page_token.is_empty()), (1, more));
        request.page_token = page.next_page_token;
    }
}

async fn only_the_idle_session_goes(world: &World) {
    let paused = begin(world, "paused", "script").await;
    paused.paused().await;
    begin(world, "idle", "Hello").await;
    eventually("retention", async || deletions(world).await.pop()).await;

    let deleted: Vec<_> =
        deletions(world).await.into_iter().map(|gone| (gone.session_id, gone.by)).collect();
    assert_eq!(deleted, [("idle".to_owned(), "retention".to_owned())]);
    assert_eq!(paused.session().await.state(), pb::SessionState::Waiting);
}

#[tokio::test]
async fn retention_deletes_idle_sessions_and_no_others() {
    only_the_idle_session_goes(&office().store_flags(["--retain-idle", "1s"]).start().await).await;

    let zero = fermata(["store", "--data", "unused", "--retain-idle", "0s"]).output().unwrap();
    assert_contains(&String::from_utf8_lossy(&zero.stderr), "leave the flag out");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn retention_by_two_stores_on_postgres_deletes_a_session_once() {
    let (cluster, port) = (Cluster::start(), Port::reserve());
    let world =
        office().database_url(&cluster.url()).store_flags(["--retain-idle", "1s"]).start().await;
    world.launch("store", world.store_command(&port)).await;
    only_the_idle_session_goes(&world).await;
}

#[tokio::test]
async fn a_repeated_decision_is_known_after_its_session_was_deleted() {
    let world = office().start().await;
    for (id, edit) in [("plain", ""), ("edited", r#"{"night":8}"#)] {
        let run = begin(&world, id, "script").await;
        let approval = run.next_approval().await;
        let request = pb::DecideRequest {
            request_id: id.into(),
            arguments_json: edit.into(),
            ..approval.verdict(pb::Verdict::Approve)
        };
        let first = approval.decide(request.clone()).await.unwrap();
        run.answer().await;
        delete(&world, id, "").await.unwrap();

        assert_eq!(approval.decide(request.clone()).await.unwrap(), first);
        assert_eq!(
            only_reply(&world, pb::converse_request::Request::Decide(request.clone())).await,
            pb::reply::Result::Decide(pb::DecideResponse { approval: Some(first) })
        );
        let fresh = pb::DecideRequest { request_id: "new".into(), ..request };
        refused(approval.decide(fresh).await, Code::NotFound, "APPROVAL_NOT_FOUND");
    }
}

#[tokio::test]
async fn a_repeated_retry_is_known_after_its_session_was_deleted() {
    let world = World::start([fails(404, "no such model"), says("Hello.")]).await;
    let run = world.send("Hi").await;
    run.finished().await;
    let retry = async |request_id: &str| {
        let (session_id, request_id) = (run.session_id.clone(), request_id.to_owned());
        let reply = world.client().retry_run(pb::RetryRunRequest { session_id, request_id }).await;
        reply.map(|reply| reply.into_inner().run_id)
    };
    let first = retry("once").await.unwrap();
    world.run(&run.session_id, &first).finished().await;
    delete(&world, &run.session_id, "").await.unwrap();

    assert_eq!(retry("once").await.unwrap(), first);
    refused(retry("new").await, Code::NotFound, "SESSION_NOT_FOUND");
}
