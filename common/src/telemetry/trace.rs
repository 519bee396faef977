//! OpenTelemetry spans, and the W3C `traceparent` that joins them across processes.

use std::collections::HashMap;
use std::env;

use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::{Level, Span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::{Layer, Registry};

use super::export::{self, Exporter};

/// Spans with this target are exported and never logged. Without an exporter they are disabled.
pub const TRACE_TARGET: &str = "fermata::trace";
pub const TRACEPARENT: &str = "traceparent";

/// Makes `span`, which must not have been entered yet, a child of the caller's span.
/// An empty or malformed `traceparent` is ignored.
pub fn continue_trace(span: &Span, traceparent: &str) {
    if span.is_disabled() || traceparent.is_empty() {
        return;
    }
    let headers = HashMap::from([(TRACEPARENT.to_owned(), traceparent.to_owned())]);
    let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &headers);
    if parent.span().span_context().is_valid() {
        // It fails only for a span that is not exported, or has begun.
        let _ = span.set_parent(parent);
    }
}

/// The `traceparent` that continues the current span, if there is one.
pub fn current_traceparent() -> Option<String> {
    let mut headers = HashMap::new();
    TraceContextPropagator::new().inject_context(&current()?, &mut headers);
    headers.remove(TRACEPARENT)
}

/// Whether the current span will be exported.
pub fn is_recording() -> bool {
    current().is_some_and(|context| context.span().span_context().is_sampled())
}

fn current() -> Option<Context> {
    let span = Span::current();
    (!span.is_disabled()).then(|| span.context())
}

pub(super) fn provider(service: &str) -> Result<Option<SdkTracerProvider>, String> {
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    let disabled = env::var("OTEL_SDK_DISABLED").is_ok_and(|v| v.eq_ignore_ascii_case("true"));
    let Some(endpoint) = export::setting("ENDPOINT").filter(|_| !disabled) else { return Ok(None) };
    let mut resource = Resource::builder()
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")));
    if !is_set("OTEL_SERVICE_NAME") {
        resource = resource.with_service_name(service.to_owned());
    }
    let exporter = Exporter::new(&endpoint)?;
    let provider =
        SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter);
    Ok(Some(provider.build()))
}

pub(super) fn layer(provider: &SdkTracerProvider) -> impl Layer<Registry> + use<> {
    tracing_opentelemetry::layer()
        .with_tracer(provider.tracer("fermata"))
        .with_location(false)
        .with_threads(false)
        .with_target(false)
        .with_tracked_inactivity(false)
        .with_filter(Targets::new().with_target(TRACE_TARGET, Level::TRACE))
}
