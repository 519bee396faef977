//! What one session's change does to its parent and its sub-agents. All of it goes into one write,
//! so no crash leaves a sub-agent without a parent, or a parent waiting for nothing.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use fermata_common::{Result, SYSTEM_ACTOR};
use fermata_proto as pb;
use fermata_session::{Draft, SessionKey, State, input, tree};

use super::rules;
use crate::records::{Change, Head, Stamped, Writer, skip_damaged};

/// Another session's change, with the head that it replaces.
pub type Related = (Option<Stamped<Head>>, Change);

/// Gives the changes to other sessions. What those report back is added to `change`. `children` are
/// the sub-agents that it starts.
pub async fn follow(
    writer: &Writer,
    old: Option<&Stamped<Head>>,
    change: &mut Change,
    children: &BTreeMap<String, pb::MessageInput>,
) -> Result<Vec<Related>> {
    let is_linked = |state: &State| state.parent.is_some() || state.children().next().is_some();
    let Some(old) = old.filter(|old| is_linked(&old.value.state) || !children.is_empty()) else {
        return Ok(Vec::new());
    };
    let key = change.head.key.clone();
    let mut tree = Tree {
        writer,
        changes: BTreeMap::from([(key.clone(), (None, change.clone()))]),
        steps: VecDeque::from([(key.clone(), old.value.state.clone(), change.events.clone())]),
    };
    for (id, message) in children {
        let child = SessionKey::new(&key.tenant, id)?;
        let head = Head::new(child.clone(), writer.new_incarnation(), writer.now());
        let head =
            Head { labels: change.head.labels.clone(), notices: change.head.notices, ..head };
        tree.changes.insert(child, (None, rules::input::begin(head, SYSTEM_ACTOR, message)?));
    }
    while let Some((key, before, events)) = tree.steps.pop_front() {
        tree.pass_on(&key, &before, &events).await?;
    }
    tree.changes.remove(&key).into_iter().for_each(|(_, own)| *change = own);
    Ok(tree.changes.into_values().collect())
}

struct Tree<'a> {
    writer: &'a Writer,
    changes: BTreeMap<SessionKey, Related>,
    /// What is yet to be passed on: a session, its state before, and its events since.
    steps: VecDeque<(SessionKey, Arc<State>, Vec<pb::Event>)>,
}

impl Tree<'_> {
    async fn pass_on(
        &mut self,
        key: &SessionKey,
        before: &State,
        events: &[pb::Event],
    ) -> Result<()> {
        let Some((_, head)) = self.current(key).await? else { return Ok(()) };
        for id in tree::unwanted(before, &head.state) {
            let child = SessionKey { id: id.clone(), ..key.clone() };
            let Some((stored, child)) = self.current(&child).await? else { continue };
            let pending = self.writer.records.pending_approvals(&child).await?;
            let mut draft = child.draft(SYSTEM_ACTOR, self.writer.now());
            input::cancel(&mut draft, &pending, None, false)?;
            if !draft.events.is_empty() {
                self.add(stored, child, draft);
            }
        }
        if let Some(id) =
            head.parent_id().filter(|_| tree::concerns_parent(before, &head.state, events))
            && let Some((stored, parent)) = self.current(&SessionKey::new(&key.tenant, id)?).await?
        {
            let mut draft = parent.draft(SYSTEM_ACTOR, self.writer.now());
            if tree::report(&mut draft, &key.id, &head.state, events)? {
                self.add(stored, parent, draft);
            }
        }
        Ok(())
    }

    /// A session as stored, unless it has a change here, and as it now stands. One that is damaged
    /// must not hold up the rest.
    async fn current(&self, key: &SessionKey) -> Result<Option<(Option<Stamped<Head>>, Head)>> {
        if let Some((_, change)) = self.changes.get(key) {
            return Ok(Some((None, change.head.clone())));
        }
        let stored = skip_damaged(self.writer.records.head(key).await)?.flatten();
        Ok(stored.map(|stored| (Some(stored.clone()), stored.value)))
    }

    fn add(&mut self, stored: Option<Stamped<Head>>, head: Head, draft: Draft) {
        let key = head.key.clone();
        self.steps.push_back((key.clone(), head.state.clone(), draft.events.clone()));
        let Change { head, events } = rules::input::from_relative(head, draft);
        let untouched = || (stored, Change { head: head.clone(), events: Vec::new() });
        let (_, change) = self.changes.entry(key).or_insert_with(untouched);
        change.head = head;
        change.events.extend(events);
    }
}
