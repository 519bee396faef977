//! A runner refuses more streams and requests than it has room for, and recovers.

use std::time::Duration;

use fermata_common::limits::{
    REQUEST_BYTES, REQUEST_BYTES_IN_FLIGHT, RESERVED_STREAMS, RESULT_BYTES, STREAMS,
};
use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Code;

use super::{filler, padded};
use crate::support::*;

#[tokio::test]
async fn a_tenants_streams_past_its_share_are_refused_until_one_closes() {
    let world = World::start([says("Done.")]).await;
    let open = async || world.client().converse(stream::pending()).await;
    let opening = stream::iter(1..STREAMS - RESERVED_STREAMS).map(|_| open()).buffer_unordered(100);
    let _streams: Vec<_> = opening.map(Result::unwrap).collect().await;
    let (sender, requests) = mpsc::channel(1);
    let last = world.client().converse(ReceiverStream::new(requests)).await.unwrap();

    let why = refused(open().await, Code::ResourceExhausted, "TOO_MANY_STREAMS");
    assert_contains(&why, &STREAMS.to_string());
    let run = world.send("This needs no stream").await;
    let watch = async || world.client().watch_session(run.watch_request(0)).await;
    refused(watch().await, Code::ResourceExhausted, "TOO_MANY_STREAMS");
    let other = world.runner().with(Credentials::default().in_tenant("other"));
    rest(other.client().converse(stream::empty()).await.unwrap().into_inner()).await;

    drop(sender);
    rest(last.into_inner()).await;
    eventually("room for a stream", async || watch().await.ok()).await;
}

#[tokio::test]
async fn requests_do_not_pile_up_behind_a_silent_store() {
    let setup = World::with([says("Done.")]).runner_flags(["--lease-ttl", "1m"]);
    let world = setup.start().await;
    world.runner().logged("linked to the store").await;
    let store = world.store();
    store.freeze();
    let request = padded(message(""), REQUEST_BYTES);
    let send = async |_| world.client().start_run(request.clone()).await;
    // Only a refusal can come back while the store is frozen.
    let one_too_many = REQUEST_BYTES_IN_FLIGHT / REQUEST_BYTES + 1;
    let mut replies = stream::iter(0..one_too_many).map(send).buffer_unordered(one_too_many);

    refused(replies.next().await.unwrap(), Code::ResourceExhausted, "TOO_MANY_REQUESTS");
    store.kill().await;
    while let Some(reply) = replies.next().await {
        refused(reply, Code::Unavailable, "STORE_UNAVAILABLE");
    }
    world.start_store().await;
    assert_eq!(world.start_run(request.clone()).await.answer().await, "Done.");
    assert_eq!(world.stored_logs().await.len(), 1);
}

#[tokio::test]
async fn a_client_that_sends_and_never_reads_is_held_back() {
    const REQUESTS: usize = 100_000;
    let world = World::start([says("Done.")]).await;
    // Each is refused for its id, which the reply repeats.
    let cancel = pb::CancelRunRequest { request_id: filler(1024), ..Default::default() };
    let request =
        pb::ConverseRequest { request: Some(pb::converse_request::Request::Cancel(cancel)) };
    let (sender, requests) = mpsc::channel(1);
    let opened = world.client().converse(ReceiverStream::new(requests)).await;

    let mut sent = 0;
    while sender.send_timeout(request.clone(), Duration::from_secs(2)).await.is_ok() {
        sent += 1;
        assert!(sent < REQUESTS, "the runner reads on, although nobody takes its replies");
    }
    drop(sender);
    assert_eq!(rest(opened.unwrap().into_inner()).await.len(), sent);
}

#[tokio::test]
async fn a_turn_that_takes_longer_to_check_than_a_lease_lasts_keeps_its_lease() {
    let rule =
        "{ tool = 'refund', when = 'args.x.all(a, args.x.all(b, a == b))', action = 'deny' }";
    let costly = json!({ "x": vec![1; 140] });
    let turn = (0..64).fold(says("All at once."), |turn, _| turn.calls("refund", costly.clone()));
    let setup = World::with([turn, says("Done.")]).agent(&format!("rules = [{rule}]"));
    let setup = setup.runner_flags(["--lease-ttl", "2s"]).variable("TOKIO_WORKER_THREADS", "1");
    let world = setup.start().await;

    assert_eq!(world.send("Refund").await.answer().await, "Done.");
    assert_eq!(world.provider.requests().len(), 2);
}

#[tokio::test]
#[ignore = "long: it stores 200 MB"]
async fn long_answers_that_together_pass_a_commits_limit_all_arrive() {
    const CALLS: usize = 70;
    let answering = Gate::default();
    let batch = (0..CALLS).fold(says("All at once."), |turn, _| turn.calls("refund", "{}"));
    let setup = World::with([batch, says("Done.")]).runner_flags(["--max-runs", "1"]);
    let world = setup.agent("result_max_chars = 100").start().await;
    let run = world.send("Refund").await;
    run.paused().await;
    // With the runner full, the answers gather in the store.
    world.provider.interject([waits(&answering).says("Done.")]);
    world.send("Take the only place").await;
    answering.reached(1).await;
    for _ in 0..CALLS {
        let approval = run.next_approval().await;
        let result = filler(RESULT_BYTES);
        let answer = pb::DecideRequest { result, ..approval.verdict(pb::Verdict::Respond) };
        approval.decide(answer).await.unwrap();
    }
    answering.open();

    assert_eq!(run.wait().await.finished.unwrap().text, "Done.");
    assert_eq!(world.provider.last_request().results().len(), CALLS);
}
