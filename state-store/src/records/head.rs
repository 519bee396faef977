//! The one record of a session that every write to it replaces.

use std::{collections::BTreeMap, sync::Arc};

use fermata_common::{Reason, Result, Time};
use fermata_proto as pb;
use fermata_session::{
    Cause, Draft, Epoch, Lease, Level, OpenCall, STORED_AGENTS, Seq, SessionKey, State,
};

use super::{
    keys::{self, Path},
    seal::Stored,
};

/// After this many holders were lost in a row, the session itself may be what kills them.
const SUSPECT_AFTER: u32 = 10;
/// The most suspects that are first tried together on one runner. Each further loss leaves an eighth.
const LARGEST_TRIAL: u32 = 512;

#[derive(Clone, Debug)]
pub struct Head {
    pub key: SessionKey,
    pub incarnation: String,
    /// Shared, since each commit copies its head a few times.
    pub state: Arc<State>,
    pub labels: BTreeMap<String, String>,
    pub created: Time,
    pub updated: Time,
    pub epoch: Epoch,
    pub holder: Option<String>,
    /// Of the latest holder.
    pub holder_level: Level,
    /// The holder's latest commit in this epoch. Inputs leave it alone, so a repeat is still known.
    pub last_commit: Option<u64>,
    /// The log's end after the latest input.
    pub input_seq: Seq,
    /// Holders lost in a row, with no progress between them.
    pub takeovers: u32,
    /// How many sessions the latest of them held. Zero if that is not known.
    pub lost_with: u32,
    /// While nobody holds it: when it needs a runner.
    pub due: Option<Time>,
    /// The holder has said, in this epoch, that it runs nothing else.
    pub runs_alone: bool,
    /// How many steering messages came since this model turn, or this start of a run.
    pub steered: (u32, Seq),
    /// What the webhook of the latest runner to write here wants to hear of.
    pub notices: pb::NoticeKinds,
}

impl Head {
    pub fn new(key: SessionKey, incarnation: String, now: Time) -> Self {
        Self {
            key,
            incarnation,
            state: Arc::default(),
            labels: BTreeMap::new(),
            created: now,
            updated: now,
            epoch: Epoch(0),
            holder: None,
            holder_level: Level::FIRST,
            last_commit: None,
            input_seq: Seq(0),
            takeovers: 0,
            lost_with: 0,
            due: None,
            runs_alone: false,
            steered: (0, Seq(0)),
            notices: pb::NoticeKinds::default(),
        }
    }

    pub fn draft(&self, actor: &str, now: Time) -> Draft {
        Draft::new(&self.key, State::clone(&self.state), actor, now)
    }

    /// Set for a sub-agent's session.
    pub fn parent_id(&self) -> Option<&str> {
        self.state.ancestors().last().map(|parent| parent.session_id.as_str())
    }

    pub fn entry_under_parent(&self) -> Option<Path> {
        Some(keys::children(&self.key.tenant, self.parent_id()?).text(&self.key.id))
    }

    /// Of the sub-agents that work for it now.
    pub fn child_keys(&self) -> Vec<SessionKey> {
        self.state
            .children()
            .map(|(_, id)| SessionKey { id: id.clone(), ..self.key.clone() })
            .collect()
    }

    pub fn has_labels(&self, wanted: &BTreeMap<String, String>) -> bool {
        wanted.iter().all(|(name, value)| self.labels.get(name) == Some(value))
    }

    pub fn is_suspect(&self) -> bool {
        self.takeovers >= SUSPECT_AFTER
    }

    /// For a suspect: how many suspects its runner may hold at once. Most are innocent, and clear
    /// together; the group of one that is not shrinks with each loss, until it is alone.
    pub fn trial_size(&self) -> usize {
        let losses = self.takeovers.saturating_sub(SUSPECT_AFTER);
        let by_losses = LARGEST_TRIAL.checked_shr(losses.saturating_mul(3)).unwrap_or(0);
        let by_company = if self.lost_with == 0 { u32::MAX } else { self.lost_with / 4 };
        by_losses.min(by_company).max(1) as usize
    }

    pub fn must_run_alone(&self) -> bool {
        self.is_suspect() && self.trial_size() == 1
    }

    pub fn lease(&self) -> Lease {
        Lease {
            session: self.key.clone(),
            incarnation: self.incarnation.clone(),
            epoch: self.epoch,
        }
    }

    /// Whether `lease` is the latest one, given up since or not.
    pub fn is_at(&self, lease: &Lease) -> bool {
        lease.incarnation == self.incarnation && lease.epoch == self.epoch
    }

    pub fn check_lease(&self, lease: &Lease) -> Result<()> {
        if self.is_at(lease) && self.holder.is_some() {
            return Ok(());
        }
        let (Epoch(theirs), Epoch(latest)) = (lease.epoch, self.epoch);
        let message =
            format!("the lease of epoch {theirs} is over; the session is at epoch {latest}");
        Err(Reason::StaleEpoch.because(message))
    }

    /// The agent that a runner must have to take it. Empty if any runner will do: ending a run, or
    /// starting a queued one, needs no config.
    pub fn needed_agent(&self) -> &str {
        match &self.state.run {
            Some(run) if run.is_cancelling() => "",
            Some(_) if self.state.agent_version.is_some() => STORED_AGENTS,
            Some(_) => &self.state.agent,
            None => "",
        }
    }

    /// The call for which the session lies in a workers' queue.
    pub fn awaited_worker(&self) -> Option<&OpenCall> {
        let is_parked = self.holder.is_none() && self.state.run.as_ref()?.is_paused();
        self.state.awaited_worker().filter(|_| is_parked)
    }

    /// Fences off every earlier writer, and gives the lease to `holder`.
    pub fn begin_epoch(&mut self, holder: Option<(&str, Level)>, now: Time) {
        (self.epoch, self.holder) = (self.epoch.next(), holder.map(|(id, _)| id.to_owned()));
        self.holder_level = holder.map_or(Level::FIRST, |(_, level)| level);
        (self.last_commit, self.runs_alone) = (None, false);
        self.schedule(now);
    }

    /// Brings `due` in line with the rest. A session that is due keeps its place in the queue.
    pub fn schedule(&mut self, now: Time) {
        let since = self.due.map_or(now, |due| due.min(now));
        self.due = self.state.due().filter(|_| self.holder.is_none()).map(|due| due.max(since));
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.holder.is_none() && self.due.is_some_and(|due| due <= now)
    }

    pub fn pending_approval_ids(&self) -> Vec<String> {
        self.state.pending_approvals().map(|id| id.to_string()).collect()
    }

    pub fn grant(&self, now: Time) -> pb::Grant {
        pb::Grant {
            lease: Some((&self.lease()).into()),
            checkpoint: Some(self.state.as_ref().into()),
            events: Vec::new(),
            time: Some(now.into()),
            suspect: self.must_run_alone(),
            labels: self.labels.clone(),
        }
    }

    pub fn view(&self, pending_approvals: Vec<pb::Approval>) -> pb::Session {
        let (state, run) = (&self.state, self.state.run.as_ref());
        let failure = match run {
            _ if let Some(OpenCall { tool, .. }) = state.awaited_worker() => {
                Some(Cause::NoWorker.because(format!(
                    "the call of {tool} waits for a worker that has this tool, and room for it"
                )))
            }
            Some(run) => run.retry.as_ref().and_then(|retry| retry.last_failure.clone()),
            None => state.last_run.as_ref().and_then(|ended| ended.failure.clone()),
        };
        pb::Session {
            id: self.key.id.to_string(),
            tenant: self.key.tenant.to_string(),
            agent: state.agent.clone(),
            state: state.summary().into(),
            last_seq: state.seq.0,
            pending_approvals,
            usage: Some(state.usage.unwrap_or_default()),
            labels: self.labels.clone(),
            current_run_id: run.map_or("", |run| &run.id).to_owned(),
            step: run.map_or(0, |run| run.step),
            open_calls: state.calls().iter().map(Into::into).collect(),
            queue: state.queue.iter().map(Into::into).collect(),
            lease_holder: self.holder.clone().unwrap_or_default(),
            last_error: failure.map(Into::into),
            next_retry_at: run.and_then(|run| run.next_retry()).map(Into::into),
            created_at: Some(self.created.into()),
            updated_at: Some(self.updated.into()),
            parent_session_id: self.parent_id().unwrap_or_default().to_owned(),
        }
    }
}

/// A session's next head, and the events that lead to it.
#[derive(Clone, Debug)]
pub struct Change {
    pub head: Head,
    pub events: Vec<pb::Event>,
}

impl Change {
    pub fn new(head: Head, draft: Draft) -> Self {
        let mut head = Head { state: draft.session.state.into(), updated: draft.now, ..head };
        head.schedule(draft.now);
        Self { head, events: draft.events }
    }
}

/// Part of the stored format: fields may be added, never renumbered.
#[derive(prost::Message)]
struct StoredHead {
    #[prost(message, tag = "1")]
    key: Option<pb::SessionKey>,
    #[prost(string, tag = "2")]
    incarnation: String,
    #[prost(message, tag = "3")]
    checkpoint: Option<pb::Checkpoint>,
    #[prost(btree_map = "string, string", tag = "4")]
    labels: BTreeMap<String, String>,
    #[prost(uint64, tag = "5")]
    created_millis: u64,
    #[prost(uint64, tag = "6")]
    updated_millis: u64,
    #[prost(uint64, tag = "7")]
    epoch: u64,
    #[prost(string, tag = "8")]
    holder: String,
    #[prost(fixed64, optional, tag = "9")]
    last_commit: Option<u64>,
    #[prost(uint64, tag = "10")]
    input_seq: u64,
    #[prost(uint32, tag = "11")]
    takeovers: u32,
    #[prost(uint64, optional, tag = "12")]
    due_millis: Option<u64>,
    #[prost(bool, tag = "13")]
    runs_alone: bool,
    #[prost(uint32, tag = "20")]
    steered: u32,
    #[prost(uint64, tag = "21")]
    steered_since: u64,
    #[prost(uint32, tag = "22")]
    holder_level: u32,
    #[prost(uint32, tag = "23")]
    lost_with: u32,
    #[prost(message, tag = "24")]
    notices: Option<pb::NoticeKinds>,
}

impl Stored for Head {
    fn to_bytes(&self) -> Vec<u8> {
        let stored = StoredHead {
            key: Some((&self.key).into()),
            incarnation: self.incarnation.clone(),
            checkpoint: Some(self.state.as_ref().into()),
            labels: self.labels.clone(),
            created_millis: self.created.millis(),
            updated_millis: self.updated.millis(),
            epoch: self.epoch.0,
            holder: self.holder.clone().unwrap_or_default(),
            last_commit: self.last_commit,
            input_seq: self.input_seq.0,
            takeovers: self.takeovers,
            lost_with: self.lost_with,
            due_millis: self.due.map(Time::millis),
            runs_alone: self.runs_alone,
            holder_level: self.holder_level.0,
            steered: self.steered.0,
            steered_since: self.steered.1.0,
            notices: Some(self.notices).filter(|kinds| *kinds != pb::NoticeKinds::default()),
        };
        stored.to_bytes()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let stored = StoredHead::from_bytes(bytes)?;
        Some(Self {
            key: stored.key.try_into().ok()?,
            incarnation: stored.incarnation,
            state: State::try_from(stored.checkpoint).ok()?.into(),
            labels: stored.labels,
            created: Time::from_millis(stored.created_millis),
            updated: Time::from_millis(stored.updated_millis),
            epoch: Epoch(stored.epoch),
            holder: Some(stored.holder).filter(|holder| !holder.is_empty()),
            holder_level: Level(stored.holder_level),
            last_commit: stored.last_commit,
            input_seq: Seq(stored.input_seq),
            takeovers: stored.takeovers,
            lost_with: stored.lost_with,
            due: stored.due_millis.map(Time::from_millis),
            runs_alone: stored.runs_alone,
            steered: (stored.steered, Seq(stored.steered_since)),
            notices: stored.notices.unwrap_or_default(),
        })
    }
}
