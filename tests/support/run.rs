//! One run as its caller sees it. Every request goes to the world's newest runner.

use std::{ops::Deref, thread};

use parking_lot::Mutex;
use tonic::{Code, Status, Streaming};

use super::{
    Credentials, RunnerClient, World, eventually, message,
    pb::{self, event::Kind, watch_session_response::Response},
};

/// The payloads of one kind of event: `of_kind!(events, ToolCallStarted)`.
#[macro_export]
macro_rules! of_kind {
    ($events:expr, $kind:ident) => {
        $events
            .iter()
            .filter_map(|event| match &event.kind {
                Some(fermata_proto::event::Kind::$kind(payload)) => Some(payload.clone()),
                _ => None,
            })
            .collect::<Vec<_>>()
    };
}
pub use of_kind;

pub struct Run<'w> {
    pub session_id: String,
    pub id: String,
    world: &'w World,
    credentials: Credentials,
    approvals_seen: Mutex<u64>,
    /// The session's events so far, to show if the test fails.
    seen: Mutex<Vec<pb::Event>>,
}

impl<'w> Run<'w> {
    pub fn new(world: &'w World, credentials: Credentials, session_id: &str, id: &str) -> Self {
        let (session_id, id) = (session_id.to_owned(), id.to_owned());
        let (approvals_seen, seen) = Default::default();
        Self { session_id, id, world, credentials, approvals_seen, seen }
    }

    pub fn client(&self) -> RunnerClient {
        self.world.runner().with(self.credentials.clone()).client()
    }

    /// Follows the session's events and deltas.
    pub async fn watch(&self, after_seq: u64) -> Streaming<pb::WatchSessionResponse> {
        self.client().watch_session(self.watch_request(after_seq)).await.unwrap().into_inner()
    }

    pub fn watch_request(&self, after_seq: u64) -> pb::WatchSessionRequest {
        let session_id = self.session_id.clone();
        pb::WatchSessionRequest { session_id, after_seq, follow: true, ..Default::default() }
    }

    /// Waits for the first event of this run, past or future, from which `pick` takes something.
    pub async fn event<T>(&self, what: &str, pick: impl Fn(u64, &Kind) -> Option<T>) -> T {
        let pick = |event: &pb::Event| {
            pick(event.seq, event.kind.as_ref().filter(|_| event.run_id == self.id)?)
        };
        if let Some(found) = self.seen.lock().iter().find_map(pick) {
            return found;
        }
        persist(what, async || {
            let request = self.watch_request(self.seen.lock().len() as u64);
            let mut stream = self.client().watch_session(request).await?.into_inner();
            while let Some(message) = stream.message().await? {
                let Some(Response::Event(event)) = message.response else { continue };
                let found = pick(&event);
                let mut seen = self.seen.lock();
                assert_eq!(event.seq, seen.len() as u64 + 1, "a watcher saw a gap or a repeat");
                let ended =
                    event.run_id == self.id && matches!(event.kind, Some(Kind::RunFinished(_)));
                seen.push(event);
                match found {
                    Some(found) => return Ok(found),
                    None => assert!(!ended, "the run ended without {what}"),
                }
            }
            Err(Status::unavailable("the stream ended"))
        })
        .await
    }

    /// The first approval that this has not returned before.
    pub async fn next_approval(&self) -> Approval<'w> {
        let after = *self.approvals_seen.lock();
        let (seq, asked) = self
            .event("an approval", |seq, kind| match kind {
                Kind::ApprovalRequested(asked) if seq > after => {
                    Some((seq, asked.approval.clone()?))
                }
                _ => None,
            })
            .await;
        *self.approvals_seen.lock() = seq;
        self.approval(asked)
    }

    pub fn approval(&self, asked: pb::Approval) -> Approval<'w> {
        Approval { world: self.world, credentials: self.credentials.clone(), asked }
    }

    /// The start of the run's first call of `tool`.
    pub async fn started(&self, tool: &str) -> pb::ToolCallStarted {
        self.event(&format!("a start of {tool}"), |_, kind| match kind {
            Kind::ToolCallStarted(call) if call.tool == tool => Some(call.clone()),
            _ => None,
        })
        .await
    }

    /// The first outcome of a call of `tool` in this run.
    pub async fn result(&self, tool: &str) -> pb::ToolCallFinished {
        self.event(&format!("a result of {tool}"), |_, kind| match kind {
            Kind::ToolCallFinished(call) if call.tool == tool => Some(call.clone()),
            _ => None,
        })
        .await
    }

    pub async fn finished(&self) -> pb::RunFinished {
        self.event("the run's end", |_, kind| match kind {
            Kind::RunFinished(finished) => Some(finished.clone()),
            _ => None,
        })
        .await
    }

    /// The last text of a run that must complete.
    pub async fn answer(&self) -> String {
        let finished = self.finished().await;
        assert_eq!(finished.status(), pb::RunStatus::Completed, "{finished:?}");
        finished.text
    }

    /// WaitRun.
    pub async fn wait(&self) -> pb::WaitRunResponse {
        let request =
            pb::WaitRunRequest { session_id: self.session_id.clone(), run_id: self.id.clone() };
        persist("WaitRun", async || self.client().wait_run(request.clone()).await)
            .await
            .into_inner()
    }

    /// Waits until the run waits for someone.
    pub async fn paused(&self) -> pb::Session {
        let waited = self.wait().await;
        assert_eq!(waited.finished, None, "the run ended instead of pausing");
        waited.session.unwrap()
    }

    pub async fn session(&self) -> pb::Session {
        let request = pb::GetSessionRequest { session_id: self.session_id.clone() };
        let found =
            persist("GetSession", async || self.client().get_session(request.clone()).await);
        found.await.into_inner().session.unwrap()
    }

    /// The whole session's log so far.
    pub async fn events(&self) -> Vec<pb::Event> {
        let request = pb::WatchSessionRequest { follow: false, ..self.watch_request(0) };
        let opened =
            persist("the log", async || self.client().watch_session(request.clone()).await);
        events_in(super::rest(opened.await.into_inner()).await)
    }

    /// Another message for this session.
    pub fn message(&self, text: &str, if_busy: pb::IfBusy) -> pb::StartRunRequest {
        let session_id = self.session_id.clone();
        pb::StartRunRequest { session_id, if_busy: if_busy.into(), ..message(text) }
    }

    pub async fn send(&self, text: &str, if_busy: pb::IfBusy) -> Run<'w> {
        self.world.start_run_as(self.credentials.clone(), self.message(text, if_busy)).await
    }

    /// The next run of a session that is idle.
    pub async fn follow_up(&self, text: &str) -> Run<'w> {
        self.send(text, pb::IfBusy::Reject).await
    }

    pub fn cancellation(&self) -> pb::CancelRunRequest {
        let (session_id, run_id) = (self.session_id.clone(), self.id.clone());
        pb::CancelRunRequest { session_id, run_id, ..Default::default() }
    }

    pub async fn cancel(&self) {
        self.client().cancel_run(self.cancellation()).await.unwrap();
    }

    pub async fn retry(&self) -> Run<'w> {
        let request =
            pb::RetryRunRequest { session_id: self.session_id.clone(), ..Default::default() };
        let id = self.client().retry_run(request).await.unwrap().into_inner().run_id;
        Run::new(self.world, self.credentials.clone(), &self.session_id, &id)
    }

    /// An answer to a client call.
    pub fn tool_result(&self, call_id: &str, text: &str) -> pb::SubmitToolResultRequest {
        let (session_id, call_id) = (self.session_id.clone(), call_id.to_owned());
        pb::SubmitToolResultRequest { session_id, call_id, text: text.into(), ..Default::default() }
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("---- the last events seen while watching run {} ----", self.id);
            let seen = self.seen.get_mut();
            for event in &seen[seen.len().saturating_sub(30)..] {
                eprintln!("{} {:.500}", event.seq, format!("{:?}", event.kind));
            }
        }
    }
}

/// An approval as it was requested.
pub struct Approval<'w> {
    world: &'w World,
    credentials: Credentials,
    pub asked: pb::Approval,
}

impl Approval<'_> {
    /// A request to adapt, or to send some other way.
    pub fn verdict(&self, verdict: pb::Verdict) -> pb::DecideRequest {
        pb::DecideRequest {
            approval_id: self.id.clone(),
            verdict: verdict.into(),
            ..Default::default()
        }
    }

    pub async fn decide(&self, request: pb::DecideRequest) -> Result<pb::Approval, Status> {
        let mut client = self.world.runner().with(self.credentials.clone()).client();
        Ok(client.decide(request).await?.into_inner().approval.unwrap())
    }

    pub async fn approve(&self) -> pb::Approval {
        self.decide(self.verdict(pb::Verdict::Approve)).await.unwrap()
    }

    pub async fn deny(&self, reason: &str) -> pb::Approval {
        let request =
            pb::DecideRequest { reason: reason.into(), ..self.verdict(pb::Verdict::Deny) };
        self.decide(request).await.unwrap()
    }

    /// Approves other arguments.
    pub async fn edit(&self, arguments_json: &str) -> Result<pb::Approval, Status> {
        let (arguments_json, revision) = (arguments_json.to_owned(), self.revision);
        self.decide(pb::DecideRequest {
            arguments_json,
            revision,
            ..self.verdict(pb::Verdict::Approve)
        })
        .await
    }

    /// As it stands now.
    pub async fn current(&self) -> pb::Approval {
        let mut client = self.world.runner().with(self.credentials.clone()).client();
        let request =
            pb::GetApprovalRequest { approval_id: self.id.clone(), with_parameters: false };
        client.get_approval(request).await.unwrap().into_inner().approval.unwrap()
    }
}

impl Deref for Approval<'_> {
    type Target = pb::Approval;

    fn deref(&self) -> &pb::Approval {
        &self.asked
    }
}

/// Repeats a request for as long as a service is out of reach, as a client should.
pub async fn persist<T>(what: &str, mut request: impl AsyncFnMut() -> Result<T, Status>) -> T {
    eventually(what, async || match request().await {
        Ok(value) => Some(value),
        // A broken connection shows as one of the last two.
        Err(status)
            if matches!(status.code(), Code::Unavailable | Code::Unknown | Code::Cancelled) =>
        {
            None
        }
        Err(status) => panic!("while waiting for {what}: {status}"),
    })
    .await
}

pub fn events_in(messages: Vec<pb::WatchSessionResponse>) -> Vec<pb::Event> {
    let events = messages.into_iter().filter_map(|message| match message.response {
        Some(Response::Event(event)) => Some(event),
        _ => None,
    });
    events.collect()
}
