//! A caller of the runner, which checks that each run ends as its script says.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fermata_common::client::{ClientTls, endpoint};
use fermata_proto::{self as pb, runner_service_client::RunnerServiceClient};
use futures::{StreamExt, TryStreamExt};
use tonic::{Streaming, transport::Channel};

use crate::world::{self, JobId, Script, World};

/// Anything that takes longer is stuck.
pub const PATIENCE: Duration = Duration::from_secs(120);
pub const TENANT: &str = fermata_common::DEFAULT_TENANT;
const PAUSING_AT_ONCE: usize = 256;

#[derive(Clone)]
pub struct Client {
    runner: RunnerServiceClient<Channel>,
    agent: String,
    pub world: World,
}

impl Client {
    pub async fn connect(address: SocketAddr, agent: &str, world: &World) -> Result<Self> {
        let endpoint = endpoint(&address.to_string(), &ClientTls::default())?.timeout(PATIENCE);
        let runner = RunnerServiceClient::new(endpoint.connect().await?);
        Ok(Self { runner, agent: agent.to_owned(), world: world.clone() })
    }

    pub fn of_agent(self, agent: &str) -> Self {
        Self { agent: agent.to_owned(), ..self }
    }

    /// One run of `steps` tool calls, to its end.
    pub async fn run(&self, steps: usize) -> Result<JobId> {
        let job = self.world.add(Script::Work { steps });
        let started = self.runner.clone().start_run(self.request(job)).await?.into_inner();
        self.finish(started.session_id).await?;
        Ok(job)
    }

    /// Starts `count` runs, and hands each one's approval to `keep` once it has paused.
    pub async fn pause<T>(
        &self,
        count: usize,
        keep: impl Fn(JobId, pb::Approval) -> T,
    ) -> Result<Vec<T>> {
        let pausing = futures::stream::iter(0..count).map(|_| async {
            let job = self.world.add(Script::Deploy);
            let started = self.runner.clone().start_run(self.request(job)).await?.into_inner();
            Ok(keep(job, self.next_approval(&started.session_id).await?))
        });
        pausing.buffer_unordered(PAUSING_AT_ONCE).try_collect().await
    }

    /// Starts a run with a request that `adjust` has changed, and gives its session's id.
    pub async fn start(
        &self,
        tenant: &str,
        script: Script,
        adjust: impl FnOnce(&mut pb::StartRunRequest),
    ) -> Result<(JobId, String)> {
        let job = self.world.add(script);
        let mut request = tonic::Request::new(self.request(job));
        adjust(request.get_mut());
        request.metadata_mut().insert("fermata-tenant", tenant.parse()?);
        Ok((job, self.runner.clone().start_run(request).await?.into_inner().session_id))
    }

    /// Waits until the session has paused.
    pub async fn next_approval(&self, session_id: &str) -> Result<pb::Approval> {
        let waited = self.wait(session_id.to_owned()).await?;
        let approval = waited.session.and_then(|mut session| session.pending_approvals.pop());
        approval.with_context(|| format!("a run did not pause: {:?}", waited.finished))
    }

    /// Approves, and waits for the run's end.
    pub async fn approve(&self, job: JobId, approval: pb::Approval) -> Result<()> {
        self.decide(job, approval.id).await?;
        self.finish(approval.session_id).await
    }

    pub async fn decide(&self, job: JobId, approval_id: String) -> Result<()> {
        self.world.permit_deploy(job);
        let request = pb::DecideRequest {
            approval_id,
            verdict: pb::Verdict::Approve.into(),
            ..Default::default()
        };
        self.runner.clone().decide(request).await?;
        Ok(())
    }

    /// A page of pending approvals, of the default size.
    pub async fn approvals(&self, page_token: &str) -> Result<pb::ListApprovalsResponse> {
        let request =
            pb::ListApprovalsRequest { page_token: page_token.to_owned(), ..Default::default() };
        Ok(self.runner.clone().list_approvals(request).await?.into_inner())
    }

    /// Starts a run whose answer is streamed, and watches it.
    pub async fn converse(&self) -> Result<Streaming<pb::ConverseResponse>> {
        let start = self.request(self.world.add(Script::Stream));
        let request =
            pb::ConverseRequest { request: Some(pb::converse_request::Request::Start(start)) };
        Ok(self.runner.clone().converse(tokio_stream::once(request)).await?.into_inner())
    }

    /// Starts a run, and waits until it sleeps.
    pub async fn fall_asleep(&self) -> Result<()> {
        let (_, session_id) = self.start(TENANT, Script::Sleep, |it| it.agent += "-sleepy").await?;
        self.first(session_id, |kind| match kind {
            pb::event::Kind::ToolCallStarted(call) => call.wakes_at.map(drop),
            _ => None,
        })
        .await
    }

    /// Waits for the end of the session's first call.
    pub async fn first_outcome(&self, session_id: String) -> Result<pb::Outcome> {
        self.first(session_id, |kind| match kind {
            pb::event::Kind::ToolCallFinished(finished) => Some(finished.outcome()),
            _ => None,
        })
        .await
    }

    async fn first<T>(
        &self,
        session_id: String,
        pick: fn(pb::event::Kind) -> Option<T>,
    ) -> Result<T> {
        let request = pb::WatchSessionRequest { session_id, follow: true, ..Default::default() };
        let mut responses = self.runner.clone().watch_session(request).await?.into_inner();
        loop {
            let response = responses.message().await?.context("the stream ended")?;
            if let Some(pb::watch_session_response::Response::Event(event)) = response.response
                && let Some(picked) = event.kind.and_then(pick)
            {
                return Ok(picked);
            }
        }
    }

    fn request(&self, job: JobId) -> pb::StartRunRequest {
        let text = world::prompt(job);
        pb::StartRunRequest { agent: self.agent.clone(), text, ..Default::default() }
    }

    pub async fn finish(&self, session_id: String) -> Result<()> {
        let finished = self.wait(session_id).await?.finished.context("a run paused out of turn")?;
        ensure!(
            finished.status() == pb::RunStatus::Completed && finished.text == world::ANSWER,
            "a run did not end with the model's answer: {finished:?}"
        );
        Ok(())
    }

    async fn wait(&self, session_id: String) -> Result<pb::WaitRunResponse> {
        let request = pb::WaitRunRequest { session_id, ..Default::default() };
        Ok(self.runner.clone().wait_run(request).await?.into_inner())
    }
}

/// Puts this much text before the message's mark.
pub fn pad(request: &mut pb::StartRunRequest, bytes: usize) {
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(bytes).collect();
    request.text.insert_str(0, &noise);
}
