//! Carries a caller's input to the store, and takes up the session if the store grants it.

use std::{sync::Arc, time::Duration};

use fermata_common::{Error, Principal, Reason, Result, digest, limits};
use fermata_proto::{self as pb, submit_input_request::Input};
use fermata_session::{Level, SessionKey, level};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tracing::{Instrument, Span};

use super::shutting_down;
use crate::{
    capacity::Capacity,
    drive::{Context, drive},
    store::retry,
};

/// How long an input waits for its turn to be sent.
const TURN_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Submitter {
    drivers: Arc<Context>,
    /// A permit for each byte of the inputs that wait for the store.
    in_flight: Arc<Semaphore>,
    most_in_flight: usize,
    /// The same, for those that are being sent.
    sending: Arc<Semaphore>,
}

/// An input on its way to the store.
#[derive(Clone)]
#[allow(clippy::large_enum_variant, reason = "the usual one is the large one")]
pub enum Submission {
    Input(String, Input),
    Answer(pb::delete_then_continue_request::Answer),
}

/// A mutation that this runner has room for, until the store has answered it.
pub struct Admission {
    pub origin: pb::Origin,
    share: OwnedSemaphorePermit,
}

impl Submitter {
    pub fn new(drivers: Arc<Context>, capacity: &Capacity) -> Self {
        let most_in_flight = capacity.request_bytes();
        let sending = Arc::new(Semaphore::new(capacity.sending_bytes()));
        Self {
            drivers,
            in_flight: Arc::new(Semaphore::new(most_in_flight)),
            most_in_flight,
            sending,
        }
    }

    fn too_many(&self) -> Error {
        Reason::TooManyRequests.because(format!(
            "this runner has its limit of {} bytes of requests waiting for the store; send this one again later",
            self.most_in_flight
        ))
    }

    /// Checks what every mutation has in common, and says who sent it.
    pub fn admit(
        &self,
        principal: &Principal,
        request_id: &str,
        request: &impl Message,
    ) -> Result<Admission> {
        let bytes = request.encoded_len();
        limits::check_size("the request", bytes, limits::REQUEST_BYTES)?;
        limits::check_optional_id("request_id", request_id)?;
        let weight = bytes.max(limits::LEAST_REQUEST_BYTES) as u32;
        let share = self.in_flight.clone().try_acquire_many_owned(weight);
        let share = share.map_err(|_| self.too_many())?;
        let minted = request_id.is_empty();
        let origin = pb::Origin {
            tenant: principal.tenant.clone(),
            actor: principal.name.clone(),
            request_id: if minted { self.drivers.host.mint("req") } else { request_id.to_owned() },
            request_digest: if minted {
                Vec::new()
            } else {
                digest(&request.encode_to_vec()).into_bytes()
            },
            minted,
            runner_id: self.drivers.runner_id.clone(),
            claim_agents: Vec::new(),
            level: Level::CURRENT.0,
            notices: self.drivers.webhook_events.lock().notices(),
        };
        Ok(Admission { origin, share })
    }

    /// Stores an input and, if there is room, takes up its session. This goes on if the caller hangs
    /// up, or a lease in the reply would lie idle until the next heartbeat.
    pub async fn submit(
        &self,
        admission: Admission,
        submission: Submission,
    ) -> Result<pb::Accepted> {
        let Admission { mut origin, share } = admission;
        let turn = self.sending.clone().acquire_many_owned(share.num_permits() as u32);
        let turn = tokio::time::timeout(TURN_WAIT, turn).await.map_err(|_| self.too_many())?;
        let (this, (reply, replied)) = (self.clone(), oneshot::channel());
        let request_span = Span::current();
        self.drivers.tasks.spawn(async move {
            let room = this.drivers.roster.reserve(&origin.tenant);
            if room.is_some() {
                origin.claim_agents = this.drivers.agents.configured().queues().collect();
            }
            let mut tries = 0;
            let send = || {
                tries += 1;
                this.send(origin.clone(), submission.clone())
            };
            let mut accepted = retry::briefly(send).instrument(request_span).await;
            let is_granted = accepted.as_ref().is_ok_and(|it| it.grant.is_some());
            if let Ok(accepted) = &mut accepted {
                // With a copy of the grant, whoever waits for a gateway's call needs no read.
                let is_call = matches!(submission, Submission::Input(_, Input::Call(_)));
                let copy = is_call.then(|| accepted.grant.clone()).flatten();
                this.follow_up(&origin.tenant, accepted, tries > 1);
                accepted.grant = copy;
            }
            drop((share, turn));
            if is_granted {
                // The driver goes first, so that its next commit is on its way while the reply is written.
                tokio::task::yield_now().await;
            }
            _ = reply.send(accepted);
        });
        replied.await.unwrap_or_else(|_| Err(shutting_down()))
    }

    fn follow_up(&self, tenant: &str, accepted: &mut pb::Accepted, repeated: bool) {
        let Ok(session) = SessionKey::new(tenant, &accepted.session_id) else { return };
        let Context { roster, live, .. } = &*self.drivers;
        // The store sends no hint to a runner that it leases the session to, by this try or an earlier one.
        let hint_comes = accepted.grant.is_none() && !repeated;
        match accepted.grant.take() {
            Some(grant) => _ = drive(&self.drivers, grant),
            None => roster.log_reaches(&session, accepted.last_seq),
        }
        if accepted.approval.is_some() {
            self.drivers.wake_webhook();
        }
        match (accepted.changed.take(), &accepted.approval) {
            _ if hint_comes => {}
            (Some(changed), Some(approval)) => {
                live.approvals.publish(approval);
                live.topics.invalidate(&session, changed.settled);
            }
            (Some(changed), None) => live.changed(&session, changed),
            (None, _) => {
                live.topics.invalidate(&session, true);
                live.approvals.report_gap();
            }
        }
    }

    async fn send(&self, origin: pb::Origin, submission: Submission) -> Result<pb::Accepted> {
        let origin = Some(origin);
        match submission {
            Submission::Input(session_id, input) => {
                let input = Some(match input {
                    Input::Message(message) if level::is_new_message(&message) => {
                        Input::NewerMessage(message)
                    }
                    Input::Retry(retry) if retry.run.as_ref().is_some_and(level::is_new_start) => {
                        Input::NewerRetry(retry)
                    }
                    input => input,
                });
                let accepted = self.drivers.store.submit_input(pb::SubmitInputRequest {
                    origin,
                    session_id,
                    input,
                });
                // A store of level 0 does not see a newer input, and has only these words for that.
                let is_too_old = |error: &Error| *error == Error::missing("input");
                accepted.await.map_err(|error| {
                    if is_too_old(&error) { Error::store_too_old() } else { error }
                })
            }
            Submission::Answer(answer) => {
                self.drivers
                    .store
                    .delete_then_continue(pb::DeleteThenContinueRequest {
                        origin,
                        answer: Some(answer),
                    })
                    .await
            }
        }
    }
}
