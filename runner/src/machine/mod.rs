//! The run state machine. It is pure: given where a session stands and what has just come to pass, it
//! says what to store and what to do once that is stored. After a conflict it is simply asked again.

mod answer;
mod budget;
mod calls;
mod failure;
mod journal;
mod repair;
mod turn;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use answer::LastTurn;
pub use failure::cures;
use fermata_common::{
    Host, SYSTEM_ACTOR, Time,
    checkpoint::{self, Draft},
};
use fermata_proto::{self as pb, CallState, IfBusy, Outcome, RunStatus, event::Kind};
pub use journal::Journal;

use crate::{
    agent::Agent,
    history::Transcript,
    model::{ModelError, Turn},
    prompt::Prompt,
    tools::{Output, Toolset},
};

/// A wait for a retry that is longer than this is spent in the store, without a lease.
const LONGEST_HELD_WAIT: Duration = Duration::from_secs(2);
/// Past this, further calls wait for the next commit. A turn's edits or answers can be larger
/// together than one message to the store.
const FULL_COMMIT_BYTES: usize = fermata_common::limits::STORE_MESSAGE_BYTES / 4;

/// Everything that a decision depends on.
pub struct Situation<'a> {
    pub session: &'a pb::SessionKey,
    pub checkpoint: &'a pb::Checkpoint,
    pub journal: &'a Journal,
    pub transcript: &'a Transcript,
    /// `None` if this runner does not have the run's agent.
    pub agent: Option<&'a Agent>,
    /// `None` until they are loaded.
    pub tools: Option<&'a Toolset>,
    /// What has come to pass since the last commit.
    pub facts: &'a [Fact],
    /// What is still under way, apart from `facts`.
    pub under_way: &'a UnderWay,
    /// Gives the text that the latest model call has shown so far.
    pub shown_text: &'a dyn Fn() -> String,
    pub pace: Pace,
    pub now: Time,
    /// Since the last commit.
    pub worked: Duration,
    /// Used only for ids and jitter.
    pub host: &'a dyn Host,
}

impl Situation<'_> {
    /// At most how many calls a plan holds against their schemas and rules.
    pub fn calls_to_check(&self) -> usize {
        let proposed = self.facts.iter().flat_map(|fact| match fact {
            Fact::ModelEnded(_, Ok(turn)) => &turn.parts[..],
            _ => &[],
        });
        let open = self.checkpoint.run.iter().flat_map(|run| &run.calls);
        proposed.filter(|part| matches!(part.kind, Some(pb::part::Kind::ToolCall(_)))).count()
            + open.filter(|call| !self.under_way.calls.contains(&call.call_id)).count()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pace {
    #[default]
    Run,
    /// Start nothing, and give up the lease once what is under way has ended.
    Drain,
    /// Give up the lease now.
    Leave,
}

#[derive(Debug, Default)]
pub struct UnderWay {
    pub loading_tools: bool,
    pub model_call: Option<ModelCall>,
    pub calls: BTreeSet<String>,
}

/// What one attempt at a step was sent with.
#[derive(Clone, Debug, Default)]
pub struct ModelCall {
    pub step: u32,
    pub attempt: u32,
    pub prompt_seq: u64,
    pub prompt_chars: usize,
    /// No smaller window would shorten the prompt.
    pub minimal: bool,
    pub prompt: Arc<Prompt>,
    pub cures: Vec<pb::Cure>,
    pub prompt_digest: String,
    pub began: Time,
}

#[derive(Debug)]
pub enum Fact {
    ToolsLoaded { for_model: bool },
    ToolsFailed { tools: Vec<String>, why: String, began: Time },
    ModelEnded(ModelCall, Result<Turn, ModelError>),
    CallEnded { call_id: String, output: Output },
}

/// To be done only after the plan's commit is synced.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    /// Those with these names or, if there is none, all that the model can be offered.
    LoadTools(Vec<String>),
    CallModel,
    CallTool {
        call_id: String,
        tool: String,
        arguments_json: String,
        attempt: u32,
    },
}

#[derive(Debug)]
pub struct Plan {
    /// `None` if there is nothing to store.
    pub commit: Option<Draft>,
    pub effects: Vec<Effect>,
    pub then: Then,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Then {
    /// Plan again when a fact or an input comes in, or at this time.
    Wait(Option<Time>),
    /// Another run has begun: drop what is under way, and plan again.
    NextRun,
    /// The commit gives up the lease.
    Release,
}

pub fn plan(situation: &Situation) -> Plan {
    let draft = Draft::after(
        situation.checkpoint,
        &situation.session.session_id,
        SYSTEM_ACTOR,
        situation.now,
    );
    let mut planner =
        Planner { at: situation, draft, effects: Vec::new(), failure: None, lost: Vec::new() };
    let then = planner.step();
    let Planner { mut draft, effects, .. } = planner;

    let changed = !draft.events.is_empty() || draft.checkpoint.run != situation.checkpoint.run;
    if let (Some(run), Some(before)) = (&mut draft.checkpoint.run, &situation.checkpoint.run)
        && run.id == before.id
    {
        run.working_millis = (Time::from_millis(run.working_millis) + situation.worked).millis();
    }
    Plan { commit: (changed || then == Then::Release).then_some(draft), effects, then }
}

struct Planner<'a> {
    at: &'a Situation<'a>,
    draft: Draft,
    effects: Vec<Effect>,
    /// Why the run cannot go on.
    failure: Option<pb::RunError>,
    /// Calls that were sent and got no reply, with the reason.
    lost: Vec<(String, String)>,
}

impl Planner<'_> {
    /// A run's life, from top to bottom.
    fn step(&mut self) -> Then {
        if self.draft.run().is_none() {
            return self.start_next_run();
        }
        for fact in self.at.facts {
            match fact {
                Fact::ToolsLoaded { .. } => self.tools_are_back(),
                Fact::ToolsFailed { tools, why, began } => self.tools_failed(tools, why, *began),
                Fact::ModelEnded(call, answer) => self.model_ended(call, answer),
                Fact::CallEnded { call_id, output } => self.record_output(call_id, output),
            }
        }
        self.close_answered_calls();
        if self.commit_is_full() {
            return Then::Wait(Some(self.at.now));
        }

        if self.run().cancelling {
            self.record_shown_text();
            return self.end_run(RunStatus::Cancelled, None);
        }
        if self.run().restored {
            return self.hold_restored();
        }
        let Some(agent) = self.at.agent else { return self.leave() };
        if self.at.pace != Pace::Run {
            let idle = self.at.under_way.model_call.is_none() && self.at.under_way.calls.is_empty();
            let done = self.run().calls.is_empty() && !self.run().needs_model;
            return match (idle, done) {
                (true, true) => self.end_with_answer(),
                (false, _) if self.at.pace == Pace::Drain => Then::Wait(None),
                _ => self.leave(),
            };
        }

        let over_budget = self.budget_error();
        // Steering is read even then, once: the run takes no more of it.
        let limit = over_budget.clone().filter(|_| self.run().unread_steering_seq == 0);
        // An approval must not end in nothing just because the model cannot be asked to take it up.
        // Once it has been asked, its answer is awaited, or its repeat would pass for a new call.
        let reissuable =
            self.at.under_way.model_call.is_some() || (limit.is_none() && self.failure.is_none());
        let stalled = match self.at.tools {
            Some(tools) => self.advance_calls(agent, tools, reissuable),
            None => self.run().calls.iter().filter(|it| !is_awaited(it)).cloned().collect(),
        };
        if self.commit_is_full() {
            return Then::Wait(Some(self.at.now));
        }
        let sending = !self.at.under_way.calls.is_empty() || !self.effects.is_empty();
        if sending || self.at.under_way.model_call.is_some() || self.at.under_way.loading_tools {
            return Then::Wait(checkpoint::next_expiry(self.run()));
        }
        // Calls that the failure has just set going, in the model's place, are seen through first.
        if let Some(error) = self.failure.take()
            && (self.run().calls.is_empty() || !stalled.is_empty())
        {
            return self.end_run(RunStatus::Failed, Some(error));
        }

        if !stalled.is_empty() {
            let tools = stalled.into_iter().map(|call| call.tool).collect();
            return self.when_due(Effect::LoadTools(tools));
        }
        if self.run().calls.iter().any(is_awaited) {
            return self.pause();
        }
        if self.run().calls.is_empty() {
            let refusing = self.run().unread_steering_seq == 0 && self.last_turn().is_hopeless();
            if !self.run().needs_model || refusing {
                return self.end_with_answer();
            }
            if let Some(limit) = limit {
                return self.end_run(RunStatus::LimitReached, Some(limit));
            }
        }
        if !self.has_tools_for_model() {
            return self.when_due(Effect::LoadTools(Vec::new()));
        }
        self.update_run(|run| run.overtime = over_budget.is_some());
        self.when_due(Effect::CallModel)
    }

    /// A set that lacks some server's tools is asked for again before each model call.
    fn has_tools_for_model(&self) -> bool {
        let just_loaded = |fact| matches!(fact, &Fact::ToolsLoaded { for_model: true });
        self.at.tools.is_some_and(|tools| tools.is_whole() || self.at.facts.iter().any(just_loaded))
    }

    /// Only while there is a current run.
    fn run(&self) -> &pb::RunCheckpoint {
        static NONE: std::sync::LazyLock<pb::RunCheckpoint> =
            std::sync::LazyLock::new(Default::default);
        self.draft.run().unwrap_or(&NONE)
    }

    fn commit_is_full(&self) -> bool {
        self.draft.events.iter().map(prost::Message::encoded_len).sum::<usize>() > FULL_COMMIT_BYTES
    }

    fn update_run(&mut self, update: impl FnOnce(&mut pb::RunCheckpoint)) {
        self.draft.checkpoint.run.as_mut().map(update);
    }

    fn when_due(&mut self, effect: Effect) -> Then {
        match checkpoint::next_retry(self.run()).filter(|retry| *retry > self.at.now) {
            Some(retry) if retry.since(self.at.now) > LONGEST_HELD_WAIT => Then::Release,
            Some(retry) => Then::Wait(Some(retry)),
            None => {
                self.effects.push(effect);
                Then::Wait(checkpoint::next_expiry(self.run()))
            }
        }
    }

    fn pause(&mut self) -> Then {
        self.update_run(|run| run.waiting = true);
        Then::Release
    }

    /// Only the clock has moved this run since its restore. Going on could repeat, under new keys,
    /// what the original did after the backup.
    fn hold_restored(&mut self) -> Then {
        if !self.run().calls.is_empty() {
            return self.pause();
        }
        self.draft.finish_as_restored();
        self.start_next_run()
    }

    /// Hands the run, as it stands, to whichever runner claims it next.
    fn leave(&mut self) -> Then {
        if self.at.under_way.model_call.is_some() {
            self.spend_attempt();
        }
        Then::Release
    }

    fn end_with_answer(&mut self) -> Then {
        match self.last_turn().no_answer() {
            Some(error) => self.end_run(RunStatus::Failed, Some(error)),
            None => self.end_run(RunStatus::Completed, None),
        }
    }

    fn end_run(&mut self, status: RunStatus, error: Option<pb::RunError>) -> Then {
        let why = if status == RunStatus::Cancelled {
            "the run was cancelled."
        } else {
            "the run failed."
        };
        for call in self.run().calls.clone() {
            if call.state() == CallState::AwaitingApproval
                && let Some(approval) = self.record_of(&call.call_id).approval
            {
                self.draft.close_approval(&approval, pb::ApprovalState::Withdrawn);
            }
            self.draft.drop_call(&call, Outcome::Cancelled, why);
        }
        let LastTurn { text, stop_reason, .. } = self.last_turn();
        self.draft.finish_run_as(pb::RunFinished {
            status: status.into(),
            text,
            error,
            stop_reason: stop_reason.into(),
            ..Default::default()
        });
        self.start_next_run()
    }

    fn start_next_run(&mut self) -> Then {
        let Some(next) = self.draft.checkpoint.queue.first().cloned() else { return Then::Release };
        let started = self.at.journal.queued(&next.run_id).cloned().unwrap_or_default();
        self.draft.record_for(&next.run_id, Kind::RunStarted(started));
        if next.restored {
            self.draft.finish_as_restored();
            return Then::NextRun;
        }
        // Each interrupt cancels whatever came before it, an earlier interrupt included.
        if self
            .draft
            .checkpoint
            .queue
            .first()
            .is_some_and(|after| after.if_busy() == IfBusy::Interrupt)
        {
            self.draft.record(Kind::CancelRequested(pb::CancelRequested {}));
        }
        Then::NextRun
    }

    /// The turn that this plan records, which the journal has yet to see.
    fn new_turn(&self) -> Option<&pb::ModelResponded> {
        self.draft.events.iter().find_map(|event| match &event.kind {
            Some(Kind::ModelResponded(turn)) => Some(turn),
            _ => None,
        })
    }

    fn last_turn(&self) -> LastTurn {
        let stored = &self.at.journal.last_turn;
        self.new_turn().map_or_else(|| stored.clone(), |turn| stored.followed_by(turn))
    }

    fn record_of(&self, call_id: &str) -> journal::CallRecord {
        if let Some(record) = self.at.journal.call(call_id) {
            return record.clone();
        }
        let proposed = self
            .new_turn()
            .and_then(|turn| checkpoint::calls_in(turn).find(|call| call.call_id == call_id));
        proposed.map_or_else(
            || journal::CallRecord {
                problem: "the log does not hold this call".to_owned(),
                ..Default::default()
            },
            Into::into,
        )
    }
}

/// Whether it waits for a person or for the caller.
fn is_awaited(call: &pb::OpenCall) -> bool {
    matches!(call.state(), CallState::AwaitingApproval | CallState::AwaitingClient)
}
