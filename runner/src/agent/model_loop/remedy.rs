//! What follows from a model call: its turn, a later attempt, a cured one, or the run's end.

use std::{borrow::Cow, time::Duration};

use fermata_common::limits;
use fermata_proto::{self as pb, CureKind, StopReason, Treatment};
use fermata_session::{Cause, Retry, RunFailure, Seq, State};

use super::ModelCall;
use crate::agent::{
    Agent, HistoryMode,
    cure::{self, RESULTS_PER_WINDOW, SHORTEST_RESULT},
    model::{Culprit, Failure, ModelError, Turn},
};

/// Cures are first put on trial after this many unexplained errors, and again each time that the
/// count has doubled.
const ERRORS_BEFORE_TRIAL: u32 = 4;
const LONGEST_WAIT_BEFORE_FALLBACK: Duration = Duration::from_secs(2);

pub enum Remedy<'a> {
    Record(Cow<'a, Turn>),
    /// At once, with another prompt.
    TryAgain(Treatment),
    /// It is an outage. The treatment is set if it has changed.
    Wait {
        why: &'a str,
        retry_after: Option<Duration>,
        treatment: Option<Treatment>,
    },
    Fail(RunFailure),
}

impl Remedy<'_> {
    /// Whether another model should be asked instead, if there is one. `retry` is the step's so far.
    pub fn calls_for_fallback(
        &self,
        answer: &Result<Turn, ModelError>,
        retry: Option<&Retry>,
    ) -> bool {
        // Another model would only be a way round the filter.
        let is_filtered = matches!(
            answer,
            Err(ModelError { kind: Failure::Refused { culprit: Culprit::Content, .. }, .. })
        );
        match self {
            Self::Record(_) | Self::TryAgain(_) => false,
            Self::Wait { retry_after, .. } => {
                retry.is_some_and(|retry| retry.failing_since.is_some())
                    || *retry_after > Some(LONGEST_WAIT_BEFORE_FALLBACK)
            }
            Self::Fail(_) => !is_filtered,
        }
    }
}

pub fn choose<'a>(
    agent: &Agent,
    state: &State,
    call: &ModelCall,
    answer: &'a Result<Turn, ModelError>,
    treatment: Treatment,
) -> Remedy<'a> {
    let on_trial = !treatment.trial.is_empty() && !treatment.trial_worked;
    let error = match answer {
        // The outage may have ended by chance. Only another try without the cures can tell.
        Ok(_) if on_trial => {
            return Remedy::TryAgain(Treatment { trial_worked: true, ..treatment });
        }
        Ok(turn) => {
            let cure = is_filtered_again(state, turn)
                .then(|| cure::for_culprit(Culprit::Content, "", &call.prompt, &call.cures));
            return match cure.flatten() {
                Some(cure) => treat(treatment, cure, "a content filter emptied the turn"),
                None => Remedy::Record(Cow::Borrowed(turn)),
            };
        }
        Err(error) => error,
    };
    let why = error.message.as_str();
    match error.kind {
        _ if on_trial => extend_trial(call, why, treatment),
        Failure::Transient { retry_after } => Remedy::Wait { why, retry_after, treatment: None },
        Failure::ContextOverflow => shrink_window(agent, call, why, treatment),
        Failure::Refused { culprit, may_pass } => {
            match cure::for_culprit(culprit, why, &call.prompt, &call.cures) {
                Some(cure) => treat(treatment, cure, why),
                None if may_pass => suspect_history(call, why, treatment),
                None if culprit == Culprit::Content => {
                    Remedy::Fail(Cause::ModelRefused.because(why))
                }
                None => guess(agent, call, error, treatment),
            }
        }
        Failure::BadRequest => guess(agent, call, error, treatment),
        Failure::MalformedCall => {
            let stop_reason = StopReason::MalformedCall;
            Remedy::Record(Cow::Owned(Turn { stop_reason, ..Turn::default() }))
        }
        Failure::Unauthorized => Remedy::Fail(Cause::ModelUnauthorized.because(why)),
        Failure::Permanent => Remedy::Fail(Cause::ModelRefused.because(why)),
    }
}

/// The first turn that a filter empties fails its run. The same text must not fail every later one.
fn is_filtered_again(state: &State, turn: &Turn) -> bool {
    let last_failure = state.last_run.as_ref().and_then(|run| run.failure.as_ref());
    turn.stop_reason == StopReason::Refusal
        && turn.parts.is_empty()
        && last_failure.is_some_and(|failure| failure.cause == Cause::NoAnswer)
}

/// For a refusal that will not pass, and does not say what is at fault.
fn guess<'a>(
    agent: &Agent,
    call: &ModelCall,
    error: &ModelError,
    mut treatment: Treatment,
) -> Remedy<'a> {
    let is_text = |cure: &pb::Cure| cure.kind() == CureKind::TextHistory;
    // Each form of the history gets one try in a step.
    let may_switch = !treatment.switched && agent.history == HistoryMode::Native;
    let as_text = (error.kind == Failure::BadRequest && !call.cures.iter().any(is_text))
        .then(|| cure::of_kind(CureKind::TextHistory));
    match cure::guess(&call.prompt, &call.cures).or(as_text) {
        Some(cure) if may_switch || !is_text(&cure) => treat(treatment, cure, &error.message),
        None if may_switch && call.cures.iter().any(is_text) => {
            treatment.cures.retain(|cure| !is_text(cure));
            Remedy::TryAgain(Treatment { switched: true, ..treatment })
        }
        _ => match cure::last_resort(&error.message, &call.prompt, &call.cures) {
            Some(cure) => {
                treatment.cures.retain(|cure| !is_text(cure));
                treat(treatment, cure, &error.message)
            }
            None => Remedy::Fail(Cause::ModelRefused.because(&error.message)),
        },
    }
}

/// For an error that an outage gives, and that the history may also cause.
fn suspect_history<'a>(call: &ModelCall, why: &'a str, mut treatment: Treatment) -> Remedy<'a> {
    if std::mem::take(&mut treatment.trial_worked) {
        for cure in std::mem::take(&mut treatment.trial) {
            cure::add(&mut treatment.cures, cure);
        }
        return Remedy::TryAgain(treatment);
    }
    treatment.unexplained = treatment.unexplained.saturating_add(1);
    if treatment.unexplained >= ERRORS_BEFORE_TRIAL && treatment.unexplained.is_power_of_two() {
        return extend_trial(call, why, treatment);
    }
    Remedy::Wait { why, retry_after: None, treatment: Some(treatment) }
}

/// Puts one more cure on trial. With none left, it is an outage after all.
fn extend_trial<'a>(call: &ModelCall, why: &'a str, mut treatment: Treatment) -> Remedy<'a> {
    if let Some(cure) = cure::guess(&call.prompt, &call.cures) {
        cure::add(&mut treatment.trial, with_reason(cure, why));
        return Remedy::TryAgain(treatment);
    }
    treatment.trial.clear();
    Remedy::Wait { why, retry_after: None, treatment: Some(treatment) }
}

fn shrink_window<'a>(
    agent: &Agent,
    call: &ModelCall,
    why: &str,
    treatment: Treatment,
) -> Remedy<'a> {
    let window = cure::window(agent, &call.cures);
    let too_many_chars = if !call.minimal && window.max_chars > 1 {
        call.prompt_chars
    } else if call.prompt_seq > Seq(1) && window.result_max_chars > SHORTEST_RESULT {
        // Past the first event there may be results, which a lower cap would shorten.
        window.result_max_chars.saturating_mul(RESULTS_PER_WINDOW)
    } else {
        return Remedy::Fail(Cause::ContextOverflow.because(format!(
            "the system prompt, the user's messages and the newest turn alone are too long for the model: {why}"
        )));
    };
    let limit = (window.max_chars.min(too_many_chars) as u64 / 2).max(1);
    treat(treatment, pb::Cure { limit, ..cure::of_kind(CureKind::SmallerWindow) }, why)
}

fn treat<'a>(mut treatment: Treatment, cure: pb::Cure, why: &str) -> Remedy<'a> {
    treatment.switched |= cure.kind() == CureKind::TextHistory;
    cure::add(&mut treatment.cures, with_reason(cure, why));
    Remedy::TryAgain(treatment)
}

/// Puts the provider's words before whatever the cure says of itself.
fn with_reason(cure: pb::Cure, why: &str) -> pb::Cure {
    let reason = match cure.reason.as_str() {
        "" => why.to_owned(),
        more => format!("{why}; {more}"),
    };
    pb::Cure { reason: limits::clip(&reason, limits::REASON_BYTES).to_owned(), ..cure }
}
