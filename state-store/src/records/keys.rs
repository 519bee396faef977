//! Where each record lives. A key is a letter for its kind, then its fields: texts end in a zero
//! byte, which no id may hold, and numbers are big-endian, so keys sort as their fields do.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use fermata_common::Time;
use fermata_proto as pb;
use fermata_session::{Level, SessionKey};

use crate::engine::{Key, Scan};

/// A key, or the start that a range of keys shares.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path(pub Key);

impl Path {
    fn kind(letter: u8) -> Self {
        let mut key = Vec::with_capacity(96);
        key.push(letter);
        Self(key)
    }

    pub fn text(mut self, text: &str) -> Self {
        self.0.extend_from_slice(text.as_bytes());
        self.0.push(0);
        self
    }

    pub fn number(mut self, number: u64) -> Self {
        self.0.extend_from_slice(&number.to_be_bytes());
        self
    }

    /// A number by which the highest sorts first.
    pub fn falling(self, number: u64) -> Self {
        self.number(u64::MAX - number)
    }

    pub fn session(self, key: &SessionKey) -> Self {
        self.text(&key.tenant).text(&key.id)
    }

    pub fn then(mut self, path: &Self) -> Self {
        self.0.extend_from_slice(&path.0);
        self
    }

    /// The first key past every key that starts with this path.
    pub fn end(&self) -> Key {
        let mut end = self.0.clone();
        while end.pop_if(|last| *last == u8::MAX).is_some() {}
        if let Some(last) = end.last_mut() {
            *last += 1;
        }
        end
    }

    /// A page of the keys that start with this path, after `after` if that is given.
    pub fn scan(&self, after: Option<&[u8]>, max_records: usize) -> Scan {
        let from = after.map_or_else(|| self.0.clone(), |after| [after, &[0]].concat());
        Scan { from, until: self.end(), max_records, max_bytes: fermata_common::limits::PAGE_BYTES }
    }

    /// Reads the fields of `key` that follow this path.
    pub fn rest<'a>(&self, key: &'a [u8]) -> Fields<'a> {
        Fields(key.get(self.0.len()..).unwrap_or_default())
    }
}

pub struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    pub fn text(&mut self) -> Option<&'a str> {
        let (text, rest) = self.0.split_at(self.0.iter().position(|byte| *byte == 0)?);
        self.0 = &rest[1..];
        std::str::from_utf8(text).ok()
    }

    pub fn number(&mut self) -> Option<u64> {
        let (number, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(u64::from_be_bytes(*number))
    }

    /// What has not been read.
    pub fn unread(&self) -> Path {
        Path(self.0.to_vec())
    }

    pub fn session(&mut self) -> Option<SessionKey> {
        SessionKey::new(self.text()?, self.text()?).ok()
    }
}

/// A name for a new log. Logs begun at about one time share a prefix, so that they are written to the
/// same few pages, instead of each rewriting an old one.
pub fn incarnation(now: Time, random: u64) -> String {
    let seconds = (now.millis() / 1000) as u32;
    BASE64_URL_SAFE_NO_PAD.encode([&seconds.to_be_bytes()[..], &random.to_be_bytes()].concat())
}

/// The stored format's version.
pub fn format() -> Path {
    Path::kind(b'F')
}

/// Then tenant and session id: a `Head`.
pub fn heads() -> Path {
    Path::kind(b'H')
}

/// Then `seq`: an `Event` without its session id.
pub fn events(tenant: &str, incarnation: &str) -> Path {
    Path::kind(b'E').text(tenant).text(incarnation)
}

/// Then a run's id: the `seq` of its `run_finished`.
pub fn ended_runs(tenant: &str, incarnation: &str) -> Path {
    Path::kind(b'U').text(tenant).text(incarnation)
}

/// Then an approval's id: the `Approval`, as it stands.
pub fn approvals(tenant: &str) -> Path {
    Path::kind(b'A').text(tenant)
}

/// Then tenant and an approval's id: an empty index entry.
pub fn approvals_in_state(state: pb::ApprovalState) -> Path {
    Path::kind(b'P').number(state as u64)
}

/// Then an approval's id: an empty index entry, also for the approvals of descendants.
pub fn approvals_of_session(tenant: &str, incarnation: &str) -> Path {
    Path::kind(b'B').text(tenant).text(incarnation)
}

/// Then the time at which it is due, tenant and session id: a session that nobody holds and that will
/// need a runner. The agent is empty if any runner of that level will do.
pub fn runnable(agent: &str, level: Level) -> Path {
    run_queues().text(&queue_name(agent, level))
}

pub fn queue_name(agent: &str, level: Level) -> String {
    match level {
        Level::FIRST => agent.to_owned(),
        // No agent's name holds a control character.
        Level(level) => format!("{agent}\u{1}{level}"),
    }
}

/// Then tenant, a queue's name, the time at which it is due and session id: the run queue again, so
/// that tenants can take turns. See `index.rs`.
pub fn tenant_queues() -> Path {
    Path::kind(b'T')
}

/// Then tenant, a facet's name and session id: an empty entry for each state, agent and label. See
/// `index.rs`.
pub fn facets() -> Path {
    Path::kind(b'X')
}

/// Then tenant, the time of its last change (falling) and session id: an empty entry. See `index.rs`.
pub fn by_time() -> Path {
    Path::kind(b'M')
}

/// Then the time of its end and that event's `seq` (both falling), and incarnation: a `RunEntry`. See
/// `trail.rs`.
pub fn runs(tenant: &str, status: pb::RunStatus) -> Path {
    Path::kind(b'r').text(tenant).number(status as u64)
}

/// Then tenant, its time and its event's `seq` (both falling), and an approval's id: a `DecisionEntry`.
/// See `trail.rs`.
pub fn decisions() -> Path {
    Path::kind(b'd')
}

/// Present once those five indexes cover every session.
pub fn indexed() -> Path {
    Path::kind(b'Y')
}

pub fn run_queues() -> Path {
    Path::kind(b'Q')
}

/// Then the time of its last change, its tool's fingerprint and session id: an empty entry for a
/// session that nobody holds and that waits for a worker.
pub fn worker_queue(tenant: &str, agent: &str) -> Path {
    Path::kind(b'K').text(tenant).text(agent)
}

/// Then tenant and name: a `StoredAgent`.
pub fn agents() -> Path {
    Path::kind(b'J')
}

/// Then a version: an `AgentDefinition`.
pub fn agent_versions(tenant: &str, name: &str) -> Path {
    Path::kind(b'Z').text(tenant).text(name)
}

/// Then a session's id: an empty entry for each sub-agent that this session has had.
pub fn children(tenant: &str, parent_id: &str) -> Path {
    Path::kind(b'O').text(tenant).text(parent_id)
}

/// Then tenant, time and two numbers that make it unique: a `UsageRow` that is yet to be added up.
pub fn fresh_usage() -> Path {
    Path::kind(b'u')
}

/// Then tenant, the start of a minute, agent and model: a `UsageRow`.
pub fn usage_by_minute() -> Path {
    Path::kind(b'm')
}

/// The cost of a tenant's latest month, less its fresh usage.
pub fn month_cost(tenant: &str) -> Path {
    Path::kind(b'c').text(tenant)
}

/// Then tenant and name: a `ScheduleRecord`.
pub fn schedules() -> Path {
    Path::kind(b's')
}

/// Then runner id, tenant and session id: a `HeldLease`.
pub fn leases() -> Path {
    Path::kind(b'L')
}

/// Then a runner's id: its latest `Heartbeat`.
pub fn runners() -> Path {
    Path::kind(b'N')
}

/// Then tenant, actor, RPC and request id: a `Receipt`.
pub fn receipts() -> Path {
    Path::kind(b'I')
}

/// Then the time at which it is due, tenant and an approval's id: how often its webhook was tried.
pub fn notices() -> Path {
    Path::kind(b'W')
}

pub fn notice(due: Time, tenant: &str, approval_id: &str) -> Path {
    notices().number(due.millis()).text(tenant).text(approval_id)
}

/// As [`notices`], for other events: then the time, tenant, session id, run id and `seq`.
pub fn event_notices() -> Path {
    Path::kind(b'V')
}

pub fn event_notice(due: Time, session: &SessionKey, run_id: &str, seq: u64) -> Path {
    event_notices().number(due.millis()).session(session).text(run_id).number(seq)
}

/// Then tenant and session id: a spare copy of its incarnation, which finds the log of a damaged head.
pub fn incarnations() -> Path {
    Path::kind(b'C')
}

/// Then tenant, time and a text that makes it unique: a `Deletion`.
pub fn deletions() -> Path {
    Path::kind(b'D')
}

/// Then tenant, session id and incarnation: a deleted session whose log has yet to be removed.
pub fn garbage() -> Path {
    Path::kind(b'G')
}

/// The phase of the restore that is under way, if one is.
pub fn restore() -> Path {
    Path::kind(b'R')
}

/// What a restore has read, by when it is published.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    /// Then the key that it will have: a record's encoded message.
    BeforeHeads = 0,
    /// Then tenant and session id: a `Head`.
    Heads = 1,
    /// Then tenant and an approval's id: a pending `Approval`.
    WithHeads = 2,
    /// As `BeforeHeads`.
    AfterHeads = 3,
}

pub fn staged(stage: Stage) -> Path {
    Path::kind(b'S').number(stage as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_holds_neither_a_longer_name_nor_another_tenant() {
        let scan = heads().text("acme").scan(None, 10);
        let inside = |path: Path| (scan.from.clone()..scan.until.clone()).contains(&path.0);
        assert!(inside(heads().text("acme").text("\u{10FFFF}")));
        assert!(!inside(heads().text("acme2").text("a")));
        assert!(!inside(heads().text("acm").text("e")));
    }

    #[test]
    fn logs_begun_in_one_second_lie_together() {
        let at = |millis, random| incarnation(Time::from_millis(millis), random);
        let (first, last) = (at(1_800_000_000_000, 0), at(1_800_000_000_999, u64::MAX));
        assert_ne!(first, last);
        assert_eq!(first[..5], last[..5]);
        assert_ne!(first[..5], at(1_800_000_004_000, 0)[..5]);
    }

    #[test]
    fn fields_read_back() {
        let session = SessionKey::new("é", "s 1").unwrap();
        let key = runnable("ops", Level::CURRENT).number(255).session(&session).0;
        let mut fields = runnable("ops", Level::CURRENT).rest(&key);
        assert_eq!(
            (fields.number(), fields.session(), fields.text()),
            (Some(255), Some(session), None)
        );
        assert!(runnable("ops", Level::CURRENT).number(255).end() > key);
    }
}
