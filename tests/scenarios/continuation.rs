//! `DeleteThenContinue`, called on the store as a runner would.

use std::time::Duration;

use tonic::Code;

use crate::support::*;

async fn load(world: &World, run: &Run<'_>) -> pb::LoadCheckpointResponse {
    let session = pb::SessionKey { tenant: "default".into(), session_id: run.session_id.clone() };
    let request = pb::LoadCheckpointRequest { session: Some(session), ..Default::default() };
    world.store_client().load_checkpoint(request).await.unwrap().into_inner()
}

fn approve(approval: &pb::Approval) -> pb::DeleteThenContinueRequest {
    let decision = pb::Decision {
        verdict: pb::Verdict::Approve.into(),
        by: "lead".into(),
        ..Default::default()
    };
    let vote = pb::Vote {
        approval_id: approval.id.clone(),
        decision: Some(decision),
        ..Default::default()
    };
    pb::DeleteThenContinueRequest {
        origin: Some(pb::Origin {
            tenant: "default".into(),
            actor: "lead".into(),
            ..Default::default()
        }),
        answer: Some(pb::delete_then_continue_request::Answer::Vote(vote)),
    }
}

#[tokio::test]
async fn a_late_save_from_before_the_pause_cannot_bring_it_back() {
    let world = World::start([calls("refund", "{}"), says("Done.")]).await;
    let run = world.send("Refund").await;
    let approval = run.next_approval().await;
    run.paused().await;
    world.kill_runner().await;
    let paused = load(&world, &run).await;

    world.store_client().delete_then_continue(approve(&approval)).await.unwrap();
    let continued = load(&world, &run).await;
    assert_ne!(continued.checkpoint, paused.checkpoint);

    // Not even with the right revision.
    let stale = paused.checkpoint.unwrap();
    let next_revision = continued.checkpoint.as_ref().unwrap().revision + 1;
    for revision in [stale.revision, stale.revision + 1, next_revision] {
        let late = pb::SaveCheckpointRequest {
            lease: paused.lease.clone(),
            commit_id: u64::MAX - revision,
            checkpoint: Some(pb::Checkpoint { revision, ..stale.clone() }),
            ..Default::default()
        };
        refused(
            world.store_client().save_checkpoint(late).await,
            Code::FailedPrecondition,
            "STALE_EPOCH",
        );
    }
    assert_eq!(load(&world, &run).await, continued);

    world.start_runner().await;
    assert_eq!(run.answer().await, "Done.");
    assert_eq!(world.times_called("refund"), 1);
    world.check_history().await;
}

#[tokio::test]
async fn a_store_killed_around_an_answer_holds_the_pause_or_the_continuation() {
    let world = World::start([calls("refund", "{}"), says("Done.")]).await;
    // From before the request is read to after it is acknowledged.
    for (micros, rounds) in [0, 500, 1_000, 2_000, 3_000, 5_000, 8_000, 20_000].into_iter().zip(1..)
    {
        let run = world.send("Refund").await;
        let approval = run.next_approval().await;
        run.paused().await;
        world.kill_runner().await;
        let before = load(&world, &run).await;

        let mut client = world.store_client();
        let answer = tokio::spawn({
            let request = approve(&approval);
            async move { client.delete_then_continue(request).await.is_ok() }
        });
        tokio::task::spawn_blocking(move || std::thread::sleep(Duration::from_micros(micros)))
            .await
            .unwrap();
        world.kill_store().await;
        let acknowledged = answer.await.unwrap();
        world.start_store().await;

        let after = load(&world, &run).await;
        let continued = after != before;
        assert!(continued || !acknowledged, "an acknowledged answer was lost");
        if continued {
            assert_eq!(of_kind!(after.events, ApprovalDecided).len(), 1);
            assert!(!after.checkpoint.unwrap().run.unwrap().waiting);
            assert!(after.lease.unwrap().epoch > before.lease.unwrap().epoch);
        }
        world.start_runner().await;
        if !continued {
            approval.approve().await;
        }
        assert_eq!(run.answer().await, "Done.");
        assert_eq!(world.times_called("refund"), rounds);
    }
    world.check_history().await;
}
