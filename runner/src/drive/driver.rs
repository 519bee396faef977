//! One lease's task. It plans, commits, and only then acts.

use std::{
    collections::BTreeMap, marker::PhantomData, panic::AssertUnwindSafe, sync::Arc, time::Duration,
};

use fermata_common::{Error, Reason, Result, Time};
use fermata_proto as pb;
use fermata_session::{
    Cause, Draft, Lease, Run, RunFailure, SYSTEM_ACTOR, Session, State, event,
    plan::{self, Effect, Fact, OneCall, Pace, Plan, Proposer, Situation, Then},
};
use futures::FutureExt;
use tokio::time::Instant;
use tracing::Instrument;

use super::{
    Context,
    calls::Places,
    dispatch::Dispatch,
    effects::Performer,
    log::Log,
    observer::Observer,
    roster::Slot,
    run_agent::{Found, RunAgent},
    work::Work,
};
use crate::{
    agent::{
        cure,
        model_loop::{ModelLoop, ModelOutcome},
        policy::AgentPolicy,
        recall::Recall,
    },
    blocking,
    live::Topic,
    store::{Reader, retry},
};

/// How long a commit's acknowledgement vouches for a call. Less than `CancelRun` waits, so that no call
/// goes out after a cancel has returned.
const FRESH_FOR: Duration = Duration::from_secs(1);
const MAX_LOOKS: u32 = 3;
/// Checking one call against its schema and rules is bounded, but a turn of many could outlast a lease.
const QUICK_CHECKS: usize = 2;
/// How often a run that waits for an upgrade is planned again.
const UPGRADE_POLL: Duration = Duration::from_secs(1);
/// What a run takes beside its history: its task, and a connection with its buffers.
const RUN_BYTES: usize = 96 << 10;
/// The history is held once as such, and again in the prompt, in its request and in the socket's buffer.
const HISTORY_COPIES: usize = 4;

/// Starts a driver for the lease, unless it has one. A grant may hold no more than the lease.
/// Gives false if there is no room for it, and the driver only hands it back.
pub fn drive(context: &Arc<Context>, mut grant: pb::Grant) -> bool {
    let Ok(lease) = Lease::try_from(grant.lease.take()) else {
        tracing::error!("the store sent a grant that names no session");
        return false;
    };
    let Some(slot) = context.roster.enlist(&lease, grant.suspect) else { return true };
    let (store, runner_id, fits) =
        (Reader(context.store.clone()), context.runner_id.clone(), slot.fits());
    let mut driver = Driver {
        context: context.clone(),
        topic: context.live.topics.get(&lease.session),
        observer: Observer::new(&context.metrics, &lease.session),
        slot,
        agent: RunAgent::default(),
        dispatch: Dispatch::new(context.workers.clone(), lease.session.tenant.clone()),
        log: Log { store, lease, runner_id },
        session: Session::default(),
        labels: std::mem::take(&mut grant.labels),
        recall: Recall::default(),
        places: Places::default(),
        work: Work::default(),
        not_before: grant.time.map(Time::from).unwrap_or_default(),
        worked_until: Instant::now(),
    };
    context.tasks.spawn(async move {
        let failure = match AssertUnwindSafe(driver.run(grant)).catch_unwind().await {
            Ok(Ok(())) => return,
            Ok(Err(Error { reason: Reason::StaleEpoch | Reason::SessionNotFound, .. })) => {
                return tracing::debug!(session = ?driver.log.lease.session, "the lease is over");
            }
            Ok(Err(error)) => Cause::from_name(error.reason.name()).because(error.message),
            Err(_) => Cause::Internal.because("the runner met a bug; its log has the details"),
        };
        driver.abandon(failure).await;
    });
    fits
}

struct Driver {
    context: Arc<Context>,
    slot: Slot,
    topic: Arc<Topic>,
    log: Log,
    /// These two have both read the log up to the state's `seq`.
    session: Session,
    recall: Recall,
    labels: BTreeMap<String, String>,
    agent: RunAgent,
    places: Places,
    dispatch: Dispatch,
    work: Work,
    observer: Observer,
    not_before: Time,
    /// Working time up to here is in the checkpoint.
    worked_until: Instant,
}

impl Driver {
    async fn run(&mut self, mut grant: pb::Grant) -> Result<()> {
        if self.slot.must_run_alone() {
            self.slot.until_alone().await;
            self.declare_alone().await?;
            grant.checkpoint = None;
        }
        self.load(grant).await?;
        self.worked_until = Instant::now();
        loop {
            if self.slot.must_look(self.session.state.seq) {
                self.catch_up().await?;
            }
            if let Some(seq) = self.session.forget_later_queued() {
                for event in &self.work.during(self.log.page(seq.previous(), 1)).await?.events {
                    self.session.recall_queued(event.try_into()?)?;
                }
            }
            self.observer.follow(&self.session);
            self.work.collect();
            // Tools on their way are the earlier agent's, and must not pass for the new one's.
            if !self.work.in_flight.loading_tools {
                self.refresh_agent().await?;
            }
            self.dispatch.follow(&self.session.state);
            self.slot.weigh(self.bytes());
            self.places.begin_plan();
            let (plan, planned_at) = (self.plan()?, Instant::now());
            let mut took = Duration::ZERO;
            if let Some(mut draft) = plan.commit {
                if self.context.saver.fit(&mut draft, self.session.state.level).is_none() {
                    self.wait_for_upgrade().await?;
                    continue;
                }
                if !self.commit(draft, plan.then == Then::Release).await? {
                    continue;
                }
                (self.worked_until, took) = (planned_at, planned_at.elapsed());
            }
            self.work.facts.clear();
            let sends = plan.effects.iter().any(|effect| matches!(effect, Effect::CallTool { .. }));
            let looked = sends && self.look_before_sending(took).await?;
            for effect in plan.effects {
                self.perform(effect).await?;
            }
            match plan.then {
                Then::Release => return Ok(()),
                Then::NextRun => self.work = Work::default(),
                Then::Wait(_) if looked => {}
                Then::Wait(until) => self.wait(until).await,
            }
        }
    }

    /// Reads the log from its bookmark, or else all of it.
    async fn load(&mut self, grant: pb::Grant) -> Result<()> {
        let state: State = match grant.checkpoint {
            None => self.log.state().await?,
            checkpoint => checkpoint.try_into()?,
        };
        if let Some(bookmark) = &state.bookmark {
            if let Some(resumed) = self.log.resume(&state, bookmark).await? {
                (self.session, self.recall) = resumed;
                match self.catch_up().await {
                    Err(error) if error.reason == Reason::DamagedRecord => {}
                    caught_up => return caught_up,
                }
            }
            tracing::warn!(session = ?self.log.lease.session, "a bookmark does not fit its log");
        }
        self.session.state = state.clone();
        self.refresh_agent().await?;
        let window = self.agent.agent.as_ref().map(|agent| cure::window(agent, &[]));
        (self.session, self.recall) = (Session::default(), Recall::new(window.unwrap_or_default()));
        self.read(&grant.events)?;
        if self.session.state.seq != state.seq {
            return self.catch_up().await;
        }
        self.session.state = state;
        Ok(())
    }

    async fn refresh_agent(&mut self) -> Result<()> {
        let refresh =
            self.agent.refresh(&self.context, &self.log.lease.session, &self.session.state);
        match self.work.during(refresh).await? {
            Found::OtherTools if self.work.tools.is_some() => {
                self.work.tools_are_stale = true;
                self.perform(Effect::LoadTools(Vec::new())).await?;
            }
            Found::Unusable(why) => self.work.facts.push(Fact::ToolsFailed {
                tools: Vec::new(),
                why,
                began: self.now(),
            }),
            Found::SameTools | Found::OtherTools => {}
        }
        Ok(())
    }

    fn pace(&self) -> Pace {
        self.slot.pace().max(if self.agent.is_withdrawn { Pace::Drain } else { Pace::Run })
    }

    /// Roughly the most memory that the session takes in its next step.
    fn bytes(&self) -> usize {
        let tools = self.work.tools.as_ref().map_or(0, |tools| tools.client_bytes());
        let history = (self.recall.transcript.bytes() + self.work.bytes()) * HISTORY_COPIES;
        RUN_BYTES + history + self.session.index.bytes() + tools
    }

    fn now(&self) -> Time {
        self.context.host.now().max(self.not_before)
    }

    fn plan(&self) -> Result<Plan> {
        let worked = self.worked_until.elapsed();
        if self.session.state.gateway.is_some() {
            return self.plan_with(&OneCall(PhantomData), worked);
        }
        let (agent, tools) = (self.agent.agent.as_deref(), self.work.tools.as_deref());
        let (in_flight, shown_text) = (self.work.model_call.as_ref(), &|| self.topic.shown_text());
        let memory = &self.recall.memory;
        self.plan_with(&ModelLoop { agent, tools, memory, in_flight, shown_text, worked }, worked)
    }

    fn plan_with(
        &self,
        proposer: &impl Proposer<Outcome = ModelOutcome>,
        worked: Duration,
    ) -> Result<Plan> {
        let Self { session, recall, work, .. } = self;
        let tools = work.tools.as_deref().filter(|_| !work.tools_are_stale);
        let (agent, sub_agents) = (self.agent.agent.as_deref(), &work.sub_agents);
        let policy = agent.map(|agent| AgentPolicy { agent, tools, sub_agents, recall });
        let situation = Situation {
            key: &self.log.lease.session,
            session,
            labels: &self.labels,
            policy: policy.as_ref(),
            proposer,
            facts: &work.facts,
            in_flight: &work.in_flight,
            pace: self.pace(),
            take_room: &|route| self.places.take(&self.context.call_room, route),
            workers: &self.dispatch,
            level: self.context.saver.level(),
            now: self.now(),
            worked,
            entropy: self.context.as_ref(),
        };
        let may_be_long = work.calls_to_check(&session.state) > QUICK_CHECKS;
        Ok(blocking::run(may_be_long, || plan::plan(&situation))?)
    }

    async fn perform(&mut self, effect: Effect) -> Result<()> {
        let state = &self.session.state;
        let Some(agent) = &self.agent.agent else { return Ok(()) };
        if effect == Effect::Propose {
            let window = self.recall.window_for(agent, state.current_run()?);
            if !self.recall.turn_to(window) {
                self.recall = self.log.recall(window, state.seq).await?;
            }
        }
        let now = self.now();
        let Self { context, log, session, observer, work, .. } = self;
        let mut performer = Performer { context, log, session, agent, observer, work, now };
        match effect {
            Effect::LoadTools(names) => performer.load_tools(names),
            Effect::Propose => performer.call_model(&mut self.recall, &self.topic),
            Effect::CallTool { call, tool, arguments_json, attempt } => {
                performer.call_tool(call, &tool, arguments_json, attempt, self.places.next_taken())
            }
            Effect::Preview { call } => performer.preview(call, self.places.lend_next()),
            Effect::Reconcile { call, why_lost } => {
                performer.reconcile(call, why_lost, self.places.lend_next())
            }
            Effect::Offer { call, offer, arguments_json } => {
                let offered = performer.offered(&call, &offer, arguments_json);
                offered.map(|offered| self.dispatch.offer(&call, &offer, offered))
            }
            Effect::ReadLog { call, arguments_json } => {
                performer.read_log(call, &self.recall, &arguments_json)
            }
        }
    }

    async fn wait(&mut self, until: Option<Time>) {
        let delay = until.map(|until| until.since(self.now()));
        let timer = async {
            match delay {
                Some(delay) => tokio::time::sleep(delay).await,
                None => std::future::pending().await,
            }
        };
        self.dispatch.follow(&self.session.state);
        tokio::select! {
            biased;
            () = self.work.any_ended() => {}
            () = self.slot.signalled() => {}
            () = self.places.any_free() => {}
            () = self.dispatch.any_news(|| self.context.roster.is_linked()) => {}
            () = timer => self.not_before = until.unwrap_or_default(),
        }
    }

    /// Tells the store that this session is to blame if the runner is lost now. It comes before the log
    /// is read, since that may be what kills.
    async fn declare_alone(&mut self) -> Result<()> {
        loop {
            let state = self.log.state().await?;
            let (level, now) = (state.level, self.now());
            let mut mark = Draft::new(&self.log.lease.session, state, SYSTEM_ACTOR, now);
            let commit = pb::SaveCheckpointRequest { alone: true, ..self.new_commit() };
            match self.context.saver.save(&mut mark, level, commit).await {
                Err(error) if error.reason == Reason::Conflict => {}
                Err(error) if error.reason == Reason::UpgradeNeeded => {
                    tokio::time::sleep(UPGRADE_POLL).await
                }
                stored => return stored,
            }
        }
    }

    /// An acknowledgement that was long on its way, or that waited out a freeze, says little about the
    /// present: the lease may be gone, or the run cancelled. Gives whether it read the store again.
    async fn look_before_sending(&mut self, mut took: Duration) -> Result<bool> {
        let fresh_for = FRESH_FOR.min(self.context.lease_ttl / 3);
        let mut looks = 0;
        // If the store is always this slow, no further look would be any fresher.
        while took >= fresh_for && looks < MAX_LOOKS {
            let began = Instant::now();
            self.catch_up().await?;
            (took, looks) = (began.elapsed(), looks + 1);
        }
        Ok(looks > 0)
    }

    fn read(&mut self, events: &[pb::Event]) -> Result<()> {
        for event in events {
            self.session.apply(event.try_into()?)?;
        }
        self.session.forget_later_queued();
        self.observer.read(events);
        Ok(self.recall.push(events)?)
    }

    /// Reads the log to its end, and makes sure that the lease still stands.
    async fn catch_up(&mut self) -> Result<()> {
        loop {
            let load = self.log.page(self.session.state.seq, 0);
            let page = self.work.during(load.instrument(self.observer.span.clone())).await?;
            self.read(&page.events)?;
            if page.state.seq <= self.session.state.seq {
                (self.session.state, self.labels) = (page.state, page.labels);
                return Ok(());
            }
        }
    }

    /// The plan needs a newer store. Its facts are kept, and the session says why it waits.
    async fn wait_for_upgrade(&mut self) -> Result<()> {
        let mut note =
            Draft::new(&self.log.lease.session, self.session.clone(), SYSTEM_ACTOR, self.now());
        let failure = Some(Cause::UpgradeNeeded.because(
            "the run's next step needs a feature that a state store lacks; it goes on once every store is upgraded",
        ));
        // A model can be asked again, so its answer need not hold up a cancel or a stop.
        let is_ending = self.slot.pace() != Pace::Run || note.run().is_ok_and(Run::is_cancelling);
        if is_ending && self.work.drop_proposal() {
            return Ok(());
        }
        if let Ok(retry) = note.run_mut().map(|run| run.retry.get_or_insert_default())
            && std::mem::replace(&mut retry.last_failure, failure.clone()) != failure
            && self.context.saver.fit(&mut note, self.session.state.level).is_some()
        {
            tracing::error!(session = ?self.log.lease.session, "a run waits for the stores' upgrade");
            self.commit(note, false).await?;
        }
        self.wait(Some(self.now() + UPGRADE_POLL)).await;
        self.worked_until = Instant::now();
        Ok(())
    }

    fn new_commit(&self) -> pb::SaveCheckpointRequest {
        let (lease, commit_id) = (Some((&self.log.lease).into()), self.context.host.random());
        let events = *self.context.webhook_events.lock();
        let (notify, notices) = (events.approval_requested, events.notices());
        pb::SaveCheckpointRequest { lease, commit_id, notify, notices, ..Default::default() }
    }

    /// False if it was refused, as when an input came first. What is new has then been read.
    async fn commit(&mut self, mut draft: Draft, release: bool) -> Result<bool> {
        let context = self.context.clone();
        draft.session.state.bookmark = self.recall.transcript.bookmark().cloned();
        let commit = pb::SaveCheckpointRequest { release, ..self.new_commit() };
        let save = context.saver.save(&mut draft, self.session.state.level, commit);
        let saved = self.work.during(save.instrument(self.observer.span.clone())).await;
        let Draft { session, events, now, .. } = draft;
        if let Err(error) = saved {
            // An earlier try may have landed, and the store told only the other runners.
            context
                .live
                .changed(&self.log.lease.session, event::summarize(&session.state, &events));
            match error.reason {
                Reason::Conflict => {}
                // Of the facts, only a turn could then be stored twice.
                Reason::UpgradeNeeded => _ = self.work.drop_proposal(),
                _ => return Err(error),
            }
            return self.catch_up().await.map(|()| false);
        }
        let before = std::mem::replace(&mut self.session, session);
        self.observer.committed(&before.state, &self.session.state, &events, now);
        self.recall.push(&events)?;
        if events.iter().any(event::is_progress) {
            self.slot.made_progress();
        }
        context.live.approvals.publish_events(&events);
        if release {
            context.wake_webhook();
        }
        self.topic.committed(&self.log.lease, &self.session.state, events);
        Ok(true)
    }

    /// Fails the run, or it would be taken up again and again.
    async fn abandon(&mut self, failure: RunFailure) {
        (self.work, self.places) = Default::default();
        let (tenant, session) = (&*self.log.lease.session.tenant, &*self.log.lease.session.id);
        tracing::error!(tenant, session, error = failure.message, "the run cannot go on");
        let (lease, error) = (Some((&self.log.lease).into()), Some(failure.clone().into()));
        let request = pb::AbandonRunRequest { lease, error };
        match retry::patiently(|| self.context.store.abandon_run(request.clone())).await {
            Ok(()) => self.observer.abandoned(failure),
            Err(error) => tracing::error!(tenant, session, %error, "the run could not be ended"),
        }
    }
}
