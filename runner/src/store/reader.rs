//! Typed reads from the store. Unless one says otherwise, it is retried for as long as a caller
//! would wait.

use std::{collections::BTreeMap, sync::Arc};

use fermata_common::{Error, Reason, Result, StoreApi, limits};
use fermata_proto::{self as pb, find_approvals_request::Query};
use fermata_session::{Lease, Seq, SessionKey, State};

use super::retry;

#[derive(Clone)]
pub struct Reader(pub Arc<dyn StoreApi>);

/// A page of a session's log, and where the session stands at the log's end.
pub struct LogPage {
    pub events: Vec<pb::Event>,
    pub state: State,
    /// The latest lease, held or not.
    pub lease: Lease,
    pub holder: String,
    pub labels: BTreeMap<String, String>,
}

impl Reader {
    /// One attempt. With `max_events` of zero, it has as many as fit.
    pub async fn page(&self, session: &SessionKey, after: Seq, max_events: u32) -> Result<LogPage> {
        let session = Some(session.into());
        let request = pb::LoadCheckpointRequest { session, after_seq: after.0, max_events };
        let pb::LoadCheckpointResponse { checkpoint, events, lease, holder, labels } =
            self.0.load_checkpoint(request).await?;
        let (state, lease) = (checkpoint.try_into()?, lease.try_into()?);
        Ok(LogPage { events, state, lease, holder, labels })
    }

    pub async fn event(&self, session: &SessionKey, seq: Seq) -> Result<Option<pb::Event>> {
        Ok(retry::briefly(|| self.page(session, seq.previous(), 1)).await?.events.pop())
    }

    /// The `run_started` at `seq`.
    pub async fn start(&self, session: &SessionKey, seq: Seq) -> Result<pb::RunStarted> {
        match self.event(session, seq).await?.and_then(|event| event.kind) {
            Some(pb::event::Kind::RunStarted(started)) => Ok(started),
            _ => Err(Reason::RunNotFound.because("the run is no longer in the session's log")),
        }
    }

    /// With the end of the run `run_id`, unless that is empty.
    pub async fn session(&self, key: &SessionKey, run_id: &str) -> Result<pb::FindSessionResponse> {
        let request = pb::FindSessionRequest { session: Some(key.into()), run_id: run_id.into() };
        retry::briefly(|| self.0.find_session(request.clone())).await
    }

    pub async fn state(&self, session: &SessionKey) -> Result<State> {
        Ok(self.session(session, "").await?.checkpoint.try_into()?)
    }

    /// One attempt.
    pub async fn approvals(&self, tenant: &str, query: Query) -> Result<pb::ListApprovalsResponse> {
        let request = pb::FindApprovalsRequest { tenant: tenant.to_owned(), query: Some(query) };
        self.0.find_approvals(request).await
    }

    pub async fn approval(&self, tenant: &str, id: &str) -> Result<pb::Approval> {
        limits::check_id("approval_id", id)?;
        let find = || self.approvals(tenant, Query::ApprovalId(id.to_owned()));
        retry::briefly(find).await?.approvals.pop().ok_or_else(|| Error::missing("the approval"))
    }
}
