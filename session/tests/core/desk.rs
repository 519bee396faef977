//! A session on a desk: a test plays the callers, the tools and the proposer, one move at a time.

use std::{collections::BTreeMap, time::Duration};

use fermata_proto::{self as pb, IfBusy, Verdict, event::Kind};
use fermata_session::{approval::Preview, plan::*, *};

use crate::fakes::{Config, Ids, Proposal, Script, Staff};

#[derive(Clone, Copy, Debug)]
pub enum Move {
    Say(IfBusy),
    Cancel,
    /// The proposal in flight ends with calls of these tools or, with none, an answer.
    Propose(&'static [&'static str]),
    ProposalFails,
    /// On the first pending approval.
    Vote(&'static str, Verdict),
    /// These end the first call in flight.
    Reply,
    NotSent,
    NoReply,
    ClientReplies,
    /// Another runner takes over, with nothing in flight.
    Crash,
    Seconds(u64),
    Stop(Pace),
    LoseAgent,
    OldStore,
    /// From now on every tool goes elsewhere.
    Retarget,
    /// From now on a built-in call needs a read of the log.
    ForgetLog,
    /// Whether the runner has room to send calls.
    Room(bool),
    /// The first call in flight could not be sent, for want of descriptors.
    RanShort,
    /// Both before the next plan.
    CancelAndReply,
    /// Whether a worker has room and, if none has, whether one soon may.
    Workers {
        free: bool,
        soon: bool,
    },
    /// These are about the latest offer.
    Claim,
    WorkerReplies {
        is_error: bool,
    },
    WorkerLost,
    /// The first call in flight stops with a question.
    ToolAsks,
    /// These are about the first sub-agent.
    ChildWaits,
    ChildEnds,
    /// These end the first preview in flight: with this text, with an error, or with its server down.
    Shows(&'static str),
    PreviewFails,
    PreviewUnreached,
    /// Ends the first `reconcile` in flight: done, not done, or neither.
    Finds(Option<bool>),
}

pub const START: Move = Move::Say(IfBusy::Reject);
pub const APPROVE: Move = Move::Vote("ada", Verdict::Approve);

pub struct Desk {
    pub session: Session,
    pub log: Vec<pb::Event>,
    /// Each call that was sent, with the log's length at that moment.
    pub sent: Vec<(CallId, usize)>,
    key: SessionKey,
    facts: Vec<Fact<Proposal>>,
    in_flight: InFlight,
    /// Those of the calls in flight that are only being previewed (true) or reconciled.
    looked_at: BTreeMap<CallId, bool>,
    pace: Pace,
    has_room: bool,
    level: Level,
    now: Time,
    config: Option<Config>,
    ids: Ids,
    staff: Staff,
}

impl Desk {
    pub fn after(moves: &[Move]) -> Self {
        let mut desk = Self {
            session: Session::default(),
            log: Vec::new(),
            sent: Vec::new(),
            key: SessionKey::new("t", "s").unwrap(),
            facts: Vec::new(),
            in_flight: InFlight::default(),
            looked_at: BTreeMap::new(),
            pace: Pace::Run,
            has_room: true,
            level: Level::CURRENT,
            now: Time::from_millis(1000),
            config: Some(Config { has_log: true, target: "here" }),
            ids: Ids::default(),
            staff: Staff {
                place: Place::At("w".into()),
                offered: Default::default(),
                lost: vec![],
            },
        };
        moves.iter().for_each(|next| drop(desk.play(*next).unwrap()));
        desk
    }

    /// Makes the move, plans until there is nothing more to do, and tells what happened.
    pub fn play(&mut self, next: Move) -> Result<String> {
        let before = self.log.len();
        self.make(next)?;
        let mut steps = Vec::new();
        let then = loop {
            let Self { key, session, facts, in_flight, pace, now, ids: entropy, .. } = &*self;
            let (policy, proposer, pace, now) = (self.config.as_ref(), &Script, *pace, *now);
            let (worked, level) = (Duration::ZERO, self.level);
            let situation = Situation {
                key,
                session,
                labels: &BTreeMap::new(),
                policy,
                proposer,
                facts,
                in_flight,
                pace,
                take_room: &|_| self.has_room,
                workers: &self.staff,
                level,
                now,
                worked,
                entropy,
            };
            let plan = plan(&situation).expect("a plan is always possible");
            plan.commit.into_iter().for_each(|draft| self.store(draft));
            self.facts.clear();
            steps.extend(plan.effects.into_iter().map(|effect| self.perform(effect)));
            if !matches!(plan.then, Then::Wait(_)) {
                self.in_flight = InFlight::default();
            }
            match plan.then {
                Then::NextRun => {}
                Then::Wait(None) => break "wait".to_owned(),
                Then::Wait(Some(until)) => break format!("wait {:?}", until.since(now)),
                Then::Release => break format!("release {:?}", self.session.state.summary()),
            }
        };
        let events = self.log[before..].iter().map(describe);
        Ok(events.chain(steps).chain([then]).collect::<Vec<_>>().join(", "))
    }

    pub fn draft(&self) -> Draft {
        Draft::new(&self.key, self.session.clone(), "caller", self.now)
    }

    pub fn pending(&self) -> Vec<pb::Approval> {
        let calls = self.session.state.calls().iter().filter(|it| it.pending_approval().is_some());
        calls.map(|call| self.session.index.approval(&call.id).unwrap().clone()).collect()
    }

    pub fn store(&mut self, draft: Draft) {
        self.session = draft.session;
        self.log.extend(draft.events);
    }

    fn make(&mut self, next: Move) -> Result<()> {
        let (mut draft, pending) = (self.draft(), self.pending());
        let why = "no route".to_owned();
        match next {
            Move::Say(if_busy) => {
                let run = Some(pb::RunStarted { agent: "ops".into(), ..Default::default() });
                let (run_id, if_busy) = (self.ids.mint("run"), if_busy.into());
                let message = pb::MessageInput { run_id, run, if_busy, ..Default::default() };
                input::message(&mut draft, &pending, &message, "")?;
            }
            Move::Cancel => drop(input::cancel(&mut draft, &pending, None, false)?),
            Move::Vote(by, verdict) => {
                let result = if verdict == Verdict::Respond { "so" } else { "" }.into();
                let decision = pb::Decision {
                    by: by.into(),
                    verdict: verdict.into(),
                    result,
                    ..Default::default()
                };
                let vote = pb::Vote { decision: Some(decision), ..Default::default() };
                pending
                    .first()
                    .map(|approval| input::vote(&mut draft, approval, &vote))
                    .transpose()?;
            }
            Move::ClientReplies => {
                let call = self.session.state.calls().iter().find(|call| call.tool == "client");
                let call_id = call.map_or("none", |call| &call.id).to_owned();
                let outcome = pb::Outcome::Ok.into();
                let result = pb::ToolCallFinished { call_id, outcome, ..Default::default() };
                input::client_result(&mut draft, &result)?;
            }
            Move::Propose(tools) => self.end_proposal(Some(tools)),
            Move::ProposalFails => self.end_proposal(None),
            Move::Reply => {
                self.end_call(Output::Known { text: why, attachments: vec![], is_error: false })
            }
            Move::NotSent => self.end_call(Output::NotSent { why }),
            Move::RanShort => self.end_call(Output::NotSent { why: Output::SHORT_OF_ROOM.into() }),
            Move::CancelAndReply => {
                self.make(Move::Cancel)?;
                return self.make(Move::Reply);
            }
            Move::Workers { free: true, .. } => self.staff.place = Place::At("w".into()),
            Move::Workers { soon, .. } => {
                self.staff.place = if soon { Place::Soon } else { Place::Nowhere }
            }
            Move::Claim => drop(input::claim(&mut draft, &self.staff.offered, String::new())?),
            Move::WorkerReplies { is_error } => {
                let call = Some(self.staff.offered.clone());
                input::worker_result(
                    &mut draft,
                    &pb::WorkerResult { call, is_error, ..Default::default() },
                )?;
            }
            Move::WorkerLost => self.staff.lost.push(self.staff.offered.offer_id.clone()),
            Move::ToolAsks => {
                let question = pb::Question { tool_state_json: "{}".into(), ..Default::default() };
                let call = self.take_call(None);
                self.facts.extend(call.map(|call| Fact::CallAsked { call, question }));
            }
            Move::Shows(_) | Move::PreviewFails | Move::PreviewUnreached => {
                let mut preview = Preview::failed("quote", &why);
                if let Move::Shows(text) = next {
                    (preview.info.failed, preview.info.digest) = (false, text.into());
                }
                let (call, is_outage) =
                    (self.take_call(Some(true)), matches!(next, Move::PreviewUnreached));
                self.facts.extend(call.map(|call| Fact::Previewed { call, preview, is_outage }));
            }
            Move::Finds(is_done) => {
                let found = match is_done {
                    Some(true) => Found::Done("receipt".into()),
                    Some(false) => Found::NotDone,
                    None => Found::Unknown("down".into()),
                };
                let call = self.take_call(Some(false));
                self.facts.extend(call.map(|call| Fact::Reconciled { call, why_lost: why, found }));
            }
            Move::ChildWaits | Move::ChildEnds => {
                let waits = matches!(next, Move::ChildWaits);
                let run = Run { status: Status::Paused, ..Run::new(RunId::new("r")?, Seq(1)) };
                let child = State { run: waits.then_some(run), ..State::default() };
                let end = pb::Event {
                    kind: Some(Kind::RunFinished(Ending::Completed.event())),
                    ..Default::default()
                };
                if let Some((_, id)) = self.session.state.children().next() {
                    tree::report(&mut draft, id, &child, (!waits).then_some(end).as_slice())?;
                }
            }
            Move::Room(has_room) => self.has_room = has_room,
            Move::NoReply => self.end_call(Output::Unknown { why }),
            Move::Crash => (self.in_flight, self.pace) = Default::default(),
            Move::Seconds(seconds) => self.now = self.now + Duration::from_secs(seconds),
            Move::Stop(pace) => self.pace = pace,
            Move::OldStore => self.level = Level::FIRST,
            Move::LoseAgent => (self.config, self.in_flight) = Default::default(),
            Move::Retarget => self.config = Some(Config { has_log: true, target: "elsewhere" }),
            Move::ForgetLog => self.config = Some(Config { has_log: false, target: "here" }),
        }
        restore::note_input(&mut draft);
        self.store(draft);
        Ok(())
    }

    fn end_proposal(&mut self, proposal: Proposal) {
        if std::mem::take(&mut self.in_flight.proposal) {
            self.facts.push(Fact::Proposed(proposal));
        }
    }

    fn take_call(&mut self, look: Option<bool>) -> Option<CallId> {
        let is_such = |call: &&CallId| self.looked_at.get(*call).copied() == look;
        let call = self.in_flight.calls.iter().find(is_such)?.clone();
        self.in_flight.calls.take(&call)
    }

    fn end_call(&mut self, output: Output) {
        let call = self.take_call(None);
        self.facts.extend(call.map(|call| Fact::CallEnded { call, output }));
    }

    fn perform(&mut self, effect: Effect) -> String {
        match effect {
            Effect::LoadTools(tools) => format!("LOAD {}", tools.join(" ")),
            Effect::Propose => {
                self.in_flight.proposal = true;
                "PROPOSE".to_owned()
            }
            Effect::ReadLog { call, .. } => {
                self.in_flight.calls.insert(call);
                "READ".to_owned()
            }
            Effect::Offer { call, offer, .. } => {
                (self.staff.offered.call_id, self.staff.offered.offer_id) =
                    (call.to_string(), offer.id.clone());
                format!("OFFER #{}", offer.attempt)
            }
            Effect::Preview { ref call } | Effect::Reconcile { ref call, .. } => {
                let is_preview = matches!(effect, Effect::Preview { .. });
                self.in_flight.calls.insert(call.clone());
                self.looked_at.insert(call.clone(), is_preview);
                if is_preview { "PREVIEW" } else { "RECONCILE" }.to_owned()
            }
            Effect::CallTool { call, tool, attempt, .. } => {
                self.looked_at.remove(&call);
                self.in_flight.calls.insert(call.clone());
                self.sent.push((call, self.log.len()));
                format!("SEND {tool} #{attempt}")
            }
        }
    }
}

fn describe(event: &pb::Event) -> String {
    match event.kind.as_ref().unwrap() {
        Kind::RunStarted(_) => "run".to_owned(),
        Kind::MessageReceived(message) => format!("{:?}", message.if_busy()),
        Kind::HistoryImported(_) => "history".to_owned(),
        Kind::HistorySummarized(_) => "summary".to_owned(),
        Kind::ModelResponded(_) => "turn".to_owned(),
        Kind::ApprovalRequested(it) => format!("ask {:?}", it.approval.as_ref().unwrap().kind()),
        Kind::ApprovalDecided(it) => format!("{:?}", it.approval.as_ref().unwrap().state()),
        Kind::ToolCallStarted(call) => format!("start {}", call.tool),
        Kind::ToolCallFinished(call) => format!("{} {:?}", call.tool, call.outcome()),
        Kind::ToolCallReconciled(it) => format!("found {:?}", it.finding()),
        Kind::CancelRequested(_) => "cancel".to_owned(),
        Kind::RunFinished(end) => format!("run {:?}", end.status()),
    }
}
