//! An MCP client's calls: making one, waiting for it, and seeing it as a task.

use std::time::Duration;

use fermata_common::{Principal, Reason, Result};
use fermata_proto::{self as pb, Outcome, RunStatus};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use super::{
    progress::{CallId, Progress},
    rpc::{Fault, Request},
    words,
};
use crate::{
    agent::gateway::{Gateway, WAIT_TOOL},
    api::{
        Runner,
        requests::{Reads, Repeats},
    },
    live::{Follower, Item},
};

/// How often a client should ask for a task that waits for a person, and for any other.
const POLL_MILLIS: (u64, u64) = (2000, 500);

/// One token, at one gateway.
pub struct Client {
    pub runner: Runner,
    pub principal: Principal,
    pub name: String,
    pub gateway: Gateway,
}

impl Client {
    pub async fn call(&self, request: &Request) -> Result<Value, Fault> {
        let Gateway { hold, wait, .. } = self.gateway;
        let (params, began) = (&request.params, Instant::now());
        let arguments = params.arguments.as_ref().map_or("", |it| it.get());
        let _permit = self.runner.reads.streams.admit(&self.principal.tenant)?;
        if params.name == WAIT_TOOL {
            let arguments: Value = serde_json::from_str(arguments).unwrap_or_default();
            return Ok(match self.find(arguments["id"].as_str().unwrap_or_default()).await {
                Ok(found) => self.result(&self.wait(found, began, wait, wait).await, false),
                Err(error) if error.is_transient() => {
                    words::error(format!("The call cannot be looked up now: {error}. Try again."))
                }
                Err(error) => words::error(format!(
                    "No call was found: {error}. Use the id exactly as it was given to you, and do not repeat the call."
                )),
            });
        }

        let (request_id, repeats) = match &params.meta["fermata/idempotency_key"] {
            Value::Null => (request.request_id.clone(), Repeats::ByArguments),
            Value::String(key) if !key.is_empty() => (key.clone(), Repeats::ByRequestId),
            _ => return Err(Fault::invalid("fermata/idempotency_key must be a string, not empty")),
        };
        let call = pb::CallToolRequest {
            request_id,
            gateway: self.name.clone(),
            tool: params.name.clone(),
            arguments_json: arguments.to_owned(),
            context_json: String::new(),
        };
        let accepted =
            self.runner.runs.accept_call(&self.principal, call, repeats, &request.traceparent);
        let (pb::Accepted { session_id, after_seq, grant, .. }, is_repeat) = match accepted.await {
            Ok(accepted) => accepted,
            Err(error) if error.reason == Reason::ToolNotFound => return Err(error.into()),
            Err(error) if error.is_transient() && error.reason != Reason::ToolsUnavailable => {
                return Ok(words::maybe_stored(&error));
            }
            Err(error) => return Ok(words::refused(&error)),
        };
        let id = CallId { session_id, after_seq };
        let found = match self.follow(id.clone(), grant).await {
            Ok(found) => found,
            Err(error) if error.is_transient() => return Ok(words::unfinished(&id, None, None)),
            Err(error) => return Ok(words::refused(&error)),
        };
        if !request.takes_tasks {
            return Ok(self.result(&self.wait(found, began, hold, wait).await, is_repeat));
        }
        let progress = self.wait(found, began, Duration::ZERO, hold).await;
        if progress.end.is_some() {
            return Ok(self.result(&progress, is_repeat));
        }
        let mut task = self.as_task(&progress);
        task["resultType"] = "task".into();
        Ok(task)
    }

    pub async fn find_task(&self, id: &str) -> Result<Progress, Fault> {
        Ok(self.find(id).await?.0)
    }

    pub async fn task(&self, id: &str) -> Result<Value, Fault> {
        Ok(self.as_task(&self.find_task(id).await?))
    }

    pub async fn cancel(&self, id: &str) -> Result<(), Fault> {
        let Progress { id: CallId { session_id, .. }, run_id, .. } = self.find_task(id).await?;
        let cancel = pb::CancelRunRequest {
            session_id: session_id.clone(),
            run_id: run_id.clone(),
            ..Default::default()
        };
        self.runner.cancel_run(&self.principal, cancel).await?;
        if self.find_task(id).await?.result.is_some_and(|it| it.outcome() == Outcome::Cancelled) {
            let withdrawn = pb::HandOverInput { run_id, withdrawn: true };
            self.runner.runs.hand_over(&self.principal, session_id, withdrawn).await?;
        }
        Ok(())
    }

    async fn find(&self, id: &str) -> Result<(Progress, Follower)> {
        self.follow(CallId::parse(id).ok_or_else(CallId::unknown)?, None).await
    }

    /// Reads the call's events, as far as they are stored. A `grant` has them already.
    async fn follow(&self, id: CallId, grant: Option<pb::Grant>) -> Result<(Progress, Follower)> {
        let session = self.principal.session(&id.session_id).map_err(|_| CallId::unknown())?;
        let Reads { store, live, .. } = &*self.runner.reads;
        let mut follower = Follower::of_events(store, &live.topics, &live.backlog, &session);
        let begin = |first| Progress::begin(id.clone(), &first, &self.name, &self.principal.name);
        if let Some(pb::Grant { lease: Some(lease), mut events, .. }) = grant
            && let Some(progress) = events.pop().and_then(begin)
        {
            follower.start_at_grant(lease, progress.seq);
            return Ok((progress, follower));
        }
        let end = match follower.start_in_log(id.after_seq).await {
            Err(error) if error.reason == Reason::SessionNotFound => return Err(CallId::unknown()),
            end => end?,
        };
        let first = follower.next_stored().await?;
        let mut progress = first.and_then(begin).ok_or_else(CallId::unknown)?;
        while progress.seq < end
            && progress.end.is_none()
            && let Some(event) = follower.next_stored().await?
        {
            progress.push(event);
        }
        Ok((progress, follower))
    }

    /// Until the call ends, the runner stops, or the time is up: `for_people` once they are asked
    /// about it, and `otherwise` until then.
    async fn wait(
        &self,
        (mut progress, mut follower): (Progress, Follower),
        began: Instant,
        for_people: Duration,
        otherwise: Duration,
    ) -> Progress {
        while progress.end.is_none() {
            let was_asked = !progress.pending.is_empty() || progress.approval.is_some();
            let time = if was_asked { for_people } else { otherwise };
            let next = timeout_at(began + time, follower.next(false));
            match self.runner.reads.stopped.run_until_cancelled(next).await {
                Some(Ok(Ok(Some(Item::Event(event))))) => progress.push(event),
                _ => break,
            }
        }
        progress
    }

    fn result(&self, progress: &Progress, is_repeat: bool) -> Value {
        if progress.end.is_none() {
            return words::unfinished(
                &progress.id,
                Some(progress),
                self.gateway.console_url.as_deref(),
            );
        }
        self.note_handed_over(progress);
        words::finished(progress, is_repeat)
    }

    /// Beside the reply. If this is lost, repeats are only merged for longer.
    fn note_handed_over(&self, progress: &Progress) {
        if progress.takes_repeats {
            let (runs, principal) = (self.runner.runs.clone(), self.principal.clone());
            let session_id = progress.id.session_id.clone();
            let (run_id, withdrawn) = (progress.run_id.clone(), progress.has_lapsed());
            let result = pb::HandOverInput { run_id, withdrawn };
            self.runner.drivers.tasks.spawn(async move {
                _ = runs.hand_over(&principal, session_id, result).await;
            });
        }
    }

    fn as_task(&self, progress: &Progress) -> Value {
        let mut task = json!({
            "taskId": progress.id.to_string(),
            "createdAt": progress.created.rfc3339(),
            "lastUpdatedAt": progress.updated.rfc3339(),
            "ttlMs": null,
            "pollIntervalMs": if progress.pending.is_empty() { POLL_MILLIS.1 } else { POLL_MILLIS.0 },
        });
        match progress.end.as_ref().map(pb::RunFinished::status) {
            None => {
                let delay = words::delay(Some(progress), self.gateway.console_url.as_deref());
                (task["status"], task["statusMessage"]) = ("working".into(), delay.into());
            }
            Some(RunStatus::Cancelled) => {
                let text = progress.result.as_ref().map_or("", |result| &result.text);
                let text = fermata_common::limits::clip(text, 1024);
                self.note_handed_over(progress);
                (task["status"], task["statusMessage"]) = ("cancelled".into(), text.into());
            }
            Some(_) => {
                (task["status"], task["result"]) =
                    ("completed".into(), self.result(progress, false));
                task["result"]["resultType"] = "complete".into();
            }
        }
        task
    }
}
