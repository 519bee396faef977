//! What follows when a step cannot be taken: a later attempt, a cured one, or the run's end.
//! All of it is kept in the checkpoint, so that it holds across a takeover.

use std::time::Duration;

use fermata_common::{Time, limits};
use fermata_proto::{self as pb, CallState, CureKind, Outcome, StopReason};

use super::{Journal, ModelCall, Planner};
use crate::{
    agent::{Agent, HistoryMode},
    cure::{self, RESULTS_PER_WINDOW, SHORTEST_RESULT},
    model::{Culprit, Failure, ModelError, Turn},
};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// Cures are first put on trial after this many unexplained errors, and again each time that the
/// count has doubled.
const ERRORS_BEFORE_TRIAL: u32 = 4;

const TOOLS_UNAVAILABLE: &str = "TOOLS_UNAVAILABLE";

/// The cures that the run's next model call is made with.
pub fn cures(agent: &Agent, run: &pb::RunCheckpoint, journal: &Journal) -> Vec<pb::Cure> {
    let pb::Treatment { mut cures, trial, trial_worked, .. } = treatment(agent, run, journal);
    for cure in trial.into_iter().filter(|_| !trial_worked) {
        cure::add(&mut cures, cure);
    }
    cures
}

fn treatment(agent: &Agent, run: &pb::RunCheckpoint, journal: &Journal) -> pb::Treatment {
    let begun = run.attempts.as_ref().and_then(|attempts| attempts.treatment.clone());
    begun.unwrap_or_else(|| pb::Treatment {
        cures: journal.cures_for(agent.model.source()),
        ..Default::default()
    })
}

fn is_on_trial(treatment: &pb::Treatment) -> bool {
    !treatment.trial.is_empty() && !treatment.trial_worked
}

impl Planner<'_> {
    pub(super) fn tools_are_back(&mut self) {
        self.update_run(|run| {
            if let Some(attempts) = &mut run.attempts
                && attempts.last_error.take_if(|error| error.reason == TOOLS_UNAVAILABLE).is_some()
            {
                (attempts.failing_since, attempts.next_at) = (None, None);
            }
        });
    }

    /// The servers of `tools` are down or, if it is empty, those of all the agent's tools.
    pub(super) fn tools_failed(&mut self, tools: &[String], why: &str, began: Time) {
        for call in self.run().calls.clone() {
            if call.state() == CallState::Proposed && tools.contains(&call.tool) {
                self.draft.drop_call(&call, Outcome::Error, why);
            }
        }
        if tools.is_empty() || self.run().calls.iter().any(|call| tools.contains(&call.tool)) {
            self.wait_for_tools(why, began);
        }
    }

    pub(super) fn wait_for_tools(&mut self, why: &str, began: Time) {
        // Giving up would throw an approval away.
        let approval_at_stake = self.run().calls.iter().any(|call| !call.approval_id.is_empty());
        let patience = self.patience().filter(|_| !approval_at_stake);
        self.retry_later(error(TOOLS_UNAVAILABLE, why), None, began, patience);
    }

    pub(super) fn model_ended(&mut self, call: &ModelCall, answer: &Result<Turn, ModelError>) {
        let Some(agent) = self.at.agent else { return };
        let mut treatment = treatment(agent, self.run(), self.at.journal);
        match answer {
            // The outage may have ended by chance. Only another try without the cures can tell.
            Ok(_) if is_on_trial(&treatment) => {
                treatment.trial_worked = true;
                self.try_again(treatment);
            }
            Ok(turn) => match self.is_filtered_again(turn) {
                true => self.cure_filtered(call, turn, treatment),
                false => self.record_turn(call, turn),
            },
            Err(failure) if is_on_trial(&treatment) => self.go_on_trial(call, failure, treatment),
            Err(failure) => self.model_failed(agent, call, failure, treatment),
        }
    }

    /// The first turn that a filter empties fails its run. The same text must not fail every later one.
    fn is_filtered_again(&self, turn: &Turn) -> bool {
        let last_error = self.draft.checkpoint.last_run.as_ref().and_then(|run| run.error.as_ref());
        turn.stop_reason == StopReason::Refusal
            && turn.parts.is_empty()
            && last_error.is_some_and(|error| error.reason == "NO_ANSWER")
    }

    fn cure_filtered(&mut self, call: &ModelCall, turn: &Turn, treatment: pb::Treatment) {
        let message = "a content filter emptied the turn".to_owned();
        match cure::for_culprit(Culprit::Content, "", &call.prompt, &call.cures) {
            Some(cure) => {
                self.treat(treatment, cure, &ModelError { kind: Failure::Permanent, message })
            }
            None => self.record_turn(call, turn),
        }
    }

    fn model_failed(
        &mut self,
        agent: &Agent,
        call: &ModelCall,
        failure: &ModelError,
        treatment: pb::Treatment,
    ) {
        match failure.kind {
            Failure::Transient { retry_after } => self.wait_for_model(call, failure, retry_after),
            Failure::ContextOverflow => self.shrink_window(agent, call, failure, treatment),
            Failure::Refused { culprit, may_pass } => {
                match cure::for_culprit(culprit, &failure.message, &call.prompt, &call.cures) {
                    Some(cure) => self.treat(treatment, cure, failure),
                    None if may_pass => self.suspect_history(call, failure, treatment),
                    None if culprit == Culprit::Content => self.refused(failure),
                    None => self.guess(agent, call, failure, treatment),
                }
            }
            Failure::BadRequest => self.guess(agent, call, failure, treatment),
            Failure::MalformedCall => {
                let stop_reason = StopReason::MalformedCall;
                self.record_turn(call, &Turn { stop_reason, ..Turn::default() });
            }
            Failure::Unauthorized => self.fail(error("MODEL_UNAUTHORIZED", &failure.message)),
            Failure::Permanent => self.refused(failure),
        }
    }

    /// For a refusal that will not pass, and does not say what is at fault.
    fn guess(
        &mut self,
        agent: &Agent,
        call: &ModelCall,
        failure: &ModelError,
        mut treatment: pb::Treatment,
    ) {
        let is_text = |cure: &pb::Cure| cure.kind() == CureKind::TextHistory;
        // Each form of the history gets one try in a step.
        let may_switch = !treatment.switched && agent.history == HistoryMode::Native;
        let as_text = (failure.kind == Failure::BadRequest && !call.cures.iter().any(is_text))
            .then(|| cure::of_kind(CureKind::TextHistory));
        match cure::guess(&call.prompt, &call.cures).or(as_text) {
            Some(cure) if may_switch || !is_text(&cure) => self.treat(treatment, cure, failure),
            None if may_switch && call.cures.iter().any(is_text) => {
                treatment.cures.retain(|cure| !is_text(cure));
                treatment.switched = true;
                self.try_again(treatment);
            }
            _ => match cure::last_resort(&failure.message, &call.prompt, &call.cures) {
                Some(cure) => {
                    treatment.cures.retain(|cure| !is_text(cure));
                    self.treat(treatment, cure, failure);
                }
                None => self.refused(failure),
            },
        }
    }

    /// For an error that an outage gives, and that the history may also cause.
    fn suspect_history(
        &mut self,
        call: &ModelCall,
        failure: &ModelError,
        mut treatment: pb::Treatment,
    ) {
        if std::mem::take(&mut treatment.trial_worked) {
            for cure in std::mem::take(&mut treatment.trial) {
                cure::add(&mut treatment.cures, cure);
            }
            return self.try_again(treatment);
        }
        treatment.unexplained = treatment.unexplained.saturating_add(1);
        if treatment.unexplained >= ERRORS_BEFORE_TRIAL && treatment.unexplained.is_power_of_two() {
            return self.go_on_trial(call, failure, treatment);
        }
        self.update_attempts(|attempts| attempts.treatment = Some(treatment));
        self.wait_for_model(call, failure, None);
    }

    /// Puts one more cure on trial. With none left, it is an outage after all.
    fn go_on_trial(
        &mut self,
        call: &ModelCall,
        failure: &ModelError,
        mut treatment: pb::Treatment,
    ) {
        if let Some(cure) = cure::guess(&call.prompt, &call.cures) {
            cure::add(&mut treatment.trial, with_reason(cure, failure));
            return self.try_again(treatment);
        }
        treatment.trial.clear();
        self.update_attempts(|attempts| attempts.treatment = Some(treatment));
        self.wait_for_model(call, failure, None);
    }

    fn shrink_window(
        &mut self,
        agent: &Agent,
        call: &ModelCall,
        failure: &ModelError,
        treatment: pb::Treatment,
    ) {
        let window = cure::window(agent, &call.cures);
        let too_many_chars = if !call.minimal && window.max_chars > 1 {
            call.prompt_chars
        } else if call.prompt_seq > 1 && window.result_max_chars > SHORTEST_RESULT {
            // Past the first event there may be results, which a lower cap would shorten.
            window.result_max_chars.saturating_mul(RESULTS_PER_WINDOW)
        } else {
            let message = format!(
                "the system prompt, the user's messages and the newest turn alone are too long for the model: {failure}"
            );
            return self.fail(error(crate::history::CONTEXT_OVERFLOW, &message));
        };
        let limit = (window.max_chars.min(too_many_chars) as u64 / 2).max(1);
        self.treat(
            treatment,
            pb::Cure { limit, ..cure::of_kind(CureKind::SmallerWindow) },
            failure,
        );
    }

    fn treat(&mut self, mut treatment: pb::Treatment, cure: pb::Cure, failure: &ModelError) {
        treatment.switched |= cure.kind() == CureKind::TextHistory;
        cure::add(&mut treatment.cures, with_reason(cure, failure));
        self.try_again(treatment);
    }

    fn try_again(&mut self, treatment: pb::Treatment) {
        self.spend_attempt();
        self.update_attempts(|attempts| attempts.treatment = Some(treatment));
    }

    pub(super) fn spend_attempt(&mut self) {
        self.update_attempts(|attempts| attempts.spent = attempts.spent.saturating_add(1));
    }

    fn refused(&mut self, failure: &ModelError) {
        self.fail(error("MODEL_REFUSED", &failure.message));
    }

    /// The run ends with this plan, unless it still has calls to send or is being handed over. Then the
    /// step is tried again, under a new attempt.
    fn fail(&mut self, error: pb::RunError) {
        self.spend_attempt();
        self.failure = Some(error);
    }

    fn patience(&self) -> Option<Duration> {
        Some(self.at.agent.map(|agent| agent.retry_for).unwrap_or_default())
    }

    fn wait_for_model(&mut self, call: &ModelCall, failure: &ModelError, asked: Option<Duration>) {
        let error = error("MODEL_UNAVAILABLE", &failure.message);
        self.retry_later(error, asked, call.began, self.patience());
    }

    fn retry_later(
        &mut self,
        mut error: pb::RunError,
        asked: Option<Duration>,
        began: Time,
        patience: Option<Duration>,
    ) {
        let (now, attempts) = (self.at.now, self.run().attempts.clone().unwrap_or_default());
        // Time in which no runner was there to try says nothing of the outage.
        let overdue = attempts.next_at.map_or(Duration::ZERO, |due| began.since(due.into()));
        let failing_since = attempts.failing_since.map_or(now, |since| Time::from(since) + overdue);
        let next_at =
            now + backoff(attempts.spent, self.at.host.random()).max(asked.unwrap_or_default());
        if let Some(patience) = patience.filter(|patience| next_at.since(failing_since) > *patience)
        {
            error.message = format!(
                "{} (another try would be past retry_for = {})",
                error.message,
                humantime::format_duration(patience)
            );
            return self.fail(error);
        }
        self.spend_attempt();
        self.update_attempts(|attempts| {
            attempts.last_error = Some(error);
            attempts.failing_since = Some(failing_since.into());
            attempts.next_at = Some(next_at.into());
        });
    }

    fn update_attempts(&mut self, update: impl FnOnce(&mut pb::Attempts)) {
        self.update_run(|run| update(run.attempts.get_or_insert_default()));
    }
}

/// Puts the provider's words before whatever the cure says of itself.
fn with_reason(cure: pb::Cure, failure: &ModelError) -> pb::Cure {
    let reason = match cure.reason.as_str() {
        "" => failure.message.clone(),
        more => format!("{failure}; {more}"),
    };
    pb::Cure { reason: limits::clip(&reason, limits::REASON_BYTES).to_owned(), ..cure }
}

pub(super) fn error(reason: &str, message: &str) -> pb::RunError {
    pb::RunError { reason: reason.to_owned(), message: limits::clip(message, 4096).to_owned() }
}

/// Doubles with each attempt, less up to a quarter, so that runs that failed together spread out.
fn backoff(spent: u32, random: u64) -> Duration {
    let full = FIRST_BACKOFF.saturating_mul(1 << spent.min(16)).min(LONGEST_BACKOFF);
    full - full * (random % 256) as u32 / 1024
}
