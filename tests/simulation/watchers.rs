//! Clients that watch, hang up at any time, and go on through any runner.

use std::collections::{BTreeMap, BTreeSet};

use fermata_common::Result;
use fermata_proto::{self as pb, watch_approvals_response, watch_session_response::Response};
use fermata_runner::Runner;
use futures::TryStreamExt;
use tokio::time::timeout;

use crate::{clients::principal, sim::Promise, world::World};

/// What the watchers believe.
#[derive(Default)]
pub struct Views {
    /// By session, the last event seen.
    pub cursors: BTreeMap<String, u64>,
    /// `None` if nobody watches approvals.
    pub pending: Option<BTreeSet<String>>,
    /// Reconnecting would hide a stream that is stuck.
    pub hold_on: bool,
}

impl World {
    pub async fn watch_session(self, id: String) {
        self.views.lock().cursors.insert(id.clone(), 0);
        loop {
            self.connect(|runner| self.follow(runner, &id)).await;
        }
    }

    pub async fn watch_approvals(self) {
        loop {
            self.connect(|runner| self.follow_approvals(runner)).await;
        }
    }

    async fn connect<F: Future<Output = Result<()>>>(&self, watch: impl FnOnce(Runner) -> F) {
        let sim = &self.sim;
        if let Some(node) = self.runners.any(sim) {
            sim.note("watchers that connect", &node.process.name);
            let mut watching = Box::pin(node.process.run(watch(node.service.runner.clone())));
            let ended = match timeout(sim.millis(50..=4000), &mut watching).await {
                Ok(ended) => ended,
                Err(_) if self.views.lock().hold_on => watching.await,
                Err(_) => None,
            };
            match ended {
                Some(Err(error)) if error.is_transient() => {}
                Some(ended) => {
                    sim.broke(Promise::NoStrangeError, format_args!("a watch: {ended:?}"))
                }
                None => {}
            }
        }
        sim.pause(1..=200).await;
    }

    async fn follow(&self, runner: Runner, id: &str) -> Result<()> {
        let sim = &self.sim;
        let mut after_seq = self.views.lock().cursors[id];
        let request = pb::WatchSessionRequest {
            session_id: id.to_owned(),
            after_seq,
            follow: true,
            ..Default::default()
        };
        let mut stream = runner.watch_session(&principal("watcher"), request).await?;
        while let Some(item) = stream.try_next().await? {
            let Some(Response::Event(event)) = item.response else { continue };
            let how = format_args!("{id}: event {} was sent after {after_seq}", event.seq);
            sim.require(event.seq == after_seq + 1, Promise::WatchersKeepUp, how);
            after_seq = event.seq;
            let stored =
                sim.witness.lock().session(id).log.get(after_seq as usize - 1) == Some(&event);
            let how = format_args!("{event:?} was published, and is not stored");
            sim.require(stored, Promise::AcknowledgedIsDurable, how);
            self.views.lock().cursors.insert(id.to_owned(), after_seq);
            self.react(&event);
        }
        Ok(())
    }

    async fn follow_approvals(&self, runner: Runner) -> Result<()> {
        self.views.lock().pending = Some(BTreeSet::new());
        let mut stream = runner.watch_approvals(&principal("watcher"), Default::default()).await?;
        while let Some(item) = stream.try_next().await? {
            let Some(watch_approvals_response::Response::Approval(approval)) = item.response else {
                continue;
            };
            let stored = self.sim.witness.lock().session(&approval.session_id).has_held(&approval);
            let how = format_args!("{approval:?} was published, and is not stored");
            self.sim.require(stored, Promise::AcknowledgedIsDurable, how);
            let mut views = self.views.lock();
            let pending = views.pending.get_or_insert_default();
            match approval.state() {
                pb::ApprovalState::Pending => pending.insert(approval.id),
                _ => pending.remove(&approval.id),
            };
        }
        Ok(())
    }
}
