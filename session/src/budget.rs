//! The limits on one run.

use std::time::Duration;

use fermata_proto as pb;

use crate::{
    failure::{Cause, RunFailure},
    state::Run,
    time::duration_from_proto,
};

impl Run {
    /// Names the budget that is used up, if any. `worked` is the time since the last commit.
    pub fn spent_budget(&self, budget: &pb::Budget, worked: Duration) -> Option<RunFailure> {
        let usage = self.usage.unwrap_or_default();
        let tokens = (usage.input_tokens.saturating_add(usage.output_tokens))
            .saturating_add(usage.estimated_tokens);
        let max_time = budget.max_working_time.map(duration_from_proto).unwrap_or_default();
        let (cause, limit) = if budget.max_steps > 0 && self.step >= budget.max_steps {
            (Cause::MaxSteps, format!("max_steps = {}", budget.max_steps))
        } else if budget.max_total_tokens > 0 && tokens >= budget.max_total_tokens {
            let how = match usage.estimated_tokens {
                0 => "",
                _ => ", by an estimate, since the provider reported no usage",
            };
            (Cause::MaxTotalTokens, format!("max_total_tokens = {}{how}", budget.max_total_tokens))
        } else if !max_time.is_zero() && self.worked.saturating_add(worked) >= max_time {
            let max_time = humantime::format_duration(max_time);
            (Cause::MaxWorkingTime, format!("max_working_time = {max_time}"))
        } else {
            return None;
        };
        Some(cause.because(format!(
            "the run reached its budget, {limit}; RetryRun goes on with a fresh one"
        )))
    }
}
