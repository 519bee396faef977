//! Chooses among the sessions that are due, so that tenants take turns.

use std::collections::{BTreeMap, BTreeSet};

use fermata_common::{Result, Time};
use fermata_proto as pb;
use fermata_session::SessionKey;

use crate::{
    engine::{Scan, Stamp},
    records::{
        Records,
        keys::{self, Path},
    },
};

/// How many tenants' queues one claim looks into. The next claim goes on from there.
const QUEUES_PER_CLAIM: usize = 128;

/// A session that is due, by an entry of the run queue or of its tenant's.
pub struct Runnable {
    pub queue: String,
    pub due_millis: u64,
    pub session: SessionKey,
    pub entry: Path,
    pub stamp: Stamp,
}

/// What one claim may be given.
pub struct Turns<'a> {
    pub request: &'a pb::ClaimSessionsRequest,
    /// The names of the queues that the runner serves, and of those among them that need no room.
    pub queues: BTreeSet<String>,
    pub cancels: BTreeSet<String>,
    pub limit: usize,
    pub now: Time,
}

impl Turns<'_> {
    /// The sessions that are next, more than `limit` if there are more. If not every tenant was
    /// looked at, it also names the last one that was.
    pub async fn next(&self, records: &Records) -> Result<(Vec<Runnable>, Option<String>)> {
        let mut due = Vec::new();
        for queue in &self.queues {
            due.extend(self.oldest(records, queue).await?);
        }
        // A short queue has shown all that there is.
        let stopped_at = match due.len() > self.limit {
            true => self.add_each_tenants(records, &mut due).await?,
            false => None,
        };
        Ok((self.in_turn(due), stopped_at))
    }

    async fn oldest(&self, records: &Records, queue: &str) -> Result<Vec<Runnable>> {
        let range = keys::run_queues().text(queue);
        let until = range.clone().number(self.now.millis()).end();
        let entries =
            records.engine.scan(Scan { until, ..range.scan(None, self.limit + 1) }).await?;
        let runnable = entries.into_iter().filter_map(|(key, record)| {
            let mut fields = range.rest(&key);
            let (due_millis, session) = (fields.number()?, fields.session()?);
            Some(Runnable {
                queue: queue.into(),
                due_millis,
                session,
                entry: Path(key),
                stamp: record.stamp,
            })
        });
        Ok(runnable.collect())
    }

    /// Steps from one tenant's queue to the next, once round from the tenant whose turn it is.
    async fn add_each_tenants(
        &self,
        records: &Records,
        due: &mut Vec<Runnable>,
    ) -> Result<Option<String>> {
        let all = keys::tenant_queues();
        let turn = all.clone().text(&self.request.after_tenant).end();
        let (mut looks, mut idle_tenants, mut last_tenant) = (0, BTreeSet::new(), String::new());
        for (mut from, until) in [(turn.clone(), all.end()), (all.0.clone(), turn)] {
            loop {
                let scan = Scan { from, until: until.clone(), ..all.scan(None, self.limit + 1) };
                let entries = records.engine.scan(scan).await?;
                let mut found = entries.into_iter().filter_map(|(key, record)| {
                    let mut fields = all.rest(&key);
                    let (tenant, queue, due_millis) =
                        (fields.text()?, fields.text()?.into(), fields.number()?);
                    let session = SessionKey::new(tenant, fields.text()?).ok()?;
                    Some(Runnable {
                        queue,
                        due_millis,
                        session,
                        entry: Path(key),
                        stamp: record.stamp,
                    })
                });
                let Some(first) = found.next() else { break };
                let (tenant, queue) = (first.session.tenant.to_string(), first.queue.clone());
                // Nobody could come before so many tenants that have nothing running.
                let is_enough = looks >= QUEUES_PER_CLAIM || idle_tenants.len() > self.limit;
                if is_enough && tenant != last_tenant {
                    return Ok(Some(last_tenant));
                }
                let before = due.len();
                due.extend([first].into_iter().chain(found).take_while(|it| {
                    (&*it.session.tenant, &it.queue) == (&*tenant, &queue)
                        && self.queues.contains(&queue)
                        && it.due_millis <= self.now.millis()
                }));
                if due.len() > before && !self.request.running.contains_key(&tenant) {
                    idle_tenants.insert(tenant.clone());
                }
                from = all.clone().text(&tenant).text(&queue).end();
                (looks, last_tenant) = (looks + 1, tenant);
            }
        }
        Ok(None)
    }

    /// Cancels first. Then each place goes to the tenant that would have the fewest on the runner.
    fn in_turn(&self, mut due: Vec<Runnable>) -> Vec<Runnable> {
        let pb::ClaimSessionsRequest { running, max_runs, after_tenant, .. } = self.request;
        due.sort_by_key(|runnable| runnable.due_millis);
        let (mut seen, mut counts) = (BTreeSet::new(), BTreeMap::new());
        let mut ranked = Vec::new();
        for runnable in due {
            let tenant = runnable.session.tenant.clone();
            if !seen.insert((runnable.session.clone(), runnable.queue.clone(), runnable.due_millis))
            {
                continue;
            }
            if self.cancels.contains(&runnable.queue) {
                ranked.push((None, runnable));
                continue;
            }
            let count =
                counts.entry(tenant.clone()).or_insert(running.get(&*tenant).map_or(0, |it| *it));
            if max_runs.get(&*tenant).or(max_runs.get("*")).is_none_or(|most| *count < *most) {
                ranked.push((Some((*count, *tenant <= **after_tenant, tenant)), runnable));
                *count = count.saturating_add(1);
            }
        }
        ranked.sort_by(|(one, _), (other, _)| one.cmp(other));
        ranked.into_iter().map(|(_, runnable)| runnable).collect()
    }
}
