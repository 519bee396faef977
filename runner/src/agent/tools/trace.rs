//! The W3C `traceparent` that a tool receives.

use fermata_common::telemetry::{TRACEPARENT, current_traceparent};
use http::{HeaderMap, HeaderName, HeaderValue};

tokio::task_local! {
    static CALLERS: String;
}

/// Tools that `work` calls get the caller's own `traceparent`, unless spans are exported.
pub async fn in_trace<T>(callers_traceparent: String, work: impl Future<Output = T>) -> T {
    CALLERS.scope(callers_traceparent, work).await
}

/// For a tool that is not called from here.
pub fn traceparent_for(callers_traceparent: String) -> String {
    CALLERS.sync_scope(callers_traceparent, traceparent).unwrap_or_default()
}

pub(super) fn traceparent() -> Option<String> {
    current_traceparent().or_else(|| CALLERS.try_get().ok().filter(|text| is_well_formed(text)))
}

pub(super) fn headers() -> HeaderMap {
    let value = traceparent().and_then(|text| HeaderValue::try_from(text).ok());
    value.map(|value| (HeaderName::from_static(TRACEPARENT), value)).into_iter().collect()
}

fn is_well_formed(traceparent: &str) -> bool {
    traceparent.split('-').map(str::len).eq([2, 32, 16, 2])
        && traceparent.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f' | b'-'))
}
