//! A call for a worker: queued, offered, and then claimed by the worker itself.

use std::{sync::Arc, time::Duration};

use super::{Effect, Place, Planner, Policy, Proposer};
use crate::{
    call::{CallPhase, Offer, OpenCall, WorkerStage},
    error::Result,
    log_index::CallRecord,
};

/// A live runner withdraws an offer much sooner. This is for one that died, and leaves room for clocks.
const CLAIM_WITHIN: Duration = Duration::from_secs(60);

impl<C: Policy, P: Proposer> Planner<'_, C, P> {
    /// For a call that the rules let run. Only the worker's claim starts it.
    pub(super) fn offer(
        &mut self,
        call: &OpenCall,
        record: &CallRecord,
        rule: String,
        tool: &str,
        timeout: Duration,
    ) -> Result<()> {
        let stage = match self.at.workers.place(&call.id, tool) {
            Place::At(worker_id) => {
                let offer = Arc::new(Offer {
                    id: self.at.entropy.mint("ofr"),
                    worker_id,
                    attempt: record.starts.saturating_add(1),
                    rule,
                    repeats: call.may_have_run(),
                    claim_by: self.at.now + CLAIM_WITHIN,
                    timeout,
                });
                let (call, arguments_json) = (call.id.clone(), record.arguments_json.clone());
                self.effects.push(Effect::Offer { call, offer: offer.clone(), arguments_json });
                WorkerStage::Offered(offer)
            }
            place => {
                self.waits_for_room |= place == Place::Soon;
                WorkerStage::Queued(tool.to_owned())
            }
        };
        let approval = call.approval().cloned();
        self.draft().run_mut()?.call_mut(&call.id)?.phase =
            CallPhase::ForWorker { stage, approval };
        Ok(())
    }
}
