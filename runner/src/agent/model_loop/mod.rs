//! The model loop: the proposer that gets a run's calls from a model's turns. It is pure, like the
//! planner that it serves.

mod answer;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzz;
mod memory;
mod model_call;
mod output;
mod remedy;
mod repair;
mod summary;
mod turn;

use std::time::Duration;

use fermata_proto::{self as pb, event::Kind};
use fermata_session::{
    Answer, CallPhase, Cause, Draft, Ending, OpenCall, Result, Retry, RunFailure, Sends,
    plan::{Next, Outage, Planning, Proposer, Taker},
};

use self::{answer::LastTurn, remedy::Remedy, turn::Recorder};
pub use self::{memory::Memory, model_call::ModelCall, summary::summarize};
use crate::agent::{
    Agent, Resume,
    model::{self, ModelError},
    tools::Toolset,
};

pub enum ModelOutcome {
    Turn(ModelCall, Result<model::Turn, ModelError>),
    /// It came first, and the step is still to be taken.
    Summary(pb::HistorySummarized),
    /// No model was called, because of a cap on cost.
    Withheld(RunFailure),
}

pub struct ModelLoop<'a> {
    /// `None` if this runner does not have it, and can only end the run.
    pub agent: Option<&'a Agent>,
    /// `None` until they are loaded.
    pub tools: Option<&'a Toolset>,
    pub memory: &'a Memory,
    pub in_flight: Option<&'a ModelCall>,
    /// Gives the text that the call in flight has shown so far.
    pub shown_text: &'a dyn Fn() -> String,
    /// Since the last commit.
    pub worked: Duration,
}

impl Proposer for ModelLoop<'_> {
    type Outcome = ModelOutcome;

    fn record(&self, planning: &mut Planning, outcome: &ModelOutcome) -> Result<()> {
        match outcome {
            ModelOutcome::Turn(call, answer) => self.record_turn(planning, call, answer),
            ModelOutcome::Summary(summary) => {
                planning.draft.record(Kind::HistorySummarized(summary.clone()))
            }
            ModelOutcome::Withheld(failure) => planning.fail(failure.clone()),
        }
    }

    fn cut_short(&self, draft: &mut Draft) -> Result<()> {
        let Some((agent, call)) = self.agent.zip(self.in_flight) else { return Ok(()) };
        let model = agent.model_for(draft.run()?).0.as_ref();
        match (self.shown_text)() {
            text if text.is_empty() => Ok(()),
            text => draft.record(Kind::ModelResponded(Recorder { model, call }.cancelled(text))),
        }
    }

    fn next(&self, draft: &Draft) -> Result<Next> {
        let (run, last_turn) = (draft.run()?, self.last_turn(draft));
        // Steering is read even past the budget, once.
        let may_end = run.calls.is_empty() && run.unread_steering.is_none();
        Ok(match self.spent_budget(draft)? {
            _ if may_end && (!run.needs_model || last_turn.is_hopeless()) => {
                let needs_output = !draft.session.index.start()?.output_schema_json.is_empty();
                Next::End(
                    last_turn.no_answer(needs_output).map_or(Ending::Completed, Ending::Failed),
                )
            }
            Some(limit) if may_end => Next::End(Ending::LimitReached(limit)),
            limit => Next::Propose { overtime: limit.is_some() },
        })
    }

    fn taker_of(&self, planning: &Planning, call: &OpenCall) -> Result<Taker> {
        let draft = &planning.draft;
        // Also if the model's turn has ended since: that turn did not see the new message.
        if self.is_left_to_model(call) && draft.run()?.unread_steering.is_some() {
            return Ok(Taker::Nobody);
        }
        // If the model cannot be asked, the approved call runs without it. But a model call in flight
        // is awaited: if the call ran now, the model's reissue would look like a second call.
        let may_reissue = self.awaits_reissue(draft, call)?
            && (self.in_flight.is_some()
                || (planning.failure.is_none() && self.spent_budget(draft)?.is_none()));
        Ok(if may_reissue { Taker::Proposer } else { Taker::Planner })
    }

    fn times_denied(&self, tool: &str, arguments_json: &str) -> u32 {
        self.memory.times_denied(tool, arguments_json)
    }

    fn answer(&self, draft: &Draft) -> Answer {
        let LastTurn { text, stop_reason, output_json, .. } = self.last_turn(draft);
        Answer { text, stop_reason, output_json }
    }
}

impl ModelLoop<'_> {
    fn record_turn(
        &self,
        planning: &mut Planning,
        call: &ModelCall,
        answer: &Result<model::Turn, ModelError>,
    ) -> Result<()> {
        let Some(agent) = self.agent else { return Ok(()) };
        let run = planning.draft.run()?;
        let (treatment, (model, retry_for)) =
            (self.memory.treatment(agent, run), agent.model_for(run));
        let remedy = remedy::choose(agent, planning.draft.state(), call, answer, treatment);
        let has_fallback = (run.fallbacks as usize) < agent.fallback.len();
        match remedy {
            _ if has_fallback && remedy.calls_for_fallback(answer, run.retry.as_ref()) => {
                let run = planning.draft.run_mut()?;
                let why = answer.as_ref().err().map_or("", |error| &error.message);
                let last_failure = Some(Cause::ModelUnavailable.because(why));
                run.retry = Some(Retry { spent: call.attempt, last_failure, ..Retry::default() });
                run.fallbacks += 1;
                Ok(())
            }
            Remedy::Record(turn) => {
                let recorder = Recorder { model: model.as_ref(), call };
                let approved = self.awaiting_reissue(&planning.draft)?;
                let mut turn = recorder.turn(&turn, self.tools, approved, planning.entropy);
                if let Some(tool) = self.tools.and_then(Toolset::output) {
                    output::take(&mut turn, tool);
                }
                self.memory.last_turn.check_next(&mut turn, &call.prompt);
                planning.draft.record(Kind::ModelResponded(turn))
            }
            Remedy::TryAgain(treatment) => {
                let run = planning.draft.run_mut()?;
                run.spend_attempt();
                run.retry.get_or_insert_default().treatment = Some(treatment);
                Ok(())
            }
            Remedy::Wait { why, retry_after, treatment } => {
                let retry = planning.draft.run_mut()?.retry.get_or_insert_default();
                retry.treatment = treatment.or(retry.treatment.take());
                let failure = Cause::ModelUnavailable.because(why);
                let (began, patience) = (call.began, Some(retry_for));
                planning.retry_later(Outage { failure, began, retry_after, patience })
            }
            Remedy::Fail(failure) => planning.fail(failure),
        }
    }

    /// The draft may hold a turn that the memory has yet to see.
    fn last_turn(&self, draft: &Draft) -> LastTurn {
        draft.events.iter().fold(self.memory.last_turn.clone(), |last, event| match &event.kind {
            Some(Kind::ModelResponded(turn)) => last.followed_by(turn),
            _ => last,
        })
    }

    fn spent_budget(&self, draft: &Draft) -> Result<Option<RunFailure>> {
        let (run, budget) = (draft.run()?, draft.session.index.start()?.budget);
        Ok(budget.and_then(|budget| run.spent_budget(&budget, self.worked)))
    }

    fn is_left_to_model(&self, call: &OpenCall) -> bool {
        self.agent.is_some_and(|agent| agent.resume == Resume::Reissue)
            && matches!((&call.phase, call.sends), (CallPhase::Decided(_), Sends::Never))
    }

    /// Whether the call is approved, and the model has had no turn since in which to make it again.
    fn awaits_reissue(&self, draft: &Draft, call: &OpenCall) -> Result<bool> {
        let decided = draft.session.index.call(&call.id)?.approval.as_ref().map(|(_, seq)| *seq);
        Ok(self.is_left_to_model(call) && draft.run()?.responded < decided)
    }

    /// Those calls, each with its approved arguments.
    fn awaiting_reissue<'d>(&self, draft: &'d Draft) -> Result<Vec<(&'d OpenCall, &'d str)>> {
        let mut approved = Vec::new();
        for call in &draft.run()?.calls {
            if self.awaits_reissue(draft, call)? {
                approved.push((call, &*draft.session.index.call(&call.id)?.arguments_json));
            }
        }
        Ok(approved)
    }
}
