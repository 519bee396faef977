//! Converse, WatchSession and WatchApprovals.

use pb::{
    ApprovalState, Verdict, converse_request::Request as Ask, converse_response::Response as Heard,
    event::Kind, reply::Result as Replied, watch_approvals_response::Response as Change,
    watch_session_response::Response as Watched,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Code, Streaming};

use crate::support::*;

struct Conversation {
    requests: mpsc::UnboundedSender<pb::ConverseRequest>,
    responses: Streaming<pb::ConverseResponse>,
    events: Vec<pb::Event>,
}

impl Conversation {
    async fn open(world: &World) -> Self {
        let (requests, receiver) = mpsc::unbounded_channel();
        let opened = world.client().converse(UnboundedReceiverStream::new(receiver)).await;
        Self { requests, responses: opened.unwrap().into_inner(), events: Vec::new() }
    }

    async fn hear(&mut self) -> Option<pb::Reply> {
        match next(&mut self.responses).await.response.unwrap() {
            Heard::Reply(reply) => return Some(reply),
            Heard::Event(event) => self.events.push(event),
            Heard::Delta(_) => {}
        }
        None
    }

    async fn ask(&mut self, request: Ask) -> pb::Reply {
        self.requests.send(pb::ConverseRequest { request: Some(request) }).unwrap();
        loop {
            if let Some(reply) = self.hear().await {
                return reply;
            }
        }
    }

    async fn until<T>(&mut self, find: impl Fn(&[pb::Event]) -> Option<T>) -> T {
        loop {
            if let Some(found) = find(&self.events) {
                return found;
            }
            assert_eq!(self.hear().await, None, "a reply to no request");
        }
    }
}

fn error_in(reply: pb::Reply) -> (Code, String) {
    let Some(Replied::Error(error)) = reply.result else { panic!("accepted: {reply:?}") };
    (error.code.into(), error.reason)
}

fn approve(approval_id: &str) -> Ask {
    Ask::Decide(pb::DecideRequest {
        approval_id: approval_id.into(),
        verdict: Verdict::Approve.into(),
        ..Default::default()
    })
}

/// Sends one request, closes the client's side, and gives the events until the stream ends.
async fn converse_once(world: &World, request: Ask) -> Vec<pb::Event> {
    let requests = tokio_stream::iter([pb::ConverseRequest { request: Some(request) }]);
    let heard = rest(world.client().converse(requests).await.unwrap().into_inner()).await;
    assert!(matches!(heard[0].response, Some(Heard::Reply(_))), "{heard:?}");
    let events = heard.into_iter().filter_map(|heard| match heard.response {
        Some(Heard::Event(event)) => Some(event),
        _ => None,
    });
    events.collect()
}

#[tokio::test]
async fn one_stream_carries_a_whole_session_and_outlasts_refusals() {
    let turns = [calls("pick", "{}"), says("Blue it is."), calls("refund", "{}")];
    let world = World::with(turns).config("tools.pick.client = true").start().await;
    let mut talk = Conversation::open(&world).await;

    let empty =
        talk.ask(Ask::Start(pb::StartRunRequest { request_id: "r1".into(), ..message("") })).await;
    assert_eq!(empty.request_id, "r1");
    assert_eq!(error_in(empty).0, Code::InvalidArgument);
    let Some(Replied::Start(started)) = talk.ask(Ask::Start(message("Pick"))).await.result else {
        panic!("refused")
    };
    let approval = talk.until(|events| of_kind!(events, ApprovalRequested).pop()?.approval).await;
    assert_eq!(
        error_in(talk.ask(Ask::Start(message("More"))).await),
        (Code::FailedPrecondition, "SESSION_BUSY".into())
    );
    let elsewhere = pb::StartRunRequest { session_id: "another".into(), ..message("Hi") };
    assert_eq!(error_in(talk.ask(Ask::Start(elsewhere)).await).0, Code::InvalidArgument);

    assert!(matches!(talk.ask(approve(&approval.id)).await.result, Some(Replied::Decide(_))));
    let call = talk.until(|events| of_kind!(events, ToolCallStarted).pop()).await;
    let result = pb::SubmitToolResultRequest {
        call_id: call.call_id,
        text: "blue".into(),
        ..Default::default()
    };
    assert!(matches!(talk.ask(Ask::ToolResult(result)).await.result, Some(Replied::ToolResult(_))));
    assert_eq!(talk.until(|events| of_kind!(events, RunFinished).pop()).await.text, "Blue it is.");

    talk.ask(Ask::Start(message("Refund"))).await;
    talk.until(|events| of_kind!(events, ApprovalRequested).get(1).cloned()).await;
    assert!(matches!(
        talk.ask(Ask::Cancel(Default::default())).await.result,
        Some(Replied::Cancel(_))
    ));
    let second = talk.until(|events| of_kind!(events, RunFinished).get(1).cloned()).await;
    assert_eq!(second.status(), pb::RunStatus::Cancelled);
    assert_eq!(talk.events, world.stored_events(&started.session_id).await);
    world.check_history().await;
}

#[tokio::test]
async fn a_half_closed_stream_ends_at_the_pause_and_at_the_end() {
    let world = World::start([calls("refund", "{}"), says("Done.")]).await;
    let mut events = converse_once(&world, Ask::Start(message("Refund"))).await;
    let Some(Kind::ApprovalRequested(asked)) = events.last().unwrap().kind.clone() else {
        panic!("{events:?}")
    };

    world.start_runner().await;
    events.extend(converse_once(&world, approve(&asked.approval.unwrap().id)).await);
    let run = world.run(&events[0].session_id, &events[0].run_id);
    assert_eq!(of_kind!(events, RunFinished)[0].text, "Done.");
    assert_eq!(events, run.events().await);

    assert_eq!(converse_once(&world, Ask::Attach(run.watch_request(2))).await, events[2..]);
    world.check_history().await;
}

#[tokio::test]
async fn disconnecting_never_cancels_and_another_stream_can_attach() {
    let thinking = Gate::default();
    let world = World::start([waits(&thinking).says("Done.")]).await;
    let mut talk = Conversation::open(&world).await;
    talk.ask(Ask::Start(pb::StartRunRequest { session_id: "s".into(), ..message("Go") })).await;
    thinking.reached(1).await;
    drop(talk);

    world.start_runner().await;
    let mut talk = Conversation::open(&world).await;
    let attached = talk.ask(Ask::Attach(world.run("s", "").watch_request(0))).await;
    assert!(matches!(attached.result, Some(Replied::Attach(_))), "{attached:?}");
    thinking.open();
    assert_eq!(talk.until(|events| of_kind!(events, RunFinished).pop()).await.text, "Done.");
    assert_eq!(world.provider.requests().len(), 1);
    world.check_history().await;
}

#[tokio::test]
async fn a_watcher_that_changes_runner_after_each_event_sees_each_once() {
    let world = World::start([
        calls("lookup", "{}"),
        calls("refund", "{}"),
        calls("lookup", "{}"),
        says("Done."),
    ])
    .await;
    let runners = [world.runner(), world.start_runner().await];
    let run = world.send("Go").await;

    let mut seen: Vec<pb::Event> = Vec::new();
    while of_kind!(seen, RunFinished).is_empty() {
        let mut client = runners[seen.len() % 2].client();
        let mut stream =
            client.watch_session(run.watch_request(seen.len() as u64)).await.unwrap().into_inner();
        let event = loop {
            if let Some(Watched::Event(event)) = next(&mut stream).await.response {
                break event;
            }
        };
        if matches!(event.kind, Some(Kind::ApprovalRequested(_))) {
            run.next_approval().await.approve().await;
        }
        seen.push(event);
    }
    assert_eq!(seen, world.stored_events(&run.session_id).await);
    world.check_history().await;
}

/// Shows deltas as a client should.
struct Screen {
    stream: Streaming<pb::WatchSessionResponse>,
    attempt: u32,
    text: String,
    reasoning: String,
}

impl Screen {
    async fn of(run: &Run<'_>) -> Self {
        Self {
            stream: run.watch(0).await,
            attempt: 0,
            text: String::new(),
            reasoning: String::new(),
        }
    }

    async fn shows(&mut self, text: &str) {
        while self.text != text {
            let Some(Watched::Delta(delta)) = next(&mut self.stream).await.response else {
                continue;
            };
            assert!(delta.attempt >= self.attempt, "{delta:?}");
            if delta.attempt > self.attempt {
                (self.attempt, self.text, self.reasoning) =
                    (delta.attempt, String::new(), String::new());
            }
            let (shown, more) = match delta.content.unwrap() {
                pb::delta::Content::Text(more) => (&mut self.text, more),
                pb::delta::Content::Reasoning(more) => (&mut self.reasoning, more),
            };
            assert_eq!(delta.offset, shown.len() as u64, "{shown:?} then {more:?}");
            *shown += &more;
        }
    }
}

#[tokio::test]
async fn text_arrives_as_it_is_written_also_for_a_late_watcher_at_another_runner() {
    let gates: [Gate; 3] = Default::default();
    let turn =
        waits(&gates[0]).thinks("Hm.").says("Grüß ").waits(&gates[1]).says("dich").waits(&gates[2]);
    let world = World::start([turn]).await;
    let run = world.send("Hi").await;
    let mut early = Screen::of(&run).await;
    gates[0].open();
    early.shows("Grüß ").await;
    assert_eq!(early.reasoning, "Hm.");

    let mut late = Screen::of(&run).await;
    world.start_runner().await;
    let mut remote = Screen::of(&run).await;
    late.shows("Grüß ").await;
    remote.shows("Grüß ").await;
    gates[1].open();
    for screen in [&mut early, &mut late, &mut remote] {
        screen.shows("Grüß dich").await;
    }
    gates[2].open();
    assert_eq!(run.answer().await, "Grüß dich");
    world.check_history().await;
}

#[tokio::test]
async fn a_higher_attempt_voids_earlier_text_after_a_retry_and_after_a_takeover() {
    let gates: [Gate; 3] = Default::default();
    let world = World::start([says("Third").waits(&gates[2])]).await;
    world
        .provider
        .interject([says("First").waits(&gates[0]).cut_off(), says("Second").waits(&gates[1])]);
    let holder = world.runner();
    let run = world.send("Hi").await;
    world.start_runner().await;
    let mut screen = Screen::of(&run).await;

    screen.shows("First").await;
    gates[0].open();
    screen.shows("Second").await;
    holder.kill().await;
    screen.shows("Third").await;
    gates[2].open();

    assert_eq!(run.answer().await, "Third");
    assert_eq!(of_kind!(run.events().await, ModelResponded)[0].attempt, screen.attempt);
    world.check_history().await;
}

#[tokio::test]
async fn an_approvals_watcher_gets_the_pending_ones_and_then_every_change() {
    let world = World::start([calls("refund", "{}"), says("Done.")]).await;
    let settled = world.send("Refund").await;
    settled.next_approval().await.deny("no").await;
    let earlier = world.send("Refund").await;
    let pending = earlier.next_approval().await;

    let mut stream = world
        .client()
        .watch_approvals(pb::WatchApprovalsRequest::default())
        .await
        .unwrap()
        .into_inner();
    let mut change = async || match next(&mut stream).await.response.unwrap() {
        Change::Approval(approval) => Some((approval.id.clone(), approval.state())),
        Change::CaughtUp(_) => None,
    };
    assert_eq!(change().await, Some((pending.id.clone(), ApprovalState::Pending)));
    assert_eq!(change().await, None);

    world.start_runner().await;
    pending.approve().await;
    assert_eq!(change().await, Some((pending.id.clone(), ApprovalState::Approved)));
    let later = world.send("Refund").await;
    let id = later.next_approval().await.id.clone();
    assert_eq!(change().await, Some((id.clone(), ApprovalState::Pending)));
    later.cancel().await;
    assert_eq!(change().await, Some((id, ApprovalState::Withdrawn)));
    world.check_history().await;
}

#[tokio::test]
async fn approvals_are_listed_in_pages_oldest_first() {
    let world = World::start([calls("refund", "{}")]).await;
    let mut asked = Vec::new();
    for _ in 0..5 {
        asked.push(world.send("Refund").await.next_approval().await.asked);
    }
    let (mut request, mut listed) =
        (pb::ListApprovalsRequest { page_size: 2, ..Default::default() }, Vec::new());
    loop {
        let page = world.client().list_approvals(request.clone()).await.unwrap().into_inner();
        assert_eq!(
            world.store_client().list_approvals(request.clone()).await.unwrap().into_inner(),
            page
        );
        assert!(page.approvals.len() <= 2);
        listed.extend(page.approvals);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            break;
        }
    }
    assert_eq!(listed, asked);
    world.check_history().await;
}

#[tokio::test]
async fn open_streams_outlast_a_store_restart() {
    let world = World::start([calls("refund", "{}"), says("Done.")]).await;
    let mut talk = Conversation::open(&world).await;
    talk.ask(Ask::Start(message("Refund"))).await;
    let approval = talk.until(|events| of_kind!(events, ApprovalRequested).pop()?.approval).await;
    let mut changes = world
        .client()
        .watch_approvals(pb::WatchApprovalsRequest::default())
        .await
        .unwrap()
        .into_inner();
    while !matches!(next(&mut changes).await.response, Some(Change::CaughtUp(_))) {}

    world.restart_store().await;
    world.start_runner().await;
    converse_once(&world, approve(&approval.id)).await;

    talk.until(|events| of_kind!(events, RunFinished).pop()).await;
    assert_eq!(talk.events, world.stored_events(&approval.session_id).await);
    let Some(Change::Approval(changed)) = next(&mut changes).await.response else {
        panic!("caught up twice")
    };
    assert_eq!(changed.state(), ApprovalState::Approved);
    world.check_history().await;
}

#[tokio::test]
async fn a_watcher_that_stops_reading_holds_up_no_run_and_loses_no_event() {
    let thinking = Gate::default();
    let mut turns = vec![waits(&thinking).calls("lookup", "{}"); 12];
    turns.push(says("Done."));
    let world = World::start(turns).await;
    world.tools.reply("lookup", 200, &"x".repeat(900_000));
    let run = world.send("Read").await;
    // A connection of its own, whose window it can fill.
    let mut client =
        pb::runner_service_client::RunnerServiceClient::connect(world.runner().url).await.unwrap();
    let mut idler = client.watch_session(run.watch_request(0)).await.unwrap().into_inner();
    thinking.open();
    assert_eq!(run.wait().await.finished.unwrap().text, "Done.");

    let mut seen: Vec<pb::Event> = Vec::new();
    while of_kind!(seen, RunFinished).is_empty() {
        seen.extend(events_in(vec![next(&mut idler).await]));
    }
    assert!(seen == world.stored_events(&run.session_id).await);
    world.check_history().await;
}

#[tokio::test]
async fn a_request_id_from_another_sessions_stream_is_refused_and_not_acknowledged() {
    let world = World::start(script(|_| says("Hello."))).await;
    let mut replies = Vec::new();
    for _ in 0..2 {
        let run = world.send("Hi").await;
        run.answer().await;
        let mut talk = Conversation::open(&world).await;
        talk.ask(Ask::Attach(run.watch_request(0))).await;
        replies.push(
            talk.ask(Ask::Start(pb::StartRunRequest { request_id: "2".into(), ..message("Yes") }))
                .await,
        );
    }
    assert!(matches!(replies[0].result, Some(Replied::Start(_))));
    assert_eq!(error_in(replies.remove(1)), (Code::InvalidArgument, "REQUEST_ID_REUSED".into()));
}
