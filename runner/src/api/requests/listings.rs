//! A tenant's sessions, runs and decisions.

use fermata_common::{Principal, Result};
use fermata_proto::{self as pb, find_records_request::Query};

use super::{OVERSEERS, Reads};
use crate::store::retry;

impl Reads {
    pub async fn list_sessions(
        &self,
        principal: &Principal,
        request: pb::ListSessionsRequest,
    ) -> Result<pb::ListSessionsResponse> {
        Ok(self.find(principal, Query::Sessions(request)).await?.sessions.unwrap_or_default())
    }

    pub async fn list_runs(
        &self,
        principal: &Principal,
        request: pb::ListRunsRequest,
    ) -> Result<pb::ListRunsResponse> {
        Ok(self.find(principal, Query::Runs(request)).await?.runs.unwrap_or_default())
    }

    pub async fn list_decisions(
        &self,
        principal: &Principal,
        request: pb::ListDecisionsRequest,
    ) -> Result<pb::ListDecisionsResponse> {
        Ok(self.find(principal, Query::Decisions(request)).await?.decisions.unwrap_or_default())
    }

    async fn find(&self, principal: &Principal, query: Query) -> Result<pb::FindRecordsResponse> {
        principal.require(OVERSEERS)?;
        let request =
            pb::FindRecordsRequest { tenant: principal.tenant.clone(), query: Some(query) };
        retry::briefly(|| self.store.0.find_records(request.clone())).await
    }
}
