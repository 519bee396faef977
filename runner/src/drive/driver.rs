//! One lease's task. It plans, commits, and only then acts.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use fermata_common::{Error, Reason, Result, Time};
use fermata_proto as pb;
use fermata_session::{
    Cause, Draft, Lease, Run, RunFailure, SYSTEM_ACTOR, Session,
    event::{self, Event},
    plan::{self, Effect, Pace, Plan, Situation, Then},
};
use futures::FutureExt;
use tokio::time::Instant;
use tracing::Instrument;

use super::{Context, effects::Performer, observer::Observer, roster::Slot, work::Work};
use crate::{
    agent::{
        history::Transcript,
        model_loop::{Memory, ModelLoop},
        policy::AgentPolicy,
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

/// Starts a driver for the lease, unless it has one. A grant may hold no more than the lease.
pub fn drive(context: &Arc<Context>, mut grant: pb::Grant) {
    let Ok(lease) = Lease::try_from(grant.lease.take()) else {
        return tracing::error!("the store sent a grant that names no session");
    };
    let Some(slot) = context.roster.enlist(&lease, grant.suspect) else { return };
    let mut driver = Driver {
        context: context.clone(),
        topic: context.live.topics.get(&lease.session),
        observer: Observer::new(&context.metrics, &lease.session),
        slot,
        lease,
        session: Session::default(),
        memory: Memory::default(),
        transcript: Transcript::default(),
        work: Work::default(),
        not_before: grant.time.map(Time::from).unwrap_or_default(),
        worked_until: Instant::now(),
    };
    context.tasks.spawn(async move {
        let failure = match AssertUnwindSafe(driver.run(grant)).catch_unwind().await {
            Ok(Ok(())) => return,
            Ok(Err(Error { reason: Reason::StaleEpoch | Reason::SessionNotFound, .. })) => {
                return tracing::debug!(session = ?driver.lease.session, "the lease is over");
            }
            Ok(Err(error)) => Cause::from_name(error.reason.name()).because(error.message),
            Err(_) => Cause::Internal.because("the runner met a bug; its log has the details"),
        };
        driver.abandon(failure).await;
    });
}

struct Driver {
    context: Arc<Context>,
    slot: Slot,
    topic: Arc<Topic>,
    lease: Lease,
    /// These three have all read the log up to the state's `seq`.
    session: Session,
    memory: Memory,
    transcript: Transcript,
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
        self.read(&grant.events)?;
        match grant.checkpoint.filter(|checkpoint| checkpoint.seq == self.session.state.seq.0) {
            None => self.catch_up().await?,
            checkpoint => self.session.state = checkpoint.try_into()?,
        }
        self.worked_until = Instant::now();
        loop {
            if self.slot.must_look(self.session.state.seq) {
                self.catch_up().await?;
            }
            self.observer.follow(&self.session);
            self.work.collect();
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
                self.perform(effect)?;
            }
            match plan.then {
                Then::Release => return Ok(()),
                Then::NextRun => self.work = Work::default(),
                Then::Wait(_) if looked => {}
                Then::Wait(until) => self.wait(until).await,
            }
        }
    }

    fn now(&self) -> Time {
        self.context.host.now().max(self.not_before)
    }

    fn plan(&self) -> Result<Plan> {
        let Self { session, memory, transcript, work, .. } = self;
        let agent = self.context.agents.get(&session.state.agent).map(Arc::as_ref);
        let (tools, worked) = (work.tools.as_deref(), self.worked_until.elapsed());
        let policy = agent.map(|agent| AgentPolicy { agent, tools, transcript, memory });
        let (in_flight, shown_text) = (work.model_call.as_ref(), &|| self.topic.shown_text());
        let situation = Situation {
            key: &self.lease.session,
            session,
            policy: policy.as_ref(),
            proposer: &ModelLoop { agent, tools, memory, in_flight, shown_text, worked },
            facts: &work.facts,
            in_flight: &work.in_flight,
            pace: self.slot.pace(),
            level: self.context.saver.level(),
            now: self.now(),
            worked,
            entropy: self.context.as_ref(),
        };
        let may_be_long = work.calls_to_check(&session.state) > QUICK_CHECKS;
        Ok(blocking::run(may_be_long, || plan::plan(&situation))?)
    }

    fn perform(&mut self, effect: Effect) -> Result<()> {
        let Some(agent) = self.context.agents.get(&self.session.state.agent) else { return Ok(()) };
        let now = self.now();
        let Self { lease, session, observer, work, .. } = self;
        let mut performer = Performer { key: &lease.session, session, agent, observer, work, now };
        match effect {
            Effect::LoadTools(names) => performer.load_tools(names),
            Effect::Propose => {
                performer.call_model(&self.memory, &mut self.transcript, &self.topic)
            }
            Effect::CallTool { call, tool, arguments_json, attempt } => {
                performer.call_tool(call, &tool, arguments_json, attempt)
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
        tokio::select! {
            biased;
            () = self.work.any_ended() => {}
            () = self.slot.signalled() => {}
            () = timer => self.not_before = until.unwrap_or_default(),
        }
    }

    /// Tells the store that this session is to blame if the runner is lost now. It comes before the log
    /// is read, since that may be what kills.
    async fn declare_alone(&mut self) -> Result<()> {
        let store = Reader(self.context.store.clone());
        loop {
            let load = || store.page(&self.lease.session, Default::default(), 1);
            let state = retry::patiently(load).await?.state;
            let (level, now) = (state.level, self.now());
            let mut mark = Draft::new(&self.lease.session, state, SYSTEM_ACTOR, now);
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
        self.remember(events)
    }

    fn remember(&mut self, events: &[pb::Event]) -> Result<()> {
        for event in events {
            let event = Event::try_from(event)?;
            self.memory.push(event);
            self.transcript.push(event);
        }
        Ok(())
    }

    /// Reads the log to its end, and makes sure that the lease still stands.
    async fn catch_up(&mut self) -> Result<()> {
        let store = Reader(self.context.store.clone());
        loop {
            let (key, after) = (&self.lease.session, self.session.state.seq);
            let load = || store.page(key, after, 0).instrument(self.observer.span.clone());
            let page = self.work.during(retry::patiently(load)).await?;
            if page.lease != self.lease || page.holder != self.context.runner_id {
                return Err(Reason::StaleEpoch.because("the lease is over"));
            }
            self.read(&page.events)?;
            if page.state.seq <= self.session.state.seq {
                self.session.state = page.state;
                return Ok(());
            }
        }
    }

    /// The plan needs a newer store. Its facts are kept, and the session says why it waits.
    async fn wait_for_upgrade(&mut self) -> Result<()> {
        let mut note =
            Draft::new(&self.lease.session, self.session.clone(), SYSTEM_ACTOR, self.now());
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
            tracing::error!(session = ?self.lease.session, "a run waits for the stores' upgrade");
            self.commit(note, false).await?;
        }
        self.wait(Some(self.now() + UPGRADE_POLL)).await;
        self.worked_until = Instant::now();
        Ok(())
    }

    fn new_commit(&self) -> pb::SaveCheckpointRequest {
        let (lease, commit_id) = (Some((&self.lease).into()), self.context.host.random());
        pb::SaveCheckpointRequest { lease, commit_id, ..Default::default() }
    }

    /// False if it was refused, as when an input came first. What is new has then been read.
    async fn commit(&mut self, mut draft: Draft, release: bool) -> Result<bool> {
        let context = self.context.clone();
        let commit =
            pb::SaveCheckpointRequest { release, notify: context.notify, ..self.new_commit() };
        let save = context.saver.save(&mut draft, self.session.state.level, commit);
        let saved = self.work.during(save.instrument(self.observer.span.clone())).await;
        let Draft { session, events, now, .. } = draft;
        if let Err(error) = saved {
            // An earlier try may have landed, and the store told only the other runners.
            context.live.changed(&self.lease.session, event::summarize(&session.state, &events));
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
        self.remember(&events)?;
        if events.iter().any(event::is_progress) {
            self.slot.made_progress();
        }
        context.live.approvals.publish_events(&events);
        self.topic.committed(&self.lease, &self.session.state, events);
        Ok(true)
    }

    /// Fails the run, or it would be taken up again and again.
    async fn abandon(&mut self, failure: RunFailure) {
        self.work = Work::default();
        let (tenant, session) = (&*self.lease.session.tenant, &*self.lease.session.id);
        tracing::error!(tenant, session, error = failure.message, "the run cannot go on");
        let (lease, error) = (Some((&self.lease).into()), Some(failure.clone().into()));
        let request = pb::AbandonRunRequest { lease, error };
        match retry::patiently(|| self.context.store.abandon_run(request.clone())).await {
            Ok(()) => self.observer.abandoned(failure),
            Err(error) => tracing::error!(tenant, session, %error, "the run could not be ended"),
        }
    }
}
