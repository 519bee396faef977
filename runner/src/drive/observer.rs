//! What operators see of one driver's work: metrics, spans and log lines, none with content.

use std::{collections::BTreeMap, sync::Arc};

use fermata_proto::{self as pb, event::Kind};
use fermata_session::{Ending, Retry, Run, RunFailure, Session, SessionKey, State, Time};
use prometheus_client::metrics::histogram::Histogram;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::{
    metrics::{self, AgentMetrics, Metrics},
    spans,
};
use crate::agent::{
    cure,
    model::Model,
    model_loop::ModelCall,
    tools::{Call, in_trace, traceparent_for},
};

pub struct Observer {
    metrics: Arc<Metrics>,
    session: pb::SessionKey,
    run_id: String,
    /// Of the current run. Store calls within it join the caller's trace.
    pub span: Span,
    /// Of the request that began the current run.
    traceparent: String,
    /// Of the current run's agent, once there has been one.
    agent: Option<Arc<AgentMetrics>>,
    /// By call id, the latest offer to a worker: its span, and when it was made.
    offers: BTreeMap<String, (Span, Instant)>,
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
    pub fn new(metrics: &Arc<Metrics>, session: &SessionKey) -> Self {
        metrics.active_runs.inc();
        let (metrics, session) = (metrics.clone(), session.into());
        let (run_id, traceparent) = Default::default();
        Self {
            metrics,
            session,
            run_id,
            span: Span::none(),
            traceparent,
            agent: None,
            offers: BTreeMap::new(),
        }
    }

    /// Takes up the session's run, if that is news.
    pub fn follow(&mut self, Session { state, index }: &Session) {
        let new_run = state.run.as_ref().filter(|run| *run.id != *self.run_id);
        let Some((current, started)) = new_run.zip(index.start().ok()) else { return };
        self.run_id = current.id.to_string();
        self.traceparent.clone_from(&started.traceparent);
        self.span = spans::invoke_agent(&self.session, &current.id, started);
        self.agent = Some(self.metrics.of(&state.agent));
        let pb::SessionKey { tenant, session_id: session } = &self.session;
        let (run, agent) = (&self.run_id, &state.agent);
        if current.step == 0 && current.retry.as_ref().is_none_or(|retry| retry.spent == 0) {
            tracing::info!(tenant, session, run, agent, "run started");
        } else {
            tracing::info!(tenant, session, run, agent, step = current.step, "run resumed");
        }
    }

    /// Reports a commit that is synced.
    pub fn committed(&mut self, before: &State, after: &State, events: &[pb::Event], now: Time) {
        for event in events {
            match &event.kind {
                Some(Kind::RunStarted(run)) => self.agent = Some(self.metrics.of(&run.agent)),
                Some(kind) => {
                    self.end_offer(kind);
                    self.report(&event.run_id, kind)
                }
                None => {}
            }
        }
        let Some(current) = &after.run else { return };
        let (tenant, session, run) = (&self.session.tenant, &self.session.session_id, &*current.id);
        if current.is_paused() {
            spans::record_status(&self.span, "paused", None);
            tracing::info!(tenant, session, run, open_calls = current.calls.len(), "run paused");
        }
        if before
            .run
            .as_ref()
            .is_some_and(|it| it.id == current.id && it.fallbacks < current.fallbacks)
        {
            self.agent.as_ref().map(|agent| agent.fallbacks.inc());
            let error = current
                .retry
                .as_ref()
                .and_then(|it| Some(it.last_failure.as_ref()?.message.as_str()));
            tracing::warn!(tenant, session, run, error, "the run goes on with a fallback model");
        }
        if let Some(Retry { spent, last_failure: Some(failure), next_at: Some(at), .. }) =
            &current.retry
            && Some(*at) != before.run.as_ref().and_then(Run::next_retry)
        {
            self.agent.as_ref().map(|agent| agent.model_retries.inc());
            let (attempt, delay_ms) = (spent, at.since(now).as_millis() as u64);
            let (reason, error) = (failure.cause.name(), &failure.message);
            let message = "the step failed, and will be tried again";
            tracing::warn!(tenant, session, run, attempt, delay_ms, reason, error, "{message}");
        }
    }

    /// Reports a run that the store ended at this driver's request.
    pub fn abandoned(&mut self, failure: RunFailure) {
        self.agent.get_or_insert_with(|| self.metrics.of(""));
        self.report(&self.run_id, &Kind::RunFinished(Ending::Failed(failure).event()));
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

    /// Gives the `traceparent` for the worker.
    pub fn offer(&mut self, tool: &str, call: &Call, attempt: u32) -> String {
        let span = spans::execute_tool(&self.span, tool, call, attempt);
        let traceparent = span.in_scope(|| traceparent_for(self.traceparent.clone()));
        self.offers.insert(call.call_id.clone(), (span, Instant::now()));
        traceparent
    }

    /// Reports the results of this driver's offers, which come as inputs.
    pub fn read(&mut self, events: &[pb::Event]) {
        for event in events {
            if let Some(kind) = event.kind.as_ref().filter(|kind| self.end_offer(kind)) {
                self.report(&event.run_id, kind);
            }
        }
    }

    /// Gives whether the event ends a call that was offered.
    fn end_offer(&mut self, event: &Kind) -> bool {
        let Kind::ToolCallFinished(end) = event else { return false };
        let Some((span, began)) = self.offers.remove(&end.call_id) else { return false };
        self.agent
            .iter()
            .for_each(|agent| agent.tool_seconds.observe(began.elapsed().as_secs_f64()));
        spans::record_outcome(&span, end.outcome());
        true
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
        if let Kind::HistorySummarized(pb::HistorySummarized { failure: error, .. }) = event
            && !error.is_empty()
        {
            tracing::warn!(
                tenant,
                session,
                run,
                error,
                "no summary could be written; older messages are only dropped"
            );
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
        self.metrics.active_runs.dec();
    }
}
