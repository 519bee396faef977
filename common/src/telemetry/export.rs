//! The OTLP exporter, and what it says when spans do not arrive.

use std::env;
use std::time::{Duration, Instant};

use opentelemetry_otlp::SpanExporter as OtlpExporter;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use parking_lot::Mutex;

const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// An OTLP setting, such as `ENDPOINT`. The one for traces wins over the general one.
pub(super) fn setting(name: &str) -> Option<String> {
    let set = |prefix| env::var(format!("{prefix}_{name}")).ok().filter(|value| !value.is_empty());
    set("OTEL_EXPORTER_OTLP_TRACES").or_else(|| set("OTEL_EXPORTER_OTLP"))
}

/// The library ignores a protocol that it was built without.
pub(super) fn check_protocol() {
    if let Some(protocol) = setting("PROTOCOL").filter(|protocol| protocol != "http/protobuf") {
        tracing::warn!(
            protocol,
            "this OTLP protocol is not supported; spans are sent as http/protobuf, \
             which collectors usually take on port 4318"
        );
    }
}

#[derive(Debug)]
pub(super) struct Exporter {
    otlp: OtlpExporter,
    /// Host and port only: the rest of the URL may hold a key.
    collector: String,
    failures: Mutex<Failures>,
}

#[derive(Debug, Default)]
struct Failures {
    warned_at: Option<Instant>,
    awaits_recovery: bool,
    /// Since the last warning.
    lost_spans: usize,
}

impl Exporter {
    pub fn new(endpoint: &str) -> Result<Self, String> {
        let otlp = OtlpExporter::builder().with_http().build();
        let otlp = otlp.map_err(|error| error.to_string().replace(endpoint.trim(), "..."))?;
        let uri: http::Uri = endpoint.trim().parse().unwrap_or_default();
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        let collector = authority.rsplit('@').next().unwrap_or_default().to_owned();
        Ok(Self { otlp, collector, failures: Mutex::default() })
    }

    fn report(&self, result: &OTelSdkResult, spans: usize) {
        let (mut failures, collector) = (self.failures.lock(), self.collector.as_str());
        let Err(error) = result else {
            if std::mem::take(&mut failures.awaits_recovery) {
                tracing::info!(collector, "spans reach the OTLP collector again");
            }
            return;
        };
        failures.lost_spans += spans;
        if failures.warned_at.is_some_and(|at| at.elapsed() < WARNING_INTERVAL) {
            return;
        }
        // The library keeps the URL, the headers and the reply out of these words.
        let error = match error {
            OTelSdkError::InternalFailure(words) => words.clone(),
            other => other.to_string(),
        };
        let (lost_spans, advice) = (failures.lost_spans, advice(&error));
        tracing::warn!(collector, error, lost_spans, "cannot export spans by OTLP; {advice}");
        *failures =
            Failures { warned_at: Some(Instant::now()), awaits_recovery: true, lost_spans: 0 };
    }
}

fn advice(error: &str) -> &'static str {
    match error.rsplit(' ').next().and_then(|status| status.parse().ok()) {
        Some(401 | 403) => "check the key in OTEL_EXPORTER_OTLP_HEADERS",
        Some(429 | 500..) => "the collector is overloaded or failing",
        Some::<u16>(_) => "check that the endpoint takes http/protobuf at /v1/traces",
        None => "check the endpoint's scheme and port: OTLP over HTTP is usually 4318, not 4317",
    }
}

impl SpanExporter for Exporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let spans = batch.len();
        let result = self.otlp.export(batch).await;
        self.report(&result, spans);
        result
    }

    fn shutdown_with_timeout(&self, timeout: Duration) -> OTelSdkResult {
        self.otlp.shutdown_with_timeout(timeout)
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}
