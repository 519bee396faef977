//! What follows when a step cannot be taken: a later attempt, a different one, or the run's end.
//! All of it is kept in the checkpoint, so that it holds across a takeover.

use std::time::Duration;

use fermata_common::Time;
use fermata_proto as pb;

use super::{ModelCall, Planner};
use crate::{
    agent::{Agent, HistoryMode},
    history::Window,
    model::{Failure, ModelError},
};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

const TOOLS_UNAVAILABLE: &str = "TOOLS_UNAVAILABLE";

/// In a window that had to shrink, cut results shrink too, down to `SHORTEST_RESULT`.
const RESULTS_PER_WINDOW: usize = 8;
const SHORTEST_RESULT: usize = 250;

/// The agent's window, as the provider's refusals in this run have changed it.
pub fn window(agent: &Agent, run: &pb::RunCheckpoint) -> Window {
    let refused =
        run.attempts.as_ref().is_some_and(|attempts| !attempts.text_fallback_reason.is_empty());
    let mode = if refused { HistoryMode::Text } else { agent.history };
    match run.window_chars as usize {
        0 => Window {
            mode,
            max_chars: agent.history_max_chars,
            result_max_chars: agent.result_max_chars,
        },
        max_chars => Window {
            mode,
            max_chars,
            result_max_chars: agent
                .result_max_chars
                .min(SHORTEST_RESULT.max(max_chars / RESULTS_PER_WINDOW)),
        },
    }
}

impl Planner<'_> {
    pub(super) fn tools_loaded(&mut self) {
        self.update_run(|run| {
            if let Some(attempts) = &mut run.attempts
                && attempts.last_error.take_if(|error| error.reason == TOOLS_UNAVAILABLE).is_some()
            {
                (attempts.failing_since, attempts.next_at) = (None, None);
            }
        });
    }

    pub(super) fn tools_failed(&mut self, why: &str, began: Time) {
        self.retry_later(error(TOOLS_UNAVAILABLE, why), None, began);
    }

    pub(super) fn model_failed(&mut self, call: &ModelCall, failure: &ModelError) {
        let Some(agent) = self.at.agent else { return };
        let window = window(agent, self.run());
        match failure.kind {
            Failure::Transient { retry_after } => self.retry_later(
                error("MODEL_UNAVAILABLE", &failure.message),
                retry_after,
                call.began,
            ),
            Failure::ContextOverflow if !call.minimal && window.max_chars > 1 => {
                self.shrink_window(window.max_chars.min(call.prompt_chars))
            }
            // Past the first event there may be results, which a lower cap would shorten.
            Failure::ContextOverflow
                if call.prompt_seq > 1 && window.result_max_chars > SHORTEST_RESULT =>
            {
                self.shrink_window(
                    window
                        .max_chars
                        .min(window.result_max_chars.saturating_mul(RESULTS_PER_WINDOW)),
                );
            }
            Failure::ContextOverflow => {
                let message = format!(
                    "the system prompt, the user's messages and the newest turn alone are too long for the model: {failure}"
                );
                self.fail(error("CONTEXT_OVERFLOW", &message));
            }
            Failure::BadRequest if window.mode == HistoryMode::Native => {
                self.spend_attempt();
                self.update_attempts(|attempts| {
                    attempts.text_fallback_reason =
                        format!("the provider refused the structured history: {failure}")
                });
            }
            Failure::Unauthorized => self.fail(error("MODEL_UNAUTHORIZED", &failure.message)),
            Failure::BadRequest | Failure::Permanent => {
                self.fail(error("MODEL_REFUSED", &failure.message))
            }
        }
    }

    fn shrink_window(&mut self, too_many_chars: usize) {
        self.spend_attempt();
        self.update_run(|run| run.window_chars = (too_many_chars as u64 / 2).max(1));
    }

    pub(super) fn spend_attempt(&mut self) {
        self.update_attempts(|attempts| attempts.spent = attempts.spent.saturating_add(1));
    }

    /// The run ends with this plan, unless it still has calls to send or is being handed over. Then the
    /// step is tried again, under a new attempt.
    fn fail(&mut self, error: pb::RunError) {
        self.spend_attempt();
        self.failure = Some(error);
    }

    fn retry_later(&mut self, mut error: pb::RunError, asked: Option<Duration>, began: Time) {
        let (now, attempts) = (self.at.now, self.run().attempts.clone().unwrap_or_default());
        // Time in which no runner was there to try says nothing of the outage.
        let overdue = attempts.next_at.map_or(Duration::ZERO, |due| began.since(due.into()));
        let failing_since = attempts.failing_since.map_or(now, |since| Time::from(since) + overdue);
        let next_at =
            now + backoff(attempts.spent, self.at.host.random()).max(asked.unwrap_or_default());
        let patience = self.at.agent.map(|agent| agent.retry_for).unwrap_or_default();
        if next_at.since(failing_since) > patience {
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

fn error(reason: &str, message: &str) -> pb::RunError {
    pb::RunError {
        reason: reason.to_owned(),
        message: fermata_common::limits::clip(message, 4096).to_owned(),
    }
}

/// Doubles with each attempt, less up to a quarter, so that runs that failed together spread out.
fn backoff(spent: u32, random: u64) -> Duration {
    let full = FIRST_BACKOFF.saturating_mul(1 << spent.min(16)).min(LONGEST_BACKOFF);
    full - full * (random % 256) as u32 / 1024
}
