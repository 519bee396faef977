//! The runner's calls that several commands make.

use fermata_proto as pb;

use super::{Runner, request_id};

impl Runner {
    pub async fn approval(&self, id: &str) -> anyhow::Result<pb::Approval> {
        let request = pb::GetApprovalRequest { approval_id: id.into(), with_parameters: false };
        let found =
            self.read(async |mut client| client.get_approval(request.clone()).await).await?;
        Ok(found.approval.unwrap_or_default())
    }

    pub async fn session(&self, id: &str) -> anyhow::Result<pb::Session> {
        let request = pb::GetSessionRequest { session_id: id.into() };
        let found = self.read(async |mut client| client.get_session(request.clone()).await).await?;
        Ok(found.session.unwrap_or_default())
    }

    pub async fn decide(&self, request: pb::DecideRequest) -> anyhow::Result<pb::DecideResponse> {
        let request = pb::DecideRequest { request_id: request_id(), ..request };
        self.write(async |mut client| client.decide(request.clone()).await).await
    }

    pub async fn cancel(
        &self,
        request: pb::CancelRunRequest,
    ) -> anyhow::Result<pb::CancelRunResponse> {
        let request = pb::CancelRunRequest { request_id: request_id(), ..request };
        self.write(async |mut client| client.cancel_run(request.clone()).await).await
    }
}
