//! Fermata's promises as a pure check: logs and the tools' ledger in, violations out.
//! It shares no code with the services, so that it cannot share their mistakes.

use std::collections::{BTreeMap, BTreeSet};

use fermata_proto::{self as pb, ApprovalState, Outcome, event::Kind};

/// One call as a tool received it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Execution {
    pub tool: String,
    /// The idempotency key, which is the call's id.
    pub key: String,
    pub arguments: String,
}

/// What the config permits, as tool names that may end in `*`.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// Tools that some rule allows with no approval.
    pub unasked: Vec<String>,
    /// Tools with `if_unknown = "retry"`.
    pub repeatable: Vec<String>,
    /// Tools that preview or reconcile another, and so get calls that no log has.
    pub companions: Vec<String>,
    /// Calls whose log may have been deleted with their session.
    pub deleted_calls: Vec<String>,
}

/// Each log is one session's, from its first event. A run that has not ended may have open calls.
pub fn violations(logs: &[Vec<pb::Event>], ledger: &[Execution], policy: &Policy) -> Vec<String> {
    let mut broken = Vec::new();
    let mut calls = BTreeMap::new();
    for log in logs {
        let mut session = Session::default();
        for (event, expected) in log.iter().zip(1..) {
            let in_order = require(event.seq == expected, "seq has a gap or a repeat");
            if let Err(why) = session.read(event, policy).and(in_order) {
                broken.push(format!("session {} event {}: {why}", event.session_id, event.seq));
            }
        }
        for (id, call) in session.calls {
            if calls.insert(id.clone(), call).is_some() {
                broken.push(format!("call {id}: two sessions have this id"));
            }
        }
    }
    let mut executed = BTreeMap::<&str, usize>::new();
    for execution in ledger.iter().filter(|it| !listed(&policy.companions, &it.tool)) {
        if !calls.contains_key(&execution.key) && policy.deleted_calls.contains(&execution.key) {
            continue;
        }
        let count = executed.entry(&execution.key).or_default();
        *count += 1;
        if let Err(why) = check_execution(execution, *count, calls.get(&execution.key)) {
            broken.push(format!("{execution:?}: {why}"));
        }
    }
    broken
}

type Checked = Result<(), &'static str>;

fn require(holds: bool, otherwise: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn check_execution(execution: &Execution, count: usize, call: Option<&Call>) -> Checked {
    let call = call.ok_or("no log has this call")?;
    require(count <= call.starts.len(), "it ran more often than its start was committed")?;
    require(
        call.starts.contains(&execution.arguments),
        "the tool got other arguments than the log has",
    )
}

pub fn preview_digest(approval: &pb::Approval) -> Option<&str> {
    approval.preview_info.as_ref().map(|info| info.digest.as_str())
}

fn listed(patterns: &[String], tool: &str) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(prefix) => tool.starts_with(prefix),
        None => tool == pattern,
    })
}

#[derive(Default)]
struct Session {
    run: Option<String>,
    ended_runs: BTreeSet<String>,
    step: u32,
    cancelled: bool,
    calls: BTreeMap<String, Call>,
    approvals: BTreeMap<String, pb::Approval>,
    /// The rules that an approver lifted.
    remembered: BTreeSet<String>,
}

#[derive(Default)]
struct Call {
    tool: String,
    /// As the model wrote them, or as an approver edited them.
    arguments: String,
    runnable: bool,
    /// Its latest approval.
    approval: Option<String>,
    /// That approval has been used for a start.
    approval_spent: bool,
    /// Its `reconcile` has said so of its latest start.
    is_not_done: bool,
    /// What its tool has asked since its latest start.
    question: Option<String>,
    /// The arguments of each attempt.
    starts: Vec<String>,
    finished: bool,
}

impl Session {
    fn read(&mut self, event: &pb::Event, policy: &Policy) -> Checked {
        let kind = event.kind.as_ref().ok_or("the event has no kind")?;
        let current = self.run.as_ref() == Some(&event.run_id);
        match kind {
            Kind::HistoryImported(_) | Kind::MessageReceived(_) => Ok(()),
            Kind::RunStarted(start) => {
                start
                    .gateway_call
                    .iter()
                    .flat_map(|it| &it.call)
                    .try_for_each(|it| self.propose(it))?;
                (self.step, self.cancelled) = (0, false);
                require(self.run.replace(event.run_id.clone()).is_none(), "two runs at once")?;
                require(!self.ended_runs.contains(&event.run_id), "a run started after its end")
            }
            Kind::RunFinished(_) => {
                require(self.ended_runs.insert(event.run_id.clone()), "a run ended twice")?;
                if current { self.end_run() } else { Ok(()) }
            }
            _ if !current => Err("the event is not of the current run"),
            Kind::CancelRequested(_) => {
                self.cancelled = true;
                Ok(())
            }
            Kind::HistorySummarized(_) => Ok(()),
            Kind::ApprovalRequested(pb::ApprovalRequested { via_call_id, .. })
            | Kind::ApprovalDecided(pb::ApprovalDecided { via_call_id, .. })
                if !via_call_id.is_empty() =>
            {
                require(
                    open_call(&mut self.calls, via_call_id)?.starts.len() == 1,
                    "an approval of no sub-agent",
                )
            }
            Kind::ModelResponded(turn) => self.take_turn(turn),
            Kind::ApprovalRequested(asked) => {
                self.ask(asked.approval.as_ref().ok_or("no approval")?)
            }
            Kind::ApprovalDecided(decided) => {
                self.decide(decided.approval.as_ref().ok_or("no approval")?)
            }
            Kind::ToolCallStarted(started) => self.start(started, policy),
            Kind::ToolCallReconciled(found) => {
                let call = open_call(&mut self.calls, &found.call_id)?;
                call.is_not_done = found.finding() == pb::Finding::NotDone;
                require(!call.starts.is_empty(), "a call that was never sent was reconciled")
            }
            Kind::ToolCallFinished(finished) => self.finish(finished),
        }
    }

    fn end_run(&mut self) -> Checked {
        self.run = None;
        require(self.calls.values().all(|call| call.finished), "a run ended with a call open")?;
        let settled = |approval: &pb::Approval| approval.state() != ApprovalState::Pending;
        require(self.approvals.values().all(settled), "a run ended with an approval pending")
    }

    fn take_turn(&mut self, turn: &pb::ModelResponded) -> Checked {
        let previous = std::mem::replace(&mut self.step, turn.step);
        for part in &turn.parts {
            let Some(pb::part::Kind::ToolCall(call)) = &part.kind else { continue };
            if call.reissued {
                open_call(&mut self.calls, &call.call_id)?;
                continue;
            }
            self.propose(call)?;
        }
        require(turn.step == previous + 1, "a step was skipped or repeated")
    }

    fn propose(&mut self, call: &pb::ToolCall) -> Checked {
        let new = Call {
            tool: call.tool.clone(),
            arguments: call.arguments_json.clone(),
            runnable: call.problem.is_empty(),
            ..Call::default()
        };
        let unique = self.calls.insert(call.call_id.clone(), new).is_none();
        require(unique && !call.call_id.is_empty(), "a call id is empty or repeated")
    }

    fn ask(&mut self, approval: &pb::Approval) -> Checked {
        let call = open_call(&mut self.calls, &approval.call_id)?;
        if approval.question.is_some() && !call.starts.is_empty() {
            call.question = Some(approval.id.clone());
            return require(
                self.approvals.insert(approval.id.clone(), approval.clone()).is_none(),
                "an approval id is repeated",
            );
        }
        let earlier =
            call.approval.replace(approval.id.clone()).and_then(|id| self.approvals.get(&id));
        call.approval_spent = false;
        // An answer stands unless the call was since sent, or its rule, target or preview has changed.
        let twice = earlier.is_some_and(|earlier| {
            let same = earlier.rule_digest == approval.rule_digest
                && earlier.target_digest == approval.target_digest
                && earlier.exact_target_digest == approval.exact_target_digest
                && preview_digest(earlier) == preview_digest(approval);
            earlier.state() == ApprovalState::Pending || same && !approval.may_have_run
        });
        require(
            self.approvals.insert(approval.id.clone(), approval.clone()).is_none(),
            "an approval id is repeated",
        )?;
        require(!twice, "an approval was asked twice")?;
        require(call.runnable, "a broken call was offered for approval")?;
        require(approval.arguments_json == call.arguments, "the approval shows other arguments")
    }

    fn decide(&mut self, approval: &pb::Approval) -> Checked {
        let earlier = self.approvals.insert(approval.id.clone(), approval.clone());
        let earlier = earlier.ok_or("an approval was decided but never asked")?;
        require(earlier.state() == ApprovalState::Pending, "an approval was settled twice")?;
        let edited = approval.arguments_json != earlier.arguments_json;
        require(!edited || approval.revision > earlier.revision, "an edit kept the revision")?;
        open_call(&mut self.calls, &approval.call_id)?
            .arguments
            .clone_from(&approval.arguments_json);
        if approval.state() != ApprovalState::Approved {
            return Ok(());
        }
        let latest: BTreeMap<_, _> =
            approval.decisions.iter().map(|vote| (&vote.by, vote)).collect();
        let votes = latest.values().filter(|vote| {
            vote.verdict() == pb::Verdict::Approve && vote.revision == approval.revision
        });
        let quorum = approval.quorum.max(1) as usize;
        if approval.rememberable && votes.clone().filter(|vote| vote.remember).count() >= quorum {
            self.remembered.insert(approval.rule.clone());
        }
        require(votes.count() >= quorum, "approved without its quorum")
    }

    fn start(&mut self, started: &pb::ToolCallStarted, policy: &Policy) -> Checked {
        let call = open_call(&mut self.calls, &started.call_id)?;
        call.starts.push(started.arguments_json.clone());
        let asked = call.question.take().map(|id| self.approvals[&id].state());
        let is_answered = matches!(asked, Some(ApprovalState::Responded | ApprovalState::Denied));
        let may_repeat = std::mem::take(&mut call.is_not_done) || is_answered;
        let spent = std::mem::replace(&mut call.approval_spent, true) && !may_repeat;
        require(!self.cancelled, "a call started after a cancel")?;
        require(call.runnable, "a broken call was started")?;
        require(started.attempt as usize == call.starts.len(), "an attempt was miscounted")?;
        let same = started.tool == call.tool && started.arguments_json == call.arguments;
        require(same, "what started is not what was proposed or approved")?;
        require(!spent || listed(&policy.repeatable, &call.tool), "a call was repeated unasked")?;
        match &call.approval {
            Some(id) => {
                let approved = self.approvals[id].state() == ApprovalState::Approved;
                require(
                    approved && started.approval_id == *id,
                    "a call started without its approval",
                )
            }
            None => {
                let free = listed(&policy.unasked, &call.tool)
                    || call.tool == "read_result"
                    || started.wakes_at.is_some();
                require(
                    free || self.remembered.contains(&started.rule),
                    "a gated call started unasked",
                )
            }
        }
    }

    fn finish(&mut self, finished: &pb::ToolCallFinished) -> Checked {
        let call = open_call(&mut self.calls, &finished.call_id)?;
        call.finished = true;
        let sent = !call.starts.is_empty();
        let approval = call.approval.as_ref().map(|id| &self.approvals[id]);
        let responded =
            approval.is_some_and(|approval| approval.state() == ApprovalState::Responded);
        match finished.outcome() {
            Outcome::Unspecified => Err("a call ended with no outcome"),
            Outcome::Ok => require(sent || responded, "a call succeeded without starting"),
            Outcome::Error | Outcome::Unknown => Ok(()),
            Outcome::Denied | Outcome::Expired | Outcome::Cancelled | Outcome::Superseded => {
                require(!sent, "a call that was sent is said not to have run")
            }
        }
    }
}

fn open_call<'a>(
    calls: &'a mut BTreeMap<String, Call>,
    id: &str,
) -> Result<&'a mut Call, &'static str> {
    let call = calls.get_mut(id).ok_or("the model never made this call")?;
    require(!call.finished, "the call already has its outcome")?;
    Ok(call)
}
