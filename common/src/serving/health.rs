//! `grpc.health.v1`, answered from the server's readiness at the moment of asking.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse, health_server};

use super::Readiness;

/// Serving for as long as the process answers. A runner that has lost its store needs no restart.
const LIVENESS: &str = "liveness";
const WATCH_POLL: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub(super) struct Health {
    pub service: &'static str,
    pub ready: Readiness,
}

impl Health {
    fn status(&self, name: &str) -> ServingStatus {
        match name {
            LIVENESS => ServingStatus::Serving,
            _ if !name.is_empty() && name != self.service => ServingStatus::ServiceUnknown,
            _ if (self.ready)() => ServingStatus::Serving,
            _ => ServingStatus::NotServing,
        }
    }
}

#[async_trait::async_trait]
impl health_server::Health for Health {
    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        match self.status(&request.get_ref().service) {
            ServingStatus::ServiceUnknown => Err(Status::not_found(format!(
                "the services here are \"\", {:?} and {LIVENESS:?}",
                self.service
            ))),
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let watch = (self.clone(), request.into_inner().service, None);
        let changes = stream::unfold(watch, |(health, name, told)| async move {
            loop {
                let status = health.status(&name);
                if told != Some(status) {
                    let response = HealthCheckResponse { status: status.into() };
                    return Some((Ok(response), (health, name, Some(status))));
                }
                tokio::time::sleep(WATCH_POLL).await;
            }
        });
        Ok(Response::new(changes.boxed()))
    }
}
