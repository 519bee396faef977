//! Callers and approvers. They use any runner, repeat themselves, and hold each reply against the disk.

use std::time::Duration;

use fermata_common::{DEFAULT_TENANT, Principal, Reason, Result, Time};
use fermata_proto::{self as pb, IfBusy, Verdict, event::Kind};
use fermata_runner::Runner;
use tokio::time::timeout;

use crate::{
    agents::{arguments, result_of},
    process::START_MILLIS,
    sim::Promise,
    witness::{Consent, Session},
    world::World,
};

const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant, reason = "the usual one is the large one")]
pub enum Request {
    Start(pb::StartRunRequest),
    Cancel(pb::CancelRunRequest),
    Retry(pb::RetryRunRequest),
    Decide(pb::DecideRequest),
    ToolResult(pb::SubmitToolResultRequest),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Run(String),
    Approval(Box<pb::Approval>),
    Done,
}

/// A request under a token of its own, whose name the log keeps as the actor.
#[derive(Clone, Debug)]
pub struct Letter {
    token: String,
    session_id: String,
    request: Request,
}

pub fn principal(name: &str) -> Principal {
    Principal { name: name.to_owned(), ..Principal::anonymous(DEFAULT_TENANT) }
}

pub fn message(session_id: &str, agent: &str, text: &str, if_busy: IfBusy) -> pb::StartRunRequest {
    pb::StartRunRequest {
        session_id: session_id.to_owned(),
        agent: agent.to_owned(),
        text: text.to_owned(),
        if_busy: if_busy.into(),
        ..Default::default()
    }
}

impl Request {
    fn id(&mut self) -> &mut String {
        match self {
            Self::Start(request) => &mut request.request_id,
            Self::Cancel(request) => &mut request.request_id,
            Self::Retry(request) => &mut request.request_id,
            Self::Decide(request) => &mut request.request_id,
            Self::ToolResult(request) => &mut request.request_id,
        }
    }

    async fn send(self, runner: &Runner, who: &Principal) -> Result<Reply> {
        Ok(match self {
            Self::Start(request) => Reply::Run(runner.start_run(who, request, "").await?.run_id),
            Self::Retry(request) => Reply::Run(runner.retry_run(who, request, "").await?.run_id),
            Self::Decide(request) => {
                Reply::Approval(runner.decide(who, request).await?.approval.unwrap().into())
            }
            Self::Cancel(request) => runner.cancel_run(who, request).await.map(|_| Reply::Done)?,
            Self::ToolResult(request) => {
                runner.submit_tool_result(who, request).await.map(|_| Reply::Done)?
            }
        })
    }

    fn may_be_refused(&self, reason: Reason) -> bool {
        use Reason::*;
        match self {
            Self::Start(request) => reason == SessionBusy && request.if_busy() == IfBusy::Reject,
            Self::Cancel(_) => false,
            Self::Retry(_) => matches!(reason, SessionBusy | NothingToRetry),
            Self::Decide(_) => {
                matches!(reason, ApprovalSettled | StaleRevision | StricterRule | InvalidEdit)
            }
            Self::ToolResult(_) => reason == CallClosed,
        }
    }

    fn is_stored(&self, reply: &Reply, session: &Session) -> bool {
        let of_run = |run_id: &str, wanted: &dyn Fn(&Kind) -> bool| {
            let mut events = session.log.iter().filter(|event| event.run_id == run_id);
            events.any(|event| event.kind.as_ref().is_some_and(wanted))
        };
        match (self, reply) {
            (Self::Start(request), Reply::Run(run_id)) => of_run(run_id, &|kind| match kind {
                Kind::RunStarted(started) => started.text == request.text,
                Kind::MessageReceived(message) => message.text == request.text,
                _ => false,
            }),
            (_, Reply::Run(run_id)) => of_run(run_id, &|kind| matches!(kind, Kind::RunStarted(_))),
            (_, Reply::Approval(approval)) => session.has_held(approval),
            (Self::Cancel(request), _) if !request.run_id.is_empty() => {
                let stops =
                    |kind: &Kind| matches!(kind, Kind::CancelRequested(_) | Kind::RunFinished(_));
                of_run(&request.run_id, &stops)
            }
            (Self::ToolResult(request), _) => session.kinds().any(|kind| {
                matches!(kind, Kind::ToolCallFinished(end)
                    if end.call_id == request.call_id && end.text == request.text)
            }),
            // A cancel of whatever runs may have found nothing.
            _ => true,
        }
    }
}

impl World {
    pub fn letter(&self, session_id: &str, mut request: Request) -> Letter {
        let token = format!("client {:x}", self.sim.within(0..=u64::MAX));
        request.id().clone_from(&token);
        Letter { token, session_id: session_id.to_owned(), request }
    }

    /// One try, through any runner.
    pub async fn post(&self, letter: &Letter) -> Result<Reply> {
        let (sim, Letter { token, session_id, request }) = (&self.sim, letter);
        let no_answer = || Reason::StoreUnavailable.because("the runner does not answer");
        let node = self.runners.any(sim).ok_or_else(no_answer)?;
        sim.say(format_args!("{token} to {}: {request:?}", node.process.name));
        let who = principal(token);
        let sending = node.process.run(Box::pin(request.clone().send(&node.service.runner, &who)));
        let reply = timeout(PATIENCE, sending).await.ok().flatten().ok_or_else(no_answer)?;
        match &reply {
            Ok(reply) => {
                sim.note("requests acknowledged", token);
                let stored = request.is_stored(reply, sim.witness.lock().session(session_id));
                let how = format_args!("{request:?} got {reply:?}, which is not stored");
                sim.require(stored, Promise::AcknowledgedIsDurable, how);
            }
            Err(error) if error.is_transient() => sim.say(format_args!("{token}: {error}")),
            Err(error) => {
                sim.note("requests refused", format_args!("{token}: {error}"));
                let how = format_args!("{request:?} got {error:?}");
                sim.require(request.may_be_refused(error.reason), Promise::NoStrangeError, how);
            }
        }
        reply
    }

    /// Tries until there is an answer.
    pub async fn deliver(&self, letter: &Letter) -> Result<Reply> {
        loop {
            match self.post(letter).await {
                Err(error) if error.is_transient() => self.sim.pause(20..=300).await,
                answer => return answer,
            }
        }
    }

    /// Sends the request once with no id, twice at once, twice in turn, or until it is answered.
    async fn send_somehow(&self, session_id: &str, request: Request) -> Option<Reply> {
        let mut letter = self.letter(session_id, request);
        let (first, second) = match self.sim.within(0..=9) {
            0 => {
                letter.request.id().clear();
                return self.post(&letter).await.ok();
            }
            // Refusals leave no receipt, so one of the two may be refused before the other lands.
            1 => match futures::join!(self.deliver(&letter), self.deliver(&letter)) {
                (Ok(first), Ok(second)) => (first, Ok(second)),
                (first, second) => return first.or(second).ok(),
            },
            2 | 3 => {
                let first = self.deliver(&letter).await.ok()?;
                self.sim.pause(0..=400).await;
                (first, self.deliver(&letter).await)
            }
            _ => return self.deliver(&letter).await.ok(),
        };
        self.sim.note("requests repeated", &letter.token);
        let how = format_args!("{letter:?} got {first:?}, and then {second:?}");
        self.sim.require(second.as_ref() == Ok(&first), Promise::OneEffectPerRequest, how);
        Some(first)
    }

    /// Opens a session, and then sends it messages, cancels and retries.
    pub async fn converse(self, id: String, agents: &[&str]) {
        let (sim, agent) = (&self.sim, self.sim.pick(agents));
        let say = |number: u64, if_busy| {
            let mut request = message(&id, agent, &format!("<{number}>"), if_busy);
            if sim.chance(0.3) {
                request.client_tools =
                    vec![pb::ClientTool { name: "pick".into(), ..Default::default() }];
            }
            if agent == "lead" && if_busy != IfBusy::Steer && sim.chance(0.2) {
                request.not_before = Some(
                    (Time::from_millis(START_MILLIS) + sim.elapsed() + sim.millis(0..=3000)).into(),
                );
            }
            Request::Start(request)
        };
        sim.pause(0..=300).await;
        let opening = self.letter(&id, say(0, IfBusy::Queue));
        let Ok(Reply::Run(first)) = self.deliver(&opening).await else { return };
        tokio::spawn(self.clone().watch_session(id.clone()));
        let mut runs = vec![String::new(), first];
        for number in 1..=sim.within(0..=4) {
            let longest = sim.pick(&[30, 300, 1000]);
            sim.pause(0..=longest).await;
            let head = sim.witness.lock().session(&id).head.clone().unwrap_or_default();
            let failed = head.checkpoint.last_run.is_some_and(|run| run.error.is_some());
            let request = match sim.within(0..=9) {
                roll if roll == 0 || (failed && roll < 7) => Request::Retry(pb::RetryRunRequest {
                    session_id: id.clone(),
                    ..Default::default()
                }),
                1 | 2 => Request::Cancel(pb::CancelRunRequest {
                    session_id: id.clone(),
                    run_id: sim.pick(&runs),
                    clear_queue: sim.chance(0.3),
                    ..Default::default()
                }),
                3 => say(number, IfBusy::Reject),
                4 => say(number, IfBusy::Interrupt),
                5 | 6 => say(number, IfBusy::Steer),
                _ => say(number, IfBusy::Queue),
            };
            if let Some(Reply::Run(run_id)) = self.send_somehow(&id, request).await {
                runs.push(run_id);
            }
        }
    }

    /// Has up to three people, or none, race to answer what `event` asks.
    pub fn react(&self, event: &pb::Event) {
        let sim = &self.sim;
        let people = || ["ann", "bob", "cy"].into_iter().take(sim.pick(&[0, 1, 1, 2, 3]));
        let mut session_id = &event.session_id;
        let requests: Vec<_> = match &event.kind {
            Some(Kind::ApprovalRequested(pb::ApprovalRequested {
                approval: Some(approval),
                ..
            })) => {
                session_id = &approval.session_id;
                people().map(|person| self.any_vote(approval, person)).collect()
            }
            Some(Kind::ToolCallStarted(started)) if started.client => {
                people().map(|_| tool_result(&event.session_id, &started.call_id)).collect()
            }
            _ => return,
        };
        let longest = sim.pick(&[0, 10, 400]);
        for request in requests {
            let (world, session_id) = (self.clone(), session_id.clone());
            self.clients.spawn(async move {
                world.sim.pause(0..=longest).await;
                world.send_somehow(&session_id, request).await;
            });
        }
    }

    fn any_vote(&self, approval: &pb::Approval, person: &str) -> Request {
        let sim = &self.sim;
        let mut vote = pb::DecideRequest::default();
        vote.set_verdict(Verdict::Approve);
        match sim.within(0..=9) {
            0 => vote.set_verdict(Verdict::Deny),
            1 => {
                vote.set_verdict(Verdict::Respond);
                vote.result = "a person's result".to_owned();
            }
            2 | 3 => vote.arguments_json = arguments(sim.pick(&[7, 700]), sim.within(0..=u64::MAX)),
            4 => vote.remember = approval.rememberable,
            _ => {}
        }
        self.sign(approval, person, vote)
    }

    pub fn approve(&self, approval: &pb::Approval, person: &str) -> Request {
        let vote = pb::DecideRequest { verdict: Verdict::Approve.into(), ..Default::default() };
        self.sign(approval, person, vote)
    }

    fn sign(&self, seen: &pb::Approval, person: &str, mut vote: pb::DecideRequest) -> Request {
        if seen.question.is_some() && vote.verdict() == Verdict::Approve {
            vote = pb::DecideRequest {
                verdict: Verdict::Respond.into(),
                result: format!("{person} says this"),
                ..Default::default()
            };
        }
        let edited = !vote.arguments_json.is_empty();
        // Whoever edits a call with a preview has not seen what the edit does.
        if vote.verdict() == Verdict::Approve && !(edited && seen.preview_info.is_some()) {
            self.sim.witness.lock().consents.push(Consent {
                approval_id: seen.id.clone(),
                person: person.to_owned(),
                arguments: if edited { &vote.arguments_json } else { &seen.arguments_json }.clone(),
            });
        }
        Request::Decide(pb::DecideRequest {
            approval_id: seen.id.clone(),
            revision: seen.revision,
            on_behalf_of: person.to_owned(),
            ..vote
        })
    }
}

pub fn tool_result(session_id: &str, call_id: &str) -> Request {
    Request::ToolResult(pb::SubmitToolResultRequest {
        session_id: session_id.to_owned(),
        call_id: call_id.to_owned(),
        text: result_of(call_id),
        ..Default::default()
    })
}
