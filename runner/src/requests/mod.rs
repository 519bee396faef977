//! `RunnerService`'s requests, apart from their transport. Each checks its caller's role.

mod answers;
mod converse;
mod reads;
mod runs;
mod validate;

use fermata_common::{Error, Principal, Reason, Result, Role, digest, limits};
use fermata_proto::{self as pb, find_approvals_request::Query};
use futures::{Stream, StreamExt, stream::BoxStream};
use prost::Message;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tracing::{Instrument, Span};

use crate::{Runner, retry, watch::StreamPermit};

pub(crate) const READERS: &[Role] = &[Role::Caller, Role::Approver];

/// An input on its way to the store.
#[derive(Clone)]
enum Submission {
    Input(String, pb::submit_input_request::Input),
    Answer(pb::delete_then_continue_request::Answer),
}

/// A mutation that this runner has room for, until the store has answered it.
struct Admission {
    origin: pb::Origin,
    share: OwnedSemaphorePermit,
}

fn session_key(principal: &Principal, session_id: &str) -> Result<pb::SessionKey> {
    limits::check_id("session_id", session_id)?;
    Ok(pb::SessionKey { tenant: principal.tenant.clone(), session_id: session_id.to_owned() })
}

fn shutting_down() -> Error {
    Reason::ShuttingDown.because("this runner is stopping; connect to another, or again later")
}

impl Runner {
    /// Checks what every mutation has in common, and says who sent it.
    fn admit(
        &self,
        principal: &Principal,
        request_id: &str,
        request: &impl Message,
    ) -> Result<Admission> {
        let bytes = request.encoded_len();
        limits::check_size("the request", bytes, limits::REQUEST_BYTES)?;
        limits::check_optional_id("request_id", request_id)?;
        let weight = bytes.max(limits::LEAST_REQUEST_BYTES) as u32;
        let share = self.in_flight.clone().try_acquire_many_owned(weight).map_err(|_| {
            Reason::TooManyRequests.because(format!(
                "this runner has its limit of {} bytes of requests waiting for the store; send this one again later",
                limits::REQUEST_BYTES_IN_FLIGHT
            ))
        })?;
        let minted = request_id.is_empty();
        let origin = pb::Origin {
            tenant: principal.tenant.clone(),
            actor: principal.name.clone(),
            request_id: if minted { self.host.mint("req") } else { request_id.to_owned() },
            request_digest: if minted {
                Vec::new()
            } else {
                digest(&request.encode_to_vec()).into_bytes()
            },
            minted,
            runner_id: self.id.clone(),
            claim_agents: Vec::new(),
        };
        Ok(Admission { origin, share })
    }

    /// Stores an input and, if there is room, takes up its session. This goes on if the caller hangs
    /// up, or a lease in the reply would lie idle until the next heartbeat.
    async fn submit(&self, admission: Admission, submission: Submission) -> Result<pb::Accepted> {
        let Admission { mut origin, share } = admission;
        let (runner, (reply, replied)) = (self.clone(), oneshot::channel());
        let request_span = Span::current();
        self.in_background(async move {
            let room = runner.room_for(1);
            if room.is_some() {
                origin.claim_agents = runner.agents.keys().cloned().collect();
            }
            let mut tries = 0;
            let send = || {
                tries += 1;
                runner.send(origin.clone(), submission.clone())
            };
            let mut accepted = retry::briefly(send).instrument(request_span).await;
            if let Ok(accepted) = &mut accepted {
                runner.follow_up(origin.tenant, accepted, tries > 1);
            }
            drop(share);
            _ = reply.send(accepted);
        });
        replied.await.unwrap_or_else(|_| Err(shutting_down()))
    }

    /// Acts on a stored input. The store sends no hint of one that leased the session to this runner, and
    /// an earlier try may have done that.
    fn follow_up(&self, tenant: String, accepted: &mut pb::Accepted, repeated: bool) {
        let session = pb::SessionKey { tenant, session_id: accepted.session_id.clone() };
        let grant = accepted.grant.take();
        let mut changed = pb::SessionChanged { last_seq: accepted.last_seq, ..Default::default() };
        match (grant, &accepted.approval) {
            (Some(grant), Some(approval)) => {
                self.drive(grant);
                self.hub.approval_changed(approval);
            }
            (None, _) if !repeated => return self.roster.log_reaches(&session, accepted.last_seq),
            (grant, approval) => {
                // Approvals are withdrawn after the event of a cancel or a message.
                let first = accepted.after_seq + if approval.is_some() { 1 } else { 2 };
                changed.approval_seqs = (first..=accepted.last_seq).collect();
                // A cancel may have ended a queued run.
                changed.settled = true;
                match grant {
                    Some(grant) => self.drive(grant),
                    None => self.roster.log_reaches(&session, accepted.last_seq),
                }
            }
        }
        self.hub.changed(&session, changed);
    }

    async fn send(&self, origin: pb::Origin, submission: Submission) -> Result<pb::Accepted> {
        let origin = Some(origin);
        match submission {
            Submission::Input(session_id, input) => {
                self.store
                    .submit_input(pb::SubmitInputRequest { origin, session_id, input: Some(input) })
                    .await
            }
            Submission::Answer(answer) => {
                self.store
                    .delete_then_continue(pb::DeleteThenContinueRequest {
                        origin,
                        answer: Some(answer),
                    })
                    .await
            }
        }
    }

    async fn stored_session(
        &self,
        session: &pb::SessionKey,
        run_id: &str,
    ) -> Result<pb::FindSessionResponse> {
        retry::briefly(|| {
            self.store.find_session(pb::FindSessionRequest {
                session: Some(session.clone()),
                run_id: run_id.to_owned(),
            })
        })
        .await
    }

    pub(crate) async fn stored_approval(&self, tenant: &str, id: &str) -> Result<pb::Approval> {
        limits::check_id("approval_id", id)?;
        let request = pb::FindApprovalsRequest {
            tenant: tenant.to_owned(),
            query: Some(Query::ApprovalId(id.to_owned())),
        };
        Ok(retry::briefly(|| self.store.find_approvals(request.clone()))
            .await?
            .approvals
            .pop()
            .unwrap_or_default())
    }

    pub(crate) async fn stored_event(
        &self,
        session: &pb::SessionKey,
        seq: u64,
    ) -> Result<Option<pb::Event>> {
        let request = pb::LoadCheckpointRequest {
            session: Some(session.clone()),
            after_seq: seq.saturating_sub(1),
            max_events: 1,
        };
        Ok(retry::briefly(|| self.store.load_checkpoint(request.clone())).await?.events.pop())
    }

    /// The `run_started` at `seq`.
    async fn stored_start(&self, session: &pb::SessionKey, seq: u64) -> Result<pb::RunStarted> {
        match self.stored_event(session, seq).await?.and_then(|event| event.kind) {
            Some(pb::event::Kind::RunStarted(started)) => Ok(started),
            _ => Err(Reason::RunNotFound.because("the run is no longer in the session's log")),
        }
    }

    /// Holds the permit for as long as the stream lives, and ends the stream when the runner stops.
    pub(crate) fn serve_stream<T: Send + 'static>(
        &self,
        permit: StreamPermit,
        items: impl Stream<Item = Result<T>> + Send + 'static,
    ) -> BoxStream<'static, Result<T>> {
        let stopped = self.stopped.clone();
        Box::pin(async_stream::try_stream! {
            let _permit = permit;
            let mut items = std::pin::pin!(items.take_until(stopped.cancelled()));
            while let Some(item) = items.next().await {
                yield item?;
            }
            if stopped.is_cancelled() {
                Err(shutting_down())?;
            }
        })
    }
}
