//! The runner's Prometheus metrics. Labels come from the config, never from a request or a model.

use std::{collections::BTreeMap, sync::Arc};

use fermata_proto::{self as pb, ApprovalKind, CureKind, Outcome, RunStatus, event::Kind};
use fermata_session::event::model_call_in;
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::agent::cure;

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Durations = Family<Labels, Histogram, fn() -> Histogram>;

const STATUSES: [(RunStatus, &str); 4] = [
    (RunStatus::Completed, "completed"),
    (RunStatus::Failed, "failed"),
    (RunStatus::Cancelled, "cancelled"),
    (RunStatus::LimitReached, "limit_reached"),
];
const OUTCOMES: [(Outcome, &str); 7] = [
    (Outcome::Ok, "ok"),
    (Outcome::Error, "error"),
    (Outcome::Denied, "denied"),
    (Outcome::Expired, "expired"),
    (Outcome::Cancelled, "cancelled"),
    (Outcome::Superseded, "superseded"),
    (Outcome::Unknown, "unknown"),
];
const TOKEN_KINDS: [&str; 6] =
    ["input", "output", "cached_input", "cache_write", "reasoning", "estimated"];

pub(crate) struct Metrics {
    pub active_runs: Gauge,
    pub session_bytes: Gauge,
    pub at_limit: Family<[(&'static str, &'static str); 1], Gauge>,
    families: Families,
    by_agent: Mutex<BTreeMap<String, Arc<AgentMetrics>>>,
}

struct Families {
    runs: Counters,
    steps: Counters,
    tokens: Counters,
    cost: Counters,
    fallbacks: Counters,
    tool_calls: Counters,
    unknown_outcomes: Counters,
    model_retries: Counters,
    cures: Counters,
    model_seconds: Durations,
    tool_seconds: Durations,
}

/// One agent's series. They are made once, so they start at zero and counting takes no lookup.
pub(crate) struct AgentMetrics {
    runs: [(RunStatus, Counter); 4],
    steps: Counter,
    tokens: [Counter; 6],
    cost: Counter,
    pub fallbacks: Counter,
    tool_calls: [(Outcome, Counter); 7],
    unknown_outcomes: Counter,
    cures: [(CureKind, Counter); cure::KINDS.len()],
    asked_again: Counter,
    pub model_retries: Counter,
    pub model_seconds: Histogram,
    pub tool_seconds: Histogram,
}

impl Metrics {
    pub fn new() -> Self {
        let durations = || {
            Durations::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 2.0, 17)))
        };
        let families = Families {
            runs: Counters::default(),
            steps: Counters::default(),
            tokens: Counters::default(),
            cost: Counters::default(),
            fallbacks: Counters::default(),
            tool_calls: Counters::default(),
            unknown_outcomes: Counters::default(),
            model_retries: Counters::default(),
            cures: Counters::default(),
            model_seconds: durations(),
            tool_seconds: durations(),
        };
        let (active_runs, session_bytes, at_limit, by_agent) = Default::default();
        Self { active_runs, session_bytes, at_limit, families, by_agent }
    }

    pub fn add_agents<'a>(&self, agents: impl Iterator<Item = &'a String>) {
        self.by_agent.lock().extend(agents.map(|it| (it.clone(), Arc::new(self.families.of(it)))));
    }

    /// An agent that is not in the config, such as a tenant's own, counts under an empty name.
    pub fn of(&self, agent: &str) -> Arc<AgentMetrics> {
        let mut all = self.by_agent.lock();
        let known = all.get(agent).cloned();
        known.unwrap_or_else(|| {
            all.entry(String::new()).or_insert_with(|| self.families.of("").into()).clone()
        })
    }
}

impl Families {
    fn of(&self, agent: &str) -> AgentMetrics {
        let plain = vec![("agent", agent.to_owned())];
        let with = |family: &Counters, label, value: &str| {
            family.get_or_create_owned(&[plain.clone(), vec![(label, value.to_owned())]].concat())
        };
        AgentMetrics {
            runs: STATUSES.map(|(status, name)| (status, with(&self.runs, "status", name))),
            steps: self.steps.get_or_create_owned(&plain),
            tokens: TOKEN_KINDS.map(|kind| with(&self.tokens, "kind", kind)),
            cost: self.cost.get_or_create_owned(&plain),
            fallbacks: self.fallbacks.get_or_create_owned(&plain),
            tool_calls: OUTCOMES
                .map(|(outcome, name)| (outcome, with(&self.tool_calls, "outcome", name))),
            unknown_outcomes: self.unknown_outcomes.get_or_create_owned(&plain),
            cures: cure::KINDS.map(|(kind, name)| (kind, with(&self.cures, "kind", name))),
            asked_again: with(&self.cures, "kind", "asked_again"),
            model_retries: self.model_retries.get_or_create_owned(&plain),
            model_seconds: self.model_seconds.get_or_create_owned(&plain),
            tool_seconds: self.tool_seconds.get_or_create_owned(&plain),
        }
    }
}

impl AgentMetrics {
    /// Only for an event that is committed.
    pub fn count(&self, event: &Kind) {
        match event {
            Kind::ModelResponded(turn) => {
                self.steps.inc();
                turn.cures.iter().for_each(|cure| increment(&self.cures, cure.kind()));
                self.asked_again.inc_by(u64::from(!turn.asked_again.is_empty()));
            }
            Kind::ToolCallFinished(finished) => increment(&self.tool_calls, finished.outcome()),
            Kind::RunFinished(finished) => increment(&self.runs, finished.status()),
            _ => {}
        }
        if let Some((_, usage)) = model_call_in(event) {
            let used = [
                usage.input_tokens,
                usage.output_tokens,
                usage.cached_input_tokens,
                usage.cache_write_tokens,
                usage.reasoning_tokens,
                usage.estimated_tokens,
            ];
            self.tokens.iter().zip(used).for_each(|(counter, tokens)| _ = counter.inc_by(tokens));
            self.cost.inc_by(usage.cost_micros);
        }
        if unknown_call(event).is_some() {
            self.unknown_outcomes.inc();
        }
    }
}

fn increment<T: PartialEq>(counters: &[(T, Counter)], which: T) {
    if let Some((_, counter)) = counters.iter().find(|(label, _)| *label == which) {
        counter.inc();
    }
}

/// The id and tool of a call that this event reports, or asks about, as unknown.
pub(crate) fn unknown_call(event: &Kind) -> Option<(&str, &str)> {
    match event {
        Kind::ToolCallFinished(call) if call.outcome() == Outcome::Unknown => {
            Some((&call.call_id, &call.tool))
        }
        Kind::ApprovalRequested(pb::ApprovalRequested { approval: Some(approval), .. })
            if approval.kind() == ApprovalKind::UnknownOutcome =>
        {
            Some((&approval.call_id, &approval.tool))
        }
        _ => None,
    }
}

pub(crate) fn status_name(status: RunStatus) -> &'static str {
    STATUSES.iter().find(|(known, _)| *known == status).map_or("", |(_, name)| name)
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        let Self { active_runs, families, .. } = self;
        registry.register(
            "fermata_active_runs",
            "Sessions that this runner holds",
            active_runs.clone(),
        );
        registry.register(
            "fermata_session_memory_bytes",
            "Memory that those sessions are reckoned to take",
            self.session_bytes.clone(),
        );
        registry.register(
            "fermata_runner_full",
            "1 while this limit keeps the runner from taking more work",
            self.at_limit.clone(),
        );
        for (name, help, family) in [
            ("fermata_runs", "Runs that ended", &families.runs),
            ("fermata_steps", "Model turns", &families.steps),
            ("fermata_tokens", "Tokens of those turns, and of summaries", &families.tokens),
            (
                "fermata_cost_micros",
                "What those cost, in millionths of a US dollar",
                &families.cost,
            ),
            (
                "fermata_model_fallbacks",
                "Times that a run gave up a model for its fallback",
                &families.fallbacks,
            ),
            (
                "fermata_cures",
                "Turns that needed a changed prompt, or were asked again",
                &families.cures,
            ),
            ("fermata_tool_calls", "Tool calls that ended", &families.tool_calls),
            (
                "fermata_unknown_outcomes",
                "Calls that may have taken effect, and have no result",
                &families.unknown_outcomes,
            ),
            (
                "fermata_model_retries",
                "Steps put off because a model or tool server failed",
                &families.model_retries,
            ),
        ] {
            registry.register(name, help, family.clone());
        }
        for (name, help, family) in [
            (
                "fermata_model_duration_seconds",
                "Time of one attempt at a model call",
                &families.model_seconds,
            ),
            (
                "fermata_tool_duration_seconds",
                "Time of one attempt at a tool call",
                &families.tool_seconds,
            ),
        ] {
            registry.register(name, help, family.clone());
        }
    }
}
