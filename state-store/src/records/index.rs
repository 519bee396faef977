//! The indexes that only make listings and claims quicker.
//!
//! A store of level 0 does not keep them. So each entry is checked against its head, and a listing
//! relies on them only once `keys::indexed` is set.

use fermata_common::digest;
use fermata_proto::SessionState;
use fermata_session::SessionKey;

use super::{
    Head,
    keys::{self, Path},
};

/// Stands for the time of a session that a runner holds, and so changes with every commit.
pub const CHANGING: u64 = u64::MAX;

pub fn in_state(tenant: &str, state: SessionState) -> Path {
    keys::facets().text(tenant).text(&format!("s{}", state as i32))
}

pub fn of_agent(tenant: &str, agent: &str) -> Path {
    keys::facets().text(tenant).text(&format!("a{agent}"))
}

/// By a digest, since a label can be longer than a key.
pub fn with_label(tenant: &str, name: &str, value: &str) -> Path {
    let digest = digest(format!("{name}\0{value}").as_bytes());
    keys::facets().text(tenant).text(&format!("l{}", &digest[..16]))
}

/// All of a session's entries.
pub fn entries(head: &Head) -> Vec<Path> {
    let mut entries = moving_entries(head);
    entries.extend(label_entries(head));
    entries
}

/// The entries that `new` has no more, and those that it gains.
pub fn changes(old: &Head, new: &Head) -> (Vec<Path>, Vec<Path>) {
    let (mut before, mut after) = (Vec::new(), Vec::new());
    let is_usual_commit = old.holder.is_some()
        && new.holder.is_some()
        && (old.state.summary(), &old.state.agent) == (new.state.summary(), &new.state.agent);
    if !is_usual_commit {
        (before, after) = (moving_entries(old), moving_entries(new));
    }
    if old.labels != new.labels {
        before.extend(label_entries(old));
        after.extend(label_entries(new));
    }
    let gained = after.iter().filter(|entry| !before.contains(entry)).cloned().collect();
    before.retain(|entry| !after.contains(entry));
    (before, gained)
}

/// Whose entry this is.
pub fn session_of(key: &[u8]) -> Option<SessionKey> {
    let mut fields = keys::facets().rest(key);
    let tenant = fields.text()?;
    if !key.starts_with(&keys::by_time().0) {
        fields.text()?;
    }
    if !key.starts_with(&keys::facets().0) {
        fields.number()?;
    }
    SessionKey::new(tenant, fields.text()?).ok()
}

/// Where a session lies in the order of time, less its id.
pub fn at_time(head: &Head) -> Path {
    let time = if head.holder.is_some() { CHANGING } else { head.updated.millis() };
    keys::by_time().text(&head.key.tenant).falling(time)
}

fn moving_entries(head: &Head) -> Vec<Path> {
    let SessionKey { tenant, id } = &head.key;
    let queued = head.due.filter(|_| head.holder.is_none()).map(|due| {
        let queue = keys::queue_name(head.needed_agent(), head.state.level);
        keys::tenant_queues().text(tenant).text(&queue).number(due.millis())
    });
    let always = [
        in_state(tenant, head.state.summary()),
        of_agent(tenant, &head.state.agent),
        at_time(head),
    ];
    always.into_iter().chain(queued).chain(worker_queue(head)).map(|index| index.text(id)).collect()
}

/// Where a session lies that waits for a worker, less its id. No store of level 0 has such a session.
pub fn worker_queue(head: &Head) -> Option<Path> {
    let tool = head.awaited_worker()?.queued_for()?;
    let queue = keys::worker_queue(&head.key.tenant, &head.state.agent);
    Some(queue.number(head.updated.millis()).text(tool))
}

fn label_entries(head: &Head) -> impl Iterator<Item = Path> {
    let SessionKey { tenant, id } = &head.key;
    head.labels.iter().map(|(name, value)| with_label(tenant, name, value).text(id))
}
