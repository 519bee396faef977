//! One plan's draft, and what becomes of a step that cannot be taken now. Retries are kept in the
//! checkpoint, so that they hold across a takeover.

use std::time::Duration;

use crate::{
    draft::Draft,
    error::Result,
    failure::{Cause, RunFailure},
    limits,
    time::Time,
};

const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// Past this, further calls wait for the next commit. A turn's edits or answers can be larger
/// together than one message to the store.
const FULL_COMMIT_BYTES: usize = limits::STORE_MESSAGE_BYTES / 4;

/// Ids and jitter come from outside, so that a simulation can repeat them.
pub trait Entropy {
    fn mint(&self, prefix: &str) -> String;

    fn random(&self) -> u64;
}

pub struct Planning<'a> {
    pub draft: Draft,
    /// Why the run cannot go on.
    pub failure: Option<RunFailure>,
    pub entropy: &'a dyn Entropy,
}

/// A failure that may pass.
pub struct Outage {
    pub failure: RunFailure,
    /// When the attempt that met it began.
    pub began: Time,
    /// The least wait that the other side asked for.
    pub retry_after: Option<Duration>,
    /// How long it may last before the run fails. `None`: for ever.
    pub patience: Option<Duration>,
}

impl Planning<'_> {
    /// The run ends with this plan, unless it still has calls to send or is being handed over. Then
    /// the step is tried again, under a new attempt.
    pub fn fail(&mut self, failure: RunFailure) -> Result<()> {
        self.draft.run_mut()?.spend_attempt();
        self.failure = Some(failure);
        Ok(())
    }

    pub fn retry_later(&mut self, outage: Outage) -> Result<()> {
        let Outage { mut failure, began, retry_after, patience } = outage;
        let now = self.draft.now;
        let retry = self.draft.run_mut()?.retry.get_or_insert_default();
        // Time in which no runner was there to try says nothing of the outage.
        let overdue = retry.next_at.map_or(Duration::ZERO, |due| began.since(due));
        let failing_since = retry.failing_since.map_or(now, |since| since + overdue);
        let wait = backoff(retry.spent, self.entropy.random());
        let next_at = now + wait.max(retry_after.unwrap_or_default());
        if let Some(patience) = patience.filter(|patience| next_at.since(failing_since) > *patience)
        {
            let patience = humantime::format_duration(patience);
            failure.message += &format!(" (another try would be past retry_for = {patience})");
            return self.fail(failure);
        }
        retry.spent = retry.spent.saturating_add(1);
        retry.last_failure = Some(failure);
        (retry.failing_since, retry.next_at) = (Some(failing_since), Some(next_at));
        Ok(())
    }

    pub(super) fn end_tool_outage(&mut self) -> Result<()> {
        if let Some(retry) = &mut self.draft.run_mut()?.retry
            && retry.last_failure.take_if(|it| it.cause == Cause::ToolsUnavailable).is_some()
        {
            (retry.failing_since, retry.next_at) = (None, None);
        }
        Ok(())
    }

    pub(super) fn is_full(&self) -> bool {
        let events = self.draft.events.iter().map(prost::Message::encoded_len);
        let children = self.draft.children.values().map(prost::Message::encoded_len);
        events.chain(children).sum::<usize>() > FULL_COMMIT_BYTES
    }
}

/// Doubles with each attempt, less up to a quarter, so that runs that failed together spread out.
fn backoff(spent: u32, random: u64) -> Duration {
    let full = FIRST_BACKOFF.saturating_mul(1 << spent.min(16)).min(LONGEST_BACKOFF);
    full - full * (random % 256) as u32 / 1024
}
