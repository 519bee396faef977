//! Whatever was accepted reads back, through every read of both services.

use fermata_common::limits::*;
use futures::stream;
use pb::{converse_request, converse_response, watch_approvals_response};

use super::{CLIENT_TOOL, filler, largest_images, object_of, padded};
use crate::support::*;

/// Reads a session that is idle or waiting in every way that there is, and gives its log.
async fn read_back(world: &World, run: &Run<'_>) -> Vec<pb::Event> {
    let (mut runner, mut store) = (world.client(), world.store_client());
    let session_id = run.session_id.clone();
    let session = run.wait().await.session.unwrap();
    let log = world.stored_events(&session_id).await;
    assert_eq!(log.len() as u64, session.last_seq);
    assert!(run.events().await == log);

    let attach = Some(converse_request::Request::Attach(run.watch_request(0)));
    let talk = runner.converse(stream::iter([pb::ConverseRequest { request: attach }])).await;
    let heard = rest(talk.unwrap().into_inner()).await.into_iter();
    let heard = heard.filter_map(|message| match message.response {
        Some(converse_response::Response::Event(event)) => Some(event),
        _ => None,
    });
    assert!(heard.eq(log.iter().cloned()));

    let get = pb::GetSessionRequest { session_id: session_id.clone() };
    assert!(run.session().await == session);
    assert!(store.get_session(get).await.unwrap().into_inner().session.unwrap() == session);
    let listed = store.list_sessions(pb::ListSessionsRequest::default()).await.unwrap();
    assert!(listed.into_inner().sessions == [session.clone()]);

    let key = pb::SessionKey { tenant: session.tenant, session_id };
    let mut after_seq = 0;
    while after_seq < session.last_seq {
        let load =
            pb::LoadCheckpointRequest { session: Some(key.clone()), after_seq, max_events: 0 };
        after_seq += store.load_checkpoint(load).await.unwrap().into_inner().events.len() as u64;
    }
    read_approvals_back(world, &log).await;
    log
}

async fn read_approvals_back(world: &World, log: &[pb::Event]) {
    let (mut runner, mut store) = (world.client(), world.store_client());
    let changes = log.iter().filter_map(fermata_common::checkpoint::approval_in);
    let latest: std::collections::BTreeMap<_, _> = changes.map(|one| (&one.id, one)).collect();
    for (id, approval) in &latest {
        let get = pb::GetApprovalRequest { approval_id: id.to_string(), with_parameters: false };
        let found = runner.get_approval(get).await.unwrap().into_inner().approval;
        assert!(found.as_ref() == Some(*approval));
    }
    let in_state = |state| latest.values().filter(|approval| approval.state() == state).count();

    for state in [pb::ApprovalState::Pending, pb::ApprovalState::Approved] {
        let mut request =
            pb::ListApprovalsRequest { state: state.into(), page_size: 1000, ..Default::default() };
        let mut listed = 0;
        loop {
            let page = runner.list_approvals(request.clone()).await.unwrap().into_inner();
            assert!(store.list_approvals(request.clone()).await.unwrap().into_inner() == page);
            listed += page.approvals.len();
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break;
            }
        }
        assert_eq!(listed, in_state(state));
    }

    let watch = runner.watch_approvals(pb::WatchApprovalsRequest::default()).await;
    let (mut stream, mut told) = (watch.unwrap().into_inner(), 0);
    while let Some(watch_approvals_response::Response::Approval(_)) =
        next(&mut stream).await.response
    {
        told += 1;
    }
    assert_eq!(told, in_state(pb::ApprovalState::Pending));
}

#[tokio::test]
async fn the_largest_message_and_the_largest_turn_read_back() {
    let answer = filler(TURN_BYTES - 64);
    let instructions = format!("instructions = '{}'", filler(INSTRUCTIONS_BYTES));
    let world = World::with([says(&answer)]).agent(&instructions).start().await;
    let label = |index| (format!("{index:0ID_BYTES$}"), filler(LABEL_VALUE_BYTES));
    let request = pb::StartRunRequest {
        session_id: filler(ID_BYTES),
        labels: (0..LABELS).map(label).collect(),
        context_json: object_of(CONTEXT_BYTES),
        ..message("")
    };
    let request = padded(request, REQUEST_BYTES);
    let run = world.start_run(request.clone()).await;

    assert!(run.answer().await == answer);
    assert!(of_kind!(read_back(&world, &run).await, RunStarted)[0].text == request.text);
    world.check_history().await;
}

#[tokio::test]
async fn the_most_and_largest_gated_calls_read_back() {
    let arguments = object_of(TURN_BYTES / CALLS_PER_TURN - 128);
    let batch = (0..CALLS_PER_TURN).fold(says("All."), |turn, _| turn.calls("refund", &arguments));
    let world = World::start([batch]).await;
    let run = world.send("Refund").await;

    assert_eq!(run.paused().await.open_calls.len(), CALLS_PER_TURN);
    assert_eq!(of_kind!(read_back(&world, &run).await, ApprovalRequested).len(), CALLS_PER_TURN);
    world.check_history().await;
}

#[tokio::test]
async fn the_largest_edits_of_the_largest_calls_read_back() {
    let proposed = object_of(ARGUMENTS_BYTES);
    let edited = proposed.replacen('x', "y", 1);
    let turn = calls("refund", &proposed).calls("refund", &proposed).calls("deploy", "{}");
    let world = World::start([turn]).await;
    let run = world.send("Refund").await;
    for _ in 0..2 {
        run.next_approval().await.edit(&edited).await.unwrap();
    }
    world.tools.called("refund", 2).await;

    run.paused().await;
    assert_eq!(of_kind!(read_back(&world, &run).await, ApprovalDecided).len(), 2);
    assert!(world.tools.arguments("refund") == [edited.as_str(); 2]);
    world.check_history().await;
}

#[tokio::test]
async fn the_largest_result_with_images_reads_back() {
    let world = World::with([calls("pick", "{}"), says("Done.")]).config(CLIENT_TOOL).start().await;
    let run = world.send("Pick").await;
    let call = run.started("pick").await;
    // The request's own limit leaves the text a little less than a result's.
    let result = pb::SubmitToolResultRequest {
        attachments: largest_images(0),
        ..run.tool_result(&call.call_id, &filler(RESULT_BYTES - 128))
    };
    run.client().submit_tool_result(result.clone()).await.unwrap();

    assert_eq!(run.answer().await, "Done.");
    let stored = of_kind!(read_back(&world, &run).await, ToolCallFinished).remove(0);
    assert!((stored.text, stored.attachments) == (result.text, result.attachments));
    world.check_history().await;
}

#[tokio::test]
async fn the_largest_import_reads_back() {
    const MESSAGES: usize = 3000;
    let world = World::start(script(|_| says("Done."))).await;
    let history = (0..MESSAGES).map(|index| pb::HistoryMessage {
        role: if index % 2 == 0 { pb::Role::User } else { pb::Role::Assistant }.into(),
        text: filler(REQUEST_BYTES / MESSAGES - 10),
        ..Default::default()
    });
    let request = pb::StartRunRequest { history: history.collect(), ..message("") };
    let run = world.start_run(padded(request.clone(), REQUEST_BYTES)).await;

    assert_eq!(run.answer().await, "Done.");
    let imported = of_kind!(read_back(&world, &run).await, HistoryImported).remove(0);
    assert!(imported.messages == request.history);
    world.check_history().await;
}
