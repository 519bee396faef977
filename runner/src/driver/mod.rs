//! The driver: one task for each lease, which does the machine's I/O. It commits first, and acts after.

mod observer;
mod roster;
mod spans;
mod work;

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use fermata_common::{
    Error, Reason, Result, Time,
    checkpoint::{self, Draft},
};
use fermata_proto as pb;
use futures::FutureExt;
use observer::Observer;
use roster::Post;
pub use roster::{Room, Roster};
use tokio::time::Instant;
use tracing::Instrument;
use work::Work;

use crate::{
    Runner,
    agent::{Agent, HistoryMode},
    blocking, cure,
    history::{self, Transcript},
    machine::{self, Effect, Fact, Journal, ModelCall, Situation, Then},
    prompt::Prompt,
    retry,
    tools::{Call, Output, Runs},
    watch::Topic,
};

/// How long a commit's acknowledgement vouches for a call. Less than `CancelRun` waits, so that no call
/// goes out after a cancel has returned.
const FRESH_FOR: Duration = Duration::from_secs(1);
const MAX_LOOKS: u32 = 3;
/// Checking one call against its schema and rules is bounded, but a turn of many could outlast a lease.
const QUICK_CHECKS: usize = 2;

impl Runner {
    /// Starts a driver for the lease, unless it has one. A grant may hold no more than the lease.
    pub(crate) fn drive(&self, grant: pb::Grant) {
        let lease = grant.lease.clone().unwrap_or_default();
        let Some(post) = self.roster.enlist(&lease, grant.suspect) else { return };
        let session = lease.session.clone().unwrap_or_default();
        let mut driver = Driver {
            runner: self.clone(),
            topic: self.hub.topic(&session),
            observer: Observer::new(self, &session),
            post,
            session,
            lease,
            checkpoint: pb::Checkpoint::default(),
            log_seq: 0,
            journal: Journal::default(),
            transcript: Transcript::default(),
            work: Work::default(),
            not_before: grant.time.map(Time::from).unwrap_or_default(),
            worked_until: Instant::now(),
        };
        self.in_background(async move {
            match AssertUnwindSafe(driver.run(grant)).catch_unwind().await {
                Ok(Ok(())) => {}
                Ok(Err(error)) => driver.give_up(error.reason.name(), error).await,
                Err(_) => {
                    driver
                        .give_up(
                            "INTERNAL_ERROR",
                            Error::invalid("the runner met a bug; its log has the details"),
                        )
                        .await
                }
            }
        });
    }
}

struct Driver {
    runner: Runner,
    post: Post,
    topic: Arc<Topic>,
    session: pb::SessionKey,
    lease: pb::Lease,
    checkpoint: pb::Checkpoint,
    /// The last event in `journal` and `transcript`.
    log_seq: u64,
    journal: Journal,
    transcript: Transcript,
    work: Work,
    observer: Observer,
    not_before: Time,
    /// Working time up to here is in the checkpoint.
    worked_until: Instant,
}

impl Driver {
    async fn run(&mut self, mut grant: pb::Grant) -> Result<()> {
        if self.post.must_run_alone() {
            self.post.until_alone().await;
            self.declare_alone().await?;
            grant.checkpoint = None;
        }
        self.read(&grant.events);
        match grant.checkpoint.filter(|checkpoint| checkpoint.seq == self.log_seq) {
            Some(checkpoint) => self.checkpoint = checkpoint,
            None => self.catch_up().await?,
        }
        self.worked_until = Instant::now();
        loop {
            if self.post.must_look(self.log_seq) {
                self.catch_up().await?;
            }
            self.observer.follow(&self.checkpoint, &self.journal.run);
            self.work.collect();
            let (plan, planned_at) = (self.plan(), Instant::now());
            let mut took = Duration::ZERO;
            if let Some(draft) = plan.commit {
                match self.commit(draft, plan.then == Then::Release).await {
                    Err(error) if error.reason == Reason::Conflict => {
                        self.catch_up().await?;
                        continue;
                    }
                    stored => stored?,
                }
                (self.worked_until, took) = (planned_at, planned_at.elapsed());
            }
            self.work.facts.clear();
            let sends = plan.effects.iter().any(|effect| matches!(effect, Effect::CallTool { .. }));
            let looked = sends && self.look_before_sending(took).await?;
            for effect in plan.effects {
                self.perform(effect);
            }
            match plan.then {
                Then::Release => return Ok(()),
                Then::NextRun => self.work = Work::default(),
                Then::Wait(_) if looked => {}
                Then::Wait(until) => self.wait(until).await,
            }
        }
    }

    /// Tells the store that this session is to blame if the runner is lost now. It comes before the log
    /// is read, since that may be what kills.
    async fn declare_alone(&mut self) -> Result<()> {
        let (store, session) = (&self.runner.store, Some(self.session.clone()));
        let load = pb::LoadCheckpointRequest { session, after_seq: 0, max_events: 1 };
        loop {
            let page = retry::patiently(|| store.load_checkpoint(load.clone())).await?;
            let mut checkpoint = page.checkpoint.unwrap_or_default();
            checkpoint.revision = checkpoint.revision.saturating_add(1);
            let mark = pb::SaveCheckpointRequest {
                lease: Some(self.lease.clone()),
                commit_id: self.runner.host.random(),
                checkpoint: Some(checkpoint),
                alone: true,
                ..Default::default()
            };
            match retry::patiently(|| store.save_checkpoint(mark.clone())).await {
                Err(error) if error.reason == Reason::Conflict => {}
                stored => return stored,
            }
        }
    }

    /// An acknowledgement that was long on its way, or that waited out a freeze, says little about the
    /// present: the lease may be gone, or the run cancelled. Gives whether it read the store again.
    async fn look_before_sending(&mut self, mut took: Duration) -> Result<bool> {
        let fresh_for = FRESH_FOR.min(self.runner.settings.lease_ttl / 3);
        let mut looks = 0;
        // With a store that is always this slow, the latest word is the best that there is.
        while took >= fresh_for && looks < MAX_LOOKS {
            let began = Instant::now();
            self.catch_up().await?;
            (took, looks) = (began.elapsed(), looks + 1);
        }
        Ok(looks > 0)
    }

    fn now(&self) -> Time {
        self.runner.host.now().max(self.not_before)
    }

    fn agent(&self) -> Option<&Arc<Agent>> {
        self.runner.agents.get(&self.checkpoint.agent)
    }

    fn plan(&self) -> machine::Plan {
        let situation = Situation {
            session: &self.session,
            checkpoint: &self.checkpoint,
            journal: &self.journal,
            transcript: &self.transcript,
            agent: self.agent().map(Arc::as_ref),
            tools: self.work.tools.as_deref(),
            facts: &self.work.facts,
            under_way: &self.work.under_way,
            shown_text: &|| self.topic.shown_text(),
            pace: self.post.pace(),
            now: self.now(),
            worked: self.worked_until.elapsed(),
            host: self.runner.host.as_ref(),
        };
        blocking::run(situation.calls_to_check() > QUICK_CHECKS, || machine::plan(&situation))
    }

    async fn wait(&mut self, until: Option<Time>) {
        let delay = until.map(|until| until.since(self.now()));
        let timer = async {
            match delay {
                Some(delay) => tokio::time::sleep(delay).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            () = self.work.any_ended() => {}
            () = self.post.signalled() => {}
            () = timer => self.not_before = until.unwrap_or_default(),
        }
    }

    fn read(&mut self, events: &[pb::Event]) {
        for event in events {
            self.journal.push(event);
            self.transcript.push(event);
            self.log_seq = event.seq;
        }
    }

    /// Reads the log to its end, and makes sure that the lease still stands.
    async fn catch_up(&mut self) -> Result<()> {
        loop {
            let request = pb::LoadCheckpointRequest {
                session: Some(self.session.clone()),
                after_seq: self.log_seq,
                max_events: 0,
            };
            let (store, span) = (&self.runner.store, &self.observer.span);
            let load = || store.load_checkpoint(request.clone()).instrument(span.clone());
            let page = self.work.during(retry::patiently(load)).await?;
            if page.lease.as_ref() != Some(&self.lease) || page.holder != self.runner.id {
                return Err(Reason::StaleEpoch.because("the lease is over"));
            }
            self.read(&page.events);
            let checkpoint = page.checkpoint.unwrap_or_default();
            if checkpoint.seq <= self.log_seq {
                self.checkpoint = checkpoint;
                return Ok(());
            }
        }
    }

    /// Returns only once the commit is synced, however long the store is away.
    async fn commit(&mut self, draft: Draft, release: bool) -> Result<()> {
        let (runner, store, span) = (&self.runner, &self.runner.store, &self.observer.span);
        let request = pb::SaveCheckpointRequest {
            lease: Some(self.lease.clone()),
            commit_id: runner.host.random(),
            checkpoint: Some(draft.checkpoint),
            events: draft.events,
            release,
            notify: runner.settings.notify,
            alone: false,
        };
        let save = || store.save_checkpoint(request.clone()).instrument(span.clone());
        if let Err(error) = self.work.during(retry::patiently(save)).await {
            // An earlier try may have landed, and the store told only the other runners.
            let checkpoint = request.checkpoint.unwrap_or_default();
            runner.hub.changed(&self.session, checkpoint::summarize(&checkpoint, &request.events));
            return Err(error);
        }
        let before =
            std::mem::replace(&mut self.checkpoint, request.checkpoint.unwrap_or_default());
        self.observer.committed(&before, &self.checkpoint, &request.events);
        self.read(&request.events);
        if request.events.iter().any(checkpoint::is_progress) {
            self.post.made_progress();
        }
        self.topic.committed(&self.lease, &self.checkpoint, request.events);
        Ok(())
    }

    fn perform(&mut self, effect: Effect) {
        let (Some(agent), Some(run)) = (self.agent().cloned(), &self.checkpoint.run) else {
            return;
        };
        match effect {
            Effect::LoadTools(tools) => self.work.load_tools(
                agent.tools.clone(),
                tools,
                self.journal.run.client_tools.clone(),
                self.now(),
            ),
            Effect::CallModel => {
                let mut cures = machine::cures(&agent, run, &self.journal);
                let window = cure::window(&agent, &cures);
                // Only a cold replay logs.
                let context = (window.mode == HistoryMode::Text)
                    .then(|| self.observer.log_context().entered());
                let rendered = self.transcript.render(window);
                drop(context);
                let mut tools =
                    self.work.tools.as_ref().map(|tools| tools.specs()).unwrap_or_default();
                tools.extend(rendered.anything_cut.then(history::read_result_spec));
                let mut prompt =
                    Prompt { system: rendered.system, messages: rendered.messages, tools };
                let was_sent = |digest: &str| self.transcript.was_sent(digest);
                let prompt_digest =
                    cure::apply(&mut prompt, &mut cures, agent.model.name(), was_sent);
                let spent = run.attempts.as_ref().map_or(0, |attempts| attempts.spent);
                let call = ModelCall {
                    step: run.step.saturating_add(1),
                    attempt: spent.saturating_add(1),
                    prompt_seq: self.log_seq,
                    prompt_chars: rendered.chars,
                    minimal: rendered.minimal,
                    prompt: Arc::new(prompt),
                    cures,
                    prompt_digest,
                    began: self.now(),
                };
                self.topic.begin_turn(&run.id, &call);
                let probe = self.observer.model_call(agent.model.as_ref(), &call);
                self.work.call_model(agent.model.clone(), call, self.topic.clone(), probe);
            }
            Effect::CallTool { call_id, .. } if run.cancelling => {
                let output = Output::NotSent { why: "the run was cancelled.".to_owned() };
                self.work.facts.push(Fact::CallEnded { call_id, output });
            }
            Effect::CallTool { call_id, tool, arguments_json, attempt } => {
                let Some(tool) = self.work.tools.as_ref().and_then(|tools| tools.get(&tool)) else {
                    return;
                };
                let Runs::Here(executor) = &tool.runs else { return };
                let call = Call {
                    tenant: self.session.tenant.clone(),
                    session_id: self.session.session_id.clone(),
                    run_id: run.id.clone(),
                    call_id,
                    arguments_json,
                    context_json: self.journal.run.context_json.clone(),
                };
                let probe = self.observer.tool_call(&tool.name, &call, attempt);
                self.work.call_tool(executor.clone(), call, attempt, tool.if_unknown, probe);
            }
        }
    }

    /// Stops driving. Unless the lease is gone, the run fails, or it would be taken up again and again.
    async fn give_up(&mut self, reason: &str, error: Error) {
        self.work = Work::default();
        let (tenant, session) = (&self.session.tenant, &self.session.session_id);
        if matches!(error.reason, Reason::StaleEpoch | Reason::SessionNotFound) {
            return tracing::debug!(tenant, session, "the lease is over");
        }
        tracing::error!(tenant, session, %error, "the run cannot go on");
        let request = pb::AbandonRunRequest {
            lease: Some(self.lease.clone()),
            error: Some(pb::RunError { reason: reason.to_owned(), message: error.message }),
        };
        match retry::patiently(|| self.runner.store.abandon_run(request.clone())).await {
            Ok(()) => self.observer.abandoned(request.error.unwrap_or_default()),
            Err(error) => tracing::error!(tenant, session, %error, "the run could not be ended"),
        }
    }
}
