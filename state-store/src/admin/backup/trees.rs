//! Finds where restored parents and sub-agents disagree. A backup copies each at a moment of its own.

use std::collections::BTreeMap;

use fermata_proto::Activity;
use fermata_session::{SessionId, SessionKey};

use crate::records::Head;

/// The busy sessions that have a parent or sub-agents.
#[derive(Default)]
pub(super) struct Trees(BTreeMap<SessionKey, Node>);

struct Node {
    depth: usize,
    parent_id: Option<String>,
    children: Vec<SessionId>,
    activity: Activity,
}

impl Trees {
    /// Call for each session, and again after it has been mended.
    pub fn note(&mut self, head: &Head) {
        let children: Vec<_> = head.state.children().map(|(_, id)| id.clone()).collect();
        let (depth, parent_id) =
            (head.state.ancestors().len(), head.parent_id().map(str::to_owned));
        match &head.state.run {
            Some(run) if depth > 0 || !children.is_empty() || self.0.contains_key(&head.key) => {
                self.0.insert(
                    head.key.clone(),
                    Node { depth, parent_id, children, activity: run.activity() },
                );
            }
            _ => drop(self.0.remove(&head.key)),
        }
    }

    /// From the leaves up, since what a parent does depends on its sub-agents, and then down again,
    /// since a parent that ends leaves orphans.
    pub fn order(&self) -> Vec<SessionKey> {
        let mut keys: Vec<_> = self.0.iter().map(|(key, node)| (node.depth, key)).collect();
        keys.sort();
        keys.iter().rev().chain(&keys).map(|(_, key)| (*key).clone()).collect()
    }

    pub fn is_busy(&self, key: &SessionKey) -> bool {
        self.0.contains_key(key)
    }

    pub fn is_orphan(&self, head: &Head) -> bool {
        head.parent_id().is_some_and(|id| {
            let parent =
                SessionKey::new(&head.key.tenant, id).ok().and_then(|key| self.0.get(&key));
            parent.is_none_or(|parent| !parent.children.contains(&head.key.id))
        })
    }

    /// `None` unless that session is busy, and is this parent's.
    pub fn activity(&self, parent: &SessionKey, child: &SessionId) -> Option<Activity> {
        let node = self.0.get(&SessionKey { id: child.clone(), ..parent.clone() })?;
        (node.parent_id.as_deref() == Some(&parent.id)).then_some(node.activity)
    }
}
