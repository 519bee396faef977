//! Backup and restore.

use futures::{StreamExt, stream};
use pb::{IfBusy, Outcome};
use tonic::Code;

use crate::{back_office::*, support::*};

/// A backup of a finished, a paused and an interrupted run, and of one deletion.
pub async fn three_sessions(world: &World) -> Vec<u8> {
    begin(world, "deleted", "Hello").await.answer().await;
    delete(world, "deleted", "").await.unwrap();
    finish_one(world, "finished").await;
    leave_two_open(world).await;
    back_up(world).await.unwrap()
}

#[tokio::test]
async fn a_restored_store_goes_on_only_as_far_as_people_say() {
    let (source, target) = tokio::join!(office().start(), office().start());
    let counts = restore(&target, &three_sessions(&source).await).await.unwrap();
    assert_eq!((counts.sessions, counts.pending_approvals, counts.interrupted_runs), (3, 1, 1));

    for id in ["finished", "paused", "interrupted"] {
        assert!(target.stored_events(id).await.starts_with(&source.stored_events(id).await));
        assert_eq!(stored_session(&target, id).await.unwrap().lease_holder, "");
    }
    assert_eq!(deletions(&target).await, deletions(&source).await);
    let asked = stored_session(&source, "paused").await.unwrap().pending_approvals.remove(0);
    let marked = [pb::Approval { may_have_run: true, ..asked }];
    assert_eq!(stored_session(&target, "paused").await.unwrap().pending_approvals, marked);
    let list = async |world: &World, state: pb::ApprovalState| {
        let request = pb::ListApprovalsRequest { state: state.into(), ..Default::default() };
        world.client().list_approvals(request).await.unwrap().into_inner().approvals
    };
    assert_eq!(list(&target, pb::ApprovalState::Pending).await, marked);
    assert_eq!(
        list(&target, pb::ApprovalState::Approved).await,
        list(&source, pb::ApprovalState::Approved).await
    );

    // A request from before the backup is still known.
    assert_eq!(
        begin(&target, "finished", "script").await.id,
        latest_run(&source, "finished").await.id
    );
    assert!(target.provider.requests().is_empty());
    complete_all(&target, true).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_backup_moves_from_sled_to_postgres_and_back() {
    let cluster = Cluster::start();
    let (source, postgres, target) = tokio::join!(
        office().start(),
        office().database_url(&cluster.url()).start(),
        office().start()
    );
    restore(&postgres, &three_sessions(&source).await).await.unwrap();
    restore(&target, &back_up(&postgres).await.unwrap()).await.unwrap();
    assert_eq!(target.stored_logs().await, postgres.stored_logs().await);
    complete_all(&postgres, true).await;
    complete_all(&target, true).await;
}

#[tokio::test]
async fn a_restored_call_is_never_said_not_to_have_run() {
    let (source, middle, target) =
        tokio::join!(office().start(), office().start(), office().start());
    for id in ["denied", "cancelled"] {
        begin(&source, id, "script").await.paused().await;
    }
    source.reconfigure(
        "agents.ops.rules = [{ tool = 'script', action = 'ask', expires_after = '2s' }]",
    );
    source.restart_runner().await;
    begin(&source, "expired", "chain").await.paused().await;
    source.kill_runner().await;
    middle.kill_runner().await;
    restore(&middle, &back_up(&source).await.unwrap()).await.unwrap();
    restore(&target, &back_up(&middle).await.unwrap()).await.unwrap();

    latest_run(&target, "denied").await.next_approval().await.deny("Not tonight.").await;
    latest_run(&target, "cancelled").await.cancel().await;
    for id in ["denied", "cancelled", "expired"] {
        let run = latest_run(&target, id).await;
        let result = run.result("script").await;
        assert_eq!(result.outcome(), Outcome::Unknown, "{id}");
        assert_contains(&result.text, "may have taken effect");
        // Two restores mark it once.
        let changes = of_kind!(run.events().await, ApprovalDecided);
        let changes = changes.iter().flat_map(|change| &change.approval);
        let marks: Vec<_> =
            changes.map(|it| (it.state() == pb::ApprovalState::Pending, it.may_have_run)).collect();
        assert_eq!(marks, [(true, true), (false, true)], "{id}");
    }
    assert_eq!(latest_run(&target, "denied").await.answer().await, "Done.");
    // Nobody has looked at this one, so the allowed call that would follow waits for a retry.
    let expired = latest_run(&target, "expired").await;
    assert_eq!(expired.finished().await.error.unwrap().reason, "RESTORED");
    assert_eq!(target.tools.ledger(), []);
    assert_eq!(expired.retry().await.answer().await, "Done.");
    assert_eq!((target.times_called("script"), target.times_called("lookup")), (0, 1));
    target.check_history().await;
}

#[tokio::test]
async fn a_restored_run_stays_paused_past_one_expiry_and_goes_on_at_an_answer() {
    let setup = || {
        World::with([calls("refund", "{}").calls("deploy", "{}"), says("Done.")])
            .agent("rules = [{ tool = 'refund', action = 'ask', expires_after = '2s' }]")
    };
    let (source, target) = tokio::join!(setup().start(), setup().start());
    begin(&source, "two", "Go").await.paused().await;
    source.kill_runner().await;
    restore(&target, &back_up(&source).await.unwrap()).await.unwrap();

    let run = latest_run(&target, "two").await;
    assert_eq!(run.result("refund").await.outcome(), Outcome::Unknown);
    assert_eq!(run.paused().await.pending_approvals.len(), 1);
    run.next_approval().await;
    run.next_approval().await.deny("It ran.").await;
    assert_eq!(run.answer().await, "Done.");
    target.check_history().await;
}

#[tokio::test]
async fn a_restored_approval_warns_its_readers_and_takes_no_edit() {
    let (source, target) = tokio::join!(office().start(), office().start());
    let seen = begin(&source, "paused", "script").await.paused().await.last_seq;
    restore(&target, &back_up(&source).await.unwrap()).await.unwrap();

    let run = latest_run(&target, "paused").await;
    let news = events_in(vec![next(&mut run.watch(seen).await).await]);
    let marked = fermata_common::checkpoint::approval_in(&news[0]).unwrap();
    assert_eq!((marked.state(), marked.may_have_run), (pb::ApprovalState::Pending, true));
    let show = fermata(["sessions", "show", "paused", "--store", &target.store().url]);
    let shown = tokio::process::Command::from(show).output().await.unwrap().stdout;
    assert_contains(&String::from_utf8(shown).unwrap(), "script may already have run");

    let approval = run.next_approval().await;
    refused(approval.edit(r#"{"night":8}"#).await, Code::InvalidArgument, "INVALID_EDIT");
    approval.approve().await;
    assert_eq!(run.answer().await, "Done.");
    target.check_history().await;
}

#[tokio::test]
async fn a_follower_from_beyond_a_restored_log_is_refused() {
    let (source, target) = tokio::join!(office().start(), office().start());
    let original = begin(&source, "s", "Hello").await;
    original.answer().await;
    restore(&target, &back_up(&source).await.unwrap()).await.unwrap();
    original.follow_up("More").await.answer().await;

    let watch = latest_run(&target, "s").await.watch_request(original.session().await.last_seq);
    let following = target.client().watch_session(watch.clone()).await;
    refused(following, Code::FailedPrecondition, "SEQ_BEYOND_LOG");
    let attach = pb::converse_request::Request::Attach(watch.clone());
    let reply = only_reply(&target, attach).await;
    assert!(matches!(reply, pb::reply::Result::Error(error) if error.reason == "SEQ_BEYOND_LOG"));
    let reading = pb::WatchSessionRequest { follow: false, ..watch };
    assert_eq!(rest(target.client().watch_session(reading).await.unwrap().into_inner()).await, []);
}

#[tokio::test]
async fn a_pending_approval_survives_beside_a_call_that_was_in_flight() {
    let (source, target) = tokio::join!(office().start(), office().start());
    let gate = source.tools.hold("lookup");
    begin(&source, "mixed", "both").await;
    gate.reached(1).await;
    restore(&target, &back_up(&source).await.unwrap()).await.unwrap();

    let run = latest_run(&target, "mixed").await;
    assert_eq!(run.result("lookup").await.outcome(), Outcome::Unknown);
    run.next_approval().await.approve().await;
    run.answer().await;
    assert_eq!((target.times_called("script"), target.times_called("lookup")), (1, 0));
    target.check_history().await;
}

#[tokio::test]
async fn queued_messages_are_kept_and_wait_for_a_retry() {
    let (source, target) = tokio::join!(office().start(), office().start());
    leave_two_open(&source).await;
    let mut last_queued = Vec::new();
    for id in ["interrupted", "paused"] {
        let run = latest_run(&source, id).await;
        run.send("Second", IfBusy::Queue).await;
        last_queued.push(target.run(id, &run.send("Third", IfBusy::Queue).await.id));
    }
    restore(&target, &back_up(&source).await.unwrap()).await.unwrap();
    latest_run(&target, "paused").await.cancel().await;

    for queued in &last_queued {
        assert_eq!(queued.finished().await.error.unwrap().reason, "RESTORED");
    }
    assert!(target.provider.requests().is_empty());
    for queued in &last_queued {
        queued.retry().await.answer().await;
        let prompt = target.provider.last_request().text();
        assert!(prompt.contains("Second") && prompt.contains("Third"), "{prompt}");
    }
    target.check_history().await;
}

#[tokio::test]
async fn a_bad_file_or_a_store_in_use_is_refused_and_nothing_changes() {
    let (source, target) = tokio::join!(office().start(), office().start());
    // Large enough that some of it is staged before the damage shows.
    begin(&source, "big", &"x".repeat(1_500_000)).await.finished().await;
    let file = three_sessions(&source).await;
    refused(restore(&source, &file).await, Code::FailedPrecondition, "STORE_NOT_EMPTY");

    let changed = |at: usize, mask: u8| {
        let mut file = file.clone();
        file[at] ^= mask;
        file
    };
    for (bad, complaint) in [
        (Vec::new(), "is empty"),
        (b"[models.main]".to_vec(), "not a Fermata backup"),
        (changed(18, 64), "use a newer release"),
        (changed(file.len() - 200, 1), "the backup is"),
        (file[..file.len() - 1].to_vec(), "cut short"),
        ([&file[..], b"\n"].concat(), "more bytes follow"),
    ] {
        assert_contains(
            &refused(restore(&target, &bad).await, Code::InvalidArgument, "INVALID_BACKUP"),
            complaint,
        );
        assert!(target.stored_logs().await.is_empty() && deletions(&target).await.is_empty());
    }
    assert_eq!(restore(&target, &file).await.unwrap().sessions, 4);
}

#[tokio::test]
async fn a_restore_in_progress_is_alone_and_unseen_and_a_kill_undoes_it() {
    let (source, target) = tokio::join!(office().start(), office().start());
    let file = three_sessions(&source).await;
    let stalled = stream::iter(pieces_of(&file[..file.len() - 1])).chain(stream::pending());
    let mut client = target.store_client();
    let restoring = tokio::spawn(async move { client.restore(stalled).await });

    let refusal = eventually("the restore to begin", async || back_up(&target).await.err()).await;
    assert_contains(refusal.message(), "being restored");
    let second =
        refused(restore(&target, &file).await, Code::FailedPrecondition, "STORE_NOT_EMPTY");
    assert_contains(&second, "another restore");
    let newcomer = target.client().start_run(message("Hello")).await;
    assert_contains(&refused(newcomer, Code::Unavailable, "STORE_UNAVAILABLE"), "being restored");
    assert!(target.stored_logs().await.is_empty());

    target.restart_both().await;
    restoring.await.unwrap().unwrap_err();
    assert!(target.stored_logs().await.is_empty());
    restore(&target, &file).await.unwrap();
    complete_all(&target, true).await;
}
