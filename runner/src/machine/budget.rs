//! The limits on one run.

use std::time::Duration;

use fermata_common::duration_from_proto;
use fermata_proto as pb;

use super::{Planner, failure::error};

impl Planner<'_> {
    /// Names the budget that the run has used up, if any.
    pub(super) fn budget_error(&self) -> Option<pb::RunError> {
        let (run, budget) = (self.run(), self.at.journal.run.budget.unwrap_or_default());
        let usage = run.usage.unwrap_or_default();
        let tokens = (usage.input_tokens.saturating_add(usage.output_tokens))
            .saturating_add(usage.estimated_tokens);
        let worked = Duration::from_millis(run.working_millis).saturating_add(self.at.worked);
        let max_time = budget.max_working_time.map(duration_from_proto).unwrap_or_default();
        let (reason, limit) = if budget.max_steps > 0 && run.step >= budget.max_steps {
            ("MAX_STEPS", format!("max_steps = {}", budget.max_steps))
        } else if budget.max_total_tokens > 0 && tokens >= budget.max_total_tokens {
            let how = match usage.estimated_tokens {
                0 => "",
                _ => ", by an estimate, since the provider reported no usage",
            };
            ("MAX_TOTAL_TOKENS", format!("max_total_tokens = {}{how}", budget.max_total_tokens))
        } else if !max_time.is_zero() && worked >= max_time {
            let max_time = humantime::format_duration(max_time);
            ("MAX_WORKING_TIME", format!("max_working_time = {max_time}"))
        } else {
            return None;
        };
        let message =
            format!("the run reached its budget, {limit}; RetryRun goes on with a fresh one");
        Some(error(reason, &message))
    }
}
