//! The end of a history: with the faults over, every run must end, given nothing but answers.

use std::{collections::BTreeSet, time::Duration};

use fermata_common::{DEFAULT_TENANT, StoreApi};
use fermata_proto::{self as pb, CallState, event::Kind, find_records_request::Query};
use fermata_session::event::model_call_in;
use tokio::time::{Instant, sleep, timeout};

use crate::{
    clients::{Request, principal, tool_result},
    sim::Promise,
    witness::Session,
    world::World,
};

/// Well past the longest backoff, and the network's deadline.
const DEADLINE: Duration = Duration::from_secs(60);
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Each round ends a step of some run, and there are not this many.
const MOST_ROUNDS: usize = 100;

impl World {
    /// Answers whatever is asked until every run has ended, and reads the logs back through a store.
    pub async fn finish(&self) {
        for _ in 0..MOST_ROUNDS {
            if !self.come_to_rest().await {
                return;
            }
            let answers = self.answers();
            if answers.is_empty() {
                if timeout(DEADLINE, async {
                    futures::join!(self.read_back(), self.check_usage(), self.check_audit())
                })
                .await
                .is_err()
                {
                    self.sim.broke(Promise::AcknowledgedIsDurable, "the logs cannot be read");
                }
                return;
            }
            for (session_id, answer) in answers {
                let (world, letter) = (self.clone(), self.letter(&session_id, answer));
                self.clients.spawn(async move { world.deliver(&letter).await });
            }
        }
        self.sim.broke(Promise::NoRunStranded, "answers do not end the runs");
    }

    /// Waits until nothing is left to do but to wait for people.
    pub async fn come_to_rest(&self) -> bool {
        let deadline = Instant::now() + DEADLINE;
        while let Err((promise, how)) = self.check_rest() {
            if Instant::now() >= deadline {
                self.sim.broke(promise, how);
                return false;
            }
            sleep(LOOK_EVERY).await;
        }
        true
    }

    fn check_rest(&self) -> Result<(), (Promise, String)> {
        let require = |holds: bool, promise, who: &str, otherwise: &str| {
            if holds { Ok(()) } else { Err((promise, format!("{who} {otherwise}"))) }
        };
        let (witness, views) = (self.sim.witness.lock(), self.views.lock());
        for (id, session) in &witness.sessions {
            let Some(pb::Checkpoint { run, queue, .. }) =
                session.head.as_ref().map(|head| &head.checkpoint)
            else {
                return Err((Promise::NoRunStranded, format!("{id} has lost its checkpoint")));
            };
            let awaited = |call: &pb::OpenCall| {
                matches!(call.state(), CallState::AwaitingApproval | CallState::AwaitingClient)
                    || call.child_activity() == pb::Activity::Waiting
            };
            let rests = run
                .as_ref()
                .map_or(queue.is_empty(), |run| run.waiting && run.calls.iter().any(awaited));
            require(rests, Promise::NoRunStranded, id, "neither ends nor waits for someone")?;
            require(session.holder().is_empty(), Promise::WaitingIsFree, id, "keeps its lease")?;
        }
        require(self.clients.is_empty(), Promise::NoRunStranded, "a client", "gets no answer")?;
        for node in self.runners.live() {
            let idle = node.process.tasks() == node.service.standing_tasks;
            require(idle, Promise::WaitingIsFree, &node.process.name, "keeps a task")?;
        }
        for (id, cursor) in &views.cursors {
            let has_all = *cursor == witness.sessions[id].log.len() as u64;
            require(has_all, Promise::WatchersKeepUp, id, "has events that its watcher lacks")?;
        }
        let pending = witness.sessions.values().flat_map(|session| session.pending());
        let pending: BTreeSet<_> = pending.map(|approval| approval.id.clone()).collect();
        let knows = views.pending.as_ref().is_none_or(|known| *known == pending);
        require(knows, Promise::WatchersKeepUp, "WatchApprovals", "is wrong about what is pending")
    }

    fn answers(&self) -> Vec<(String, Request)> {
        let sessions = self.sim.witness.lock().sessions.clone();
        let mut answers = Vec::new();
        for (id, session) in &sessions {
            for approval in session.pending() {
                let people = ["dee", "eve"].into_iter().take(approval.quorum as usize);
                answers.extend(people.map(|person| (id.clone(), self.approve(approval, person))));
            }
            let calls = session.run().into_iter().flat_map(|run| &run.calls);
            let handed_out = calls.filter(|call| call.state() == CallState::AwaitingClient);
            answers.extend(handed_out.map(|call| (id.clone(), tool_result(id, &call.call_id))));
        }
        answers
    }

    /// Each model call counts once in the tenant's usage, however the stores raced and died adding it up.
    async fn check_usage(&self) {
        let tokens = || {
            let witness = self.sim.witness.lock();
            let calls = witness
                .sessions
                .values()
                .flat_map(|session| session.kinds().filter_map(model_call_in));
            calls
                .filter(|(model, _)| !model.is_empty())
                .map(|(_, usage)| usage.input_tokens)
                .sum::<u64>()
        };
        let period = Some(pb::GetUsageRequest {
            since: Some(Default::default()),
            until: None,
            interval: None,
        });
        let request = pb::FindUsageRequest { tenant: DEFAULT_TENANT.into(), period };
        loop {
            let before = tokens();
            if let Some(store) = self.stores.any(&self.sim)
                && let Some(Ok(usage)) =
                    store.process.run(store.service.find_usage(request.clone())).await
            {
                let counted = usage.found.unwrap().usage.unwrap().input_tokens;
                let how = format_args!("{counted} tokens are counted, of {before}");
                return self.sim.require(
                    (before..=tokens()).contains(&counted),
                    Promise::UsageAddsUp,
                    how,
                );
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Each run that ended and each person's decision is listed, once.
    async fn check_audit(&self) {
        let counts = || {
            let witness = self.sim.witness.lock();
            let sessions = || witness.sessions.values();
            let ends =
                sessions().flat_map(Session::kinds).filter(|it| matches!(it, Kind::RunFinished(_)));
            let votes =
                sessions().flat_map(|it| it.approvals.values()).map(|it| it.decisions.len());
            [ends.count(), votes.sum()]
        };
        let queries = [
            Query::Runs(pb::ListRunsRequest { page_size: 1000, ..Default::default() }),
            Query::Decisions(pb::ListDecisionsRequest { page_size: 1000, ..Default::default() }),
        ];
        for (at, query) in queries.into_iter().enumerate() {
            let request =
                pb::FindRecordsRequest { tenant: DEFAULT_TENANT.into(), query: Some(query) };
            let before = counts()[at];
            let found = loop {
                if let Some(store) = self.stores.any(&self.sim)
                    && let Some(Ok(found)) =
                        store.process.run(store.service.find_records(request.clone())).await
                {
                    break found;
                }
                sleep(LOOK_EVERY).await;
            };
            let listed = found.runs.unwrap_or_default().runs.len()
                + found.decisions.unwrap_or_default().decisions.len();
            let how = format_args!("{request:?} lists {listed} of {before}");
            self.sim.require(
                (before..=counts()[at]).contains(&listed),
                Promise::AcknowledgedIsDurable,
                how,
            );
        }
    }

    async fn read_back(&self) {
        let sessions = self.sim.witness.lock().sessions.clone();
        for (id, session) in sessions {
            let request = pb::ListEventsRequest { session_id: id.clone(), ..Default::default() };
            let page = loop {
                if let Some(store) = self.stores.any(&self.sim) {
                    let operator = principal("operator");
                    let listing = store.service.list_events(&operator, request.clone());
                    if let Some(Ok(page)) = store.process.run(listing).await {
                        break page;
                    }
                }
                sleep(LOOK_EVERY).await;
            };
            let how = format_args!("{id}: the final log is not what was written");
            self.sim.require(
                page.events.starts_with(&session.log),
                Promise::AcknowledgedIsDurable,
                how,
            );
        }
    }
}
