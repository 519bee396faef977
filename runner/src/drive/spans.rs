//! Spans by OpenTelemetry's GenAI conventions. They hold names, ids and counts, never content.
//! Without an exporter they are disabled, and their fields are not even computed.

use fermata_common::telemetry::{TRACE_TARGET, continue_trace};
use fermata_proto::{self as pb, StopReason, part};
use tracing::{Span, field::Empty, info_span};

use crate::agent::{
    model::{Failure, Model, ModelError, Turn},
    model_loop::ModelCall,
    tools::{Call, Output},
};

/// One stretch of a run, under one lease. Each stretch is a child of the request that began the run.
pub fn invoke_agent(session: &pb::SessionKey, run_id: &str, run: &pb::RunStarted) -> Span {
    let span = info_span!(
        target: TRACE_TARGET,
        parent: None,
        "invoke_agent",
        otel.name = format!("invoke_agent {}", run.agent),
        otel.status_code = Empty,
        gen_ai.operation.name = "invoke_agent",
        gen_ai.agent.name = run.agent,
        gen_ai.conversation.id = session.session_id,
        gen_ai.request.model = run.model,
        fermata.tenant = session.tenant,
        fermata.run.id = run_id,
        fermata.run.status = Empty,
        "error.type" = Empty,
    );
    continue_trace(&span, &run.traceparent);
    span
}

pub fn record_status(span: &Span, status: &str, error: Option<&pb::RunError>) {
    span.record("fermata.run.status", status);
    if let Some(error) = error {
        fail(span, &error.reason);
    }
}

pub fn chat(run: &Span, session: &pb::SessionKey, model: &dyn Model, call: &ModelCall) -> Span {
    info_span!(
        target: TRACE_TARGET,
        parent: run,
        "chat",
        otel.name = format!("chat {}", model.name()),
        otel.kind = "client",
        otel.status_code = Empty,
        gen_ai.operation.name = "chat",
        // A source begins with its API: "anthropic", "openai" or "openai-responses".
        gen_ai.provider.name = model.source().split(['/', '-']).next(),
        gen_ai.request.model = model.name(),
        gen_ai.conversation.id = session.session_id,
        gen_ai.usage.input_tokens = Empty,
        gen_ai.usage.output_tokens = Empty,
        gen_ai.usage.cache_read.input_tokens = Empty,
        gen_ai.usage.cache_creation.input_tokens = Empty,
        gen_ai.usage.reasoning.output_tokens = Empty,
        fermata.step = i64::from(call.step),
        fermata.attempt = i64::from(call.attempt),
        fermata.stop_reason = Empty,
        "error.type" = Empty,
    )
}

pub fn record_answer(span: &Span, answer: &Result<Turn, ModelError>) {
    if span.is_disabled() {
        return;
    }
    let turn = match answer {
        Ok(turn) => turn,
        Err(error) => {
            let kind = match error.kind {
                Failure::Transient { .. } | Failure::Refused { may_pass: true, .. } => {
                    "MODEL_UNAVAILABLE"
                }
                Failure::ContextOverflow => "CONTEXT_OVERFLOW",
                Failure::Unauthorized => "MODEL_UNAUTHORIZED",
                Failure::MalformedCall => "MALFORMED_CALL",
                Failure::BadRequest | Failure::Refused { .. } | Failure::Permanent => {
                    "MODEL_REFUSED"
                }
            };
            return fail(span, kind);
        }
    };
    for (name, tokens) in [
        ("gen_ai.usage.input_tokens", turn.usage.input_tokens),
        ("gen_ai.usage.output_tokens", turn.usage.output_tokens),
        ("gen_ai.usage.cache_read.input_tokens", turn.usage.cached_input_tokens),
        ("gen_ai.usage.cache_creation.input_tokens", turn.usage.cache_write_tokens),
        ("gen_ai.usage.reasoning.output_tokens", turn.usage.reasoning_tokens),
    ] {
        // OpenTelemetry's integers are signed; an unsigned one would be sent as text.
        span.record(name, i64::try_from(tokens).unwrap_or(i64::MAX));
    }
    let calls = turn.parts.iter().any(|part| matches!(part.kind, Some(part::Kind::ToolCall(_))));
    let reason = match turn.stop_reason {
        StopReason::OutputLimit => "length",
        StopReason::Refusal => "content_filter",
        StopReason::MalformedCall => "error",
        _ if calls => "tool_call",
        _ => "stop",
    };
    span.record("fermata.stop_reason", reason);
}

pub fn execute_tool(run: &Span, tool: &str, call: &Call, attempt: u32) -> Span {
    info_span!(
        target: TRACE_TARGET,
        parent: run,
        "execute_tool",
        otel.name = format!("execute_tool {tool}"),
        otel.status_code = Empty,
        gen_ai.operation.name = "execute_tool",
        gen_ai.tool.name = tool,
        gen_ai.tool.call.id = call.call_id,
        gen_ai.conversation.id = call.session_id,
        fermata.attempt = i64::from(attempt),
        "error.type" = Empty,
    )
}

pub fn record_output(span: &Span, output: &Output) {
    match output {
        Output::Known { is_error: false, .. } => {}
        Output::Known { .. } => fail(span, "TOOL_ERROR"),
        Output::NotSent { .. } => fail(span, "NOT_SENT"),
        Output::Unknown { .. } => fail(span, "UNKNOWN_OUTCOME"),
    }
}

pub fn record_outcome(span: &Span, outcome: pb::Outcome) {
    match outcome {
        pb::Outcome::Ok => {}
        pb::Outcome::Error => fail(span, "TOOL_ERROR"),
        pb::Outcome::Unknown => fail(span, "UNKNOWN_OUTCOME"),
        _ => fail(span, "NOT_SENT"),
    }
}

fn fail(span: &Span, kind: &str) {
    span.record("otel.status_code", "error").record("error.type", kind);
}
