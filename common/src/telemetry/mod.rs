//! Logs on standard error, and traces by OTLP.

mod escape;
mod export;
mod trace;

use std::io::{self, IsTerminal};
use std::str::FromStr;

use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::{EnvFilter, LevelFilter};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{Layer, Registry, fmt};

pub use trace::{TRACE_TARGET, TRACEPARENT, continue_trace, current_traceparent, is_recording};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

impl FromStr for LogFormat {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err("the formats are text and json"),
        }
    }
}

/// Sends the last spans when it is dropped.
#[must_use]
pub struct Guard(Option<SdkTracerProvider>);

impl Drop for Guard {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.0.take().map(|provider| provider.shutdown()) {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

/// Sets up the process's logs, and its traces if an OTLP endpoint is configured. Call it once.
pub fn init(format: LogFormat, service: &str) -> Guard {
    crate::tls::install_provider();
    let logs = log_layer(format);
    match trace::provider(service) {
        Ok(Some(provider)) => {
            let layers = logs.with_filter(log_filter()).and_then(trace::layer(&provider));
            Registry::default().with(layers).init();
            export::check_protocol();
            Guard(Some(provider))
        }
        other => {
            Registry::default().with(logs).with(log_filter()).init();
            if let Err(error) = other {
                tracing::warn!(%error, "traces are off: the OTLP exporter could not be set up");
            }
            Guard(None)
        }
    }
}

fn log_filter() -> EnvFilter {
    let no_traces = format!("{TRACE_TARGET}=off").parse().expect("a valid directive");
    EnvFilter::builder()
        .with_default_directive(LevelFilter::INFO.into())
        .from_env_lossy()
        .add_directive(no_traces)
}

fn log_layer(format: LogFormat) -> Box<dyn Layer<Registry> + Send + Sync> {
    // Reporting a failed write would panic once standard error is closed.
    let layer = fmt::layer().log_internal_errors(false);
    match format {
        LogFormat::Text => layer
            .with_writer(io::stderr)
            .with_target(false)
            .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
            .fmt_fields(fmt::format::debug_fn(escape::text_field).delimited(" "))
            .boxed(),
        LogFormat::Json => layer.json().with_writer(|| escape::JsonLines(io::stderr())).boxed(),
    }
}
