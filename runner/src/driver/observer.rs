//! What operators see of one driver's work: metrics, spans and log lines, none with content.

use std::sync::Arc;

use fermata_common::checkpoint;
use fermata_proto::{self as pb, RunStatus, event::Kind};
use prometheus_client::metrics::histogram::Histogram;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::spans;
use crate::{
    Runner, cure,
    machine::ModelCall,
    metrics::{self, AgentMetrics},
    model::Model,
    tools::{Call, in_trace},
};

pub struct Observer {
    runner: Runner,
    session: pb::SessionKey,
    run_id: String,
    /// Of the current run. Store calls within it join the caller's trace.
    pub span: Span,
    /// Of the request that began the current run.
    traceparent: String,
    /// Of the current run's agent, once there has been one.
    agent: Option<Arc<AgentMetrics>>,
}

/// Times one call to a model or a tool, within its span.
pub struct Probe {
    span: Span,
    traceparent: String,
    seconds: Option<Histogram>,
}

impl Probe {
    pub async fn watch<T>(self, call: impl Future<Output = T>, record: fn(&Span, &T)) -> T {
        let began = Instant::now();
        let result = in_trace(self.traceparent, call).instrument(self.span.clone()).await;
        if let Some(seconds) = self.seconds {
            seconds.observe(began.elapsed().as_secs_f64());
        }
        record(&self.span, &result);
        result
    }
}

impl Observer {
    pub fn new(runner: &Runner, session: &pb::SessionKey) -> Self {
        runner.metrics.active_runs.inc();
        let (runner, session) = (runner.clone(), session.clone());
        Self {
            runner,
            session,
            run_id: String::new(),
            span: Span::none(),
            traceparent: String::new(),
            agent: None,
        }
    }

    /// Takes up the checkpoint's run, if that is news. `started` is how it began.
    pub fn follow(&mut self, checkpoint: &pb::Checkpoint, started: &pb::RunStarted) {
        let Some(run) = checkpoint.run.as_ref().filter(|run| run.id != self.run_id) else { return };
        self.run_id.clone_from(&run.id);
        self.traceparent.clone_from(&started.traceparent);
        self.span = spans::invoke_agent(&self.session, &run.id, started);
        self.agent = Some(self.runner.metrics.of(&checkpoint.agent));
        let (tenant, session, agent) =
            (&self.session.tenant, &self.session.session_id, &checkpoint.agent);
        if run.step == 0 && run.attempts.is_none() {
            tracing::info!(tenant, session, run = run.id, agent, "run started");
        } else {
            tracing::info!(tenant, session, run = run.id, agent, step = run.step, "run resumed");
        }
    }

    /// Reports a commit that is synced.
    pub fn committed(
        &mut self,
        before: &pb::Checkpoint,
        after: &pb::Checkpoint,
        events: &[pb::Event],
    ) {
        for event in events {
            match &event.kind {
                Some(Kind::RunStarted(run)) => {
                    self.agent = Some(self.runner.metrics.of(&run.agent))
                }
                Some(kind) => self.report(&event.run_id, kind),
                None => {}
            }
        }
        let Some(current) = &after.run else { return };
        let (tenant, session, run) = (&self.session.tenant, &self.session.session_id, &current.id);
        if current.waiting {
            spans::record_status(&self.span, "paused", None);
            tracing::info!(tenant, session, run, open_calls = current.calls.len(), "run paused");
        }
        let retry = checkpoint::next_retry(current);
        if let Some(pb::Attempts { spent, last_error: Some(error), .. }) = &current.attempts
            && let Some(retry) =
                retry.filter(|_| retry != before.run.as_ref().and_then(checkpoint::next_retry))
        {
            self.agent.as_ref().map(|agent| agent.model_retries.inc());
            let delay_ms = retry.since(self.runner.host.now()).as_millis() as u64;
            let (reason, error) = (&error.reason, &error.message);
            tracing::warn!(
                tenant,
                session,
                run,
                attempt = spent,
                delay_ms,
                reason,
                error,
                "the step failed, and will be tried again"
            );
        }
    }

    /// Reports a run that the store ended at this driver's request.
    pub fn abandoned(&mut self, error: pb::RunError) {
        self.agent.get_or_insert_with(|| self.runner.metrics.of(""));
        let status = RunStatus::Failed.into();
        let finished = pb::RunFinished { status, error: Some(error), ..Default::default() };
        self.report(&self.run_id, &Kind::RunFinished(finished));
    }

    pub fn model_call(&self, model: &dyn Model, call: &ModelCall) -> Probe {
        Probe {
            span: spans::chat(&self.span, &self.session, model, call),
            traceparent: self.traceparent.clone(),
            seconds: self.agent.as_ref().map(|agent| agent.model_seconds.clone()),
        }
    }

    pub fn tool_call(&self, tool: &str, call: &Call, attempt: u32) -> Probe {
        Probe {
            span: spans::execute_tool(&self.span, tool, call, attempt),
            traceparent: self.traceparent.clone(),
            seconds: self.agent.as_ref().map(|agent| agent.tool_seconds.clone()),
        }
    }

    /// Adds the session to the log lines of code that does not know it.
    pub fn log_context(&self) -> Span {
        tracing::info_span!(
            "session",
            tenant = self.session.tenant,
            session = self.session.session_id
        )
    }

    fn report(&self, run: &str, event: &Kind) {
        let (tenant, session) = (&self.session.tenant, &self.session.session_id);
        if let Some(agent) = &self.agent {
            agent.count(event);
        }
        if let Some((call, tool)) = metrics::unknown_call(event) {
            tracing::warn!(tenant, session, run, call, tool, "a call's outcome is unknown");
        }
        if let Kind::ModelResponded(turn) = event {
            for found in turn.cures.iter().filter(|cure| !cure.reason.is_empty()) {
                let (cure, subjects) = (cure::name(found.kind()), found.subjects.join(", "));
                let reason = &found.reason;
                tracing::warn!(
                    tenant,
                    session,
                    run,
                    cure,
                    subjects,
                    reason,
                    "a prompt needed a cure"
                );
            }
            if !turn.asked_again.is_empty() {
                let stop_reason = turn.stop_reason().as_str_name();
                tracing::warn!(tenant, session, run, stop_reason, "the model is asked again");
            }
        }
        if let Kind::RunFinished(finished) = event {
            let (status, error) =
                (metrics::status_name(finished.status()), finished.error.as_ref());
            if run == self.run_id {
                spans::record_status(&self.span, status, error);
            }
            let reason = error.map(|error| error.reason.as_str());
            tracing::info!(
                tenant,
                session,
                run,
                status,
                reason,
                steps = finished.steps,
                "run finished"
            );
        }
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.runner.metrics.active_runs.dec();
    }
}
