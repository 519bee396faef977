//! The one record of a session that every write to it replaces.

use std::collections::BTreeMap;

use fermata_common::{Reason, Result, Time, checkpoint};
use fermata_proto as pb;

/// Part of the stored format: fields may be added, never renumbered.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Head {
    #[prost(message, required, tag = "1")]
    pub key: pb::SessionKey,
    #[prost(string, tag = "2")]
    pub incarnation: String,
    #[prost(message, required, tag = "3")]
    pub checkpoint: pb::Checkpoint,
    #[prost(btree_map = "string, string", tag = "4")]
    pub labels: BTreeMap<String, String>,
    #[prost(uint64, tag = "5")]
    pub created_millis: u64,
    #[prost(uint64, tag = "6")]
    pub updated_millis: u64,
    #[prost(uint64, tag = "7")]
    pub epoch: u64,
    /// Empty if nobody holds the lease.
    #[prost(string, tag = "8")]
    pub holder: String,
    /// The holder's latest commit in this epoch. Inputs leave it alone, so a repeat is still known.
    #[prost(fixed64, optional, tag = "9")]
    pub last_commit: Option<u64>,
    /// The log's end after the latest input.
    #[prost(uint64, tag = "10")]
    pub input_seq: u64,
    /// Holders lost in a row, with no progress between them.
    #[prost(uint32, tag = "11")]
    pub takeovers: u32,
    /// While nobody holds it: when it needs a runner.
    #[prost(uint64, optional, tag = "12")]
    pub due_millis: Option<u64>,
    /// The holder has said, in this epoch, that it runs nothing else.
    #[prost(bool, tag = "13")]
    pub runs_alone: bool,
    /// How many steering messages came since the event `steered_since`: a model turn, or a run's start.
    #[prost(uint32, tag = "20")]
    pub steered: u32,
    #[prost(uint64, tag = "21")]
    pub steered_since: u64,
}

impl Head {
    pub fn new(key: pb::SessionKey, incarnation: String, now: Time) -> Self {
        Self { key, incarnation, created_millis: now.millis(), ..Self::default() }
    }

    pub fn is_held(&self) -> bool {
        !self.holder.is_empty()
    }

    pub fn state(&self) -> pb::SessionState {
        checkpoint::state(&self.checkpoint)
    }

    pub fn lease(&self) -> pb::Lease {
        pb::Lease {
            session: Some(self.key.clone()),
            incarnation: self.incarnation.clone(),
            epoch: self.epoch,
        }
    }

    /// Whether `lease` is the latest one, given up since or not.
    pub fn is_at(&self, lease: &pb::Lease) -> bool {
        lease.incarnation == self.incarnation && lease.epoch == self.epoch
    }

    pub fn check_lease(&self, lease: &pb::Lease) -> Result<()> {
        if self.is_at(lease) && self.is_held() {
            return Ok(());
        }
        let message = format!(
            "the lease of epoch {} is over; the session is at epoch {}",
            lease.epoch, self.epoch
        );
        Err(Reason::StaleEpoch.because(message))
    }

    /// The agent that a runner must have to take it. Empty if any runner will do: ending a run, or
    /// starting a queued one, needs no config.
    pub fn needed_agent(&self) -> &str {
        match &self.checkpoint.run {
            Some(run) if !run.cancelling => &self.checkpoint.agent,
            _ => "",
        }
    }

    /// Fences off every earlier writer, and gives the lease to `holder`, which may be nobody.
    pub fn begin_epoch(&mut self, holder: &str) {
        self.epoch = self.epoch.saturating_add(1);
        self.holder = holder.to_owned();
        self.last_commit = None;
        self.runs_alone = false;
    }

    /// Brings `due_millis` in line with the rest. A session that is due keeps its place in the queue.
    pub fn schedule(&mut self, now: Time) {
        let due = checkpoint::due(&self.checkpoint).filter(|_| !self.is_held());
        let since = self.due_millis.unwrap_or(u64::MAX).min(now.millis());
        self.due_millis = due.map(|due| due.millis().max(since));
    }

    pub fn is_due(&self, now: Time) -> bool {
        !self.is_held() && self.due_millis.is_some_and(|due| due <= now.millis())
    }

    pub fn pending_approval_ids(&self) -> impl Iterator<Item = &str> {
        let calls = self.checkpoint.run.iter().flat_map(|run| &run.calls);
        calls
            .filter(|call| call.state() == pb::CallState::AwaitingApproval)
            .map(|call| call.approval_id.as_str())
    }

    pub fn view(&self, pending_approvals: Vec<pb::Approval>) -> pb::Session {
        let checkpoint = &self.checkpoint;
        let run = checkpoint.run.clone().unwrap_or_default();
        let attempts = run.attempts.unwrap_or_default();
        let ended_with = checkpoint
            .last_run
            .as_ref()
            .filter(|_| checkpoint.run.is_none())
            .and_then(|run| run.error.clone());
        pb::Session {
            id: self.key.session_id.clone(),
            tenant: self.key.tenant.clone(),
            agent: checkpoint.agent.clone(),
            state: self.state().into(),
            last_seq: checkpoint.seq,
            pending_approvals,
            usage: Some(checkpoint.usage.unwrap_or_default()),
            labels: self.labels.clone(),
            current_run_id: run.id,
            step: run.step,
            open_calls: run.calls,
            queue: checkpoint.queue.clone(),
            lease_holder: self.holder.clone(),
            last_error: attempts.last_error.or(ended_with),
            next_retry_at: attempts.next_at,
            created_at: Some(Time::from_millis(self.created_millis).into()),
            updated_at: Some(Time::from_millis(self.updated_millis).into()),
        }
    }
}

/// A session's next head, and the events that lead to it.
#[derive(Debug)]
pub(crate) struct Change {
    pub head: Head,
    pub events: Vec<pb::Event>,
}

impl Change {
    pub fn new(
        mut head: Head,
        checkpoint: pb::Checkpoint,
        events: Vec<pb::Event>,
        now: Time,
    ) -> Self {
        head.checkpoint = checkpoint;
        head.updated_millis = now.millis();
        head.schedule(now);
        Self { head, events }
    }
}
