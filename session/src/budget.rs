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
        let max_time = budget.max_working_time.map(duration_from_proto).unwrap_or_default();
        let how = match usage.estimated_tokens {
            0 => "",
            _ => ", by an estimate, since the provider reported no usage",
        };
        let (cause, limit) = if budget.max_steps > 0 && self.step >= budget.max_steps {
            (Cause::MaxSteps, format!("max_steps = {}", budget.max_steps))
        } else if (1..=tokens_of(&usage)).contains(&budget.max_total_tokens) {
            (Cause::MaxTotalTokens, format!("max_total_tokens = {}{how}", budget.max_total_tokens))
        } else if (1..=usage.cost_micros).contains(&budget.max_cost_micros) {
            (Cause::MaxCost, format!("max_cost = {}{how}", dollars(budget.max_cost_micros)))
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

    /// An equal part of the tokens and money that are left, for each of `among` sub-agents. `None`
    /// if that is nothing.
    pub(crate) fn share(&self, budget: &pb::Budget, among: usize) -> Option<pb::Budget> {
        let usage = self.usage.unwrap_or_default();
        let part = |limit: u64, used| match limit {
            0 => Some(0),
            _ => Some(limit.saturating_sub(used) / among.max(1) as u64).filter(|part| *part > 0),
        };
        Some(pb::Budget {
            max_total_tokens: part(budget.max_total_tokens, tokens_of(&usage))?,
            max_cost_micros: part(budget.max_cost_micros, usage.cost_micros)?,
            ..Default::default()
        })
    }
}

fn tokens_of(usage: &pb::Usage) -> u64 {
    usage.input_tokens.saturating_add(usage.output_tokens).saturating_add(usage.estimated_tokens)
}

/// The lower of each limit.
pub fn narrowed(one: pb::Budget, other: pb::Budget) -> pb::Budget {
    fn lower<T: Ord + Default>(one: T, other: T) -> Option<T> {
        [one, other].into_iter().filter(|limit| *limit != T::default()).min()
    }
    let time = |it: pb::Budget| it.max_working_time.map(duration_from_proto).unwrap_or_default();
    pb::Budget {
        max_steps: lower(one.max_steps, other.max_steps).unwrap_or(0),
        max_total_tokens: lower(one.max_total_tokens, other.max_total_tokens).unwrap_or(0),
        max_cost_micros: lower(one.max_cost_micros, other.max_cost_micros).unwrap_or(0),
        max_working_time: lower(time(one), time(other)).map(crate::duration_to_proto),
    }
}

/// A cap in millionths of a dollar. `None` unless it is from one of those to a billion dollars.
pub fn micros(dollars: f64) -> Option<u64> {
    (1e-6..=1e9).contains(&dollars).then(|| (dollars * 1e6).round() as u64)
}

/// Such as `$2.50` or `$0.000135`.
pub fn dollars(micros: u64) -> String {
    let fraction = format!("{:06}", micros % 1_000_000);
    format!("${}.{:0<2}", micros / 1_000_000, fraction.trim_end_matches('0'))
}
