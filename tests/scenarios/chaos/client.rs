//! One session's client. It picks a runner at random each time, repeats requests by `request_id`, and
//! reconnects by `after_seq`.

use std::{fmt::Debug, pin::pin, sync::atomic::Ordering, time::Duration};

use fastrand::Rng;
use pb::{event::Kind, watch_session_response::Response};
use tokio::time::{sleep, timeout};
use tonic::{Code, Status, Streaming};
use tonic_types::StatusExt;

use super::{Chaos, RUNNERS, workload};
use crate::support::*;

/// How long a client bears with a silent runner, at first.
const PATIENCE: Duration = Duration::from_millis(1500);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
const STALLED_AFTER: Duration = Duration::from_secs(20);
const LEAST_RUNS: usize = 2;

/// What a client did, and what it was told.
#[derive(Default)]
pub struct Diary {
    pub session_id: String,
    pub run_ids: Vec<String>,
    pub events: Vec<pb::Event>,
    /// Each acknowledged decision's reply.
    pub decided: Vec<pb::Approval>,
    /// The tool and the arguments of each call that it let run.
    pub consents: Vec<(String, String)>,
    pub repeats: usize,
    pub connections: usize,
}

struct Client<'a> {
    chaos: &'a Chaos,
    agent: &'static str,
    dice: Rng,
    diary: Diary,
    stream: Option<Streaming<pb::WatchSessionResponse>>,
}

pub async fn converse(chaos: &Chaos, number: usize) -> Diary {
    // Its runs go on until the next session has begun, so there is work to the last fault.
    let begins_at = |number: usize| number * chaos.plan.faults / chaos.plan.sessions;
    let stays_until = begins_at(number + 1).max(begins_at(number) + 1);
    chaos.dealt.subscribe().wait_for(|dealt| *dealt >= begins_at(number)).await.unwrap();
    let diary = Diary::default();
    let agent = ["ops", "remote"][number % 2];
    let mut client = Client { chaos, agent, dice: chaos.plan.dice(number), diary, stream: None };
    while client.diary.run_ids.len() < LEAST_RUNS || *chaos.dealt.borrow() < stays_until {
        client.run(&format!("task {number}.{}", client.diary.run_ids.len())).await;
    }
    client.diary
}

impl Client<'_> {
    async fn run(&mut self, task: &str) {
        // The first request names no session, so a repeat that took effect would show as an extra one.
        let session_id = self.diary.session_id.clone();
        let request = pb::StartRunRequest {
            request_id: task.into(),
            session_id,
            agent: self.agent.into(),
            ..message(task)
        };
        let started = self.send(async |mut runner| runner.start_run(request.clone()).await).await;
        self.diary.session_id = started.session_id;
        self.diary.run_ids.push(started.run_id);
        self.chaos.runs_in_flight.fetch_add(1, Ordering::Relaxed);
        let finished = loop {
            match self.next_event_of(task).await {
                Kind::ApprovalRequested(asked) => self.decide(asked.approval.unwrap()).await,
                Kind::RunFinished(finished) => break finished,
                _ => {}
            }
        };
        self.chaos.runs_in_flight.fetch_sub(1, Ordering::Relaxed);
        assert_eq!(finished.status(), pb::RunStatus::Completed, "{task}: {finished:?}");
        assert_eq!(finished.text, workload::answer_to(task));
    }

    /// A dead worker is given up after ten seconds under one runner, which constant faults may never allow.
    async fn next_event_of(&mut self, task: &str) -> Kind {
        let stalled_runs = &self.chaos.stalled_runs;
        let mut next = pin!(self.next_event());
        if let Ok(kind) = timeout(STALLED_AFTER, &mut next).await {
            return kind;
        }
        stalled_runs.fetch_add(1, Ordering::Relaxed);
        let kind = within(&format!("the next event of {task}"), next).await;
        stalled_runs.fetch_sub(1, Ordering::Relaxed);
        kind
    }

    async fn decide(&mut self, approval: pb::Approval) {
        let mut dice = self.chaos.plan.dice(&approval.arguments_json);
        let mut request = pb::DecideRequest {
            request_id: approval.id.clone(),
            approval_id: approval.id.clone(),
            verdict: pb::Verdict::Approve.into(),
            ..Default::default()
        };
        if approval.may_have_run {
            request.set_verdict(pb::Verdict::Respond);
            request.result = "Someone checked by other means.".into();
        } else {
            let ledger = self.chaos.fleet.tools.executions(&approval.tool);
            let early = ledger.iter().find(|call| call.arguments == approval.arguments_json);
            assert_eq!(early, None, "a call ran before it was approved");
            let edited = approval.arguments_json.replace("task", "edited task");
            match dice.u8(..4) {
                0 => request.set_verdict(pb::Verdict::Deny),
                1 => {
                    request.arguments_json.clone_from(&edited);
                    self.diary.consents.push((approval.tool, edited));
                }
                _ => self.diary.consents.push((approval.tool, approval.arguments_json)),
            }
        }
        sleep(Duration::from_millis(dice.u64(..100))).await;
        let decided = self.send(async |mut runner| runner.decide(request.clone()).await).await;
        self.diary.decided.extend(decided.approval);
    }

    /// Sends a mutation until it is acknowledged, and now and then once more, as if the reply were lost.
    async fn send<T: Debug + PartialEq>(
        &mut self,
        call: impl AsyncFn(RunnerClient) -> Result<tonic::Response<T>, Status>,
    ) -> T {
        let (reply, failures) = self.until_answered(&call).await;
        self.diary.repeats += failures;
        if self.dice.u8(..4) == 0 {
            let (again, failures) = self.until_answered(&call).await;
            assert_eq!(again, reply, "a repeat got another reply");
            self.diary.repeats += failures + 1;
        }
        reply
    }

    /// The answer, and how many tries failed before it.
    async fn until_answered<T>(
        &mut self,
        call: &impl AsyncFn(RunnerClient) -> Result<tonic::Response<T>, Status>,
    ) -> (T, usize) {
        let (mut failures, mut patience) = (0, PATIENCE);
        within("an answer from any runner", async {
            loop {
                let runner = self.chaos.runner_at(self.dice.usize(..RUNNERS));
                match timeout(patience, call(runner.client())).await {
                    Ok(Ok(reply)) => return (reply.into_inner(), failures),
                    Ok(Err(status)) => assert_passing(&status),
                    Err(_) => patience *= 2,
                }
                failures += 1;
                sleep(RETRY_PAUSE).await;
            }
        })
        .await
    }

    async fn next_event(&mut self) -> Kind {
        loop {
            let mut stream = match self.stream.take() {
                Some(stream) => stream,
                None => self.connect().await,
            };
            let response = match timeout(PATIENCE, stream.message()).await {
                Ok(Ok(message)) => message.expect("a followed stream ended").response,
                Ok(Err(status)) => {
                    assert_passing(&status);
                    continue;
                }
                Err(_) => continue,
            };
            self.stream = Some(stream).filter(|_| self.dice.u8(..20) != 0);
            if let Some(Response::Event(event)) = response {
                assert_eq!(event.seq, self.diary.events.len() as u64 + 1, "a gap or a repeat");
                self.diary.events.push(event.clone());
                return event.kind.unwrap();
            }
        }
    }

    async fn connect(&mut self) -> Streaming<pb::WatchSessionResponse> {
        let request = pb::WatchSessionRequest {
            session_id: self.diary.session_id.clone(),
            after_seq: self.diary.events.len() as u64,
            follow: true,
            ..Default::default()
        };
        self.diary.connections += 1;
        self.until_answered(&async |mut runner| runner.watch_session(request.clone()).await).await.0
    }
}

/// A fault may break a connection or make a service unavailable, and nothing else.
fn assert_passing(status: &Status) {
    let from_transport = status.get_details_error_info().is_none();
    assert!(from_transport || status.code() == Code::Unavailable, "refused: {status}");
}
