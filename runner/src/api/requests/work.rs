//! Workers' requests: their stream of offers, and their claims, results and heartbeats.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fermata_common::{Error, Principal, Reason, Result, Role, limits};
use fermata_proto::{self as pb, delete_then_continue_request::Answer};
use futures::{future::join_all, stream::BoxStream};
use prost::Message;
use tokio::time::timeout;

use super::{
    shutting_down,
    submit::{Submission, Submitter},
    validate,
};
use crate::{agent::tools::worker::fingerprint, live::Streams, store::Reader, workers::Workers};

const DEFAULT_MAX_CALLS: usize = 16;
const VERSION_BYTES: usize = 32;
/// With the rest of a worker's description, it must fit a hint between stores.
const WORKER_ID_BYTES: usize = 128;
/// A heartbeat does not wait longer to learn of cancels. The next one asks again.
const CHECK_WAIT: Duration = Duration::from_millis(500);
/// By this a worker soon notices a runner that is frozen.
const KEEP_ALIVE: Duration = Duration::from_secs(2);
const CUT: &str = "\n[The rest of the result was cut.]";

pub struct Work {
    pub workers: Arc<Workers>,
    pub submitter: Submitter,
    pub store: Reader,
    pub streams: Streams,
}

impl Work {
    pub async fn work(
        &self,
        principal: &Principal,
        request: pb::WorkRequest,
    ) -> Result<BoxStream<'static, Result<pb::WorkResponse>>> {
        principal.require(&[Role::Worker])?;
        limits::check_size("the request", request.encoded_len(), limits::REQUEST_BYTES)?;
        let (worker, tools) = (checked(request.worker)?, tools_of(&request.agents)?);
        limits::check_count("max_calls", request.max_calls as usize, limits::WORKER_CALLS)?;
        let max_calls =
            if request.max_calls == 0 { DEFAULT_MAX_CALLS } else { request.max_calls as usize };
        let leaving = self.workers.leaving.clone();
        if leaving.is_cancelled() {
            return Err(shutting_down());
        }
        let permit = self.streams.admit(&principal.tenant)?;
        let mut connection = self.workers.connect(&principal.tenant, worker, tools, max_calls)?;
        Ok(Box::pin(async_stream::try_stream! {
            let _permit = permit;
            yield pb::WorkResponse::default();
            loop {
                let next = timeout(KEEP_ALIVE, connection.recv());
                let offers = match leaving.run_until_cancelled(next).await.ok_or_else(shutting_down)? {
                    Ok(Some(first)) => vec![first],
                    Ok(None) => break,
                    Err(_) => Vec::new(),
                };
                let mut response = pb::WorkResponse { offers };
                while response.encoded_len() < limits::PAGE_BYTES && let Some(next) = connection.try_recv() {
                    response.offers.push(next);
                }
                yield response;
            }
        }))
    }

    pub async fn report_work(
        &self,
        principal: &Principal,
        request: pb::ReportWorkRequest,
    ) -> Result<pb::ReportWorkResponse> {
        principal.require(&[Role::Worker])?;
        let pb::ReportWorkRequest { worker, claims, results, running } = request;
        for (what, count) in
            [("claims", claims.len()), ("results", results.len()), ("running", running.len())]
        {
            limits::check_count(what, count, limits::WORKER_CALLS)?;
        }
        let finished: Vec<_> =
            results.iter().map(|it| it.call.clone().unwrap_or_default()).collect();
        claims.iter().chain(&finished).chain(&running).try_for_each(check_call)?;
        self.workers.hear(&principal.tenant, &checked(worker)?)?;

        let (claimed, stored, wanted) = futures::join!(
            join_all(
                claims.iter().map(|call| self.submit(principal, Answer::WorkerClaim(call.clone())))
            ),
            join_all(
                results
                    .into_iter()
                    .map(|it| self.submit(principal, Answer::WorkerResult(fitted(it))))
            ),
            join_all(running.iter().map(|call| self.is_wanted(principal, call))),
        );
        let mut response = pb::ReportWorkResponse::default();
        for (call, is_granted) in claims.into_iter().zip(claimed) {
            if is_granted? { &mut response.granted } else { &mut response.closed }
                .push(call.offer_id);
        }
        let others = finished
            .into_iter()
            .zip(stored)
            .chain(running.into_iter().zip(wanted.into_iter().map(Ok)));
        for (call, stands) in others {
            response.closed.extend((!stands?).then_some(call.offer_id));
        }
        Ok(response)
    }

    /// False if it is refused for good. The offer's id makes a repeat harmless, so it needs no receipt.
    async fn submit(&self, principal: &Principal, answer: Answer) -> Result<bool> {
        let request = pb::DeleteThenContinueRequest { origin: None, answer: Some(answer) };
        let mut admission = self.submitter.admit(principal, "", &request)?;
        admission.origin.request_id.clear();
        let Some(answer) = request.answer else { return Ok(false) };
        match self.submitter.submit(admission, Submission::Answer(answer)).await {
            Ok(_) => Ok(true),
            Err(Error { reason: Reason::CallClosed | Reason::SessionNotFound, .. }) => Ok(false),
            Err(error) if error.is_transient() || error.reason == Reason::TooManyRequests => {
                Err(error)
            }
            // One damaged session must not hold up the worker's other calls.
            Err(error) => {
                tracing::warn!(tenant = principal.tenant, %error, "a worker's claim or result cannot be stored");
                Ok(false)
            }
        }
    }

    /// True unless the store says that the call has ended, or has gone to another attempt.
    async fn is_wanted(&self, principal: &Principal, call: &pb::CallRef) -> bool {
        let Ok(session) = principal.session(&call.session_id) else { return false };
        if self.workers.is_awaited(&principal.tenant, &call.offer_id) {
            return true;
        }
        match timeout(CHECK_WAIT, self.store.state(&session)).await {
            Ok(Ok(state)) => {
                state.calls().iter().filter_map(|it| it.offer()).any(|it| it.id == call.offer_id)
            }
            Ok(Err(error)) => error.reason != Reason::SessionNotFound,
            Err(_) => true,
        }
    }
}

fn checked(worker: Option<pb::Worker>) -> Result<pb::Worker> {
    let worker = worker.ok_or_else(|| Error::missing("worker"))?;
    limits::check_id("worker.id", &worker.id)?;
    limits::check_size("worker.id", worker.id.len(), WORKER_ID_BYTES)?;
    limits::check_count("worker.versions", worker.versions.len(), limits::WORKER_AGENTS)?;
    worker
        .versions
        .iter()
        .try_for_each(|it| limits::check_size("a version", it.len(), VERSION_BYTES))?;
    Ok(worker)
}

fn check_call(call: &pb::CallRef) -> Result<()> {
    limits::check_id("session_id", &call.session_id)?;
    limits::check_id("call_id", &call.call_id)?;
    limits::check_id("offer_id", &call.offer_id)
}

/// The agent of each tool, by the tool's fingerprint.
fn tools_of(agents: &[pb::AgentDefinition]) -> Result<BTreeMap<String, String>> {
    limits::check_count("agents", agents.len(), limits::WORKER_AGENTS)?;
    let mut tools = BTreeMap::new();
    for agent in agents {
        limits::check_id("an agent's name", &agent.name)?;
        limits::check_count("worker tools", agent.worker_tools.len(), limits::CLIENT_TOOLS)?;
        tools.extend(
            agent.worker_tools.iter().map(|it| (fingerprint(&agent.name, it), agent.name.clone())),
        );
    }
    Ok(tools)
}

/// The call has run, so a result that is too large or unsound is cut, and never refused.
fn fitted(mut result: pb::WorkerResult) -> pb::WorkerResult {
    if let Err(error) = validate::result_attachments(&mut result.text, &mut result.attachments) {
        result.attachments.clear();
        result.text.insert_str(0, &format!("[The result's attachments were left out: {error}]\n"));
    }
    // A little less than all, so that the largest result and its images fit one request.
    let most = limits::RESULT_BYTES - limits::LEAST_REQUEST_BYTES;
    if result.text.len() > most {
        result.text = format!("{}{CUT}", limits::clip(&result.text, most));
    }
    result
}
